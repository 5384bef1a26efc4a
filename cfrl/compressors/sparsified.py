"""Sparsified-K: equation (8) and Lemma 1 of the paper."""

from dataclasses import dataclass

from cfrl.arguments import check_choice, check_integer
from cfrl.compressors.base import check_budget
from cfrl.compressors.entries import Entries, Sparse, entry_bits, read_entries
from cython_ext.bitstream import Reader
from cython_ext.compression import Compression

PROBABILITIES = ("proportional", "uniform")


@dataclass(frozen=True)
class Sparsified(Sparse):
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

    def _read_entries(self, reader: Reader, size: int) -> Entries:
        # An entry is longer than a byte, so the number of bytes tells how many there are.
        always_all = self.probabilities == "uniform" and self.k == size
        count = size if always_all else reader.bits_left // entry_bits(size)
        indices, values = read_entries(reader, count, size)
        if self.probabilities == "proportional" and not values.all():
            raise ValueError("data holds a zero, which proportional sparsification never sends")
        return indices, values
