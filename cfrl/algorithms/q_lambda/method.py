"""The settings that the algorithms for Box observations share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.q_lambda.aggregator import ReportingAgents, ReportingServer, as_summand, best_round
from cfrl.compressors import Compressor
from cfrl.compressors.base import Vector
from cfrl.compressors.payload import Payload
from cfrl.federation.aggregator import Aggregator, Mean
from cfrl.federation.learner import Worlds
from cfrl.federation.links import Links
from cfrl.federation.method import AgentSide, ServerSide
from cfrl.federation.round import RoundAlgorithm
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.policies.approximation import Approximation, make_function
from cfrl.policies.base import Floats
from cfrl.policies.q_function import QFunction, check_bounds
from cfrl.problems import Problem, World
from cfrl.problems.envs.continuous import MAX_ACTIONS, MAX_SIZE, Continuous
from cfrl.settings import Array, Count, Number, check_settings, setting, with_default

_LEVELS = 2  # of "rounding", unless the user says otherwise: with 3, dense updates cost over 2 bits an entry
_BYTES_A_COPY = 4000  # of a small environment


@dataclass(frozen=True, eq=False, kw_only=True)
class Approximate(RoundAlgorithm):
    """Agents play episodes, and improve one Q-function of their observations by Q(λ)."""

    measured = True
    extensible = False  # the learning rate and ε fall over the whole run
    mean_only = None
    compressor: Compressor = with_default(Links, "compressor", "rounding")
    downlink: Compressor = with_default(Links, "downlink", "rounding")
    rounds: int = with_default(Links, "rounds", 200)
    bounds: Floats | None = setting(
        Array(), None, "FILE", "an .npy file of the observations' lows and highs", usual="agreed"
    )
    copies: int = setting(Count(1, 2**16), 8, "N", "of its environment, for each agent")
    local_steps: int = setting(Count(1, 10**6), 32, "N", "in each copy, in each round")
    learning_rate: float = setting(Number(0, 1, "(]"), 0.4, "ETA", "at first; it falls linearly to 0")
    trace_decay: float = setting(Number(0, 1, "[]"), 0.9, "LAMBDA", "of the λ-returns")
    exploration: float = setting(Number(0, 1, "[]"), 0.05, "EPSILON", "after the first fifth of the rounds")
    exploration_steps: int = setting(
        Count(1, 10**6), 1, "N", "for which a random action is held; try 4 if no goal is found", optional=True
    )
    evaluate_every: int = setting(Count(), 20, "ROUNDS", "between evaluations of the greedy policy")
    evaluation_episodes: int = setting(Count(1, 2**16), 4, "N", "for each agent, in an evaluation")

    scales_rewards = False

    @classmethod
    @abstractmethod
    def family(cls, values: Mapping[str, Any]) -> tuple[str, Any]:
        """Return the family of Q-functions that these settings name, and the user's function if any."""

    @classmethod
    def make_function(cls, setup: Setup, values: Mapping[str, Any]) -> QFunction:
        """Return that family."""
        inputs, actions = setup.feasible.shape
        return make_function(*cls.family(values), (inputs, actions), setup.seed, values.get("device", "cpu"))

    @classmethod
    def parameters(cls, problem: Problem, setup: Setup, keywords: dict[str, Any]) -> int:
        for world in problem.worlds:
            own = cls._check_kind(world).copies
            if own and keywords.get("copies", own) != own:
                raise ValueError(f"copies must be left out, since the vector environment has its own {own}")
        if problem.states > MAX_SIZE or problem.actions > MAX_ACTIONS:
            raise ValueError(
                f"an observation may hold {MAX_SIZE:,} numbers, with {MAX_ACTIONS:,} actions; "
                f"got {problem.states:,} and {problem.actions:,}"
            )
        return cls.make_function(setup, check_settings(cls.settings(), keywords)).size

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        if values["bounds"] is not None:
            values["bounds"] = check_bounds(values["bounds"], len(setup.feasible))
        for link, levels in (("compressor", "levels"), ("downlink", "downlink_levels")):
            if values[link] == "rounding" and values[levels] is None:
                values[levels] = _LEVELS
        return super().complete(setup, values)

    def config(self) -> dict[str, Any]:
        family, own = self.family(vars(self))
        name = getattr(own, "__qualname__", type(own).__name__)
        return super().config() | ({} if own is None else {family: f"the function {name}"})

    def check_world(self, world: World) -> None:
        self._check_kind(world)

    @classmethod
    def _check_kind(cls, world: World) -> Continuous:
        if not isinstance(world, Continuous):
            raise ValueError(
                f'algorithm="{cls.name}" learns from Box observations, and those of {world.name} are '
                'discrete; learn a table with algorithm="fedasynq", or one-hot encode them with '
                "gymnasium.wrappers.FlattenObservation"
            )
        if world.spaces.continuous:
            raise ValueError(world.reason)
        return world

    def evaluates(self, round: int) -> bool:
        """Return whether the agents try the greedy policy of the parameters that they hold in this round."""
        return round == self.rounds - 1 or (round > 0 and round % self.evaluate_every == 0)

    def start(self, setup: Setup) -> Vector:
        return self.make_function(setup, vars(self)).start()

    def make_aggregator(self, setup: Setup) -> Aggregator:
        return Mean()

    def plain_server(self, setup: Setup) -> ServerSide:
        return ReportingServer(self, setup, self._scale(setup), self.evaluates)

    def plain_agents(self, setup: Setup, worlds: Worlds, threads: Threads) -> AgentSide:
        return ReportingAgents(self, setup, worlds, threads, self._scale(setup), self.evaluates)

    def summand(self, setup: Setup, round: int, agent: int, payload: Payload) -> NDArray[np.floating[Any]]:
        return as_summand(payload, setup.size, self.summand_size(setup, round))

    def summand_size(self, setup: Setup, round: int) -> int:
        return setup.size + 3 + int(np.isnan(self._scale(setup)).sum())

    def _scale(self, setup: Setup) -> Floats:
        """Return what is known of the scale beforehand, and NaN for what the agents must agree on."""
        scale = np.full(2 * len(setup.feasible) + 1, np.nan, np.float32)
        if self.bounds is not None:
            scale[:-1] = self.bounds.ravel()
        if not self.scales_rewards:
            scale[-1] = 1
        return scale

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.copies * self.local_steps

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        inputs, actions = setup.feasible.shape
        copies = setup.agents * (self.copies + self.evaluation_episodes)
        what = f"the steps of agents={setup.agents}; lower copies or local_steps"
        return super().memory_needs(setup) | {
            what: copies * (_BYTES_A_COPY + self.local_steps * 16 * (inputs + actions + 64)),
            f"the updates of agents={setup.agents}": 16 * setup.size * setup.agents,
        }

    def remedy(self) -> str:
        return "lower learning_rate, or compress less"

    def facts(self, setup: Setup, rounds: int, server: Mapping[str, Any]) -> dict[str, Any]:
        evaluations, inputs = server["evaluations"], len(setup.feasible)
        q = np.array(server["q" if best_round(evaluations) is None else "best"])
        agreed = np.isfinite(server["scale"]).all()
        bounds = server["scale"][:-1].reshape(2, inputs) if agreed else check_bounds((0, 1), inputs)
        family, own = self.family(vars(self))
        approximation = Approximation(family, q, bounds, setup.feasible.shape[1], setup.seed, own)
        series = {"returns": np.array(server["returns"]), "evaluations": np.array(evaluations)}
        return {"q": q, "_approximation": approximation, **series}
