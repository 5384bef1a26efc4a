"""PQN (Gallici et al., 2024): Q(λ) with a normalised network, and no replay buffer or target network.

The agents of a process share each pass of the network. Each has its own Adam (Kingma and Ba, 2015), whose
moments stay with it from round to round and are never sent.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfrl.algorithms.playing import Rngs
from cfrl.algorithms.q_lambda.learner import LearnerSettings, QLambdaLearner
from cfrl.arrays import Floats
from cfrl.compressors.base import Vector
from cfrl.federation.batches import Rows
from cfrl.federation.learner import Learnt, Worlds
from cfrl.federation.query import Request
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.networks import Network, plain_float32, torch_threads
from cfrl.problems.envs.rollout import Rollout

_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-8  # Adam's
_REWARD_SIZE = 0.1  # to which rewards are scaled, so that a new network can reach the values
_SMALL = 2**16  # parameters, below which a second thread costs more than it saves


def lambda_returns(
    rollout: Rollout, q_values: Floats, gamma: float, trace_decay: float, reward_scale: float
) -> Floats:
    """Return Peng's λ-returns, (agents, steps, copies). `q_values` is (agents, steps + 1, copies, actions).

        G_t = r_t + γ_t ((1 − λ) V(s_{t+1}) + λ G_{t+1})

    V is the best allowed Q-value, and γ_t is 0 where step t terminates. After the last step, and before one
    that is not valid, λ counts as 0. So a truncated step bootstraps from its episode's last observation.
    """
    values = np.where(rollout.masks, q_values, -np.inf).max(axis=3)
    discounts = np.float32(gamma) * ~rollout.terminated
    rewards = np.float32(reward_scale) * rollout.rewards
    traces = np.float32(trace_decay) * rollout.valid
    returns = np.empty_like(rewards)
    bootstrap = values[:, -1]
    for t in reversed(range(returns.shape[1])):
        returns[:, t] = rewards[:, t] + discounts[:, t] * bootstrap
        bootstrap = values[:, t] + traces[:, t] * (returns[:, t] - values[:, t])
    return returns


def adam_step(
    params: Tensor, gradient: Tensor, moments: Tensor, steps: NDArray[np.int64], rate: float
) -> None:
    """Move each row, which has had its own number of `steps`. PyTorch's Adam has one count for them all."""
    first, second = moments
    first.lerp_(gradient, 1 - _BETA1)
    second.lerp_(gradient.square_(), 1 - _BETA2)
    bias_correction = np.sqrt(1 - _BETA2**steps) / (1 - _BETA1**steps)
    params.addcdiv_(first * params.new_tensor(-rate * bias_correction), second.sqrt().add_(_EPSILON))


class _Batch(NamedTuple):
    """Each agent's steps, as tensors of (agents, steps, numbers)."""

    inputs: Tensor
    actions: Tensor
    targets: Tensor
    valid: Tensor

    def split(self, parts: int) -> list["_Batch"]:
        columns = (tensor.tensor_split(min(parts, self.valid.shape[1]), dim=1) for tensor in self)
        return [_Batch(*minibatch) for minibatch in zip(*columns, strict=True)]


class DeepLearner(QLambdaLearner[Network]):
    """Each agent plays by the network that it holds, and then goes once through its steps in minibatches."""

    def __init__(
        self,
        setup: Setup,
        worlds: Worlds,
        threads: Threads,
        settings: LearnerSettings,
        network: Network,
        minibatches: int,
    ) -> None:
        super().__init__(setup, worlds, threads, settings, network)
        self._minibatches = minibatches
        with plain_float32(network.device):
            self._moments = torch.zeros(2, len(worlds), network.size, device=network.device)
        self._adam_steps = np.zeros(len(worlds), np.int64)

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        network = self.function
        with plain_float32(network.device), torch_threads(1 if network.size < _SMALL else self.threads.most):
            return super().learn(round, params, agents, request)

    def improve(self, round: int, params: Vector, agents: Sequence[int]) -> tuple[Rows, Rollout]:
        rollout, rngs = self.explore(round, agents, self.function.bind(params))
        batch = self._shuffled(rollout, self._targets(params, rollout), rngs)
        return self._descend(params, agents, batch, self.rate(round)), rollout

    def _targets(self, params: Vector, rollout: Rollout) -> Floats:
        network, reward_scale = self.function, _REWARD_SIZE / self.scale.reward_size
        observations = rollout.observations.reshape(-1, rollout.observations.shape[-1])
        q_values = network.bind(params)(observations).reshape(rollout.masks.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            rollout = rollout.bootstrapped(network.state_values(params), self.gamma / reward_scale)
            return lambda_returns(rollout, q_values, self.gamma, self.settings.trace_decay, reward_scale)

    def _shuffled(self, rollout: Rollout, targets: Floats, rngs: Rngs) -> _Batch:
        agents, steps = len(rngs), targets[0].size
        order = np.arange(agents)[:, None], np.array([rng.permutation(steps) for rng in rngs])

        def in_order(array: NDArray[np.generic]) -> Tensor:
            return torch.from_numpy(array.reshape(agents, steps, 1)[order]).to(self.function.device)

        inputs = self.function.inputs(rollout.observations[:, :-1].reshape(agents, steps, -1)[order])
        return _Batch(inputs, in_order(rollout.actions), in_order(targets), in_order(rollout.valid))

    def _descend(self, params: Vector, agents: Sequence[int], batch: _Batch, rate: float) -> Rows:
        """Return how far Adam moves each agent's parameters, on half the mean squared error."""
        network, rows = self.function, [self.row_of[agent] for agent in agents]
        start = torch.tensor(params, device=network.device)
        local, moments = start.repeat(len(agents), 1).requires_grad_(), self._moments[:, rows]
        for minibatch in batch.split(self._minibatches):
            with torch.enable_grad():
                q_values = network.each(local, minibatch.inputs).gather(2, minibatch.actions)
                errors = (q_values - minibatch.targets) * minibatch.valid
                # No agent's loss has another's parameters in it, so the sum's gradient is each one's own.
                (gradient,) = torch.autograd.grad(errors.square().sum() / (2 * errors.shape[1]), local)
            self._adam_steps[rows] += 1
            adam_step(local.detach(), gradient, moments, self._adam_steps[rows, None], rate)
        self._moments[:, rows] = moments
        updates: Rows = (local.detach() - start).cpu().numpy()
        return updates

    def state(self, agent: int) -> Arrays:
        row = self.row_of[agent]
        own = {"moments": self._moments[:, row].cpu().numpy(), "updates": np.array(self._adam_steps[row])}
        return super().state(agent) | own

    def restore(self, agent: int, state: Arrays) -> None:
        row = self.row_of[agent]
        moments = saved_array(state, "moments", np.zeros((2, self.function.size), np.float32))
        updates = saved_array(state, "updates", np.array(0, np.int64))
        if updates < 0 or moments[1].min() < 0:
            raise ValueError("updates and the second moments must not be negative")
        super().restore(agent, state)
        self._moments[:, row], self._adam_steps[row] = torch.from_numpy(moments), updates
