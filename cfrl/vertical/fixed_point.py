"""Real numbers as integers whose sum cannot wrap around."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.vertical.channel import ProtocolError
from cfrl.vertical.settings import Settings

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class FixedPoint:
    """A code for values in ``[-limit, limit]``, of which `terms` are to be added.

    Nobody can see that a masked sum has wrapped. So each term gets an equal share of the integers' range,
    and its sender refuses a value outside it.
    """

    what: str
    bits: int
    limit: float
    terms: int

    @property
    def dtype(self) -> np.dtype[Any]:
        """The integers on the wire."""
        return np.dtype(f"<i{self.bits // 8}")

    @property
    def step(self) -> float:
        """The resolution. A sum is off by at most ``terms * step / 2``."""
        # Float64 counts exactly up to 2**53.
        return self.limit / (((1 << min(self.bits - 1, 52)) - 1) // self.terms)

    def encode(self, values: Floats, sender: str) -> NDArray[np.signedinteger[Any]]:
        """Return the nearest integers."""
        largest = np.abs(values).max()
        if not largest <= np.float32(self.limit):
            raise ProtocolError(
                f"overflow: the {self.what} of {sender!r} reach {largest:.3g}, and the sum allows "
                f"±{self.limit:g}; lower reward_scale or learning_rate, or scale the observations"
            )
        return np.rint(values.astype(np.float64) / self.step).astype(self.dtype)

    def decode(self, total: NDArray[np.signedinteger[Any]]) -> Floats:
        """Return the real sum."""
        return (total * self.step).astype(np.float32)


def mid_product_limit(settings: Settings) -> float:
    """Return where a noisy mid-product is clipped: three deviations beyond its own range."""
    return float(np.float32(1 + 3 * settings.noise))


class Codes:
    """The codes of the three sums of an update."""

    def __init__(self, settings: Settings, parties: int) -> None:
        self.mid_products = FixedPoint("mid-products", settings.bits, mid_product_limit(settings), parties)
        self.td_errors = FixedPoint("rewards and Q-values", 64, 2.0**20, parties)
        self.gradients = FixedPoint("gradients", 32, 2.0**10, parties)
