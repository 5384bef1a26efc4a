"""A user's learner as a method of the one round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from cfrl.algorithms.episode_method import EpisodeMethod
from cfrl.algorithms.own.method import recorded
from cfrl.algorithms.own_learner.agents import LEARN, OwnAgents, Recipe, seed_and_stream
from cfrl.algorithms.own_learner.aggregator import OwnLearnerAggregator
from cfrl.algorithms.own_learner.numbers import LearnerNumbers
from cfrl.algorithms.playing import ROUNDING_BOTH_WAYS
from cfrl.algorithms.scoring import FINAL_EPISODES, EpisodeLearner, returns_section, score_query
from cfrl.compressors.base import Vector
from cfrl.errors import Notice
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import Downlink
from cfrl.federation.findings import Findings, Section
from cfrl.federation.learner import Worlds
from cfrl.federation.method import Needs
from cfrl.federation.query import Query
from cfrl.federation.round_method import ROUNDS
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.policies.learner_policy import LearnerPolicy
from cfrl.policies.weights import Weights
from cfrl.problems import Problem, World
from cfrl.problems.given import Given
from cfrl.problems.spec import Access
from cfrl.settings import shared_setting

INEXACT = "inexact"  # the code of a warning that a resumed run is not the unbroken one


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnLearner(EpisodeMethod):
    """`own_settings` are those of the recipe's keywords that are not the run's."""

    needs = Needs((Access.STEP,), observations=(Dict,), actions=(Dict,), undiscounted=True)
    link_defaults = MappingProxyType(ROUNDING_BOTH_WAYS)

    recipe: Recipe
    own_settings: tuple[str, ...]
    rounds: int = shared_setting(ROUNDS, default=100)
    final_episodes: int = shared_setting(FINAL_EPISODES)

    @property
    def name(self) -> str:  # type: ignore[override]
        """The class's name."""
        return self.recipe.code.__name__

    @classmethod
    def parameters(cls, problem: Problem, seed: int, given: Mapping[str, Any]) -> int:
        assert problem.spec.weights
        return problem.spec.weights.size

    def config(self) -> dict[str, Any]:
        return super().config() | {name: recorded(self.recipe.keywords[name]) for name in self.own_settings}

    def users_settings(self) -> tuple[str, ...]:
        return self.own_settings

    def queries(self, setup: Setup) -> tuple[Query, ...]:
        return LEARN, score_query(self.final_episodes)

    def start(self, setup: Setup) -> Vector:
        return _first_weights(setup).vector()

    def downlink(self, setup: Setup) -> Downlink:
        """An agent on another host cannot make agent 0's first weights, so it is sent them."""
        return Downlink(setup.link_down(), self.start(setup), setup.infeasible, common_start=False)

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> EpisodeLearner:
        return OwnAgents(self.recipe, setup, worlds, threads, self.final_episodes)

    def aggregator(self, setup: Setup) -> Aggregator:
        return OwnLearnerAggregator(setup, score_query(self.final_episodes), self.rounds)

    def policy(self, setup: Setup, params: Vector, state: Arrays) -> Policy:
        weights = _first_weights(setup).with_vector(params)
        seed, _ = seed_and_stream(setup.streams, 0)
        return LearnerPolicy(
            params.copy(), weights, self.name, seed, self.recipe.keywords, code=self.recipe.code
        )

    def at_hand(self, policy: Policy, world: World | None) -> Policy:
        assert isinstance(policy, LearnerPolicy)
        make_env = world.maker(policy.seed) if isinstance(world, Given) else None
        return replace(
            policy, code=self.recipe.code, settings=self.recipe.keywords, unsaved=(), make_env=make_env
        )

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        returns, numbers = returns_section(state, rounds), LearnerNumbers.of_state(state, rounds)
        sections: list[Section] = []
        if returns.score or not np.isnan(returns.returns).all():
            sections.append(returns)
        if numbers.by_name:
            sections.append(numbers)
        return Findings(tuple(sections), self._inexact(state))

    def _inexact(self, state: Arrays) -> tuple[Notice, ...]:
        if round := int(state["lost_state"]):
            why = f"from the weights alone, since {self.name} has no state and restore"
        elif round := int(state["lost_episode"]):
            why = "with new episodes, since the environment is live or does not repeat itself"
        else:
            return ()
        text = f"the run went on after round {round:,} {why}; it differs from one that was never stopped"
        return (Notice(text, INEXACT),)

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return 1000  # a guess, for sharing out work; the agents count their steps

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        what = f"the weights of agents={setup.agents}"
        return super().memory_needs(setup, worlds) | {what: 16 * setup.size * setup.agents}

    def divergence_hint(self) -> str:
        return f"let {self.name}.learn take smaller steps, or compress less"


def _first_weights(setup: Setup) -> Weights:
    assert setup.spec.weights
    return setup.spec.weights
