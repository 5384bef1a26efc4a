"""Q-tables between the user's form, (S, A) with -inf where infeasible, and the flat form with 0 there."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import as_numbers

Float = TypeVar("Float", np.float32, np.float64)
Table = NDArray[np.float32]


def check_table(name: str, values: object, feasible: NDArray[np.bool_], dtype: type[Float]) -> NDArray[Float]:
    """Return a user's table as a new (S, A) array, with 0 where infeasible."""
    array = as_numbers(name, values)
    if array.shape != feasible.shape:
        raise ValueError(f"{name} must have shape {feasible.shape} (states, actions), got {array.shape}")
    with np.errstate(over="ignore"):
        table = np.array(array, dtype, order="C")
    if not feasible.all():
        table[~feasible] = 0
    if not max(table.max(), -table.min()) <= np.finfo(np.float32).max:
        pair = divmod(int(np.abs(table).argmax()), feasible.shape[1])
        raise ValueError(f"{name} must be finite in float32, got {array[pair]} at (s, a) = {pair}")
    return table


def for_user(flat: NDArray[Any], feasible: NDArray[np.bool_], copy: bool = True) -> NDArray[Any]:
    """Return an (S, A) table with -inf where infeasible: a new one, or without `copy` a view of `flat`."""
    table = np.asarray(flat.reshape(feasible.shape), copy=copy)
    if not feasible.all():
        table[~feasible] = -np.inf
    return table
