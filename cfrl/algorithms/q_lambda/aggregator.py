"""The server of Q(λ): it takes the mean update, settles the scale, and keeps the weights that did best."""

from collections.abc import Callable

import numpy as np

from cfrl.algorithms.q_lambda.scale import Queries, agreed_scale, saved_scale
from cfrl.algorithms.returns import Series, best_round
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Mean
from cfrl.federation.query import Request, Statistics
from cfrl.federation.setup import Setup
from cfrl.federation.updates import Updates
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_arrays
from cfrl.policies.base import Floats


class QLambdaAggregator(Mean):
    """`given` is the scale as far as the settings fix it, with NaN for what the agents must agree on."""

    def __init__(self, setup: Setup, start: Vector, given: Floats, evaluates: Callable[[int], bool]) -> None:
        super().__init__()
        self._setup, self._given, self._evaluates = setup, given, evaluates
        self._open, self._queries = np.isnan(given), Queries.of(given)
        self._scale, self._best = given, start
        self._told = np.full(setup.agents, not self._open.any())  # which agents surely have the scale
        self._returns, self._evaluations = [np.nan], [np.nan]

    def request(self, round: int) -> Request:
        if np.isnan(self._scale).any():
            return Request(self._queries.survey)
        query = self._queries.evaluate if self._evaluates(round) else self._queries.learn
        if self._told[self._setup.participants(round)].all():
            return Request(query)
        return Request(query, {"scale": self._scale[self._open]})

    def survey(self, round: int, params: Vector, statistics: Statistics) -> Vector:
        reported = self._reports(statistics, "scale")
        scales = np.tile(self._given, (len(reported), 1))
        scales[:, self._open] = reported
        self._scale = np.where(self._open, agreed_scale(list(scales)), self._given)
        self._record_returns(round, statistics)
        return params.copy()

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        moved = super().combine(round, params, updates, statistics)
        if not np.isfinite(moved).all():
            return moved
        self._told[statistics.agents] = True
        self._record_returns(round, statistics)
        if statistics.query == self._queries.evaluate:
            self._evaluations[round] = float(self._reports(statistics, "evaluation").mean())
            if best_round(np.array(self._evaluations)) == round:
                self._best = statistics.params
        return moved

    def _reports(self, statistics: Statistics, name: str) -> Series:
        """Under a robust rule the median decides, or a liar could spoil the range or choose the result."""
        rows = statistics.rows(name)
        return np.median(rows, axis=0, keepdims=True) if self._setup.rule.is_robust else rows

    def _record_returns(self, round: int, statistics: Statistics) -> None:
        for series in (self._returns, self._evaluations):
            series += [np.nan] * (round + 2 - len(series))
        if (episodes := statistics.total("episodes")) > 0.5:
            self._returns[round + 1] = float(statistics.total("return") / episodes)

    def forget(self, agent: int) -> None:
        self._told[agent] = not self._open.any()

    def state(self) -> Arrays:
        series = {"returns": np.array(self._returns), "evaluations": np.array(self._evaluations)}
        return series | {"scale": self._scale, "told": self._told, "best": self._best}

    def restore(self, state: Arrays) -> None:
        returns, evaluations = (state[name].astype(np.float64) for name in ("returns", "evaluations"))
        if returns.ndim != 1 or returns.shape != evaluations.shape or np.isinf([returns, evaluations]).any():
            raise ValueError("returns and evaluations must be series of one length")
        self._scale = saved_scale(state, self._given)
        self._told, self._best = saved_arrays(state, {"told": self._told, "best": self._best}).values()
        self._returns, self._evaluations = returns.tolist(), evaluations.tolist()
