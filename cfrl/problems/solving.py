"""`cfrl.solve`: the exact Q* of whatever problem the user brings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.errors import warn_caller
from cfrl.problems.mdp.solver import check_gamma, solve_model
from cfrl.problems.problem import as_problem


def solve(env: Any, gamma: float | None = None) -> NDArray[np.float64]:
    """Return the optimal action values Q*.

    Parameters
    ----------
    env : environment, id, MDP, path, or a list of these
        Anything with a model. A list stands for the average of its MDPs.
    gamma : float, optional
        The discount γ, from 0 to 1 − 1e-12; or 1 for the total reward, which must be finite. By default the
        problem's own where it states one, and else 0.99.

    Returns
    -------
    (S, A) float64 array
        With `-inf` for infeasible actions. For γ < 1 the error is at most max(1e-12, 1e-15 / (1 − γ)) of
        the largest value or reward. Values too small for float64 give a warning.
    """
    problem = as_problem(env)
    gamma = check_gamma(problem.spec.usual_discount if gamma is None else gamma)
    q, lost = solve_model(problem.require_model(), gamma, True)
    if lost.size:
        warn_caller(
            f"at gamma={gamma} the values of states far from any reward, such as {lost[0]}, are too small "
            "for float64, so the greedy policy is arbitrary there; raise gamma"
        )
    return q
