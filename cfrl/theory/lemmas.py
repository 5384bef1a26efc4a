"""Lemmas 1 and 2: the constants with which Sparsified-K and Top-K meet Definitions 1 and 2."""

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arguments import as_numbers, check_integer, check_number


def sparsified_constants(p: ArrayLike) -> tuple[float, float]:
    """Return Lemma 1's `(q2, q_inf)`: 1/p_min − 1, and the larger of that and 1.

    `p` is the probability with which an entry is sent, such as k/d, or one for each entry.
    """
    probabilities = as_numbers("p", p)
    if probabilities.size == 0:
        raise ValueError("p must hold at least one probability")
    check_number("p", float(probabilities.max()), 0, 1, "(]")
    q2 = 1 / check_number("p", float(probabilities.min()), 0, 1, "(]") - 1
    return q2, max(q2, 1.0)


def topk_alpha(v: ArrayLike, k: int) -> float:
    """Return Lemma 2's α for one vector: 1 − (the largest magnitude that Top-k drops) / ‖v‖∞.

    It is 0 if more than `k` entries tie for the largest magnitude, so no α > 0 serves every vector.
    """
    magnitudes = np.abs(as_numbers("v", v).astype(np.float64)).ravel()
    if magnitudes.size == 0 or not np.isfinite(magnitudes).all():
        raise ValueError("v must hold at least one number, and only finite ones")
    dropped = magnitudes.size - check_integer("k", k, 1, magnitudes.size, note="the size of v")
    if dropped == 0 or not magnitudes.any():
        return 1.0
    return float(1 - np.partition(magnitudes, dropped - 1)[dropped - 1] / magnitudes.max())
