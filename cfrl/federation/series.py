"""The series of a result: each has an entry for round 0 and for every round, and NaN where it has none."""

import numpy as np

from cfrl.arrays import Numbers

DISTANCES = ("rmse", "max_error", "update_size")
COSTS = ("uplink_bits", "downlink_bits", "samples")
SERIES = DISTANCES + COSTS  # of every run
PLAY_SERIES = ("returns", "evaluations")  # of a run whose agents play episodes
# Columns and axes that a series of the user's own must not be taken for.
RESERVED_NAMES = ("round", "rounds", "bits", "total_bits", "map", "coverage", *SERIES, *PLAY_SERIES)


def last_known(series: Numbers) -> float | None:
    """Return the last entry that is not NaN."""
    known = series[~np.isnan(series)]
    return float(known[-1]) if known.size else None


def padded(series: Numbers, rounds: int) -> Numbers:
    """Return a series of so many rounds. The last of them may have had no answer."""
    return np.pad(series, (0, rounds + 1 - len(series)), constant_values=np.nan)
