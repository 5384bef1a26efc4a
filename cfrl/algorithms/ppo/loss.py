"""PPO's advantages (Schulman et al., 2016) and the gradient of its loss (Schulman et al., 2017).

The first axis of every array is the agents'. No agent's numbers depend on another's.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags, Floats
from cfrl.policies.actor_critic import Networks
from cfrl.policies.mlp import backward, forward

_LARGEST_LOG_RATIO = 10  # keeps exp finite
_TINY = 1e-8


class Batch(NamedTuple):
    """Each agent's steps, as arrays of (agents, steps, ...).

    A step that is not `valid` only began an episode. It counts for nothing.
    """

    inputs: Floats  # the standardised observations
    masks: Flags
    actions: NDArray[Any]
    old_log_probs: Floats  # this and the rest are (agents, steps, 1)
    advantages: Floats
    returns: Floats
    valid: Flags

    def take(self, steps: NDArray[np.intp]) -> Self:
        """Return each agent's own choice of its steps. `steps` is (agents, count)."""
        agents, length = self.valid.shape[:2]
        rows = steps + length * np.arange(agents)[:, None]
        return type(self)(*(array.reshape(-1, *array.shape[2:]).take(rows, axis=0) for array in self))


def advantages(
    rewards: Floats, values: Floats, terminated: Flags, valid: Flags, gamma: float, trace_decay: float
) -> Floats:
    """Return generalised advantage estimates, (agents, steps, copies). `values` has one more step.

        δ_t = r_t + γ_t V(s_{t+1}) − V(s_t)
        A_t = δ_t + γ_t λ A_{t+1}

    γ_t is 0 where step t terminates. A truncated step is followed by one that is not valid, which shows the
    episode's last observation and has A = 0. So it bootstraps from that observation, and the trace ends.
    """
    discounts = np.float32(gamma) * ~terminated
    deltas = rewards + discounts * values[:, 1:] - values[:, :-1]
    traces = np.float32(trace_decay) * discounts
    estimates = np.empty_like(deltas)
    following = np.zeros_like(deltas[:, 0])
    for t in reversed(range(deltas.shape[1])):
        following = valid[:, t] * (deltas[:, t] + traces[:, t] * following)
        estimates[:, t] = following
    return estimates


def normalised(estimates: Floats, valid: Flags) -> Floats:
    """Return each agent's advantages, (agents, steps, 1), standardised over its valid steps."""
    count = np.maximum(valid.sum(axis=1, keepdims=True), 1).astype(np.float32)
    centred = valid * (estimates - (valid * estimates).sum(axis=1, keepdims=True) / count)
    deviation = np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / count)
    scaled: Floats = centred / (deviation + _TINY)
    return scaled


def loss_gradient(
    networks: Networks, batch: Batch, clip_range: float, entropy_bonus: float, gradients: Networks
) -> None:
    """Write into `gradients` the gradient of each agent's loss, which is the mean over its steps of

        −min(ρ A, clip(ρ, 1 − ε, 1 + ε) A) − entropy_bonus · H(π) + (V(s) − return)² / 2

    where ρ = π(a | s) / π_old(a | s), and ε is `clip_range`.
    """
    weight = batch.valid / np.float32(batch.valid.shape[1])

    actor_activations = forward(networks.actor, batch.inputs)
    policy = networks.distribution(actor_activations[-1], batch.masks)
    log_ratio = policy.log_prob(batch.actions) - batch.old_log_probs
    ratio = np.exp(np.minimum(log_ratio, _LARGEST_LOG_RATIO))
    # The clipped term is the smaller one, and has no gradient, once ρ has moved by ε in the direction of A.
    unclipped = (ratio - 1) * np.sign(batch.advantages) < clip_range
    # ∇ρ = ρ ∇ log π
    log_prob_weight = -weight * unclipped * ratio * batch.advantages
    entropy_weight = np.asarray(-entropy_bonus * weight, np.float32)
    by_outputs, by_log_std = policy.gradients(batch.actions, log_prob_weight, entropy_weight)
    backward(networks.actor, actor_activations, by_outputs, gradients.actor)
    if gradients.log_std is not None:
        gradients.log_std[:] = by_log_std

    critic_activations = forward(networks.critic, batch.inputs)
    value_errors = critic_activations[-1] - batch.returns
    backward(networks.critic, critic_activations, weight * value_errors, gradients.critic)
