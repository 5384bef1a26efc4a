"""The greedy policy of a Q-table."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Discrete, Space
from numpy.typing import NDArray

from cfrl.arguments import check_integer
from cfrl.io.archive import Arrays
from cfrl.policies.base import Actions, Flags, Floats, Policy, check_mask, greedy


@dataclass(frozen=True, eq=False)
class TablePolicy(Policy):
    """In each state the best action of `params`, (S, A); of equal ones, the lowest."""

    kind = "table"
    params: Floats

    @property
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        states, actions = self.params.shape
        return Discrete(states), Discrete(actions)

    @property
    def actions(self) -> NDArray[np.intp]:
        """The action in each state."""
        actions: NDArray[np.intp] = self.params.argmax(axis=1)
        return actions

    def choose(self, observations: NDArray[Any], masks: Flags) -> Actions:
        return greedy(self.params[observations], masks)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        if isinstance(observation, np.ndarray) and observation.size == 1:
            observation = observation.item()
        state = self.state_of(observation)
        allowed = check_mask(action_mask, self.params.shape[1]) & (self.params[state] > -np.inf)
        if not allowed.any():
            raise ValueError(f"action_mask allows no action that is feasible in state {observation}")
        return self.action_of(int(greedy(self.params[state], allowed)))

    def state_of(self, observation: object) -> int:
        """Return the table's row for a user's observation."""
        return check_integer("observation", observation, 0, len(self.params) - 1)

    def action_of(self, column: int) -> Any:
        """Return the user's action for a column of the table."""
        return column

    def stored(self) -> tuple[Any, Arrays]:
        return {}, {"q": self.params}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        return cls(stored_table(arrays, "q", np.dtype(np.float32)))


def stored_table(arrays: Arrays, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a file's table, checked. It may hold -inf, but not for all of a state's actions."""
    table = arrays[name]
    if table.ndim != 2 or not table.size:
        raise ValueError(f"{name} is not a table")
    if table.dtype.newbyteorder("=") != dtype:
        raise ValueError(f"{name} must be {dtype} of shape {table.shape}, but is {table.dtype}")
    if not np.isfinite(table.max(axis=1)).all():
        raise ValueError(f"{name} is not finite")
    return table.astype(dtype, copy=False)
