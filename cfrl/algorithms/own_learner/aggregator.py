"""The server of a user's learner: it adds the mean change, and records what the agents tell."""

import numpy as np

from cfrl.algorithms.own_learner.agents import LEARN, LOSSES
from cfrl.algorithms.own_learner.numbers import NumberLog
from cfrl.algorithms.scoring import ReturnLog
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Mean
from cfrl.federation.query import Query, Request, Statistics
from cfrl.federation.setup import Setup
from cfrl.federation.updates import Updates
from cfrl.io.archive import Arrays


class OwnLearnerAggregator(Mean):
    """Round number `rounds` is the closing one. It keeps the last round that told of each of `LOSSES`."""

    def __init__(self, setup: Setup, score: Query, rounds: int) -> None:
        super().__init__()
        self._score, self._rounds = score, rounds
        self._returns, self._numbers = ReturnLog(setup), NumberLog(setup.rule.is_robust)
        self.arrays = {loss: np.array(0, np.int64) for loss in LOSSES}

    def request(self, round: int) -> Request:
        return Request(LEARN if round < self._rounds else self._score)

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        moved = super().combine(round, params, updates, statistics)
        if np.isfinite(moved).all():
            self._returns.record_play(round, statistics)
            self._numbers.record(round, statistics)
            told = {loss: np.array(round, np.int64) for loss in LOSSES if statistics.total(loss)}
            self.arrays = {**self.arrays, **told}
        return moved

    def survey(self, round: int, params: Vector, statistics: Statistics) -> Vector:
        return self._returns.close(round, params, statistics)

    def state(self) -> Arrays:
        return super().state() | self._returns.state() | self._numbers.state()

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self._returns.restore(state)
        self._numbers.restore(state)
