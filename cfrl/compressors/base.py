"""What a compressor is, and what the built-in ones share."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arguments import as_numbers, check_integer
from cfrl.compressors.payload import Payload
from cfrl.errors import NotFiniteError
from cfrl.streams import draw_key
from cython_ext.bitstream import Reader
from cython_ext.compression import Compression
from cython_ext.messages import Total

Vector = NDArray[np.float32]
Codes = NDArray[np.int32]
Rng = np.random.Generator | int | None

MOST_ENTRIES = 2**31 - 1025
NOT_FINITE = "data holds a value that is not finite"


class Compressed(NamedTuple):
    """What a kernel makes of a vector."""

    dense: Vector  # what the receiver gets
    codes: Codes  # what to send for each entry; 0 for nothing
    scale: float  # the unit of the codes, where there is one
    centre: float  # what a code of 0 stands for
    bits: int  # the length of the payload


class Compressor(ABC):
    """A lossy code for float32 vectors. A subclass defines `encode` and `decode`.

    In a run both get the same random stream, each from its start, so randomness that they share is free.

    Attributes
    ----------
    unbiased : bool
        Whether the mean of `c(v)` is `v`. If not, a run uses error feedback by default.
    """

    unbiased: bool = False

    @abstractmethod
    def encode(self, v: ArrayLike, rng: Rng = None) -> Payload:
        """Return `(data, bits)`: the bytes to send, and their exact length in bits."""

    @abstractmethod
    def decode(self, data: bytes, size: int, rng: Rng = None) -> Vector:
        """Return the dense vector of `size` entries that `data` stands for."""

    def __call__(self, v: ArrayLike, rng: Rng = None) -> Vector:
        """Return what the receiver of `v` would get, in the shape of `v`."""
        vector, rng = check_vector(v), check_rng(rng)
        same_stream = copy.deepcopy(rng)
        data, _ = self.encode(vector.ravel(), rng)
        return np.asarray(self.decode(data, vector.size, same_stream), np.float32).reshape(vector.shape)


class BuiltIn(Compressor):
    """A compressor whose arithmetic is a kernel. Subclasses are frozen dataclasses that add a byte format."""

    name: ClassVar[str]
    _random: ClassVar[bool] = False

    @abstractmethod
    def _kernel(self, size: int) -> Compression:
        """Return the kernel for vectors of `size` entries, or refuse that size."""

    @abstractmethod
    def _write(self, sent: Compressed) -> Payload:
        """Pack the kernel's output."""

    @abstractmethod
    def _read(self, reader: Reader, size: int, rng: Rng) -> Vector:
        """Unpack it, refusing what `_write` cannot have made."""

    def encode(self, v: ArrayLike, rng: Rng = None) -> Payload:
        """Return `(data, bits)`: the bytes to send, and their exact length in bits."""
        return self._write(self._compress(v, rng))

    def _compress(self, v: ArrayLike, rng: Rng) -> Compressed:
        vector = check_vector(v).ravel()
        key = draw_key(check_rng(rng)) if self._random else (0, 0)
        sent = Compressed(*self._kernel(vector.size).apply(vector, key))
        if not np.isfinite(sent.dense).all():
            raise NotFiniteError("v is too large: compressed, it overflows float32")
        return sent

    def decode(self, data: bytes, size: int, rng: Rng = None) -> Vector:
        """Return the dense vector of `size` entries. Data that `encode` cannot have made is a ValueError."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"data must be bytes, such as a payload's .data, got {type(data).__name__}")
        size = check_integer("size", size, 1, MOST_ENTRIES)
        self._kernel(size)
        reader = Reader(bytes(data))
        dense = self._read(reader, size, rng)
        reader.finish()
        if not np.isfinite(dense).all():
            raise ValueError(NOT_FINITE)
        return dense

    def _add(self, data: bytes, size: int, total: Total) -> bool:
        """Add a payload's vector to `total` faster than through `decode`; or do nothing, and return False."""
        return False


def settings_of(compressor: Compressor) -> dict[str, Any]:
    """Return a compressor's own arguments, if it is a dataclass, by name."""
    if not dataclasses.is_dataclass(compressor):
        return {}
    return {field.name: getattr(compressor, field.name) for field in dataclasses.fields(compressor)}


def check_vector(v: ArrayLike, name: str = "v") -> Vector:
    """Return `v` as finite float32 numbers."""
    vector = as_numbers(name, v)
    if vector.dtype != np.float32:
        with np.errstate(over="ignore"):
            vector = vector.astype(np.float32)
    if not 1 <= vector.size <= MOST_ENTRIES:
        raise ValueError(f"{name} must have between 1 and {MOST_ENTRIES} entries, got {vector.size}")
    if not np.isfinite(vector).all():
        raise NotFiniteError(f"{name} must be finite in float32, but it holds a NaN or an infinity")
    return vector


def check_rng(rng: Rng) -> np.random.Generator:
    """Return the generator itself, or one from a seed, or a fresh one."""
    if isinstance(rng, np.random.Generator):
        return rng
    return np.random.default_rng(None if rng is None else check_integer("rng", rng, 0))


def check_budget(k: int, size: int) -> None:
    """Refuse to send more entries than there are."""
    check_integer("k", k, 1, size, note="states x actions")
