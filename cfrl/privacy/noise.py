"""A site's Gaussian noise. It comes from a secret key, never from the seed, which the server knows."""

import hashlib
import secrets

import numpy as np
from numpy.typing import NDArray

from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array

KEY_BYTES = 32


class Noise:
    """The noise of a fixed number of releases, each of which answers a question from the server.

    A release that is sent again has the same noise, since fresh noise could be averaged away. It must then
    answer the same question from the same data, since the difference of two answers would have no noise at
    all.

    A term of secure sums whose members may differ goes out only `once`: the difference of two such sums could
    be that term, which has only a share of the noise. The second time there is fresh noise, and no data.
    """

    def __init__(self, deviation: float, releases: int, once: bool = False) -> None:
        self._deviation, self._once = deviation, once
        self._key = np.frombuffer(secrets.token_bytes(KEY_BYTES), np.uint8)
        self._asked = np.zeros(releases, np.uint64)  # a hash of each question; 0 before it is asked

    def add(self, release: int, question: bytes, vector: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the vector with noise in every entry."""
        if not 0 <= release < len(self._asked):
            raise ValueError(f"the privacy budget covers {len(self._asked)} releases, and no more")
        stream = hashlib.shake_256(self._key.tobytes() + release.to_bytes(8, "little") + question)
        stream.update(vector.astype("<f8").tobytes())
        words = np.frombuffer(stream.digest(8 * (1 + vector.size)), "<u8")
        asked, words = words[0] | np.uint64(1), words[1:]
        if self._asked[release] not in (0, asked):
            raise ValueError(
                f"release {release} was already sent for other values or rows, and a second answer would "
                "spend privacy that the run does not have; start a new run"
            )
        if self._once and self._asked[release]:
            return self._gaussian(np.frombuffer(secrets.token_bytes(8 * vector.size), "<u8"))
        self._asked[release] = asked
        return vector + self._gaussian(words)

    def _gaussian(self, words: NDArray[np.uint64]) -> NDArray[np.float64]:
        from scipy.special import ndtri

        # One bit gives the sign and 63 the magnitude, so that both tails reach beyond 9 deviations.
        magnitude = ndtri(((words >> np.uint64(1)) + 0.5) * 2.0**-64)
        return self._deviation * np.where(words & np.uint64(1), magnitude, -magnitude)

    def state(self) -> Arrays:
        """Return the key, which is as secret as the data, and what has been asked."""
        return {"noise_key": self._key, "asked": self._asked}

    def restore(self, state: Arrays) -> None:
        """Undo `state`. To go back to an earlier one does not take back what has been sent since."""
        if np.size(state["asked"]) != len(self._asked):
            raise ValueError(
                "a run with epsilon cannot change its rounds, since its noise was sized for them"
            )
        key, asked = (saved_array(state, name, like) for name, like in self.state().items())
        sent = (self._asked != 0) & np.array_equal(key, self._key)
        self._key, self._asked = key, np.where(sent, self._asked, asked)
