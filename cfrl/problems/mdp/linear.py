"""Policy evaluation: solve (I − γP)x = b, without ever filling the matrix in."""

import numpy as np
from numpy.typing import NDArray

from cython_ext.solver import Bellman, Chain

QUICK_STEPS = 40  # of BiCGSTAB, before a factorisation is considered
MANY_STEPS = 1000
REFINEMENTS, REFINED = 8, 1e-13  # the most corrections, and the relative size of the last
# A factorisation cannot be interrupted, so it must be known beforehand to be short and small.
MAX_OPERATIONS = 5e8
MAX_FILL = 4e6


class Evaluator:
    """Solves the systems of one policy after another, keeping what it can from the last.

    With `ordered`, each state comes after its likeliest successor, so that one Gauss-Seidel sweep
    does most of the work. A chain that mixes fast gains less than the ordering costs, and has a
    quicker method of its own. Without `ordered`, no episode may end.
    """

    def __init__(self, bellman: Bellman, ordered: bool) -> None:
        self.ordered = ordered
        self._bellman = bellman
        self._mixes_fast = True  # until it is seen not to
        self._chain: Chain | None = None
        self._policy = np.empty(0, np.int32)

    def solve(
        self, policy: NDArray[np.int32], b: NDArray[np.float64], tolerance: float
    ) -> NDArray[np.float64]:
        """Return x, aiming for a relative residual of `tolerance`. The caller checks what it got."""
        chain = self._chain_of(policy)
        size = max(float(b.max()), -float(b.min())) or 1.0
        if self._mixes_fast and not self.ordered:
            if (relaxed := chain.relax(b / size, tolerance)) is not None:
                return size * relaxed
            self._mixes_fast = False
        b = (b / size / np.asarray(chain.diagonal)).take(chain.order)
        x, converged = chain.iterate(b, tolerance, QUICK_STEPS)
        if not converged:
            self.ordered = True
            exact = _factorise(chain, b)
            x = chain.iterate(b, tolerance, MANY_STEPS)[0] if exact is None else exact
        solution: NDArray[np.float64] = x.take(chain.rank[:-1])
        return size * solution

    def refine(self, policy: NDArray[np.int32], values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Bring `values`, with their last 0, to those of `policy` in place. Return the last correction."""
        for _ in range(REFINEMENTS):
            correction = self.solve(
                policy, self._bellman.gains(values)[np.arange(policy.size), policy], 1e-10
            )
            values[:-1] += correction
            if not np.abs(correction).max() > REFINED * np.abs(values).max():
                break
        return correction

    def _chain_of(self, policy: NDArray[np.int32]) -> Chain:
        if self._chain is not None:
            changed = np.flatnonzero(policy != self._policy)
            if (self.ordered and changed.size) or not self._chain.amend(changed, policy):
                self._chain = None
        if self._chain is None:
            order = (
                self._bellman.downstream_order(policy)
                if self.ordered
                else np.arange(policy.size, dtype=np.int32)
            )
            self._chain = Chain(self._bellman, policy, order)
        self._policy = policy.copy()
        return self._chain


def _factorise(chain: Chain, b: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Solve (I − W)x = b by LU, or return None if that would be costly.

    The matrix is diagonally dominant and needs no pivoting, so the factors stay inside its
    envelope: in each row, the span from the first entry to the diagonal.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import splu

    if len(chain.weights) + b.size > MAX_FILL:
        return None
    weights = sparse.csr_array((chain.weights, chain.columns, chain.offsets), (b.size, b.size), copy=True)
    matrix = sparse.eye_array(b.size, format="csr") - weights
    pattern = sparse.csr_array(matrix + matrix.T)
    order = reverse_cuthill_mckee(pattern, symmetric_mode=True)
    rank = np.argsort(order)
    spans = (rank - np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])).astype(np.float64)
    if spans.sum() > MAX_FILL or np.square(spans).sum() > MAX_OPERATIONS:
        return None
    try:
        factors = splu(matrix[order][:, order].tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0)
    except RuntimeError:  # singular to rounding
        return None
    return np.asarray(factors.solve(b[order])[rank], np.float64)
