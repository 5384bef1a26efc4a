"""Q-learning on a sum of Q-values (value decomposition, Sunehag et al., 2018).

The team's value is ``Q(s, a) = Σ_i Q_i(s, a_i)``, so each party's own best action is the team's. The TD error
splits in the same way, into terms that each party can compute alone::

    δ = Σ_i [Q_i(s, a_i) − r_i − γ max_b Q_i^target(s′, b)]

The loss is the mean Huber loss of δ. A Q-head gives ``[v, A(0), A(1), ...]``, and
``Q_i(s, a) = v + A(a) − mean(A)`` (dueling, Wang et al., 2016).

A myopic party's action changes its own reward and nothing else, so the noise of the future need not enter
its choice. It fits A(a) to its reward, with a Huber loss of its own, and its Q-value is
``v + A(a) − max_b A(b)``, in which δ trains only v.

Twins play the same episode with other actions (common random numbers). What their errors share says little
about those actions, so ``δ − ρ · mean(δ)`` over the twins takes the place of δ in the loss's slope. As ρ < 1,
that still vanishes only where every δ does.
"""

import numpy as np
import torch
from torch import Tensor

from cfrl.arrays import Flags
from cfrl.policies.base import Actions, greedy
from cfrl.vertical.learning.replay import ReplayBatch
from cfrl.vertical.settings import Settings

# A low threshold would fit the median of δ, and so overlook rare ends of episodes, and diverge.
HUBER_THRESHOLD = 10.0
# A predicted reward's error is far smaller than δ. Unweighted, it would hardly train the shared layers.
REWARD_WEIGHT = 4.0
REWARD_THRESHOLD = 1.0
TWINS_SHARE = 0.95  # ρ
_SMOOTHING = 1e-3  # of the penalty's kink at 0


def choose(
    head: Tensor, masks: Flags, epsilon: float, temperature: float, rng: np.random.Generator
) -> Actions:
    """Return for each row the best allowed action or, with chance `epsilon`, any allowed one.

    With a `temperature`, draw instead from the softmax at that times `epsilon`.
    """
    scores = head.numpy()[:, 1:]
    if epsilon and temperature:
        scores = scores + epsilon * temperature * rng.gumbel(size=masks.shape)
    elif epsilon:
        scores = np.where(rng.random((len(masks), 1)) < epsilon, rng.random(masks.shape), scores)
    return greedy(scores, masks)


def errors(
    head: Tensor, next_head: Tensor, batch: ReplayBatch, settings: Settings, myopic: bool, update: int
) -> list[Tensor]:
    """Return an acting party's term of δ and, if it is myopic, the error of its predicted reward."""
    value, taken = head[:, 0], head.gather(1, 1 + batch.actions[:, None])[:, 0]
    discount = settings.gamma * ~batch.terminated
    if not myopic:
        temperature = settings.temperature * settings.epsilon(update)
        q = value + taken - head[:, 1:].mean(1)
        next_advantage = _expected(next_head, batch.next_masks, temperature) - next_head[:, 1:].mean(1)
        return [q - (batch.rewards + discount * (next_head[:, 0] + next_advantage))]
    regret = _best(head.detach(), batch.masks) - taken.detach()
    had_choice = batch.masks.sum(1) > 1
    reward_error = REWARD_WEIGHT * (taken - batch.rewards) * had_choice
    return [value - (batch.rewards + regret + discount * next_head[:, 0]), reward_error]


def loss_slope(td_errors: Tensor, twins: int = 1, threshold: float = HUBER_THRESHOLD) -> Tensor:
    """Return the derivative of each row's Huber loss, once most of its `twins`' mean is taken out.

    Twins are scaled down together. Clipped one by one, their slopes would no longer cancel.
    """
    groups = td_errors.reshape(-1, twins)
    if twins > 1:
        groups = groups - TWINS_SHARE * groups.mean(1, keepdim=True)
    excess = groups.abs().amax(1, keepdim=True) / threshold
    return (groups / excess.clamp(min=1)).view_as(td_errors)


def imitation_slope(fallback: Tensor, head: Tensor, masks: Tensor) -> Tensor:
    """Return the derivative of the mean squared difference of two heads' allowed advantages.

    What all actions share is taken out first. So the fallback learns the mean advantages, given what it sees.
    """
    difference = (fallback - head)[:, 1:] * masks
    centred = (difference - difference.sum(1, keepdim=True) / masks.sum(1, keepdim=True)) * masks
    return torch.nn.functional.pad(centred / len(masks), (1, 0))


def penalty_slope(encoded: Tensor, penalty: float) -> Tensor:
    """Return the derivative of `penalty` times the sum over the columns of their root mean squares.

    It is taken before the tanh, so that it also keeps an encoder out of the flat ends, where it cannot learn.
    """
    return encoded * (penalty / len(encoded) / (encoded.square().mean(0) + _SMOOTHING**2).sqrt())


def _expected(head: Tensor, masks: Tensor, temperature: float) -> Tensor:
    if not temperature:
        return _best(head, masks)
    # With the actions along the first axis, the softmax runs over whole rows at once.
    advantages = head[:, 1:].T
    chances = torch.where(masks.T, advantages / temperature, -torch.inf).contiguous().softmax(0)
    return (chances * advantages).sum(0)


def _best(head: Tensor, masks: Tensor) -> Tensor:
    return torch.where(masks, head[:, 1:], -torch.inf).amax(1)
