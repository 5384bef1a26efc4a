"""How agents choose their actions along a trajectory."""

import numbers
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import as_numbers, check_number
from cfrl.federation.setup import Setup
from cfrl.problems.mdp.outcomes import SUM_TOLERANCE

Behaviour = str | float | NDArray[np.float64]

_FORMS = (
    "behaviour must be 'uniform', a number ε for ε-greedy, or the probabilities of the actions: "
    "an array (states, actions), or one for each agent"
)


def check_behaviour(behaviour: object, setup: Setup) -> Behaviour:
    """Return "uniform", ε, or a new array of probabilities: (S, A) for all agents, or (I, S, A)."""
    if behaviour is None or (isinstance(behaviour, str) and behaviour == "uniform"):
        return "uniform"
    if isinstance(behaviour, str):
        raise ValueError(f"{_FORMS}; got {behaviour!r:.60}")
    if callable(behaviour):
        raise TypeError(f"{_FORMS}; got {behaviour!r:.60}")
    if isinstance(behaviour, numbers.Real):
        return check_number("behaviour", behaviour, 0, 1, "[]")

    policy = np.array(as_numbers("behaviour", behaviour), np.float64, order="C")
    feasible = setup.feasible
    if policy.shape not in (feasible.shape, each := (setup.agents, *feasible.shape)):
        raise ValueError(f"{_FORMS}; so of shape {feasible.shape} or {each}, got {policy.shape}")
    _require((policy >= 0) & (policy <= 1 + SUM_TOLERANCE), "must be a probability", policy)
    _require(feasible | (policy == 0), "must be 0, since that action is infeasible", policy)
    sums = policy.sum(axis=-1)
    _require(np.abs(sums - 1) <= SUM_TOLERANCE, "must sum to 1", sums)
    return policy


def _require(right: NDArray[np.bool_], rule: str, values: NDArray[np.float64]) -> None:
    if not right.all():
        index = np.unravel_index(right.argmin(), right.shape)
        raise ValueError(f"behaviour[{', '.join(map(str, index))}] {rule}, got {values[index]:g}")


class Behaviours:
    """A checked `behaviour` in the form that `QLearning` takes. Agents with one policy share its table."""

    def __init__(self, behaviour: Behaviour, feasible: NDArray[np.bool_]) -> None:
        self.exploration = behaviour if isinstance(behaviour, float) else 1.0
        self._weights = behaviour if isinstance(behaviour, np.ndarray) else feasible

    def cumulative(self, agent: int) -> NDArray[np.float64]:
        """Return the running sums of an agent's probabilities, (S, A)."""
        return self._shared if self._weights.ndim == 2 else _running_sums(self._weights[agent])

    @cached_property
    def _shared(self) -> NDArray[np.float64]:
        return _running_sums(self._weights)


def _running_sums(weights: NDArray[np.float64] | NDArray[np.bool_]) -> NDArray[np.float64]:
    sums: NDArray[np.float64] = weights.cumsum(axis=1, dtype=np.float64)
    # Dividing by the last makes it exactly 1, so that no draw falls on a trailing action of probability 0.
    return sums / sums[:, -1:]
