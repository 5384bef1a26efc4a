"""The bias of a gain whose models of practice's chances and of the returns are wrong in the same states.

That bias is the mean product of the two models' errors. Each row's errors are mostly noise. So a row's error
of the value is multiplied by the mean error of the chances that the site's other episodes have in the same
narrow band of one measurement (after Robins, Li, Tchetgen and van der Vaart, 2008). This finds what the
features cannot follow, such as a rule with a threshold in each of many columns. It finds only a part of it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags, Numbers

ROWS_IN_A_BAND = 20
MOST_BANDS = 48


class Errors(NamedTuple):
    """For each row of a half: its `weight` in the gain, the policy's likeliest action, and the two errors."""

    begins_episode: Flags
    measurements: Numbers
    weight: Numbers
    action: NDArray[np.intp]
    of_chance: Numbers
    of_value: Numbers


def shared_error(halves: list[Errors], actions: int) -> tuple[float, float]:
    """Return the sum of the errors' products over a site's rows and columns, and its variance."""
    rows = Errors(*map(np.concatenate, zip(*halves, strict=True)))
    episode = rows.begins_episode.cumsum()
    bands = int(np.clip(len(episode) // ROWS_IN_A_BAND, 2, MOST_BANDS))
    chance, value = rows.weight * rows.of_chance, rows.weight * rows.of_value
    by_value, by_chance = np.zeros((2, len(episode)))  # two ways to share the sum out among the rows
    for column in rows.measurements.T:
        cell = _bands(column, bands) * actions + rows.action
        visit = np.unique(episode * (cell.max() + 1) + cell, return_inverse=True)[1]
        weights, chances, values = (
            np.bincount(cell, numbers)[cell] - np.bincount(visit, numbers)[visit]  # of the other episodes
            for numbers in (rows.weight, chance, value)
        )
        by_value += value * chances / np.maximum(weights, 1)
        by_chance += chance * values / np.maximum(weights, 1)
    variance = max(np.square(np.bincount(episode, terms)).sum() for terms in (by_value, by_chance))
    return float(by_value.sum()), float(variance)


def _bands(column: Numbers, bands: int) -> NDArray[np.intp]:
    """Return each value's band, of so many that are about equally full. Blanks have one more."""
    blank = np.isnan(column)
    known = np.sort(column[~blank])
    edges = known[np.arange(1, bands) * len(known) // bands] if len(known) else known
    return np.where(blank, bands, edges.searchsorted(column, "right"))
