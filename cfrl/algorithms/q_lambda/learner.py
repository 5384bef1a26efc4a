"""What the linear and the deep learner share: playing, the schedules, and the agents' reports."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Generic, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.q_lambda.scale import SURVEY_STEPS, check_scale, own_scale, saved_scale
from cfrl.compressors.base import Vector
from cfrl.federation.batches import Rows
from cfrl.federation.learner import BatchLearner, Learnt, Worlds
from cfrl.federation.query import Request
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.policies.base import Floats
from cfrl.policies.q_function import QFunction, Values
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.lockstep import play_episodes
from cfrl.problems.envs.model_free import watching_global_generators
from cfrl.problems.envs.rollout import EpisodePlayer, LivePlayer, Rollout, roll_out

Function = TypeVar("Function", bound=QFunction)

_EXPLORING = 0.2  # the share of the rounds in which ε falls from 1 to its last value
_LONGEST_EPISODE = 1000  # of an evaluation, in a world whose spec has no time limit


class LearnerSettings(Protocol):
    """As `QLambda` declares them."""

    @property
    def rounds(self) -> int: ...
    @property
    def copies(self) -> int: ...
    @property
    def local_steps(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...
    @property
    def trace_decay(self) -> float: ...
    @property
    def exploration(self) -> float: ...
    @property
    def exploration_steps(self) -> int: ...
    @property
    def evaluation_episodes(self) -> int: ...
    def given_scale(self, setup: Setup) -> Floats: ...


class RolloutLearner(BatchLearner, Generic[Function]):
    """In a round every agent plays `local_steps` steps in each of its copies, by the parameters it holds."""

    def __init__(
        self,
        setup: Setup,
        worlds: Worlds,
        threads: Threads,
        settings: LearnerSettings,
        function: Function,
    ) -> None:
        super().__init__(worlds)
        self.gamma, self.threads, self.settings, self.function = setup.gamma, threads, settings, function
        self._players = {
            agent: (LivePlayer if setup.live and not world.registered else EpisodePlayer)(
                world, setup.streams, agent, settings.copies, settings.evaluation_episodes
            )
            for agent, world in cast(dict[int, Continuous], worlds).items()
        }
        self.reward_size = 1.0
        self._unwatched = not setup.live
        self._statistics: dict[str, NDArray[Any]] = {}  # of the round in progress
        self._given = self._scale = settings.given_scale(setup)
        self._adopt(self._given)

    @abstractmethod
    def improve(self, round: int, params: Vector, agents: Sequence[int]) -> Rows:
        """Play, and return the agents' updates."""

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        if request.arguments is not None:
            scale = self._given.copy()
            scale[np.isnan(self._given)] = request.arguments["scale"]
            self._adopt(check_scale(scale))
        if np.isnan(self._scale).any() != (request.query.name == "survey"):
            raise ValueError("it does not fit what this agent knows of the observations' range")
        if request.query.name == "survey":
            self._survey(round, agents)
            return Learnt(None, self._statistics)
        updates = self.improve(round, params, agents)
        if request.query.name == "evaluate":
            self._evaluate(params, agents)
        return Learnt(updates, self._statistics)

    def _adopt(self, scale: Floats) -> None:
        """Take a scale, unless it is still open: another agent of this process may have heard it."""
        if not np.isnan(scale).any():
            self.function.bounds = scale[:-1].reshape(2, -1)
            self.reward_size = float(scale[-1])
            self._scale = scale

    def rate(self, round: int) -> float:
        """Return the learning rate, which falls linearly towards 0."""
        return self.settings.learning_rate * (1 - round / self.settings.rounds)

    def play(
        self, round: int, agents: Sequence[int], values: Values
    ) -> tuple[Rollout, list[np.random.Generator]]:
        """Return the agents' steps in this round, and what is left of their random streams."""
        settings = self.settings
        early = max(0.0, 1 - round / (_EXPLORING * settings.rounds))
        epsilon = settings.exploration + early * (1 - settings.exploration)
        return self._play(round, agents, values, settings.local_steps, epsilon)

    def _survey(self, round: int, agents: Sequence[int]) -> None:
        actions = self._players[agents[0]].world.actions
        steps, _ = self._play(
            round, agents, lambda seen: np.zeros((len(seen), actions), np.float32), SURVEY_STEPS, 1.0
        )
        seen = zip(agents, steps.observations, steps.rewards, steps.valid, strict=True)
        scales = np.array([own_scale(self._players[agent].world.bounds, *own) for agent, *own in seen])
        self._statistics["scale"] = scales[:, np.isnan(self._given)]

    def _play(
        self, round: int, agents: Sequence[int], values: Values, length: int, epsilon: float
    ) -> tuple[Rollout, list[np.random.Generator]]:
        self.threads.check_cancelled()
        players = [self._players[agent] for agent in agents]
        rngs = [player.begin(round) for player in players]
        watch, self._unwatched = self._unwatched, False
        with watching_global_generators(players[0].world.name) if watch else nullcontext():
            rollout, counts = roll_out(
                players, rngs, values, length * players[0].turns, epsilon, self.settings.exploration_steps
            )
        self._statistics = dict(zip(("samples", "episodes", "return"), counts.T, strict=True))
        return rollout, rngs

    def _evaluate(self, params: Vector, agents: Sequence[int]) -> None:
        choose, players = self.function.greedy(params), [self._players[agent] for agent in agents]
        limits, turns = [player.world.time_limit or _LONGEST_EPISODE for player in players], []
        for trials in zip(*(player.trials() for player in players), strict=True):
            group, seeds = zip(*trials, strict=True)
            returns, lengths, _ = play_episodes(group, seeds, choose, 1.0, limits)
            self._statistics["samples"] += lengths.sum(axis=1)
            turns.append(returns)
        self._statistics["evaluation"] = np.hstack(turns).mean(axis=1)

    def state(self, agent: int) -> Arrays:
        return self._players[agent].state() | {"scale": self._scale}

    def restore(self, agent: int, state: Arrays) -> None:
        scale = saved_scale(state, self._given)
        self._players[agent].restore(state)
        self._adopt(scale)
