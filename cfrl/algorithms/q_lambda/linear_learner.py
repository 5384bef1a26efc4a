"""Peng's Q(λ) on linear features, in the kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cfrl.algorithms.q_lambda.learner import RolloutLearner
from cfrl.compressors.base import Vector
from cfrl.federation.batches import Rows
from cfrl.policies.base import Floats
from cfrl.policies.features import Features
from cython_ext import features as kernel

# Most of an error is in the state's value, so the actions not taken get this share of each step. With none,
# the first action that is tried in a state outgrows the others wherever rewards are positive.
_SHARED = 0.5


class LinearLearner(RolloutLearner[Features]):
    """Each agent plays by the weights that it holds, and then learns from its steps, the last one first."""

    def improve(self, round: int, params: Vector, agents: Sequence[int]) -> Rows:
        weights, encoded = params.reshape(-1, self.function.count), []

        def values(observations: Floats) -> Floats:
            encoded.append(self.function.encode(observations))
            return kernel.values(weights, encoded[-1])

        steps, _ = self.play(round, agents, values)
        shape = len(agents), -1, self.function.width
        features: Any = np.stack([rows.reshape(shape) for rows in encoded], axis=1)
        updates = np.empty((len(agents), params.size), np.float32)
        rule: Any = self.gamma, self.settings.trace_decay, self.rate(round), _SHARED
        with np.errstate(over="ignore", invalid="ignore"):
            steps = steps.bootstrapped(self.function.bind(params), self.gamma)
            arrays = features, steps.masks, steps.actions, steps.rewards, steps.terminated, steps.valid
            # One agent at a time, while its weights are in the cache.
            for own, played in zip(updates, zip(*arrays, strict=True), strict=True):
                own[:] = params
                kernel.learn(own.reshape(weights.shape), *played, *rule)
                own -= params
        return updates
