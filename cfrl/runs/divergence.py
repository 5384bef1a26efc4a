"""A run that blows up, and one that stays finite but ends far outside what its rewards allow."""

from typing import Any

import numpy as np

from cfrl.engines.plan import Plan
from cfrl.problems import Problem
from cfrl.problems.tables import Table
from cfrl.results.result import Result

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
    return largest(result.q) > _FAR_OUTSIDE * max(
        value_bound(problem, result), 0 if q0 is None else largest(np.asarray(q0))
    )


def why_not_finite(plan: Plan) -> str:
    """Return the likely cure for a run that became non-finite."""
    reward_bound = plan.problem.reward_bound  # only models have one, and they are always discounted
    size = reward_bound / (1 - plan.setup.gamma) if reward_bound else 0
    if size * plan.setup.agents > float(np.finfo(np.float32).max):
        return f"values up to {size:.3g} overflow a float32 sum over the agents, so scale the rewards down"
    return plan.method.divergence_hint()


def value_bound(problem: Problem, result: Result) -> float:
    """Return r_max/(1 − γ), or infinity without a model."""
    return np.inf if problem.reward_bound is None else float(problem.reward_bound / (1 - result.config.gamma))
