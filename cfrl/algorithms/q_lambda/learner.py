"""What the linear and the deep learner share: playing, the schedules, and the agents' reports."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from cfrl.algorithms.q_lambda.scale import SURVEY_STEPS, own_scale
from cfrl.compressors.base import Vector
from cfrl.federation.learner import Learner, Worlds
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Rows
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
    """As `cfrl.algorithms.q_lambda.method.Approximate` declares them."""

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
    def evaluates(self, round: int) -> bool: ...


class PlayReport(NamedTuple):
    """An agent's play in one round."""

    episodes: int  # that ended while it explored
    earned: float  # in those
    score: float = math.nan  # the greedy policy's mean return, in a round that evaluates
    scale: Floats | None = None  # see `scale.py`, in a round that surveys


class RolloutLearner(Learner, Generic[Function]):
    """In a round every agent plays `local_steps` steps in each of its copies, by the parameters it holds."""

    def __init__(
        self,
        setup: Setup,
        worlds: Worlds,
        threads: Threads,
        settings: LearnerSettings,
        function: Function,
    ) -> None:
        self.gamma, self.threads, self.settings, self.function = setup.gamma, threads, settings, function
        self._players = {
            agent: (LivePlayer if setup.live and not world.registered else EpisodePlayer)(
                world, setup.streams, agent, settings.copies, settings.evaluation_episodes
            )
            for agent, world in cast(dict[int, Continuous], worlds).items()
        }
        self.reports: dict[int, PlayReport] = {}  # of each agent's last round
        self.surveying = False  # while there is no agreed scale, a round only looks around
        self.reward_size = 1.0
        self._samples, self._unwatched = 0, not setup.live

    @abstractmethod
    def improve(self, round: int, q: Vector, agents: Sequence[int]) -> Rows:
        """Play, and return the agents' updates."""

    def learn(self, round: int, q: Vector, agents: Sequence[int]) -> Rows:
        if self.surveying:
            self._survey(round, agents)
            return np.zeros((len(agents), q.size), np.float32)
        updates = self.improve(round, q, agents)
        if self.settings.evaluates(round):
            for agent, score in zip(agents, self._evaluate(round, q, agents), strict=True):
                self.reports[agent] = self.reports[agent]._replace(score=score)
        return updates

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
        for agent, *own in zip(agents, steps.observations, steps.rewards, steps.valid, strict=True):
            scale = own_scale(self._players[agent].world.bounds, *own)
            self.reports[agent] = self.reports[agent]._replace(scale=scale)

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
        for agent, (steps, episodes, total) in zip(agents, counts.tolist(), strict=True):
            self.reports[agent] = PlayReport(int(episodes), total)
            self._samples += int(steps)
        return rollout, rngs

    def _evaluate(self, round: int, q: Vector, agents: Sequence[int]) -> list[float]:
        choose, players = self.function.greedy(q), [self._players[agent] for agent in agents]
        limits, turns = [player.world.time_limit or _LONGEST_EPISODE for player in players], []
        for trials in zip(*(player.trials() for player in players), strict=True):
            group, seeds = zip(*trials, strict=True)
            returns, lengths, _ = play_episodes(group, seeds, choose, 1.0, limits)
            self._samples += int(lengths.sum())
            turns.append(returns)
        scores: list[float] = np.hstack(turns).mean(axis=1).tolist()
        return scores

    def measured(self) -> dict[str, float]:
        samples, self._samples = self._samples, 0
        return {"samples": samples}

    def state(self, agent: int) -> Arrays:
        return self._players[agent].state()

    def restore(self, agent: int, state: Arrays) -> None:
        self._players[agent].restore(state)
