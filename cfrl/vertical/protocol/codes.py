"""The fixed-point codes of the sums."""

import numpy as np

from cfrl.privacy.fixed_point import FixedPoint
from cfrl.vertical.settings import Settings

_REMEDY = "lower reward_scale or learning_rate, or scale the observations"


def mid_product_limit(settings: Settings) -> float:
    """Return where a noisy mid-product is clipped: three deviations beyond its own range."""
    return float(np.float32(1 + 3 * settings.noise))


class Codes:
    """The codes of the three sums of an update, and of the flows that join the sides of a world."""

    def __init__(self, settings: Settings, parties: int) -> None:
        self.mid_products = FixedPoint(
            "mid-products", settings.bits, mid_product_limit(settings), parties, _REMEDY
        )
        self.td_errors = FixedPoint("rewards and Q-values", 64, 2.0**20, parties, _REMEDY)
        self.gradients = FixedPoint("gradients", 32, 2.0**10, parties, _REMEDY)
        self.flows = FixedPoint("flows", 64, 2.0**20, parties)
