"""The greedy policy of a Q-table."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Discrete, Space
from numpy.typing import NDArray

from cfrl.arguments import check_integer
from cfrl.arrays import Flags, Floats
from cfrl.io.archive import Arrays
from cfrl.policies.base import Actions, Policy, check_mask, greedy
from cfrl.spaces import Encoding, OwnSpaces, describe_own, rebuild_own


@dataclass(frozen=True, eq=False)
class TablePolicy(Policy):
    """In each state the best action of `params`, (S, A); of equal ones, the lowest.

    With `own_spaces`, `act` takes and gives the environment's own observations and actions.
    """

    kind = "table"
    params: Floats
    own_spaces: OwnSpaces | None = field(default=None, kw_only=True)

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
        if self.own_spaces:
            observations, actions = self._encodings
            mask = observations.mask(observation) if action_mask is None else action_mask
            action_mask = None if mask is None else actions.allowed(mask)
        elif isinstance(observation, np.ndarray) and observation.size == 1:
            observation = observation.item()
        state = self.state_of(observation)
        allowed = check_mask(action_mask, self.params.shape[1]) & (self.params[state] > -np.inf)
        if not allowed.any():
            raise ValueError(f"action_mask allows no action that is feasible in state {observation}")
        return self.action_of(int(greedy(self.params[state], allowed)))

    def state_of(self, observation: object) -> int:
        """Return the table's row for a user's observation."""
        if self.own_spaces:
            return self._encodings[0].number(observation)
        return check_integer("observation", observation, 0, len(self.params) - 1)

    def observation_of(self, row: int) -> Any:
        """Return the user's observation for a row of the table."""
        return self._encodings[0].element(row) if self.own_spaces else row

    def action_of(self, column: int) -> Any:
        """Return the user's action for a column of the table."""
        return self._encodings[1].element(column) if self.own_spaces else column

    @cached_property
    def _encodings(self) -> list[Encoding]:
        return [Encoding(space) for space in self.own_spaces or ()]

    def stored(self) -> tuple[Any, Arrays]:
        return describe_own(self.own_spaces), {"q": self.params}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        table = stored_table(arrays, "q", np.dtype(np.float32))
        return cls(table, own_spaces=rebuild_own(entry, table.shape))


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
