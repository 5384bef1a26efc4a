"""Testing a compressor: its round trip, its bias, and the constants of the paper's Definitions 1 and 2."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arguments import check_integer
from cfrl.compressors.base import Compressor, Vector, check_vector
from cfrl.compressors.function import Function
from cfrl.compressors.link import decode, encode
from cfrl.compressors.names import as_compressor

_USUAL_SIZE = 484  # the 11x11 map's
_DEVIATIONS = 6  # by which a mean error must stand out to count as bias
_ROUNDING = 1e-5
_SECOND_LOOK = 20  # times the draws: an entry that is seldom sent looks biased until it has been sent


@dataclass(frozen=True)
class Report:
    """What `check` found. The figures are the worst over its vectors, and NaN if none could be coded.

    Attributes
    ----------
    problems : tuple of str
        Each broken promise; `ok` says that there is none.
    bias : float
        ‖E C(v) − v‖₂ / ‖v‖₂, or 0 if chance explains what was seen.
    alpha, q_inf : float
        `q_inf` is the largest ‖C(v) − v‖∞ / ‖v‖∞, and `alpha` is 1 minus that. Definition 2 needs α > 0.
    q2 : float
        The largest E |C(v)_j − v_j|² / v_j², which is infinite if a zero entry gets an error.
    bits : float
        The mean length of a message.
    """

    problems: tuple[str, ...]
    bias: float
    alpha: float
    q2: float
    q_inf: float
    bits: float

    @property
    def ok(self) -> bool:
        """Whether the compressor keeps all its promises."""
        return not self.problems

    def __str__(self) -> str:
        figures = (
            f"bias {self.bias:.3g}, alpha {self.alpha:.3g}, q2 {self.q2:.3g}, q_inf {self.q_inf:.3g}, "
            f"{self.bits:,.0f} bits a message"
        )
        return "\n".join([*(self.problems or ["ok"]), figures])


def check(
    compressor: Compressor | str, vectors: ArrayLike | None = None, *, draws: int = 1000, seed: int = 0
) -> Report:
    """Code each vector `draws` times, and report the compressor's faults and its constants.

    The constants are those met on these vectors, so the true worst case can only be worse.

    Parameters
    ----------
    vectors : one vector, or a 2-D array with one in each row
        By default, normal, heavy-tailed and half-empty vectors of 484 entries. Zeros are always tried.
    """
    chosen = as_compressor(compressor, {})
    draws, seed = check_integer("draws", draws, 100), check_integer("seed", seed, 0)
    rows = _usual_vectors(seed) if vectors is None else np.atleast_2d(check_vector(vectors, "vectors"))
    if rows.ndim != 2:
        raise ValueError(f"vectors must be one vector or have one in each row, got the shape {rows.shape}")
    problems, trials, trusted = [], [], chosen.unbiased
    for number, v in enumerate([*rows, np.zeros_like(rows[0])]):
        where = "zeros" if number == len(rows) else f"vector {number}"
        messages, trial = _messages(chosen, v, (seed, number)), _Trial(v)
        try:
            trial.take(messages, draws if v.any() else 1)
            if trusted and v.any() and trial.looks_biased():
                trial.take(messages, _SECOND_LOOK * draws)
                if trial.looks_biased():
                    trusted = False
                    problems.append(f"on {where}: it says that it is unbiased, but its mean is not v")
        except Exception as error:  # whatever a user's code raises is a finding
            problems.append(f"on {where}: {type(error).__name__}: {error}")
            continue
        if v.any():
            trials.append(trial)
        elif trial.largest:
            problems.append(f"on {where}: the result is not zero")
    if not trials:
        return Report(tuple(problems), *[math.nan] * 5)
    bias, q2, q_inf = np.max([trial.constants() for trial in trials], axis=0).tolist()
    bits = float(np.mean([trial.bits / trial.draws for trial in trials]))
    return Report(tuple(problems), bias, 1 - q_inf, q2, q_inf, bits)


def _usual_vectors(seed: int) -> Vector:
    rng = np.random.default_rng(seed)
    normal, heavy = rng.standard_normal(_USUAL_SIZE), 1e-3 * rng.standard_t(3, _USUAL_SIZE)
    return np.array([normal, heavy, rng.uniform(-100, 100, _USUAL_SIZE).clip(0)], np.float32)


def _messages(compressor: Compressor, v: Vector, seed: tuple[int, int]) -> Iterator[tuple[Vector, int]]:
    """Yield what the server gets, and its bits, as in a run."""
    for draw in count():
        stream = partial(np.random.default_rng, [*seed, draw])
        payload = encode(compressor, v, stream)
        dense = decode(compressor, payload, v.size, stream)
        if len(payload.data) != (payload.bits + 7) // 8 and not isinstance(compressor, Function):
            raise ValueError(f"encode counts {payload.bits} bits, but sends {len(payload.data)} bytes")
        if draw < 10 and not np.array_equal(compressor(v.copy(), stream()), dense):
            raise ValueError("one stream gives two results: draw only from rng, and keep no state")
        yield dense, payload.bits


class _Trial:
    """The errors on one vector, summed: of each entry, and along three directions in which bias adds up."""

    def __init__(self, v: Vector) -> None:
        self._v = v.astype(np.float64)
        directions = np.array([self._v, np.sign(self._v), np.ones(v.size)])
        self._directions = directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-300)
        self._sums, self._squares = np.zeros((2, v.size + 3))
        self.draws, self.bits, self.largest = 0, 0, 0.0

    def take(self, messages: Iterator[tuple[Vector, int]], draws: int) -> None:
        for dense, bits in islice(messages, draws):
            error = dense - self._v
            self.draws, self.bits = self.draws + 1, self.bits + bits
            self.largest = max(self.largest, float(abs(error).max()))
            error = np.concatenate([error, self._directions @ error])
            self._sums += error
            self._squares += error**2

    def _means(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the squared mean errors, in all and along the directions, and what chance gives."""
        squared = (self._sums / self.draws) ** 2
        chance = (self._squares / self.draws - squared).clip(0) / (self.draws - 1)
        return np.r_[squared[:-3].sum(), squared[-3:]], np.r_[chance[:-3].sum(), chance[-3:]]

    def looks_biased(self) -> bool:
        squared, chance = self._means()
        return bool((squared > _DEVIATIONS**2 * chance + _ROUNDING**2 * (self._v @ self._v)).any())

    def constants(self) -> tuple[float, float, float]:
        """Return the bias, q₂ and q∞."""
        (squared, *_), (chance, *_) = self._means()
        with np.errstate(divide="ignore", invalid="ignore"):
            q2 = np.nanmax(self._squares[:-3] / self.draws / self._v**2)
        bias = math.sqrt(max(0, squared - chance) / (self._v @ self._v)) if self.looks_biased() else 0
        return bias, q2, self.largest / abs(self._v).max()
