"""Sparsified-K: equation (8) and Lemma 1 of the paper."""

from dataclasses import dataclass

import numpy as np

from cfrl.arguments import check_choice, check_integer
from cfrl.compressors.base import BuiltIn, Compressed, Rng, Vector, check_budget
from cfrl.compressors.entries import entry_bits, read_entries, write_entries
from cfrl.compressors.payload import Payload
from cython_ext.bitstream import Reader
from cython_ext.compression import Compression

PROBABILITIES = ("proportional", "uniform")


@dataclass(frozen=True)
class Sparsified(BuiltIn):
    """Send `v_j / p_j` with probability `p_j`, in ⌈log2 d⌉ + 32 bits: `k` entries on average.

    Parameters
    ----------
    k : int
        The sum of the `p_j`.
    probabilities : "proportional" or "uniform"
        `p_j = min(1, c·|v_j|)`, which has the least variance and sends a vector with at most `k` non-zero
        entries whole; or `p_j = k / d`.
    """

    k: int
    probabilities: str = "proportional"
    name = "sparsified"
    unbiased = True
    _random = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", check_integer("k", self.k))
        check_choice("probabilities", self.probabilities, PROBABILITIES)

    def _kernel(self, size: int) -> Compression:
        check_budget(self.k, size)
        return Compression(str(self.probabilities), size, entry_bits(size), self.k)

    def _write(self, sent: Compressed) -> Payload:
        return write_entries(sent.dense, sent.codes)

    def _read(self, reader: Reader, size: int, rng: Rng) -> Vector:
        # An entry is longer than a byte, so the number of bytes tells how many there are.
        always_all = self.probabilities == "uniform" and self.k == size
        count = size if always_all else reader.bits_left // entry_bits(size)
        dense, _ = read_entries(reader, count, size)
        if self.probabilities == "proportional" and np.count_nonzero(dense) < count:
            raise ValueError("data holds a zero, which proportional sparsification never sends")
        return dense
