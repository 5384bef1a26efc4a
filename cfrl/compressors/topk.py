"""Top-K: equation (9) and Lemma 2 of the paper."""

from dataclasses import dataclass

import numpy as np

from cfrl.arguments import check_integer
from cfrl.compressors.base import BuiltIn, Compressed, Rng, Vector, check_budget
from cfrl.compressors.entries import entry_bits, read_entries, write_entries
from cfrl.compressors.payload import Payload
from cython_ext.bitstream import Reader
from cython_ext.compression import Compression


@dataclass(frozen=True)
class TopK(BuiltIn):
    """Send the `k` entries of largest magnitude, in k·(⌈log2 d⌉ + 32) bits. Ties go to the lowest index."""

    k: int
    name = "topk"

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", check_integer("k", self.k))

    def _kernel(self, size: int) -> Compression:
        check_budget(self.k, size)
        return Compression("topk", size, entry_bits(size), self.k)

    def _write(self, sent: Compressed) -> Payload:
        return write_entries(sent.dense, sent.codes)

    def _read(self, reader: Reader, size: int, rng: Rng) -> Vector:
        dense, indices = read_entries(reader, self.k, size)
        zeros = np.flatnonzero(dense[indices] == 0)
        if zeros.size and indices[zeros[-1]] != zeros[-1]:
            raise ValueError("data holds a zero although an entry before it was left out")
        return dense
