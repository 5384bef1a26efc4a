"""Policy evaluation: solve (I − γP)x = b, without ever filling the matrix in."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cython_ext.solver import Bellman, Chain

QUICK_STEPS = 40  # of BiCGSTAB, before a factorisation is considered
MANY_STEPS = 1000
# A factorisation cannot be interrupted, so it must be known beforehand to be short and small.
MAX_OPERATIONS = 5e8
MAX_FILL = 4e6


class PolicySystem:
    """The linear system of one policy, with its states in a given order."""

    def __init__(self, bellman: Bellman, policy: NDArray[np.int32], order: NDArray[np.int32]) -> None:
        self.policy = policy.copy()
        self._chain = Chain(bellman, policy, order)

    def solve(self, b: NDArray[np.float64], tolerance: float) -> tuple[NDArray[np.float64], bool]:
        """Return x, aiming for a relative residual of `tolerance`, and whether it came easily.

        The caller checks what it got.
        """
        chain = self._chain
        size = float(np.abs(b).max()) or 1.0
        b = (b / size / np.asarray(chain.diagonal)).take(chain.order)
        x, easy = chain.iterate(b, tolerance, QUICK_STEPS)
        if not easy and self._factors is None:
            x, _ = chain.iterate(b, tolerance, MANY_STEPS)
        elif not easy:
            factors, order = self._factors
            x[order] = factors.solve(b[order])
        return size * x.take(chain.rank[:-1]), easy

    @cached_property
    def _factors(self) -> tuple[Any, NDArray[np.int32]] | None:
        """The LU factors of I − W, and the order of their rows; or None if they would be costly.

        The matrix is diagonally dominant and needs no pivoting, so the factors stay inside its
        envelope: in each row, the span from the first entry to the diagonal.
        """
        from scipy import sparse
        from scipy.sparse.csgraph import reverse_cuthill_mckee
        from scipy.sparse.linalg import splu

        chain, states = self._chain, self.policy.size
        if len(chain.weights) + states > MAX_FILL:
            return None
        weights = sparse.csr_array((chain.weights, chain.columns, chain.offsets), (states, states))
        matrix = sparse.eye_array(states, format="csr") - weights
        pattern = sparse.csr_array(matrix + matrix.T)
        order = reverse_cuthill_mckee(pattern, symmetric_mode=True)
        rank = np.argsort(order)
        spans = (rank - np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])).astype(np.float64)
        if spans.sum() > MAX_FILL or np.square(spans).sum() > MAX_OPERATIONS:
            return None
        try:
            return splu(matrix[order][:, order].tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0), order
        except RuntimeError:  # singular to rounding: γ is within a few ulps of 1
            return None
