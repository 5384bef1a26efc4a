"""The exact Q* of a model, right in its smallest values too."""

from itertools import chain, cycle, islice

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_number
from cfrl.problems.mdp.discounted import ACCURACY, SCALE, optimal_values
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.undiscounted import total_q
from cython_ext.solver import Bellman

MAX_GAMMA = 1 - 1e-12
FAINT = 1e-7  # of the largest value: below it, few digits are sure
SMALLEST = 1e-320  # float64 has three digits left here
SETTLED = 1e-9  # the relative change in a sweep at which a faint value is taken
MAX_VISITS = 5_000_000  # of outcomes, in settling them
MAX_SWEEPS = 1000


def optimal_q(mdp: FiniteMDP, gamma: float, settle: bool = False) -> NDArray[np.float64]:
    """Return Q* without a warning. Unless told to `settle`, leave values far below the largest rough."""
    return solve_model(mdp, check_gamma(gamma), settle)[0]


def check_gamma(gamma: object) -> float:
    """Return a discount that values can be solved for."""
    gamma = check_number("gamma", gamma, 0, 1, "[]")
    if MAX_GAMMA < gamma < 1:
        raise ValueError(f"gamma must be 1, or at most 1 - 1e-12, for values in float64, got {gamma}")
    return gamma


def solve_model(mdp: FiniteMDP, gamma: float, settle: bool) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return Q*, and some states whose values underflow if any do."""
    if gamma == 1:
        return total_q(mdp), np.zeros(0, np.intp)
    bellman = Bellman(mdp, gamma, SCALE)
    values = optimal_values(mdp, bellman, gamma)
    if settle:
        _settle_faint_values(mdp, bellman, values)
    q = bellman.finish(values)
    with np.errstate(under="ignore"):
        q /= SCALE
    return q, np.flatnonzero((values != 0) & (np.abs(values) < SMALLEST * SCALE))


def _settle_faint_values(mdp: FiniteMDP, bellman: Bellman, values: NDArray[np.float64]) -> None:
    """Work the values that have faded with distance out afresh, since they still decide the actions."""
    size = np.abs(values[:-1])
    largest = size.max()
    faint = size < FAINT * largest
    if not faint.any() or not (size[faint].any() or (faint[mdp.next_state] & ~mdp.terminated).any()):
        return
    settled = values.copy()
    settled[:-1][size < ACCURACY * largest] = 0
    backward, upwards = bellman.backward_order(), np.flatnonzero(faint).astype(np.int32)
    orders = chain([backward[faint[backward]]], cycle([upwards, upwards[::-1]]))
    visits = int(np.diff(mdp.offsets[:: mdp.actions])[upwards].sum())
    for order in islice(orders, min(max(MAX_VISITS // visits, 3), MAX_SWEEPS)):
        if bellman.settle(settled, order) <= SETTLED:
            break
    np.copyto(values, settled, where=np.abs(settled - values) <= ACCURACY * largest / 2)
