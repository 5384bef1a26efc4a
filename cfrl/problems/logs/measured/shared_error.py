"""The bias of a gain whose models of practice's chances and of the returns are wrong in the same states.

That bias is the mean product of the two models' errors. Each row's errors are mostly noise. So one half of a
site's episodes gives the mean error of the chances in a narrow band of one measurement, and the other half
the errors of the values there (after Robins, Li, Tchetgen and van der Vaart, 2008). This finds what the
features cannot follow, such as a rule with a threshold in each of many columns. It finds only a part of it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers

ROWS_IN_A_BAND = 60
MOST_BANDS = 48


class Errors(NamedTuple):
    """For each row of a half: its `weight` in the gain, the policy's likeliest action, and the two errors."""

    measurements: Numbers
    weight: Numbers
    action: NDArray[np.intp]
    of_chance: Numbers
    of_value: Numbers


def shared_error(halves: list[Errors], actions: int) -> tuple[float, float]:
    """Return the sum of the errors' products over a site's rows and columns, and its variance."""
    rows = Errors(*map(np.concatenate, zip(*halves, strict=True)))
    half = np.repeat([0, 1], [len(own.weight) for own in halves])
    bands = int(np.clip(len(half) // ROWS_IN_A_BAND, 2, MOST_BANDS))
    chance, value = rows.weight * rows.of_chance, rows.weight * rows.of_value
    shape = (2, actions, bands + 1)
    total = variance = 0.0
    for column in rows.measurements.T:
        cell = np.ravel_multi_index((half, rows.action, _bands(column, bands)), shape)
        weights, chances, squared_chances, values, squared_values = (
            np.bincount(cell, numbers, np.prod(shape)).reshape(shape)
            for numbers in (rows.weight, chance, chance**2, value, value**2)
        )
        weights = np.maximum(weights, 1)
        total += float(np.vdot(chances / weights, values[::-1]))
        variance += float(np.vdot(squared_chances / weights**2, squared_values[::-1]))
    return total, variance


def _bands(column: Numbers, bands: int) -> NDArray[np.intp]:
    """Return each value's band, of so many that are about equally full. Blanks have one more."""
    blank = np.isnan(column)
    known = np.sort(column[~blank])
    edges = known[np.arange(1, bands) * len(known) // bands] if len(known) else known
    return np.where(blank, bands, edges.searchsorted(column, "right"))
