"""Federated Q(λ) on vector observations: what "linear" and "deep" have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.spaces import Box

from cfrl.algorithms import playing
from cfrl.algorithms.episode_method import EpisodeMethod
from cfrl.algorithms.q_lambda.aggregator import QLambdaAggregator
from cfrl.algorithms.q_lambda.learner import LearnerSettings
from cfrl.algorithms.q_lambda.queries import Queries
from cfrl.algorithms.q_lambda.scale import Scale
from cfrl.algorithms.returns import best_round
from cfrl.algorithms.scoring import FINAL_EPISODES, SCORE, returns_section
from cfrl.arrays import Floats
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.findings import Findings
from cfrl.federation.method import Needs
from cfrl.federation.round_method import ROUNDS
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.policies.greedy import GreedyPolicy
from cfrl.policies.q_function import QFunction, check_bounds
from cfrl.policies.scales import Range
from cfrl.problems import Problem, World
from cfrl.problems.spec import Access
from cfrl.settings import Array, Count, Declaration, Flag, Number, setting, shared_setting

EVALUATE_EVERY = Declaration(Count(), 20, "ROUNDS", "between evaluations of the greedy policy")
EXPLORATION_STEPS = Declaration(Count(1, 10**6), 1, "N", "for which a random action is held")


@dataclass(frozen=True, eq=False, kw_only=True)
class QLambda(EpisodeMethod):
    """Agents play episodes, and improve one Q-function of their observations by Q(λ)."""

    policy_class: ClassVar[type[GreedyPolicy]]
    scales_rewards: ClassVar[bool] = False
    needs = Needs((Access.STEP,), observations=(Box,))
    link_defaults = MappingProxyType(playing.ROUNDING_BOTH_WAYS)
    extensible = False  # the learning rate and ε fall over the whole run

    rounds: int = shared_setting(ROUNDS, default=200)
    bounds: Floats | None = setting(
        Array(), None, "FILE", "an .npy file of the observations' lows and highs", usual="agreed"
    )
    stretch: bool = setting(Flag(), True, "", "widen the range in which observations are seen", usual="yes")
    copies: int = shared_setting(playing.COPIES)
    local_steps: int = shared_setting(playing.LOCAL_STEPS)
    learning_rate: float = shared_setting(playing.LEARNING_RATE)
    trace_decay: float = shared_setting(playing.TRACE_DECAY)
    exploration: float = setting(Number(0, 1, "[]"), 0.05, "EPSILON", "after the first fifth of the rounds")
    exploration_steps: int = shared_setting(EXPLORATION_STEPS)
    evaluate_every: int = shared_setting(EVALUATE_EVERY)
    evaluation_episodes: int = setting(Count(1, 2**16), 4, "N", "for each agent, in an evaluation")
    final_episodes: int = shared_setting(FINAL_EPISODES)

    @classmethod
    def parameters(cls, problem: Problem, seed: int, given: Mapping[str, Any]) -> int:
        playing.check_vector_problem(problem, given)
        keyword = cls.policy_class.keyword
        family = given.get(keyword, cls.settings()[keyword].default)
        return cls.policy_class.q_function(family, *problem.spec.shape, seed).size

    def checked(self, setup: Setup) -> Self:
        if self.bounds is None:
            return self
        return replace(self, bounds=check_bounds(self.bounds, setup.spec.shape[0]))

    @property
    def family(self) -> Any:
        """The name of a built-in family of Q-functions, or the user's function."""
        return getattr(self, self.policy_class.keyword)

    def config(self) -> dict[str, Any]:
        if isinstance(self.family, str):
            return super().config()
        name = getattr(self.family, "__qualname__", type(self.family).__name__)
        return super().config() | {self.policy_class.keyword: f"the function {name}"}

    def q_function(self, setup: Setup, device: str = "cpu") -> QFunction:
        """Return the family of Q-functions."""
        return self.policy_class.q_function(self.family, *setup.spec.shape, setup.seed, device)

    def query_of(self, round: int) -> str:
        """Return the name of a round's query, once the scale is agreed."""
        if round == self.rounds:
            return SCORE
        evaluates = round == self.rounds - 1 or (round > 0 and round % self.evaluate_every == 0)
        return "evaluate" if evaluates else "learn"

    def given_scale(self, setup: Setup) -> Scale:
        """Return what is known of the scale beforehand. Bounds that the user gave are never stretched."""
        unknown = np.full((2, setup.spec.shape[0]), np.nan, np.float32)
        reward_size = np.nan if self.scales_rewards else 1.0
        if self.bounds is not None:
            return Scale(self.bounds, reward_size, None)
        return Scale(unknown, reward_size, unknown if self.stretch else None)

    def learner_settings(self, setup: Setup) -> LearnerSettings:
        """Return what the agents need to know."""
        settings = {name: getattr(self, name) for name in LearnerSettings._fields if name != "given_scale"}
        return LearnerSettings(**settings, given_scale=self.given_scale(setup))

    def queries(self, setup: Setup) -> Queries:
        return Queries.of(setup, self.given_scale(setup), self.final_episodes)

    def start(self, setup: Setup) -> Vector:
        return self.q_function(setup).start()

    def aggregator(self, setup: Setup) -> Aggregator:
        given = self.given_scale(setup)
        return QLambdaAggregator(setup, self.start(setup), given, self.queries(setup), self.query_of)

    def policy(self, setup: Setup, params: Vector, state: Arrays) -> Policy:
        inputs, actions = setup.spec.shape
        best = params if best_round(state["evaluations"]) is None else state["best"]
        scale = self.given_scale(setup).saved(state)
        built_in = isinstance(self.family, str)
        return self.policy_class(
            params=best.copy(),
            family=self.family if built_in else self.policy_class.keyword,
            range=scale.range if scale.is_agreed else Range.of(check_bounds((0, 1), inputs)),
            actions=actions,
            seed=setup.seed,
            code=None if built_in else self.family,
            own_spaces=setup.spec.own_spaces,
            reward_unit=scale.reward_size if scale.is_agreed else 1.0,
        )

    def at_hand(self, policy: Policy, world: World | None) -> Policy:
        assert isinstance(policy, GreedyPolicy)
        return policy if isinstance(self.family, str) else replace(policy, code=self.family)

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        return Findings(sections=(returns_section(state, rounds),))

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.copies * self.local_steps

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        inputs, actions = setup.spec.shape
        copies = setup.agents * (self.copies + self.evaluation_episodes)
        what = f"the steps of agents={setup.agents}; lower copies or local_steps"
        return super().memory_needs(setup, worlds) | {
            what: copies * (playing.BYTES_A_COPY + self.local_steps * 16 * (inputs + actions + 64)),
            f"the updates of agents={setup.agents}": 16 * setup.size * setup.agents,
        }

    def divergence_hint(self) -> str:
        return "lower learning_rate, or compress less"
