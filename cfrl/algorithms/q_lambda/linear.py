"""Federated Q(λ) with a Q-function that is linear in features of the observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from cfrl.algorithms.playing import COPIES, LEARNING_RATE, LOCAL_STEPS
from cfrl.algorithms.q_lambda.linear_learner import LinearLearner
from cfrl.algorithms.q_lambda.method import EVALUATE_EVERY, QLambda
from cfrl.algorithms.q_lambda.pace import paced_settings
from cfrl.algorithms.scoring import EpisodeLearner
from cfrl.federation.learner import Worlds
from cfrl.federation.round_method import ROUNDS
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.policies.features import BUILT_IN, Features
from cfrl.policies.greedy import LinearPolicy
from cfrl.settings import Choice, setting, shared_setting

_PACED = {"default": None, "usual": "from the links"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(QLambda):
    """Tile coding, the Fourier basis or the user's features."""

    name = "linear"
    policy_class = LinearPolicy

    rounds: int = shared_setting(ROUNDS, **_PACED)
    copies: int = shared_setting(COPIES, **_PACED)
    local_steps: int = shared_setting(LOCAL_STEPS, **_PACED)
    learning_rate: float = shared_setting(LEARNING_RATE, **_PACED)
    evaluate_every: int = shared_setting(EVALUATE_EVERY, **_PACED)
    features: Any = setting(Choice(BUILT_IN, objects=True), "tiles", "NAME", "of an observation")

    @classmethod
    def defaults(cls, setup: Setup, values: Mapping[str, Any]) -> dict[str, Any]:
        return paced_settings(setup, values)

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> EpisodeLearner:
        features = cast(Features, self.q_function(setup))
        return LinearLearner(setup, worlds, threads, self.learner_settings(setup), features)
