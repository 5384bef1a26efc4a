"""Federated Q(λ) on vector observations: what "linear" and "deep" have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.spaces import Box

from cfrl.algorithms.q_lambda.aggregator import QLambdaAggregator
from cfrl.algorithms.q_lambda.scale import Queries
from cfrl.algorithms.returns import PLAY_SERIES, Returns, best_round
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.findings import Findings
from cfrl.federation.method import Needs
from cfrl.federation.query import Query
from cfrl.federation.round_method import ROUNDS, RoundMethod
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.policies.base import Floats, Policy
from cfrl.policies.greedy import MAX_ACTIONS, MAX_SIZE, GreedyPolicy
from cfrl.policies.q_function import QFunction, check_bounds
from cfrl.problems import Problem, World
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.spec import Access
from cfrl.settings import Array, Count, Declaration, Number, setting, shared_setting

COPIES = Declaration(Count(1, 2**16), 8, "N", "of its environment, for each agent")
LEARNING_RATE = Declaration(Number(0, 1, "(]"), 0.4, "ETA", "at first; it falls linearly to 0")
EVALUATE_EVERY = Declaration(Count(), 20, "ROUNDS", "between evaluations of the greedy policy")

_BYTES_A_COPY = 4000  # of a small environment


@dataclass(frozen=True, eq=False, kw_only=True)
class QLambda(RoundMethod):
    """Agents play episodes, and improve one Q-function of their observations by Q(λ)."""

    policy_class: ClassVar[type[GreedyPolicy]]
    scales_rewards: ClassVar[bool] = False
    needs = Needs((Access.STEP,), observations=(Box,))
    # With 3 levels, dense updates would cost over 2 bits an entry.
    link_defaults = MappingProxyType(
        {"compressor": "rounding", "levels": 2, "downlink": "rounding", "downlink_levels": 2}
    )
    extensible = False  # the learning rate and ε fall over the whole run

    rounds: int = shared_setting(ROUNDS, default=200)
    bounds: Floats | None = setting(
        Array(), None, "FILE", "an .npy file of the observations' lows and highs", usual="agreed"
    )
    copies: int = shared_setting(COPIES)
    local_steps: int = setting(Count(1, 10**6), 32, "N", "in each copy, in each round")
    learning_rate: float = shared_setting(LEARNING_RATE)
    trace_decay: float = setting(Number(0, 1, "[]"), 0.9, "LAMBDA", "of the λ-returns")
    exploration: float = setting(Number(0, 1, "[]"), 0.05, "EPSILON", "after the first fifth of the rounds")
    exploration_steps: int = setting(
        Count(1, 10**6), 1, "N", "for which a random action is held; try 4 if no goal is found"
    )
    evaluate_every: int = shared_setting(EVALUATE_EVERY)
    evaluation_episodes: int = setting(Count(1, 2**16), 4, "N", "for each agent, in an evaluation")

    @classmethod
    def parameters(cls, problem: Problem, seed: int, given: Mapping[str, Any]) -> int:
        for world in problem.worlds:
            own = world.copies if isinstance(world, Continuous) else None
            if own and given.get("copies", own) != own:
                raise ValueError(f"copies must be left out, since the vector environment has its own {own}")
        inputs, actions = problem.spec.shape
        if inputs > MAX_SIZE or actions > MAX_ACTIONS:
            raise ValueError(
                f"an observation may hold {MAX_SIZE:,} numbers, with {MAX_ACTIONS:,} actions; "
                f"got {inputs:,} and {actions:,}"
            )
        keyword = cls.policy_class.keyword
        family = given.get(keyword, cls.settings()[keyword].default)
        return cls.policy_class.q_function(family, inputs, actions, seed).size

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

    def evaluates(self, round: int) -> bool:
        """Return whether the agents try the greedy policy of the parameters that they hold in this round."""
        return round == self.rounds - 1 or (round > 0 and round % self.evaluate_every == 0)

    def given_scale(self, setup: Setup) -> Floats:
        """Return what is known of the scale beforehand, and NaN for what the agents must agree on."""
        scale = np.full(2 * setup.spec.shape[0] + 1, np.nan, np.float32)
        if self.bounds is not None:
            scale[:-1] = self.bounds.ravel()
        if not self.scales_rewards:
            scale[-1] = 1
        return scale

    def queries(self, setup: Setup) -> tuple[Query, ...]:
        return Queries.of(self.given_scale(setup))

    def start(self, setup: Setup) -> Vector:
        return self.q_function(setup).start()

    def aggregator(self, setup: Setup) -> Aggregator:
        return QLambdaAggregator(setup, self.start(setup), self.given_scale(setup), self.evaluates)

    def policy(self, setup: Setup, params: Vector, state: Arrays) -> Policy:
        inputs, actions = setup.spec.shape
        best = params if best_round(state["evaluations"]) is None else state["best"]
        agreed = np.isfinite(state["scale"]).all()
        bounds = state["scale"][:-1].reshape(2, inputs) if agreed else check_bounds((0, 1), inputs)
        if isinstance(self.family, str):
            return self.policy_class(best.copy(), self.family, bounds, actions, setup.seed)
        return self.policy_class(
            best.copy(), self.policy_class.keyword, bounds, actions, setup.seed, self.family
        )

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        # The last rounds may have had no answer.
        series = (
            np.pad(state[name], (0, rounds + 1 - len(state[name])), constant_values=np.nan)
            for name in PLAY_SERIES
        )
        return Findings(sections=(Returns(*series),))

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.copies * self.local_steps

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        inputs, actions = setup.spec.shape
        copies = setup.agents * (self.copies + self.evaluation_episodes)
        what = f"the steps of agents={setup.agents}; lower copies or local_steps"
        return super().memory_needs(setup, worlds) | {
            what: copies * (_BYTES_A_COPY + self.local_steps * 16 * (inputs + actions + 64)),
            f"the updates of agents={setup.agents}": 16 * setup.size * setup.agents,
        }

    def divergence_hint(self) -> str:
        return "lower learning_rate, or compress less"
