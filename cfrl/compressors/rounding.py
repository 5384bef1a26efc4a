"""Rounding to a few levels around the median, with an entropy code.

The format is the median m and ‖v − m‖∞ as float32 and then, unless that is 0, the code of the levels.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_integer
from cfrl.compressors.base import BuiltIn, Compressed, Rng, Vector
from cfrl.compressors.entries import read_scale
from cfrl.compressors.payload import Payload
from cfrl.machine import check_memory
from cython_ext import entropy
from cython_ext.bitstream import Reader
from cython_ext.compression import Compression

_HEADER_BITS = 64


@dataclass(frozen=True)
class Rounding(BuiltIn):
    """Send v's median m, and each entry of v − m as the nearest multiple of ‖v − m‖∞ / `levels`.

    No entry is off by more than ‖v − m‖∞ / (2·levels), and a shift of the whole vector costs nothing. The
    multiples take about their entropy in bits, so the length depends on v.
    """

    levels: int = 3
    name = "rounding"

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", check_integer("levels", self.levels, 1, entropy.MOST_LEVELS))

    def _kernel(self, size: int) -> Compression:
        return Compression("rounding", size, entry_bits=1, levels=self.levels, header_bits=_HEADER_BITS)

    def _write(self, sent: Compressed) -> Payload:
        data, bits = entropy.encode(sent.codes, self.levels) if sent.scale else (b"", 0)
        return Payload(np.array([sent.centre, sent.scale], "<f4").tobytes() + data, _HEADER_BITS + bits)

    def _read(self, reader: Reader, size: int, rng: Rng) -> Vector:
        centre: np.float32 = reader.read(1, 32).view(np.float32)[0]
        scale = read_scale(reader)
        check_memory({f"size={size}": 12 * size})  # a few bytes can stand for any number of entries
        if not scale:
            return np.full(size, centre)
        codes = entropy.decode(reader.rest(), size, self.levels)
        if max(codes.max(), -codes.min()) != self.levels:
            raise ValueError("data has a length, or a scale, that no encoding has: no entry reaches it")
        with np.errstate(all="ignore"):
            return centre + codes.astype(np.float32) * (scale / np.float32(self.levels))


def blend_in(changes: NDArray[np.float32], unused: NDArray[np.intp]) -> None:
    """Set the `unused` entries of each vector to the others' median, so that they cost next to nothing.

    Left at 0 while the others shift together, they would set the scale, and the rest would be lost in it.
    """
    if unused.size:
        used = np.delete(changes, unused, axis=-1)
        middle = used.shape[-1] // 2
        changes[..., unused] = np.partition(used, middle)[..., middle, None]
