"""Keeping a table's policy off the actions that a live environment masks.

A barred pair is never visited. It would keep its first value, and look best wherever the allowed actions are
worth less. The server sees no masks, so each agent's update pushes such pairs below the best allowed action.
"""

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Vector
from cfrl.problems.envs.model_free import Allowed


class SeenMasks:
    """The actions that each state has allowed at some visit."""

    def __init__(self, states: int, actions: int) -> None:
        self._shape = states, actions
        self._allowed: NDArray[np.bool_] | None = None  # until the first mask

    def note(self, state: int, allowed: Allowed) -> None:
        """Take in the mask of one visit."""
        if self._allowed is None:
            if allowed is None:
                return
            self._allowed = np.zeros(self._shape, np.bool_)
        self._allowed[state] |= True if allowed is None else allowed

    def always_barred(self) -> NDArray[np.bool_] | None:
        """Return the pairs of visited states that were never allowed; None if there has been no mask."""
        if self._allowed is None:
            return None
        barred: NDArray[np.bool_] = self._allowed.any(axis=1, keepdims=True) & ~self._allowed
        return barred


def push_down(update: Vector, params: Vector, barred: NDArray[np.bool_] | None) -> Vector:
    """Return an update that also moves the barred pairs which come near their state's best value."""
    if barred is None or not barred.any():
        return update
    table = params.reshape(barred.shape)
    margin = np.abs(table).max(where=~barred, initial=0) or np.float32(1)
    target = table.max(axis=1, keepdims=True, where=~barred, initial=-np.inf) - margin
    too_high = barred & (table > target + margin / 2)
    return np.where(too_high.ravel(), (target - table).ravel(), update)
