"""A norm, and each entry rounded at random to a few levels of it: the paper's special cases of Sparsified-K.

The format is the norm as a float32, the number of entries whose level is not 0, and then the shorter of two
lists: those entries' indices, signs and levels, or a signed level for every entry. QSGD can follow the norm
with its paper's Elias code instead.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from cfrl.arguments import check_choice, check_integer, check_number
from cfrl.compressors.base import BuiltIn, Codes, Compressed, Rng, Vector
from cfrl.compressors.entries import index_bits, read_indices, read_scale, scale_field
from cfrl.compressors.payload import Payload
from cfrl.machine import check_memory
from cython_ext import entropy
from cython_ext.bitstream import Reader, pack
from cython_ext.compression import Compression

MOST_LEVELS = 2**20  # float32 must still hold the fraction that decides the rounding
LEAST_NORM = 0.25  # the norm grows as d^(1/q), and would soon overflow below this
CODINGS = ("fixed", "elias")


@dataclass(frozen=True)
class _Widths:
    """The bits of the format's fields."""

    count: int
    level: int  # 1..levels, in the list of entries
    signed: int  # -levels..levels, in the full list
    entry: int
    full_list: int

    @classmethod
    def of(cls, size: int, levels: int) -> "_Widths":
        level, signed = (levels - 1).bit_length(), (2 * levels).bit_length()
        return cls(size.bit_length(), level, signed, index_bits(size) + 1 + level, size * signed)

    def lists_entries(self, count: int) -> bool:
        return count * self.entry <= self.full_list


class _Quantised(BuiltIn):
    unbiased = True
    _random = True

    @abstractmethod
    def _rule(self) -> tuple[int, float]:
        """Return the number of levels, and the q of the norm."""

    def _kernel(self, size: int) -> Compression:
        levels, norm = self._rule()
        widths = _Widths.of(size, levels)
        return Compression(
            "quantised",
            size,
            widths.entry,
            levels=levels,
            norm=norm,
            header_bits=32 + widths.count,
            most_bits=widths.full_list,
        )

    def _write(self, sent: Compressed) -> Payload:
        codes, (levels, _) = sent.codes, self._rule()
        widths, indices = _Widths.of(codes.size, levels), np.flatnonzero(codes != 0)
        header = [scale_field(sent.scale), (np.array([indices.size]), widths.count)]
        if not widths.lists_entries(indices.size):
            return Payload(*pack([*header, (codes + levels, widths.signed)]))
        listed = codes[indices]
        entries = [(indices, index_bits(codes.size)), (listed < 0, 1), (abs(listed) - 1, widths.level)]
        return Payload(*pack([*header, *entries]))

    def _read(self, reader: Reader, size: int, rng: Rng) -> Vector:
        levels, norm = self._rule()
        scale = read_scale(reader)
        check_memory({f"size={size}": 12 * size})  # a short list can stand for any number of entries
        codes = self._read_codes(reader, size)
        if (not scale and codes.any()) or (scale and norm == math.inf and not codes.any()):
            raise ValueError("data holds a norm that its entries cannot have")
        with np.errstate(over="ignore", under="ignore"):
            return codes.astype(np.float32) * (scale / np.float32(levels))

    def _read_codes(self, reader: Reader, size: int) -> Codes:
        levels, _ = self._rule()
        widths = _Widths.of(size, levels)
        count = int(reader.read(1, widths.count)[0])
        if count > size:
            raise ValueError(f"data claims {count} entries, but size is {size}")
        if widths.lists_entries(count):
            sent, codes = read_indices(reader, count, size), np.zeros(size, np.int32)
            signs = np.where(reader.read(count, 1), -1, 1)
            codes[sent] = signs * (reader.read(count, widths.level) + 1)
        else:
            codes = reader.read(size, widths.signed).astype(np.int32) - levels
        highest = abs(codes).max()
        if highest > levels:
            raise ValueError(f"data holds the level {highest}, but levels is {levels}")
        if np.count_nonzero(codes) != count:
            raise ValueError(f"data claims {count} entries, but holds {np.count_nonzero(codes)}")
        return codes


@dataclass(frozen=True)
class QSGD(_Quantised):
    """Round each entry at random to a multiple of ‖v‖₂ / `levels` (Alistarh et al., 2017).

    `coding` is "fixed", for fields of fixed width, or "elias", for the paper's code. Only the bits differ.
    """

    levels: int = 1
    coding: str = "fixed"
    name = "qsgd"

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", check_integer("levels", self.levels, 1, MOST_LEVELS))
        check_choice("coding", self.coding, CODINGS)

    def _rule(self) -> tuple[int, float]:
        return self.levels, 2

    def _kernel(self, size: int) -> Compression:
        if self.coding == "fixed":
            return super()._kernel(size)
        return Compression("elias", size, entry_bits=1, levels=self.levels, header_bits=32)

    def _write(self, sent: Compressed) -> Payload:
        if self.coding == "fixed":
            return super()._write(sent)
        data, bits = entropy.encode_elias(sent.codes)
        return Payload(np.array(sent.scale, "<f4").tobytes() + data, 32 + bits)

    def _read_codes(self, reader: Reader, size: int) -> Codes:
        if self.coding == "fixed":
            return super()._read_codes(reader, size)
        return entropy.decode_elias(reader.rest(), size, self.levels)


@dataclass(frozen=True)
class TernGrad(_Quantised):
    """Send ±‖v‖∞ with probability |v_j| / ‖v‖∞, and else 0 (Wen et al., 2017)."""

    name = "terngrad"

    def _rule(self) -> tuple[int, float]:
        return 1, math.inf


@dataclass(frozen=True)
class Lq(_Quantised):
    """Send ±‖v‖_q with probability |v_j| / ‖v‖_q, and else 0 (Wang et al., 2018). `norm` is q."""

    norm: float = 2.0
    name = "lq"

    def __post_init__(self) -> None:
        object.__setattr__(self, "norm", check_number("norm", self.norm, LEAST_NORM, math.inf, "[]"))

    def _rule(self) -> tuple[int, float]:
        return 1, self.norm
