"""Federated Q(λ) with a Q-function that is linear in features of the observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from cfrl.algorithms.approximate import Approximate
from cfrl.learners.approximate.features import BUILT_IN, Features
from cfrl.learners.approximate.linear import LinearLearner
from cfrl.learners.base import Learner, Worlds
from cfrl.learners.threads import Threads
from cfrl.problems.setup import Setup
from cfrl.settings import Choice, setting


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Approximate):
    """Tile coding, the Fourier basis or the user's features."""

    name = "linear"
    features: Any = setting(Choice(BUILT_IN, objects=True), "tiles", "NAME", "of an observation")

    @classmethod
    def family(cls, values: Mapping[str, Any]) -> tuple[str, Any]:
        features = values["features"]
        return (features, None) if isinstance(features, str) else ("features", features)

    def make_learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> Learner:
        features = cast(Features, self.make_function(setup, vars(self)))
        return LinearLearner(setup, worlds, threads, self, features)
