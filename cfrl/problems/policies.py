"""A policy that may be random, as the probability of each action in each state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import as_numbers
from cfrl.problems.mdp.outcomes import SUM_TOLERANCE, as_indices


def action_probabilities(policy: Any, feasible: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Check a result, an action for each state, or a row of probabilities for each. None is uniform."""
    states, actions = feasible.shape
    given = feasible if policy is None else as_numbers("policy", getattr(policy, "policy", policy))
    if given.shape == (states,):
        weights = np.zeros(feasible.shape)
        weights[np.arange(states), as_indices("policy", given, actions)] = 1
    elif given.shape == feasible.shape:
        weights = given.astype(np.float64)
    else:
        raise ValueError(
            f"policy must be a result, {states} actions, or probabilities of shape {feasible.shape}; "
            f"got shape {given.shape}"
        )
    if (barred := (weights != 0) & ~feasible).any():
        state, action = divmod(int(barred.argmax()), actions)
        raise ValueError(f"policy takes the infeasible action {action} in state {state}")
    with np.errstate(invalid="ignore", over="ignore"):
        sums = weights.sum(axis=1)
    if (
        policy is not None
        and not (right := (weights.min(axis=1) >= 0) & (abs(sums - 1) <= SUM_TOLERANCE)).all()
    ):
        raise ValueError(
            f"policy[{right.argmin()}] must hold probabilities that sum to 1, got a sum of "
            f"{sums[right.argmin()]:.7g}; for a Q-table, pass q.argmax(axis=1)"
        )
    weights /= sums[:, None]
    return weights
