"""PQN (Gallici et al., 2024): Q(λ) with a normalised network, and no replay buffer or target network.

The agents of a process share each pass of the network. Each has its own Adam (Kingma and Ba, 2015), whose
moments stay with it from round to round and are never sent.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfrl.algorithms.q_lambda.learner import LearnerSettings, RolloutLearner
from cfrl.compressors.base import Vector
from cfrl.federation.batches import Rows
from cfrl.federation.learner import Learnt, Worlds
from cfrl.federation.query import Request
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Floats
from cfrl.policies.networks import Network, torch_threads
from cfrl.problems.envs.rollout import Rollout

_FIRST_DECAY, _SECOND_DECAY, _TINY = 0.9, 0.99, 1e-8  # Adam's β₁, β₂ and ε
_REWARD_SIZE = 0.1  # to which rewards are scaled, so that a new network can reach the values
_SMALL = 2**16  # parameters, below which a second thread costs more than it saves


def lambda_returns(steps: Rollout, values: Floats, gamma: float, trace_decay: float, scale: float) -> Floats:
    """Return Peng's λ-return of every step, from the values of all the observations."""
    best = np.where(steps.masks, values, -np.inf).max(axis=3)
    onward, rewards = np.float32(gamma) * ~steps.terminated, np.float32(scale) * steps.rewards
    returns = np.empty_like(rewards)
    ahead = best[:, -1]
    for t in reversed(range(returns.shape[1])):
        returns[:, t] = rewards[:, t] + onward[:, t] * ahead
        ahead = best[:, t] + np.float32(trace_decay) * steps.valid[:, t] * (returns[:, t] - best[:, t])
    return returns


def adam_step(
    vectors: Tensor, gradient: Tensor, moments: Tensor, updates: NDArray[np.int64], rate: float
) -> None:
    """Move each row, which has had its own number of `updates`. PyTorch's Adam has one count for them all."""
    first, second = moments
    first.lerp_(gradient, 1 - _FIRST_DECAY)
    second.lerp_(gradient.square_(), 1 - _SECOND_DECAY)
    unbiased = np.sqrt(1 - _SECOND_DECAY**updates) / (1 - _FIRST_DECAY**updates)
    vectors.addcdiv_(first * vectors.new_tensor(-rate * unbiased), second.sqrt().add_(_TINY))


class DeepLearner(RolloutLearner[Network]):
    """Each agent plays by the network that it holds, and then goes once through its steps in minibatches."""

    def __init__(
        self,
        setup: Setup,
        worlds: Worlds,
        threads: Threads,
        settings: LearnerSettings,
        function: Network,
        minibatches: int,
    ) -> None:
        super().__init__(setup, worlds, threads, settings, function)
        self._minibatches = minibatches
        self._moments = torch.zeros(2, len(worlds), function.size, device=function.device)
        self._updates = np.zeros(len(worlds), np.int64)

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        with torch_threads(1 if self.function.size < _SMALL else self.threads.most):
            return super().learn(round, params, agents, request)

    def improve(self, round: int, params: Vector, agents: Sequence[int]) -> Rows:
        network, held, recorded = self.function, self.function.bind(params), []

        def values(observations: Floats) -> Floats:
            recorded.append(held(observations))
            return recorded[-1]

        steps, rngs = self.play(round, agents, values)
        q_values = np.stack([part.reshape(steps.masks[:, 0].shape) for part in recorded], axis=1)
        scale = _REWARD_SIZE / self.reward_size
        with np.errstate(over="ignore", invalid="ignore"):
            steps = steps.bootstrapped(held, self.gamma / scale)
            targets = lambda_returns(steps, q_values, self.gamma, self.settings.trace_decay, scale)

        count = targets[0].size
        order = np.arange(len(agents))[:, None], np.array([rng.permutation(count) for rng in rngs])
        inputs = network.inputs(steps.observations[:, :-1].reshape(len(agents), count, -1)[order])
        others = (
            torch.from_numpy(array.reshape(len(agents), count, 1)[order]).to(network.device)
            for array in (steps.actions, targets, steps.valid)
        )
        start, rows = torch.tensor(params, device=network.device), [self.row_of[agent] for agent in agents]
        learnt, moments = start.repeat(len(agents), 1).requires_grad_(), self._moments[:, rows]
        parts = (tensor.tensor_split(min(self._minibatches, count), dim=1) for tensor in (inputs, *others))
        for observed, taken, target, valid in zip(*parts, strict=True):
            with torch.enable_grad():
                errors = (network.each(learnt, observed).gather(2, taken) - target) * valid
                # No agent's loss has another's parameters in it, so the sum's gradient is each one's own.
                (gradient,) = torch.autograd.grad(errors.square().sum() / (2 * errors.shape[1]), learnt)
            self._updates[rows] += 1
            adam_step(learnt.detach(), gradient, moments, self._updates[rows, None], self.rate(round))
        self._moments[:, rows] = moments
        updates: Rows = (learnt.detach() - start).cpu().numpy()
        return updates

    def state(self, agent: int) -> Arrays:
        row = self.row_of[agent]
        own = {"moments": self._moments[:, row].cpu().numpy(), "updates": np.array(self._updates[row])}
        return super().state(agent) | own

    def restore(self, agent: int, state: Arrays) -> None:
        row = self.row_of[agent]
        moments = saved_array(state, "moments", np.zeros((2, self.function.size), np.float32))
        updates = saved_array(state, "updates", np.array(0, np.int64))
        if updates < 0 or moments[1].min() < 0:
            raise ValueError("updates and the second moments must not be negative")
        super().restore(agent, state)
        self._moments[:, row], self._updates[row] = torch.from_numpy(moments), updates
