"""A run that blows up, and when one that stayed finite counts as diverging."""

from typing import Any

import numpy as np

from cfrl.engines.plan import Plan
from cfrl.errors import warn_caller
from cfrl.problems import Problem
from cfrl.problems.tables import Table
from cfrl.results.result import Result

WARNING = "the run is diverging"  # how it begins, for filters

_FAR_OUTSIDE = 2  # times the bound that holds without compression


class DivergenceError(ArithmeticError):
    """A run became non-finite.

    Attributes
    ----------
    round : int
        The round in which it happened, counted from 1.
    result : Result
        The run up to the round before.
    """

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result
        self.round = result.rounds + 1

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


def largest(q: Table) -> float:
    """Return the largest magnitude among the feasible pairs of a table in the user's form."""
    return float(max(q.max(), -q.min(where=q > -np.inf, initial=0)))


def is_far_outside(problem: Problem, result: Result) -> bool:
    """Return whether a run ends far above both r_max/(1 − γ) and Q₀. Without a model there is no telling."""
    q0 = result.config.get("q0")
    return largest(result.q) > _FAR_OUTSIDE * max(_bound(problem, result), 0 if q0 is None else largest(q0))


def warn_if_far_outside(plan: Plan, result: Result) -> None:
    """Tell the user of such a run, and what may help."""
    if is_far_outside(plan.problem, result):
        warn_caller(
            f"{WARNING}: it ends with |Q| = {largest(result.q):.3g}, far outside r_max/(1-gamma) = "
            f"{_bound(plan.problem, result):.3g}; {plan.algorithm.remedy()}"
        )


def _bound(problem: Problem, result: Result) -> float:
    return np.inf if problem.reward_bound is None else float(problem.reward_bound / (1 - result.config.gamma))
