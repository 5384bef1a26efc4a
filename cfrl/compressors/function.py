"""A plain function as a compressor, for trying an idea out before it has a byte format."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arguments import as_numbers, check_flag, check_number
from cfrl.compressors.base import Compressor, Rng, Vector, check_rng, check_vector
from cfrl.compressors.dense import Identity
from cfrl.compressors.payload import Payload
from cfrl.errors import NotFiniteError

_MOST_BITS = 1e12


@dataclass(frozen=True, repr=False)
class Function(Compressor):
    """A function and its cost. What travels is its dense result; the bits are taken on trust.

    Parameters
    ----------
    f : callable
        `f(v)`, or `f(v, rng)` if it is random: what the server gets in place of the float32 vector `v`.
    bits : a number, or a function of `f`'s result
        The cost of one message. It is rounded up to a whole bit.
    unbiased : bool
        Whether the mean of `f(v)` is `v`. If not, a run uses error feedback by default.
    """

    f: Callable[..., ArrayLike]
    bits: float | Callable[[Vector], float]
    unbiased: bool = False

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise TypeError(f"f must be a function of v, or of (v, rng), got {self.f!r:.60}")
        if not callable(self.bits):
            _whole_bits(self.bits)
        check_flag("unbiased", self.unbiased)

    def __repr__(self) -> str:
        bits = _name_of(self.bits) if callable(self.bits) else self.bits
        return f"Function({_name_of(self.f)}, bits={bits})"

    def encode(self, v: ArrayLike, rng: Rng = None) -> Payload:
        """Return `f(v)` as float32 bytes, with the bits that it is said to cost."""
        vector = check_vector(v).flatten()
        with np.errstate(over="ignore"):
            dense = as_numbers(f"the result of {self!r}", self._apply(vector, rng)).astype(np.float32)
        if dense.shape != vector.shape:
            raise ValueError(f"{self!r} must return {vector.size} entries, got the shape {dense.shape}")
        if not np.isfinite(dense).all():
            raise NotFiniteError(f"{self!r} returned a NaN or an infinity")
        data, _ = Identity().encode(dense)
        return Payload(data, _whole_bits(self.bits(dense) if callable(self.bits) else self.bits))

    def decode(self, data: bytes, size: int, rng: Rng = None) -> Vector:
        """Return the dense vector of `size` entries."""
        return Identity().decode(data, size)

    def _apply(self, v: Vector, rng: Rng) -> ArrayLike:
        if self._rng_parameter is None:
            return self.f(v)
        if self._rng_parameter.kind is inspect.Parameter.POSITIONAL_ONLY:
            return self.f(v, check_rng(rng))
        return self.f(v, **{self._rng_parameter.name: check_rng(rng)})

    @cached_property
    def _rng_parameter(self) -> inspect.Parameter | None:
        """The parameter after `v` that is called rng or has no default. `np.round`, say, has none."""
        try:
            _, *others = inspect.signature(self.f).parameters.values()
        except ValueError:  # a compiled function need not tell
            return None
        named = [p for p in others if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return next((p for p in named if p.name == "rng" or p.default is p.empty), None)


def _whole_bits(cost: object) -> int:
    return math.ceil(check_number("bits", cost, 0, _MOST_BITS, "[]"))


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
