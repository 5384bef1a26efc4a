"""What a part of a run keeps between two rounds: saving it, and reading it back with checks."""

import json
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.io.archive import Arrays


def saved_array(state: Arrays, name: str, like: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of one of a state's arrays, which must have the shape and the type of `like`."""
    array = np.asarray(state[name])
    if array.shape != like.shape or array.dtype.newbyteorder("=") != like.dtype:
        raise ValueError(
            f"{name} must be {like.dtype} of shape {like.shape}, but is {array.dtype} of shape {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array.astype(like.dtype)


def saved_arrays(state: Arrays, like: Mapping[str, NDArray[Any]]) -> Arrays:
    """Do `saved_array` for each name of `like`."""
    return {name: saved_array(state, name, array) for name, array in like.items()}


class Stateful:
    """A part that keeps in `arrays` all that lasts between rounds."""

    arrays: Mapping[str, NDArray[Any]] = MappingProxyType({})

    def state(self) -> Arrays:
        """Return what lasts between rounds, not copied."""
        return dict(self.arrays)

    def restore(self, state: Arrays) -> None:
        """Undo `state`."""
        self.arrays = saved_arrays(state, self.arrays)


class StatefulAgents:
    """A part that serves the agents of one process. Each of its `arrays` has a row for each agent."""

    def __init__(self, agents: Iterable[int], **arrays: NDArray[Any]) -> None:
        self.row_of = {agent: row for row, agent in enumerate(agents)}
        self.arrays = arrays

    def rows_of(self, agents: Sequence[int]) -> slice | list[int]:
        """Return the index of some agents' rows, for agents in rising order. For all, it copies nothing."""
        if len(agents) == len(self.row_of):
            return slice(None)
        return [self.row_of[agent] for agent in agents]

    def state(self, agent: int) -> Arrays:
        """Return what lasts between an agent's rounds, not copied; or say why not, in a ValueError."""
        return {name: array[self.row_of[agent], ...] for name, array in self.arrays.items()}

    def restore(self, agent: int, state: Arrays) -> None:
        """Undo `state`."""
        row = self.row_of[agent]
        for name, array in self.arrays.items():
            array[row] = saved_array(state, name, array[row, ...])


def json_array(value: object) -> NDArray[np.uint8]:
    """Return plain values as an array that a state can hold. `json.loads` of its bytes undoes it."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
