"""Real numbers as integers modulo a power of two that is just large enough for their sum.

Nobody can see that a masked sum has wrapped around. So every term is bounded, and the ring holds the sum of
the bounds. An integer is kept as digits of 32 bits, lowest first, in int64. That leaves room to add many
terms and masks before the carries are passed on.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.privacy.errors import ProtocolError

Digits = NDArray[np.int64]

_DIGIT_BITS = 32
_BASE = 2**_DIGIT_BITS


@dataclass(frozen=True)
class Grid:
    """The numbers that an agent may add to a sum: the multiples of `step`, up to ±`largest`.

    A step that is a power of two leaves every number that lies on a coarser such grid as it is.
    """

    step: float
    largest: float

    @classmethod
    def holding(cls, largest: float, bits: int) -> Self:
        """Return the finest grid of ±2**bits steps that reaches `largest`. Its step is a power of two."""
        step = 2.0 ** (math.ceil(math.log2(largest or 1)) - bits)
        return cls(step, step * 2.0**bits)

    @property
    def most_steps(self) -> int:
        """The largest multiple."""
        return round(self.largest / self.step)

    def nearest(self, values: Numbers) -> Numbers:
        """Return the nearest numbers on the grid."""
        most = float(self.most_steps)
        nearest: Numbers = np.rint(values / self.step).clip(-most, most) * self.step
        return nearest


@dataclass(frozen=True)
class Ring:
    """The code of a vector of `size` numbers on a grid, of which at most `terms` are added."""

    size: int
    grid: Grid
    terms: int

    @cached_property
    def bits(self) -> int:
        """The bits of an entry. A wide one takes whole bytes, which are packed with far less memory."""
        bits = (2 * self.grid.most_steps * self.terms).bit_length()
        return bits if bits <= _DIGIT_BITS else 8 * math.ceil(bits / 8)

    @cached_property
    def width(self) -> int:
        """The digits of an entry."""
        return math.ceil(self.bits / _DIGIT_BITS)

    @property
    def packed_bytes(self) -> int:
        """The length of a vector on the wire."""
        return math.ceil(self.size * self.bits / 8)

    def encode(self, values: Numbers) -> Digits:
        """Return the digits of the nearest multiples of the step, (size, width)."""
        steps = np.rint(np.asarray(values, np.float64).reshape(self.size, 1) / self.grid.step)
        if not (np.abs(steps) <= float(self.grid.most_steps)).all():
            raise ProtocolError(f"overflow: a secure sum takes numbers up to ±{self.grid.largest:.3g} here")
        # Column k holds ⌊steps / base^k⌋. All of this is exact in float64, since the base is a power of two.
        digits = np.floor(steps * 0.5 ** (_DIGIT_BITS * np.arange(self.width)))
        digits[:, :-1] -= _BASE * digits[:, 1:]
        whole: Digits = digits.astype(np.int64)
        return whole

    def decode(self, digits: Digits) -> Numbers:
        """Return the real numbers for a sum of digits."""
        digits = self._reduced(digits)
        half = 1 << (self._top_bits - 1)
        steps = ((digits[:, -1] ^ half) - half).astype(np.float64)  # the highest bit is the sign
        for place in reversed(range(self.width - 1)):
            steps = steps * _BASE + digits[:, place]
        values: Numbers = steps * self.grid.step
        return values

    def pack(self, digits: Digits) -> bytes:
        """Return `bits` bits for each entry, lowest first."""
        entries = self._reduced(digits).astype("<u4").view(np.uint8)
        if self.bits % 8 == 0:
            return entries[:, : self.bits // 8].tobytes()
        bits = np.unpackbits(entries, axis=1, count=self.bits, bitorder="little")
        return np.packbits(bits, bitorder="little").tobytes()

    def unpack(self, data: bytes) -> Digits:
        """Undo `pack`."""
        packed = np.frombuffer(data, np.uint8)
        if self.bits % 8:
            bits = np.unpackbits(packed, count=self.size * self.bits, bitorder="little")
            packed = np.packbits(bits.reshape(self.size, self.bits), axis=1, bitorder="little")
        entry_bytes = math.ceil(self.bits / 8)
        entries = np.zeros((self.size, 4 * self.width), np.uint8)
        entries[:, :entry_bytes] = packed.reshape(self.size, entry_bytes)
        return entries.view("<u4").astype(np.int64)

    @property
    def _top_bits(self) -> int:
        return self.bits - _DIGIT_BITS * (self.width - 1)

    def _reduced(self, digits: Digits) -> Digits:
        """Pass the carries on, and drop what lies beyond the ring.

        Digits that were sent apart, each modulo the base, would show the server more than the total.
        """
        digits = digits.copy()
        for place in range(self.width - 1):
            digits[:, place + 1] += digits[:, place] >> _DIGIT_BITS
        digits &= _BASE - 1
        digits[:, -1] &= (1 << self._top_bits) - 1
        return digits


# A zero that ends every message. Its total is 0 only if the masks have cancelled.
_CHECK = Ring(1, Grid(1, 2**30), terms=1)


class Layout:
    """The vectors of one masked message, each in a ring of its own, as one flat array of digits."""

    def __init__(self, rings: Sequence[Ring]) -> None:
        self._rings = (*rings, _CHECK)
        self.digits = sum(ring.size * ring.width for ring in self._rings)
        self.packed_bytes = sum(ring.packed_bytes for ring in self._rings)

    def encode(self, vectors: Sequence[Numbers]) -> Digits:
        """Return an agent's term, before its masks."""
        pairs = zip(self._rings, (*vectors, np.zeros(1)), strict=True)
        return np.concatenate([ring.encode(vector).ravel() for ring, vector in pairs])

    def decode(self, total: Digits) -> list[Numbers]:
        """Return the sum of each vector, given the total without its masks."""
        *sums, check = (ring.decode(digits) for ring, digits in self._parts(total))
        if check.any():
            raise ProtocolError("the masks do not cancel: an agent's message is wrong")
        return sums

    def pack(self, term: Digits) -> bytes:
        """Return a message."""
        return b"".join(ring.pack(digits) for ring, digits in self._parts(term))

    def unpack(self, data: bytes) -> Digits:
        """Undo `pack`."""
        parts, start = [], 0
        for ring in self._rings:
            parts.append(ring.unpack(data[start : start + ring.packed_bytes]).ravel())
            start += ring.packed_bytes
        return np.concatenate(parts)

    def _parts(self, flat: Digits) -> Iterator[tuple[Ring, Digits]]:
        start = 0
        for ring in self._rings:
            end = start + ring.size * ring.width
            yield ring, flat[start:end].reshape(ring.size, ring.width)
            start = end
