"""Rules that make one vector of the agents' estimates, entry by entry (Yin et al., 2018).

The mean and the median are the two extremes of the trimmed mean: it cuts nothing, or all but the middle.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arguments import as_numbers
from cfrl.errors import NotFiniteError
from cfrl.federation.batches import Rows

RULES = ("mean", "median", "trimmed")
TRIM = 0.2

OfEstimates = Callable[[Rows], ArrayLike]  # a user's rule or attack


def cut_of(rule: str, trim: float, agents: int) -> int:
    """Return how many values a rule cuts from each end, which is how many attackers it withstands."""
    if rule == "trimmed":  # of the fraction that was meant: 0.29 · 100 is 29, not just below it
        return min(math.floor(Fraction(trim).limit_denominator(10**12) * agents), (agents - 1) // 2)
    return (agents - 1) // 2 if rule == "median" else 0


def call_with_estimates(name: str, function: OfEstimates, estimates: Rows, *shapes: tuple[int, ...]) -> Rows:
    """Return what a user's function makes of a copy of the estimates, which must have one of these shapes."""
    returned = function(estimates.copy())
    if returned is None or (array := as_numbers(f"what {name} returns", returned)).shape not in shapes:
        got = None if returned is None else f"shape {array.shape}"
        raise ValueError(
            f"{name} gets an array of shape {estimates.shape}, with a row for each agent, and must return "
            f"one of shape {' or '.join(map(str, shapes))}, got {got}"
        )
    with np.errstate(over="ignore"):
        rows = array.astype(np.float32)
    if not np.isfinite(rows).all():
        raise NotFiniteError(f"{name} returned a NaN or an infinity", f"the function given as {name}")
    return rows
