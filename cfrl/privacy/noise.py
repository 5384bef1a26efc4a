"""A site's Gaussian noise. It comes from a secret key, never from the seed, which the server knows."""

import hashlib
import math
import secrets
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array

Words = NDArray[np.uint64]

KEY_BYTES = 32
STEPS_PER_DEVIATION = 16  # at least, and less than twice as many. Rounding adds under 0.04% to the variance


def grid_step(deviation: float) -> float:
    """Return the power of two of which all releases with this deviation are multiples."""
    return 2.0 ** math.floor(math.log2(deviation / STEPS_PER_DEVIATION))


class Noise:
    """The noise of a fixed number of releases, each of which answers a question from the server.

    A release that is sent again has the same noise, since fresh noise could be averaged away. It must then
    answer the same question from the same data, since the difference of two answers would have no noise at
    all.
    """

    def __init__(self, deviation: float, releases: int) -> None:
        self._deviation = deviation
        self._key = np.frombuffer(secrets.token_bytes(KEY_BYTES), np.uint8)
        self._asked = np.zeros(releases, np.uint64)  # a hash of each question; 0 before it is asked

    def add(self, release: int, question: bytes, vector: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the vector with noise in every entry, rounded to multiples of `grid_step`.

        Floating-point numbers lie closer together where they are smaller. So without one grid for all values,
        the low bits of a sum over sites would show how large its terms were, before the others' noise hid it.
        """
        if not 0 <= release < len(self._asked):
            raise ValueError(f"the privacy budget covers {len(self._asked)} releases, and no more")
        stream = hashlib.shake_256(self._key.tobytes() + release.to_bytes(8, "little") + question)
        stream.update(vector.astype("<f8").tobytes())
        asked = np.frombuffer(stream.digest(8), "<u8")[0] | np.uint64(1)
        if self._asked[release] not in (0, asked):
            raise ValueError(
                f"release {release} was already sent for other values or rows, and a second answer would "
                "spend privacy that the run does not have; start a new run"
            )
        self._asked[release] = asked

        def words(depth: int) -> Words:
            size = 8 * vector.size
            return np.frombuffer(stream.digest(8 + (depth + 1) * size)[8 + depth * size :], "<u8")

        step = grid_step(self._deviation)
        # The whole steps are added last, so that a large value costs the noise none of its digits.
        whole, fraction = np.divmod(vector / step, 1)
        noisy: NDArray[np.float64] = whole + np.rint(fraction + self._deviation / step * normals(words))
        return noisy * step + 0.0  # adding 0 turns -0 into 0, whose sign would say more than the grid does

    def state(self) -> Arrays:
        """Return the key, which is as secret as the data, and what has been asked."""
        return {"noise_key": self._key, "asked": self._asked}

    def restore(self, state: Arrays) -> None:
        """Undo `state`."""
        if np.size(state["asked"]) != len(self._asked):
            raise ValueError(
                "a run with epsilon cannot change its rounds, since its noise was sized for them"
            )
        self._key, self._asked = (saved_array(state, name, like) for name, like in self.state().items())


def normals(words: Callable[[int], Words]) -> NDArray[np.float64]:
    """Return standard normal numbers whose tails have no end.

    `words(0)`, `words(1)`, ... each give 64 random bits for every number. The lowest bit of the first word is
    the sign. All other bits are the binary digits of the chance of a larger number, between 0 and 1/2.
    Leading words of zeros are skipped, so that the smallest chances have as many digits as any other.
    """
    from scipy.special import ndtri_exp

    first = words(0)
    leading, following, depth = first >> np.uint64(1), words(1), 1
    scale = np.ones(first.shape)  # the leading word counts in units of 2 ** (-64 * scale)
    while (zero := leading == 0).any():
        depth += 1
        leading = np.where(zero, following, leading)
        following = np.where(zero, words(depth), following)
        scale += zero
    # Scaling the digits into [0, 1] before the logarithm keeps it exact for ordinary chances.
    log_chance = np.log((leading + following * 2.0**-64) * 2.0**-64) - (scale - 1) * 64 * math.log(2)
    below_zero = ndtri_exp(log_chance)
    return np.where(first & np.uint64(1), below_zero, -below_zero)
