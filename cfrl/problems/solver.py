"""The exact solver."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.problem import as_problem
from gym_noisygrid.arguments import check_number


def solve(env: Any, gamma: float = 0.8) -> NDArray[np.float64]:
    """Return Q*, an (S, A) float64 table with -inf for infeasible actions."""
    gamma = check_number("gamma", gamma, 0, 1, "[)")
    mdp = as_problem(env).require_model()
    starts = mdp.offsets[:-1][mdp.feasible.ravel()]
    q = np.full(mdp.feasible.shape, -np.inf)
    values = np.zeros(mdp.states)
    while True:
        targets = mdp.reward + gamma * np.where(mdp.terminated, 0, values[mdp.next_state])
        q[mdp.feasible] = np.add.reduceat(mdp.probability * targets, starts)
        previous, values = values, q.max(axis=1)
        if np.abs(values - previous).max() <= 1e-14 * np.abs(values).max():
            return q
