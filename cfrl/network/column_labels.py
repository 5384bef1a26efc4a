"""Labels as they travel: each column's values apart, and never the combinations in a site's rows.

Age, dose and days together may single out a patient. So where several columns make up a state, the run's
states are all the combinations of the columns' values, whether they occur or not.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cfrl.problems.logs.labels import Label, Labels, Part, parts_of

MOST_COMBINATIONS = 2**20


def values_by_column(labels: Labels) -> list[list[Part]]:
    """Return the values of each column, in an order that does not depend on the rows."""
    columns = zip(*map(parts_of, labels.occurring), strict=True)
    return [sorted(set(column), key=lambda part: (isinstance(part, str), part)) for column in columns]


def all_combinations(name: str, labels: Labels) -> Labels:
    """Return the numbering of every combination of these labels' values."""
    if len(labels.columns) < 2:
        return labels
    return _combined(name, values_by_column(labels), labels)


def pack_names(labels: Labels) -> dict[str, Any]:
    """Return the names of the columns, and nothing that they hold."""
    names = {"columns": list(labels.columns), "measurements": list(labels.measurements)}
    return names | ({"order": list(labels.order)} if labels.measurements else {})


def pack_labels(labels: Labels) -> dict[str, Any]:
    """Return a site's labels as plain values."""
    if len(labels.columns) < 2:
        return labels.to_json(seen=True)
    return pack_names(labels) | {"values": values_by_column(labels)}


def pack_agreed_labels(name: str, labels: Labels) -> dict[str, Any]:
    """Return a run's numbering: by column if that gives it back, and else as the list that it is."""
    if len(labels.columns) > 1 and math.prod(map(len, values_by_column(labels))) == len(labels):
        by_column = pack_labels(labels)
        if unpack_labels(name, by_column).values == labels.values:
            return by_column
    return labels.to_json()


def unpack_labels(name: str, plain: Any) -> Labels:
    """Undo either of those, with checks."""
    if "values" not in plain:
        return Labels.from_json(name, plain)
    values = [list(column) for column in plain["values"]]
    if len(values) < 2:
        raise ValueError(f"the {name} must have the values of two or more columns")
    names = Labels.from_json(name, plain | {"labels": [[0] * len(values)]})
    return _combined(name, values, names)


def _combined(name: str, values: Sequence[Sequence[Part]], names: Labels) -> Labels:
    if (count := math.prod(map(len, values))) > MOST_COMBINATIONS:
        sizes = " x ".join(f"{len(column):,}" for column in values)
        raise ValueError(
            f"the columns of the {name} have {sizes} values, and their {count:,} combinations are more than "
            f"{MOST_COMBINATIONS:,}; name the quantities among them in measurements=, or list the {name} in "
            f"{name}="
        )
    cleaned = [Labels.given(name, list(column), ("column",)).values for column in values]
    combinations: list[Label] = list(itertools.product(*cleaned))  # type: ignore[arg-type]
    combined = Labels.inferred(combinations, names.columns, name)
    return replace(combined, measurements=names.measurements, order=names.order)
