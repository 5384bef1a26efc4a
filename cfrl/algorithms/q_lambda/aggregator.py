"""The server of Q(λ): it takes the mean update, settles the scale, and keeps the weights that did best."""

from collections.abc import Callable

import numpy as np

from cfrl.algorithms.q_lambda.queries import BEST_ROUND, NO_ROUND, Queries
from cfrl.algorithms.q_lambda.scale import Scale, agreed_scale
from cfrl.algorithms.returns import best_round
from cfrl.algorithms.scoring import ReturnLog, typical_rows
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Mean
from cfrl.federation.query import Query, Request, Statistics
from cfrl.federation.setup import Setup
from cfrl.federation.updates import Updates
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_arrays


class QLambdaAggregator(Mean):
    """`given` is the scale as far as the settings fix it. `query_of` gives a round's once that is agreed."""

    def __init__(
        self, setup: Setup, start: Vector, given: Scale, queries: Queries, query_of: Callable[[int], str]
    ) -> None:
        super().__init__()
        self._setup, self._given, self._queries, self._query_of = setup, given, queries, query_of
        self._scale, self._best, self._log = given, start, ReturnLog(setup)
        self._has_scale = np.full(setup.agents, given.is_agreed)  # which agents surely have it

    def request(self, round: int) -> Request:
        query: Query = getattr(self._queries, self._query_of(round))
        if not self._scale.is_agreed:
            return Request(query if query == self._queries.score else self._queries.survey)
        names = query.arguments.names or ()
        if names == ("scale",) and self._has_scale[self._setup.participants(round)].all():
            return Request(query)
        best = best_round(self._log.evaluations)
        if query == self._queries.score and best is None:
            return Request(query)  # every evaluation was lost, so there is nothing to score
        arguments = {
            "scale": self._given.open_entries(self._scale),
            BEST_ROUND: np.array(NO_ROUND if best is None else best),
            "params": self._best,
        }
        return Request(query, {name: arguments[name] for name in names})

    def survey(self, round: int, params: Vector, statistics: Statistics) -> Vector:
        if statistics.query == self._queries.score:
            self._log.record_score(statistics)
            return params.copy()
        reports = typical_rows(statistics, "scale", self._setup).astype(np.float32)
        agreed = agreed_scale([self._given.filled(report) for report in reports])
        self._scale = self._given.filled(self._given.open_entries(agreed))
        self._log.record_play(round, statistics)
        return params.copy()

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        moved = super().combine(round, params, updates, statistics)
        if not np.isfinite(moved).all():
            return moved
        self._has_scale[statistics.agents] = True
        self._log.record_play(round, statistics)
        if statistics.query == self._queries.evaluate:
            mean_return = typical_rows(statistics, "evaluation", self._setup).mean()
            self._log.record_evaluation(round, float(mean_return))
            if best_round(self._log.evaluations) == round:
                self._best = statistics.params
        return moved

    def forget(self, agent: int) -> None:
        self._has_scale[agent] = self._given.is_agreed

    def state(self) -> Arrays:
        return self._log.state() | {"scale": self._scale.flat(), "told": self._has_scale, "best": self._best}

    def restore(self, state: Arrays) -> None:
        self._log.restore(state)
        self._scale = self._given.saved(state)
        self._has_scale, self._best = saved_arrays(
            state, {"told": self._has_scale, "best": self._best}
        ).values()
