"""What every method that plays episodes asks and records: their returns, and a closing score.

In the closing round each agent plays `final_episodes` fresh episodes by the result's policy, in its own
world, and reports each one's return. The means over the agents of the first episode, of the second and so on
are independent, and are all that a secure sum leaves. So the interval comes from those.
"""

import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.returns import Returns, Score
from cfrl.arrays import Flags, Numbers
from cfrl.compressors.base import Vector
from cfrl.confidence import mean_and_margin
from cfrl.federation.learner import BatchLearner, Learnt
from cfrl.federation.query import NOTHING, SAMPLES, Layout, Query, Request, Statistics
from cfrl.federation.series import PLAY_SERIES, padded
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.io.state import json_array
from cfrl.policies.base import Policy
from cfrl.settings import Count, Declaration

# The statistics of a round's play: the steps taken, the episodes ended, and the total return of those.
PLAY = (SAMPLES, ("episodes", "<f4"), ("return", "<f4"))
SCORE = "score"  # the name of the closing query

_CLOSING_KEY = 0
_BY_CHANCE = 0.001  # how often agents in one world are said to differ


class _NoneOrSeveral(Count):
    def check(self, name: str, value: object) -> int:
        if (count := super().check(name, value)) == 1:
            raise ValueError(f"{name} must be 0, or at least 2 to give an interval; got 1")
        return count


FINAL_EPISODES = Declaration(_NoneOrSeveral(0, 4096), 10, "N", "for each agent, that score the result")


def score_query(episodes: int, arguments: Layout = NOTHING) -> Query:
    """Return the closing query. An agent that cannot play answers with zeros."""
    statistics = [SAMPLES, ("played", "u1"), ("cut", "<u2"), ("returns", "<f4", (episodes,))]
    return Query(SCORE, np.dtype(statistics), arguments, update=False)


NO_SCORE = Learnt(None, {"samples": 0, "played": 0, "cut": 0, "returns": 0})


class Episodes(NamedTuple):
    """Each one's undiscounted return and length, and whether it was broken off: (agents, episodes)."""

    returns: NDArray[np.float64]
    steps: NDArray[np.int64]
    cut: Flags


class EpisodeLearner(BatchLearner):
    """Agents that can try a policy, each in its own world."""

    @abstractmethod
    def play_episodes(self, params: Vector, agents: Sequence[int], episodes: int, key: int) -> Episodes:
        """Play by these parameters, without exploring or learning. Equal keys give an agent equal starts."""

    @abstractmethod
    def adopt(self, policy: Policy) -> Request:
        """Take the scales of a result's policy. Return the request on which agents learn on from it."""

    def score(self, params: Vector, agents: Sequence[int], episodes: int) -> Learnt:
        """Answer the closing query. Nothing is learnt from its steps, so they are no samples."""
        returns, _, cut = self.play_episodes(params, agents, episodes, _CLOSING_KEY)
        return Learnt(None, {"samples": 0, "played": 1, "cut": cut.sum(axis=1), "returns": returns})


def typical_rows(statistics: Statistics, name: str, setup: Setup) -> NDArray[np.float64]:
    """Return the agents' reports; or under a robust rule their median, so that no liar sets a figure."""
    rows = statistics.rows(name)
    return np.median(rows, axis=0, keepdims=True) if setup.rule.is_robust else rows


class ReturnLog:
    """The server's record of returns. Entry t of a series belongs to the parameters after t rounds."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._returns, self._evaluations = [np.nan], [np.nan]
        self._score: Score | None = None

    @property
    def evaluations(self) -> Numbers:
        """The greedy policy's mean returns so far."""
        return np.array(self._evaluations)

    def record_play(self, round: int, statistics: Statistics) -> None:
        """Take the statistics `PLAY`."""
        self._extend_to(round + 1)
        self._score = None
        if (episodes := statistics.total("episodes")) > 0.5:
            self._returns[round + 1] = float(statistics.total("return") / episodes)

    def record_evaluation(self, round: int, mean_return: float) -> None:
        """Take the return of the parameters that the agents held in this round."""
        self._extend_to(round)
        self._evaluations[round] = mean_return

    def record_score(self, statistics: Statistics) -> Score | None:
        """Take the answers to the closing query. Return the score, unless nobody could play."""
        players = round(float(statistics.total("played")))
        if not players:
            return None
        slots = statistics.total("returns") / players
        value, margin = mean_and_margin(slots)
        by_agent, differs = None, False
        if not self._setup.links.secure:
            played = statistics.records["played"] > 0
            returns = statistics.rows("returns")[played]
            by_agent = np.full(self._setup.agents, np.nan)
            by_agent[np.array(statistics.agents)[played]] = returns.mean(axis=1)
            differs = means_differ(returns)
            if self._setup.rule.is_robust:
                value, margin = np.median(mean_and_margin(returns.T), axis=1)
        interval = float(value - margin), float(value + margin)
        cut = round(float(statistics.total("cut")))
        self._score = Score(float(value), interval, players * len(slots), cut, by_agent, differs)
        return self._score

    def close(self, round: int, params: Vector, statistics: Statistics) -> Vector:
        """The same, for a method whose result is its last parameters. Return those.

        Under a compressed downlink the agents hold other parameters than the server's, and have scored those.
        """
        if score := self.record_score(statistics):
            self.record_evaluation(round, score.value)
            return statistics.params.copy()
        return params.copy()

    def _extend_to(self, last: int) -> None:
        for series in (self._returns, self._evaluations):
            series += [np.nan] * (last + 1 - len(series))

    def state(self) -> Arrays:
        """Return what lasts between rounds."""
        state = {"returns": np.array(self._returns), "evaluations": self.evaluations}
        if self._score:
            state["score"] = json_array(self._score.to_json())
        return state

    def restore(self, state: Arrays) -> None:
        """Undo `state`."""
        returns, evaluations = (state[name].astype(np.float64) for name in PLAY_SERIES)
        if returns.ndim != 1 or returns.shape != evaluations.shape or np.isinf([returns, evaluations]).any():
            raise ValueError("returns and evaluations must be series of one length")
        self._score = _score_in(state)
        self._returns, self._evaluations = returns.tolist(), evaluations.tolist()


def returns_section(state: Arrays, rounds: int) -> Returns:
    """Return the part of a result that a server's `ReturnLog` gives."""
    return Returns(padded(state["returns"], rounds), padded(state["evaluations"], rounds), _score_in(state))


def _score_in(state: Arrays) -> Score | None:
    return Score.from_json(json.loads(state["score"].tobytes())) if "score" in state else None


def means_differ(returns: NDArray[np.float64]) -> bool:
    """A one-way analysis of variance, with a row for each agent."""
    agents, episodes = returns.shape
    if agents == 1:
        return False
    from scipy.special import fdtri

    between, within = episodes * returns.mean(axis=1).var(ddof=1), returns.var(axis=1, ddof=1).mean()
    critical = fdtri(agents - 1, agents * (episodes - 1), 1 - _BY_CHANCE)
    return bool(np.ptp(returns.mean(axis=1)) > 0 and between > critical * within)
