"""Statements that hold. Norms are ℓ∞ over the feasible pairs, and T is the Bellman operator."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arguments import check_integer, check_number
from cfrl.problems import as_problem
from cfrl.problems.tables import check_table, for_user
from cfrl.results.result import Result
from cython_ext.solver import Bellman

MOST = 10**100  # of anything that the formulas count
PAPERS_GAMMA = 0.8


class Certificate(NamedTuple):
    """An interval for a table's largest error, `lower ≤ ‖Q − Q*‖ ≤ upper`, from `residual = ‖TQ − Q‖`."""

    lower: float
    upper: float
    residual: float


def certificate(env: Any, q: Result | ArrayLike, gamma: float | None = None) -> Certificate:
    """Bound any table's error, without solving: ‖TQ − Q‖/(1 + γ) ≤ ‖Q − Q*‖ ≤ ‖TQ − Q‖/(1 − γ).

    Parameters
    ----------
    env : whatever `cfrl.solve` takes
    q : (S, A) array, or a Result
    gamma : float in [0, 1), default the result's, or for an array that of `cfrl.solve`
    """
    problem = as_problem(env)
    if gamma is None:
        gamma = q.config.gamma if isinstance(q, Result) else problem.spec.usual_discount
    gamma = check_number("gamma", gamma, 0, 1, "[)")
    model = problem.require_model()
    table = check_table("q", q.q if isinstance(q, Result) else q, model.feasible, np.float64)
    # The last value is that of a terminated outcome.
    values = np.append(for_user(table, model.feasible).max(axis=1), 0)
    residual = float(np.abs(Bellman(model, gamma).finish(values) - table)[model.feasible].max())
    return Certificate(residual / (1 + gamma), residual / (1 - gamma), residual)


def value_bound(reward_bound: float, gamma: float = PAPERS_GAMMA) -> float:
    """Return r_max/(1 − γ). It bounds Q*, and every table of an uncompressed run whose Q₀ it bounds."""
    reward_bound = check_number("reward_bound", reward_bound, 0, ends="[)")
    return reward_bound / (1 - check_number("gamma", gamma, 0, 1, "[)"))


def round_contraction(
    *,
    learning_rate: float = 0.01,
    server_rate: float = 0.8,
    local_epochs: int = 10,
    gamma: float = PAPERS_GAMMA,
) -> float:
    """Return 1 − β + β(1 − η(1 − γ))^K.

    With deterministic moves, no noise and no compression, each round multiplies the error by at most this.
    """
    eta = check_number("learning_rate", learning_rate, 0, 1, "(]")
    beta = check_number("server_rate", server_rate, 0, 1, "(]")
    epochs = check_integer("local_epochs", local_epochs, 1, MOST)
    return 1 - beta * closed_share(eta * (1 - check_number("gamma", gamma, 0, 1, "[)")), epochs)


def memory_bound(pairs: int, k: int, largest_update: float = 1.0) -> float:
    """Return (⌈d/k⌉ − 1) · largest_update, which Top-k's error memory never exceeds, ties or not."""
    pairs = check_integer("pairs", pairs, 1, MOST)
    k = check_integer("k", k, 1, pairs, note="pairs")
    return (pairs - 1) // k * check_number("largest_update", largest_update, 0, ends="[)")


def closed_share(rate: float, steps: int) -> float:
    """Return 1 − (1 − rate)^steps, accurately for a small rate too."""
    return 1.0 if rate == 1 else -math.expm1(steps * math.log1p(-rate))
