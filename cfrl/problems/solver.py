"""The exact solver: Gauss-Seidel sweeps where they converge fast, and policy iteration where not.

Sweeps that run backwards from the best outcome carry a value across a whole maze at once, but
where episodes go on for long they gain only a factor of about γ each. Policy iteration is Newton's
method on TV − V = 0: it adds (I − γP)⁻¹(TV − V), with the P of the greedy policy. It does not
care about γ, but learns of a distant reward only one step at a time. Each covers for the other.

Both stop on the residual, which bounds the error: ‖V − V*‖ ≤ ‖TV − V‖ / (1 − γ).
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.mdp import MDP
from cfrl.problems.problem import as_problem
from cython_ext.solver import Bellman
from gym_noisygrid.arguments import check_number

ACCURACY = 1e-12  # relative, where float64 allows it
ROUNDING = 4 * float(np.finfo(np.float64).eps)  # the smallest residual that can be counted on
MAX_SWEEPS = 16  # rounds of them between two Newton steps, unless they converge fast
PATIENCE = 1000  # Newton steps without progress


def solve(env: Any, gamma: float = 0.8) -> NDArray[np.float64]:
    """Return the optimal action values Q*.

    Parameters
    ----------
    env : environment, id, MDP, path, or a list of these
        Anything with a model. A list stands for the average of its MDPs.
    gamma : float
        The discount γ, in [0, 1).

    Returns
    -------
    (S, A) float64 array
        With `-inf` for infeasible actions. The error is at most max(1e-12, 1e-15 / (1 − γ)) of
        the largest value or reward.
    """
    gamma = check_number("gamma", gamma, 0, 1, "[)")
    mdp = as_problem(env).require_model()
    bellman = Bellman(mdp, gamma)
    return bellman.action_values(_optimal_values(mdp, bellman, gamma))


def _optimal_values(mdp: MDP, bellman: Bellman, gamma: float) -> NDArray[np.float64]:
    values = np.zeros(mdp.states)
    policy = np.empty(mdp.states, np.int32)
    best_rewards, _ = bellman.improve(values, policy, 1.0)
    if gamma == 0 or not best_rewards.any():
        return best_rewards
    # Each residual is measured against its own state's value, or a typical reward if that is
    # larger. So one huge penalty does not blur the other states.
    unit = float(np.quantile(np.abs(best_rewards[best_rewards != 0]), 0.5, method="lower"))
    unit = max(unit, 1e-250)
    target = max(ACCURACY * (1 - gamma), ROUNDING)
    orders = _sweep_orders(mdp, bellman)
    # From below, a state's max prefers the neighbours that a sweep has already reached.
    values += min(float(best_rewards.min()), 0) / (1 - gamma)

    sweeps = 1 if mdp.terminated.any() else 0
    lowest, previous, stalled = math.inf, math.inf, 0
    while stalled < PATIENCE:
        if sweeps:
            _sweep(bellman, values, orders, unit, target, sweeps)
        residual, size = bellman.improve(values, policy, unit)
        if size <= ACCURACY * (1 - gamma):
            return values
        from cfrl.problems.linear import solve_chain

        largest = float(np.abs(residual).max())
        stalled = 0 if largest < lowest else stalled + 1
        # Evaluate roughly while the policy still changes, and more exactly whenever that misleads.
        tolerance = max(min(0.01, size), 0.1 * target / size) * 0.1 ** min(stalled, 8)
        values += solve_chain(bellman.chain(policy), residual, min(max(tolerance, 1e-10), 0.01))
        if size <= ROUNDING:
            return values
        sweeps = min(2 * sweeps or 1, MAX_SWEEPS) if largest > previous / 2 else sweeps // 2
        lowest, previous = min(lowest, largest), largest
    raise ValueError(f"gamma={gamma} is too close to 1 for this problem to be solved in float64")


def _sweep_orders(mdp: MDP, bellman: Bellman) -> Iterator[NDArray[np.int32]]:
    """Yield the order of each sweep. The plain ones are kinder to the cache."""
    upwards = np.arange(mdp.states, dtype=np.int32)
    yield from itertools.cycle([bellman.backward_order(), upwards, upwards[::-1]])


def _sweep(
    bellman: Bellman,
    values: NDArray[np.float64],
    orders: Iterator[NDArray[np.int32]],
    unit: float,
    target: float,
    rounds: int,
) -> None:
    """Make `rounds` rounds of three sweeps, and more for as long as each round gains well."""
    previous = math.inf
    for done in itertools.count(1):
        for _ in range(3):
            change = bellman.sweep(values, next(orders), unit)
            if change <= target:
                return
        if done >= rounds and change > previous / 3:
            return
        previous = change
