"""Top-K: equation (9) and Lemma 2 of the paper."""

from dataclasses import dataclass

import numpy as np

from cfrl.arguments import check_integer
from cfrl.compressors.base import Compressed, check_budget
from cfrl.compressors.entries import Entries, Sparse, entry_bits, read_entries, write_entries
from cfrl.compressors.payload import Payload
from cython_ext.bitstream import Reader
from cython_ext.compression import Compression


@dataclass(frozen=True)
class TopK(Sparse):
    """Send the `k` entries of largest magnitude, in k·(⌈log2 d⌉ + 32) bits. Ties go to the lowest index."""

    k: int
    name = "topk"

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", check_integer("k", self.k))

    def _kernel(self, size: int) -> Compression:
        check_budget(self.k, size)
        return Compression("topk", size, entry_bits(size), self.k)

    def _write(self, sent: Compressed) -> Payload:
        chosen = sent.dense != 0
        if missing := self.k - np.count_nonzero(chosen):  # zeros tie, so the first of them are sent
            chosen[np.flatnonzero(~chosen)[:missing]] = True
        indices = np.flatnonzero(chosen).astype(np.uint32)
        return write_entries(indices, sent.dense[indices], sent.dense.size)

    def _read_entries(self, reader: Reader, size: int) -> Entries:
        indices, values = read_entries(reader, self.k, size)
        if np.count_nonzero(values) < self.k and indices[last := np.flatnonzero(values == 0)[-1]] != last:
            raise ValueError("data holds a zero although an entry before it was left out")
        return indices, values
