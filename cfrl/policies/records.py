"""The records that a policy from logs is asked about: one or a DataFrame, in the logs' own columns."""

import reprlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.io.column_names import name_key

LEFT_TO_PRACTICE = -1  # in the place of an action's number


@dataclass(frozen=True, eq=False)
class Records:
    """`cells` has an array for each of the state's columns. `index` is a DataFrame's, or None."""

    cells: list[Any]
    index: Any = None

    def __len__(self) -> int:
        return len(self.cells[0])

    def answer(
        self, actions: NDArray[np.integer[Any]], labels: Sequence[Any], default: Any, name: str
    ) -> Any:
        """Return the action's label, or a Series of them, with `default` for `LEFT_TO_PRACTICE`."""
        if self.index is None:
            return default if actions[0] == LEFT_TO_PRACTICE else labels[int(actions[0])]
        import pandas as pd

        choices = np.fromiter([*labels, default], object)
        return pd.Series(choices[actions], self.index, object, name)


def as_records(given: Any, columns: Sequence[str]) -> Records:
    """Return a user's record or records in the order of `columns`. Any other columns are passed over.

    One record is a dict, a row of a DataFrame or a named tuple; or else its cells in order, or its only cell.
    """
    pandas = sys.modules.get("pandas")
    if isinstance(given, Mapping) or (pandas and isinstance(given, pandas.Series | pandas.DataFrame)):
        given = with_vectors_spread(given, columns)
    if pandas and isinstance(given, pandas.DataFrame):
        arrays = [given.iloc[:, place].array for place in column_places(given.columns, columns)]
        wrapper = pandas.arrays.NumpyExtensionArray  # which `factorize` warns about in pandas 2
        return Records([np.asarray(one) if type(one) is wrapper else one for one in arrays], given.index)
    if isinstance(given, tuple) and hasattr(given, "_fields"):
        cells = [given[place] for place in column_places(given._fields, columns)]
    elif isinstance(given, Mapping) or (pandas and isinstance(given, pandas.Series)):
        names, values = zip(*given.items(), strict=True) if len(given) else ((), ())
        cells = [values[place] for place in column_places(names, columns)]
    elif isinstance(given, np.ndarray) and given.ndim < 2:
        cells = list(given.reshape(-1))
    else:
        cells = list(given) if isinstance(given, tuple | list | np.ndarray) else [given]
    if len(cells) != len(columns) or any(np.ndim(cell) for cell in cells):
        raise ValueError(
            f"observation must be one record with the columns {reprlib.repr(list(columns))}, or a DataFrame "
            f"of many; got {reprlib.repr(given)}"
        )
    return Records([np.fromiter([cell], object) for cell in cells])


def with_vectors_spread(given: Any, columns: Sequence[str]) -> Any:
    """Give each part of a column of vectors its own column, such as state_0, as reading the logs did."""
    for name in [column.removesuffix("_0") for column in columns if column.endswith("_0")]:
        if name not in given or f"{name}_0" in given:
            continue
        if hasattr(given, "columns"):
            parts = type(given)(given[name].tolist(), index=given.index).add_prefix(f"{name}_")
            given = given.assign(**{part: parts[part].array for part in parts})
        else:
            given = dict(given) | {
                f"{name}_{place}": part for place, part in enumerate(np.ravel(given[name]))
            }
    return given


def column_places(names: Iterable[object], columns: Sequence[str], owner: str = "observation") -> list[int]:
    """Return where each column is among the names. Case and spaces count only where they tell two apart."""
    texts = [str(name) for name in names]
    places = []
    for column in columns:
        found = [place for place, text in enumerate(texts) if text == column]
        found = found or [place for place, text in enumerate(texts) if name_key(text) == name_key(column)]
        if len(found) != 1:
            raise ValueError(
                f"{owner} must have one column {column!r:.60}, and has {len(found)}: its columns are "
                f"{reprlib.repr(texts)}"
            )
        places.append(found[0])
    return places
