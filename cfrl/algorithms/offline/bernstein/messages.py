"""The uplink of a site with a log: sums for only those pairs that it has seen.

A message is the byte 0 and the sums, as float32: first Σe for each of the site's pairs, in rising order, then
Σe². Until the server has had one answer, it is the byte 1, the counts, and the sums. The counts are 8 bytes
for their number of bits, and two lists in the code of `cython_ext.integers`: every pair's count modulo 2²⁰,
and its count over 2²⁰.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.link import Link
from cfrl.compressors.payload import Payload
from cfrl.federation.batches import Payloads, Rows
from cfrl.federation.uplink import Sender, check_finite
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cython_ext import integers

_LOW = 2**20
_UNSENT, _JUST_SENT, _KNOWN = range(3)


class Seen(NamedTuple):
    """The pairs in a site's log, rising, and how often each occurs."""

    pairs: NDArray[np.int64]
    counts: NDArray[np.int64]


class SumsSender(Sender):
    """The end of some sites. A site's row begins with its two vectors of sums, end to end."""

    def __init__(self, link: Link, size: int, seen: Mapping[int, Seen]) -> None:
        super().__init__(link, list(seen), feedback=False)
        self._size, self._seen = size, seen
        self._counts = dict.fromkeys(seen, _UNSENT)

    def send(self, round: int, agents: Sequence[int], updates: Rows) -> Payloads:
        """Return the sites' messages, or raise NotFiniteError."""
        check_finite(updates, agents)
        return {agent: self._message(agent, row) for agent, row in zip(agents, updates, strict=True)}

    def _message(self, agent: int, row: NDArray[np.float32]) -> Payload:
        (pairs, counts), header = self._seen[agent], bytes(1)
        if self._counts[agent] == _UNSENT:
            lists = np.zeros((2, self._size))
            lists[1, pairs], lists[0, pairs] = np.divmod(counts, _LOW)
            data, bits = integers.encode(*lists)
            header = bytes([1]) + bits.to_bytes(8, "little") + data
        self._counts[agent] = min(self._counts[agent] + 1, _KNOWN)
        data = header + row[: 2 * len(pairs)].astype("<f4", copy=False).data
        return Payload(data, 8 * len(data))

    def take_back(self, agents: Collection[int]) -> None:
        """Hear that these sites' last answers did not count. To do so twice changes nothing."""
        self._counts |= {agent: _UNSENT for agent in agents if self._counts[agent] == _JUST_SENT}

    def state(self, agent: int) -> Arrays:
        """Return whether the server has a site's counts."""
        return {"counts_sent": np.array(self._counts[agent], np.int64)}

    def restore(self, agent: int, state: Arrays) -> None:
        """Undo `state`."""
        self._counts[agent] = max(int(saved_array(state, "counts_sent", np.array(0, np.int64))), _UNSENT)


def read_sums(data: bytes, size: int, seen: Seen | None) -> tuple[Seen, NDArray[np.float32]]:
    """Return a site's pairs and its sums, (2, pairs). `seen` is what it sent before, if anything."""
    start = 1
    if data[:1] == bytes([1]):
        bits = int.from_bytes(data[1:9], "little")
        start = min(9 + -(-bits // 8), len(data))
        low, high = integers.decode(data[9:start], bits, size, size)
        if min(low.min(), high.min()) < 0 or max(low.max(), high.max()) >= _LOW:
            raise ValueError("its counts are out of range")
        counts = (low + _LOW * high).astype(np.int64)
        seen = Seen(pairs := np.flatnonzero(counts), counts[pairs])
    elif seen is None or data[:1] != bytes(1):
        raise ValueError("it does not begin with the site's counts")
    if len(data) - start != 8 * len(seen.pairs):
        raise ValueError(f"it does not have two sums for each of the site's {len(seen.pairs)} pairs")
    sums = np.frombuffer(data[start:], "<f4").reshape(2, -1)  # the slice is a copy, and so is aligned
    if not np.isfinite(sums).all():
        raise ValueError("it holds a sum that is not finite")
    return seen, sums
