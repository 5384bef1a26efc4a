"""The fixed-point codes of the sums."""

import numpy as np

from cfrl.privacy.fixed_point import FixedPoint
from cfrl.vertical.settings import Settings

_REMEDY = "lower reward_scale or learning_rate, or scale the observations"


class Codes:
    """The codes of an update's sums and their replies, of the flows between sides, and of statistics."""

    def __init__(self, settings: Settings, parties: int) -> None:
        limit = float(np.float32(1 + 3 * settings.noise))  # three deviations beyond a mid-product's own range
        self.mid_products = FixedPoint("mid-products", settings.bits, limit, parties, _REMEDY)
        halved = settings.bits == 16
        self.td_errors = FixedPoint(
            "rewards and Q-values", *((32, 2.0**12) if halved else (64, 2.0**20)), parties, _REMEDY
        )
        self.gradients = FixedPoint("gradients", *((16, 16.0) if halved else (32, 2.0**10)), parties, _REMEDY)
        # So short a range is met in ordinary training, where clipping a row's gradient does no harm.
        self.gradient_clip = self.gradients.limit if halved else np.inf
        self.replies = np.dtype("<f2" if halved else "<f4")
        # Half precision would lose the gradient of a mean, so that of the sum over the rows goes back.
        self.reply_scale = settings.batch_size if halved else 1
        self.flows = FixedPoint("flows", 64, 2.0**20, parties)
        self.statistics = FixedPoint("rewards and returns", 64, 2.0**32, parties, digits=62)
