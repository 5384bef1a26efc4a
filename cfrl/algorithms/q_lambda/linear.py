"""Federated Q(λ) with a Q-function that is linear in features of the observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from cfrl.algorithms.q_lambda.linear_learner import LinearLearner
from cfrl.algorithms.q_lambda.method import Approximate
from cfrl.federation.learner import Learner, Worlds
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.policies.features import BUILT_IN, Features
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
