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
    """

    def __init__(self, deviation: float, releases: int) -> None:
        self._deviation = deviation
        self._key = np.frombuffer(secrets.token_bytes(KEY_BYTES), np.uint8)
        self._asked = np.zeros(releases, np.uint64)  # a hash of each question; 0 before it is asked

    def add(self, release: int, question: bytes, vector: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the vector with noise in every entry."""
        from scipy.special import ndtri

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
        self._asked[release] = asked
        # One bit gives the sign and 63 the magnitude, so that both tails reach beyond 9 deviations.
        magnitude = ndtri(((words >> np.uint64(1)) + 0.5) * 2.0**-64)
        noisy: NDArray[np.float64] = vector + self._deviation * np.where(
            words & np.uint64(1), magnitude, -magnitude
        )
        return noisy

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
