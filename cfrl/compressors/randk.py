"""Rand-K. The format is the k scaled values as float32, by rising index."""

from dataclasses import dataclass

import numpy as np

from cfrl.arguments import check_integer
from cfrl.compressors.base import BuiltIn, Compressed, Rng, Vector, check_budget, check_rng
from cfrl.compressors.payload import Payload
from cfrl.machine import check_memory
from cfrl.streams import draw_key
from cython_ext.bitstream import Reader
from cython_ext.compression import Compression


@dataclass(frozen=True)
class RandK(BuiltIn):
    """Send `k` random entries times d / k, in 32·k bits.

    The indices cost nothing, because the decoder draws them again: it needs the `rng` that the encoder had.
    """

    k: int
    name = "randk"
    unbiased = True
    _random = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", check_integer("k", self.k))

    def _kernel(self, size: int) -> Compression:
        check_budget(self.k, size)
        return Compression("randk", size, 32, self.k)

    def _write(self, sent: Compressed) -> Payload:
        return Payload(sent.dense[sent.codes != 0].astype("<f4", copy=False).tobytes(), 32 * self.k)

    def _read(self, reader: Reader, size: int, rng: Rng) -> Vector:
        values = reader.read(self.k, 32).view(np.float32)
        if rng is None:
            raise ValueError("rng must be the seed or the stream that encode had: it fixes the indices")
        check_memory({f"size={size}": 20 * size})  # unlike the other formats, any size fits the data
        dense, codes, *_ = self._kernel(size).apply(np.zeros(size, np.float32), draw_key(check_rng(rng)))
        dense[codes != 0] = values
        return dense
