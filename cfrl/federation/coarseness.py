"""How much a run's compressors hold it back. The default rates and lengths allow for that.

A compressor does so in one of two ways. With a memory behind it nothing is lost, but an entry arrives late:
the `delay`. Without one, an unbiased compressor multiplies the `variance` of what it is given.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cfrl.compressors import Compressor, Identity, RandK, Rounding, Sign, Sparsified, TopK
from cfrl.compressors.names import built_in
from cfrl.federation.downlink import shrinkage
from cfrl.federation.setup import Setup
from cfrl.problems.cloning import deep_copy

_SIGN_DELAY = 8.0  # it is exact on a flat vector, and passes on little of a sparse one
_ONE_LEVEL_DELAY = 3.0
_TYPICAL = 0.65  # of the worst variance, on Gaussian entries: about 2/π
_TRIALS = 4


class Coarseness(NamedTuple):
    """Both are 1 without compression."""

    delay: float  # the rounds that a whole update takes to come back to the agents
    variance: float


def coarseness(setup: Setup, tracked: bool) -> Coarseness:
    """Return that of both links together. On a `tracked` uplink the server follows each agent's estimate."""
    links, size = setup.links, setup.size
    up, down = loss_of(links.compressor, size), downlink_delay(links.downlink, size)
    if tracked or not links.compressor.unbiased:
        # What an agent holds back waits until that agent is heard again.
        return Coarseness((up - 1) / (1 if tracked else links.presence) + down, 1.0)
    return Coarseness(down, up if picks_at_random(links.compressor) else max(1.0, _TYPICAL * up))


def downlink_delay(compressor: Compressor, size: int) -> float:
    """Return the rounds for which agents go on correcting an error that the server has already corrected.

    With a step α, a wait of T rounds leaves 1 − αT of the error. Entries that are picked at random wait for a
    geometric T, whose long tail counts: the mean square of what is left is least at α = 1/(2·E[T] − 1).
    """
    wait = loss_of(compressor, size)
    return 2 * wait - 1 if picks_at_random(compressor) else wait


def picks_at_random(compressor: Compressor) -> bool:
    """Return whether it may choose entries with no regard to their size, as a user's own may."""
    match built_in(compressor):
        case None | RandK() | Sparsified(probabilities="uniform"):
            return True
    return False


def loss_of(compressor: Compressor, size: int) -> float:
    """Return 1 + ω if E‖C(v) − v‖² ≤ ω‖v‖² and C is unbiased; or 1/δ if ‖C(v) − v‖² ≤ (1 − δ)‖v‖²."""
    match built_in(compressor):
        case None:
            return _measured_loss(compressor, size)
        case Identity():
            return 1.0
        case TopK(k=k):
            return size / k
        case Sign():
            return _SIGN_DELAY
        case Rounding(levels=levels):
            return _ONE_LEVEL_DELAY if levels == 1 else 1.0
    return 1 / shrinkage(compressor, size)


def _measured_loss(compressor: Compressor, size: int) -> float:
    """Try a copy of a user's compressor on fixed vectors: nearly flat ones, and ones with heavy tails."""
    rng, worst = np.random.default_rng(0), 0.0
    with suppress(Exception):  # the run itself will say what is wrong with it
        twin = deep_copy(compressor, {})
        flat = rng.choice([-1, 1], (_TRIALS, size)) * rng.uniform(0.9, 1, (_TRIALS, size))
        for vectors in (flat.astype(np.float32), rng.laplace(size=flat.shape).astype(np.float32)):
            errors = np.array([twin(vector.copy(), rng) for vector in vectors], np.float64) - vectors
            worst = max(worst, float(np.square(errors).sum() / np.square(vectors, dtype=np.float64).sum()))
    loss = 1 + worst if compressor.unbiased else 1 / max(1 - worst, 1 / size)
    return float(f"{min(loss, size):.2g}")  # rounded, so that every machine finds the same
