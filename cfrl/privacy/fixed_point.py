"""Real numbers as integers whose sum cannot wrap around."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.privacy.errors import ProtocolError

Integers = NDArray[np.signedinteger[Any]]


@dataclass(frozen=True)
class FixedPoint:
    """A code for values in ``[-limit, limit]``, of which `terms` are to be added.

    Nobody can see that a masked sum has wrapped. So each term gets an equal share of the integers' range,
    and its sender refuses a value outside it, with an error that names `what` it is and the `hint`.
    """

    what: str
    bits: int
    limit: float
    terms: int
    hint: str = "scale them down"
    digits: int = 52  # the most binary digits of a sum. Float64 counts exactly up to 2**53

    @property
    def dtype(self) -> np.dtype[Any]:
        """The integers on the wire."""
        return np.dtype(f"<i{self.bits // 8}")

    @property
    def step(self) -> float:
        """The resolution. A sum is off by at most ``terms * step / 2``."""
        return self.limit / (((1 << min(self.bits - 1, self.digits)) - 1) // self.terms)

    def encode(self, values: NDArray[np.floating[Any]], sender: str) -> Integers:
        """Return the nearest integers."""
        largest = np.abs(values).max()
        if not largest <= values.dtype.type(self.limit):
            raise ProtocolError(
                f"overflow: the {self.what} of {sender!r} reach {largest:.3g}, and the sum allows "
                f"±{self.limit:g}; {self.hint}"
            )
        return np.rint(values.astype(np.float64) / self.step).astype(self.dtype)

    def decode(self, total: Integers) -> NDArray[np.float64]:
        """Return the real sum."""
        return np.multiply(total, self.step, dtype=np.float64)
