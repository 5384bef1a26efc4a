"""The server of PPO: it steps along the mean update, and keeps the scale up to date."""

from typing import NamedTuple, Self

import numpy as np

from cfrl.algorithms.ppo.moments import LARGEST_SCORE, Moments
from cfrl.algorithms.scoring import PLAY, ReturnLog, score_query, typical_rows
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Mean
from cfrl.federation.query import Query, Request, Statistics
from cfrl.federation.setup import Setup
from cfrl.federation.updates import Updates
from cfrl.io.archive import Arrays
from cfrl.privacy.ring import Grid

_SCORES_GRID = Grid.holding(LARGEST_SCORE**2, 64)


class Queries(NamedTuple):
    """What the agents may be asked. `moments.py` describes the scale and the reports."""

    learn: Query
    survey: Query  # play by the first policy, and learn nothing yet
    score: Query

    @classmethod
    def of(cls, inputs: int, final_episodes: int) -> Self:
        """Return the queries for observations of so many numbers."""
        statistics = np.dtype([*PLAY, ("moments", "<f4", (2, inputs + 1))])
        scale = np.dtype([("scale", "<f4", (2, inputs + 1))])
        return cls(
            Query("learn", statistics, scale, grids={"moments": _SCORES_GRID}),
            Query("survey", statistics, update=False),
            score_query(final_episodes, scale),
        )


class PPOAggregator(Mean):
    """Round number `rounds` is the closing one."""

    def __init__(self, setup: Setup, queries: Queries, server_rate: float, rounds: int) -> None:
        super().__init__(server_rate)
        self._setup, self._queries, self._rounds = setup, queries, rounds
        self._moments, self._log = Moments.unknown(setup.spec.shape[0]), ReturnLog(setup)

    def request(self, round: int) -> Request:
        if round < self._rounds and not self._moments.rounds:
            return Request(self._queries.survey)
        query = self._queries.learn if round < self._rounds else self._queries.score
        return Request(query, {"scale": self._moments.scale.array})

    def survey(self, round: int, params: Vector, statistics: Statistics) -> Vector:
        if statistics.query == self._queries.score:
            return self._log.close(round, params, statistics)
        self._moments = Moments.from_survey(typical_rows(statistics, "moments", self._setup))
        self._log.record_play(round, statistics)
        return params.copy()

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        moved = super().combine(round, params, updates, statistics)
        if np.isfinite(moved).all():
            report = typical_rows(statistics, "moments", self._setup).mean(axis=0)
            self._moments = self._moments.updated(report)
            self._log.record_play(round, statistics)
        return moved

    def state(self) -> Arrays:
        return self._moments.state() | self._log.state()

    def restore(self, state: Arrays) -> None:
        self._moments = self._moments.restored(state)
        self._log.restore(state)
