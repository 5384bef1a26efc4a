"""Federated Q(λ) with a Q-function that is linear in features of the observation."""

from dataclasses import dataclass
from typing import Any, cast

from cfrl.algorithms.q_lambda.linear_learner import LinearLearner
from cfrl.algorithms.q_lambda.method import QLambda
from cfrl.algorithms.scoring import EpisodeLearner
from cfrl.federation.learner import Worlds
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.policies.features import BUILT_IN, Features
from cfrl.policies.greedy import LinearPolicy
from cfrl.settings import Choice, setting


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(QLambda):
    """Tile coding, the Fourier basis or the user's features."""

    name = "linear"
    policy_class = LinearPolicy

    features: Any = setting(Choice(BUILT_IN, objects=True), "tiles", "NAME", "of an observation")

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> EpisodeLearner:
        features = cast(Features, self.q_function(setup))
        return LinearLearner(setup, worlds, threads, self.learner_settings(setup), features)
