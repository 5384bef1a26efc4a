"""Peng's Q(λ) on linear features, in the kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cfrl.algorithms.q_lambda.learner import QLambdaLearner
from cfrl.arrays import Floats
from cfrl.compressors.base import Vector
from cfrl.federation.batches import Rows
from cfrl.policies.features import Encoded, Features
from cfrl.problems.envs.rollout import Rollout
from cython_ext import features as kernel

# Most of an error is in the state's value, so the actions not taken get this share of each step. With none,
# the first action that is tried in a state outgrows the others wherever rewards are positive.
_SHARE_OF_OTHER_ACTIONS = 0.5


class _QValuesKeepingFeatures:
    """Gives Q-values to act by, and keeps each step's features, which learning would else work out again."""

    def __init__(self, features: Features, weights: Floats) -> None:
        self._features, self._weights = features, weights
        self.of_each_step: list[Encoded] = []

    def __call__(self, observations: Floats) -> Floats:
        self.of_each_step.append(self._features.encode(observations))
        return kernel.values(self._weights, self.of_each_step[-1])


class LinearLearner(QLambdaLearner[Features]):
    """Each agent plays by the weights that it holds, and then learns from its steps, the last one first."""

    def improve(self, round: int, params: Vector, agents: Sequence[int]) -> tuple[Rows, Rollout]:
        features = self.function
        weights = params.reshape(-1, features.count)  # a row for each action
        q_values = _QValuesKeepingFeatures(features, weights)
        rollout, _ = self.explore(round, agents, q_values)
        last_observations = rollout.observations[:, -1].reshape(-1, rollout.observations.shape[-1])
        of_each_step = [*q_values.of_each_step, features.encode(last_observations)]
        encoded: Any = np.stack([rows.reshape(len(agents), -1, features.width) for rows in of_each_step], 1)

        updates = np.empty((len(agents), params.size), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            rollout = rollout.bootstrapped(features.state_values(params), self.gamma)
            # One agent at a time, while its weights are in the cache.
            for row, update in enumerate(updates):
                update[:] = params
                kernel.learn(
                    update.reshape(weights.shape),
                    encoded[row],
                    rollout.masks[row],
                    rollout.actions[row],
                    rollout.rewards[row],
                    rollout.terminated[row],
                    rollout.valid[row],
                    self.gamma,
                    self.settings.trace_decay,
                    self.rate(round),
                    _SHARE_OF_OTHER_ACTIONS,
                )
                update -= params
        return updates, rollout
