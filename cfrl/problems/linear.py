"""Policy evaluation: solve (I − γP)x = b, without ever filling the matrix in."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

from cython_ext.solver import Chain

Vector = NDArray[np.float64]

ALWAYS_DIRECT = 200  # states; so few are factorised sooner than iterated
QUICK_STEPS = 30  # of BiCGSTAB, before a factorisation is considered
MANY_STEPS = 1000
# A factorisation cannot be interrupted, so it must be known beforehand to be short and small.
MAX_OPERATIONS = 5e8
MAX_FILL = 4e6


def solve_chain(chain: Chain, b: Vector, tolerance: float) -> Vector:
    """Return x, aiming for a relative residual of `tolerance`. The caller checks what it got."""
    size = float(np.abs(b).max())
    if size == 0:
        return b
    b = b[np.asarray(chain.order)] / np.asarray(chain.diagonal) / size
    x, converged = np.zeros(b.size), False
    if b.size > ALWAYS_DIRECT:
        x, converged = _iterate(chain, b, x, tolerance, QUICK_STEPS)
    if not converged:
        exact = _factorise(chain, b)
        x = _iterate(chain, b, x, tolerance, MANY_STEPS)[0] if exact is None else exact
    return size * x[np.asarray(chain.rank)]


def _iterate(chain: Chain, b: Vector, x: Vector, tolerance: float, steps: int) -> tuple[Vector, bool]:
    """Improve x. A Gauss-Seidel sweep maps x to c + Gx, so BiCGSTAB solves (I − G)x = c."""

    def apply(vector: Vector) -> Vector:
        swept = vector.copy()
        chain.relax(swept)
        return np.subtract(vector, swept, out=swept)

    c = np.zeros(b.size)
    chain.relax(c, b)
    operator = LinearOperator((b.size, b.size), matvec=apply, dtype=np.float64)
    with np.errstate(all="ignore"):
        better, status = bicgstab(operator, c, x if x.any() else c, rtol=tolerance, maxiter=steps)
        failed = status != 0 and not np.linalg.norm(c - apply(better)) < np.linalg.norm(c - apply(x))
    if failed:
        # BiCGSTAB can break down. Plain sweeps are slower, but always converge.
        better = x
        for _ in range(steps):
            chain.relax(better, b)
    return better, status == 0


def _factorise(chain: Chain, b: Vector) -> Vector | None:
    """Solve (I − W)x = b by LU, or return None if that would be costly.

    The matrix is diagonally dominant and needs no pivoting, so the factors stay inside its
    envelope: in each row, the span from the first entry to the diagonal.
    """
    offsets = np.asarray(chain.offsets)
    if offsets[-1] + b.size > MAX_FILL:
        return None
    entries = np.asarray(chain.weights)[: offsets[-1]], np.asarray(chain.columns)[: offsets[-1]]
    matrix = sparse.eye_array(b.size, format="csr") - sparse.csr_array((*entries, offsets), (b.size, b.size))
    pattern = sparse.csr_array(matrix + matrix.T)
    order = reverse_cuthill_mckee(pattern, symmetric_mode=True)
    rank = np.argsort(order)
    spans = (rank - np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])).astype(np.float64)
    if spans.sum() > MAX_FILL or np.square(spans).sum() > MAX_OPERATIONS:
        return None
    try:
        factors = splu(matrix[order][:, order].tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0)
    except RuntimeError:  # singular to rounding: γ is within a few ulps of 1
        return None
    return np.asarray(factors.solve(b[order])[rank], np.float64)
