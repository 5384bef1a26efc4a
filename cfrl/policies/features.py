"""Q-functions that are linear in features: Q(s, a) = w_a · φ(s).

The built-in features follow from the observation's size alone, with no random draws, so a saved result needs
only their name and the range. A change to them is a change to the format of results.
"""

import heapq
import itertools
import math
import reprlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Floats
from cfrl.compressors.base import Vector
from cfrl.policies.q_function import QFunction, Values
from cython_ext import features as kernel

Encoded = NDArray[np.int32] | Floats  # a row for each observation: its active tiles, or all its features

_TILINGS = 32
_ORDERS = (2, 3, 4, 4)  # how many of an observation's numbers the tilings look at, in turn
_WIDTHS = {1: 16, 2: 10, 3: 7, 4: 5}  # tiles along each of them
_FOURIER_TERMS = 256
_FOURIER_ORDER = 9


class Features(QFunction):
    """`count` features, of which `encode` gives `width` numbers for each observation."""

    def __init__(self, inputs: int, actions: int, count: int, width: int) -> None:
        super().__init__(inputs, count * actions)
        self.count, self.width = count, width

    @abstractmethod
    def encode(self, observations: Floats) -> Encoded:
        """Return the features of flat observations."""

    def bind(self, params: Vector) -> Values:
        weights = params.reshape(-1, self.count)
        return lambda observations: kernel.values(weights, self.encode(observations))


class Tiles(Features):
    """Tile coding (Sutton and Barto, 2018, section 9.5.4).

    Each tiling looks at up to four of the numbers, so the weights grow only linearly with the observation.
    """

    def __init__(self, size: int, actions: int) -> None:
        tilings, most = max(_TILINGS, 2 * size), min(size, max(_ORDERS))
        orders = [min(size, _ORDERS[tiling % len(_ORDERS)]) for tiling in range(tilings)]
        subsets = {order: _subsets(size, order) for order in orders}
        coordinates, strides = np.zeros((2, most, tilings), np.int32)
        for tiling, order in enumerate(orders):
            coordinates[:order, tiling] = next(subsets[order])
            strides[:order, tiling] = (_WIDTHS[order] + 1) ** np.arange(order)
        # Multiples of irrational numbers shift the tilings evenly, and differently along each axis.
        offsets = np.outer(np.sqrt([2, 3, 5, 7][:most]), np.arange(1, tilings + 1)) % 1 * 0.999
        widths = np.array([_WIDTHS[order] for order in orders], np.int32)
        ends = np.cumsum((widths + 1) ** np.array(orders))
        starts = np.array([0, *ends[:-1]], np.int32)
        self._tilings = coordinates, offsets.astype(np.float32), widths, strides, starts
        super().__init__(size, actions, int(ends[-1]), tilings)

    def encode(self, observations: Floats) -> Encoded:
        return kernel.tiles(self.range.to_unit(observations), *self._tilings)


def _subsets(size: int, order: int) -> Iterator[list[int]]:
    """Yield sets of coordinates for ever: those least used so far, and of these the least used together."""
    used, together = np.zeros(size, np.int64), np.zeros((size, size), np.int64)
    while True:
        chosen: list[int] = []
        for _ in range(order):
            cost = used + together[chosen].sum(axis=0)
            cost[chosen] = np.iinfo(np.int64).max
            chosen.append(int(cost.argmin()))
        used[chosen] += 1
        together[np.ix_(chosen, chosen)] += 1
        yield sorted(chosen)


class Fourier(Features):
    """The Fourier basis (Konidaris, Osentoski and Thomas, 2011): cos(π c · x), for the shortest vectors c.

    Their advice to divide each term's learning rate by ‖c‖ is met by dividing the term by √‖c‖.
    """

    def __init__(self, size: int, actions: int) -> None:
        terms = list(itertools.islice(_shortest_first(size), max(_FOURIER_TERMS, 2 * size)))
        orders = np.zeros((size, len(terms)), np.float32)
        for index, term in enumerate(terms):
            np.add.at(orders[:, index], list(term), 1)
        self._orders = orders
        self._gains = np.maximum(np.square(orders).sum(axis=0), 1) ** np.float32(-0.25)
        super().__init__(size, actions, len(terms), len(terms))

    def encode(self, observations: Floats) -> Encoded:
        return kernel.fourier(self.range.to_unit(observations), self._orders, self._gains)


def _shortest_first(size: int) -> Iterator[tuple[int, ...]]:
    """Yield the vectors c by rising length, each as its coordinates i in order, repeated c_i times."""
    waiting: list[tuple[int, tuple[int, ...]]] = [(0, ())]
    while waiting:
        term = heapq.heappop(waiting)[1]
        yield term
        last = term[-1] if term else 0
        # Every vector is reached once: by raising the last coordinate, or by adding or moving on a new one.
        followers = [(*term, last)] if term.count(last) < _FOURIER_ORDER else []
        if term and last + 1 < size:
            followers.append((*term, last + 1))
            if term.count(last) == 1:
                followers.append((*term[:-1], last + 1))
        for follower in followers:
            length = sum(follower.count(coordinate) ** 2 for coordinate in set(follower))
            heapq.heappush(waiting, (length, follower))


class OwnFeatures(Features):
    """A user's function, from one flat observation in its own units to a vector."""

    def __init__(self, function: Callable[[Floats], Any], size: int, actions: int) -> None:
        self._function = function
        try:
            with np.errstate(all="ignore"):
                given = function(zeros := np.zeros(size, np.float32))
        except Exception as error:  # whatever the user's function raises
            raise ValueError(
                f"features is first called with zeros of shape ({size},), to count what it gives, "
                f"and raised {error!r}"
            ) from error
        count = len(_checked(given, zeros, None))
        super().__init__(size, actions, count, count)

    def encode(self, observations: Floats) -> Encoded:
        return np.array([_checked(self._function(seen.copy()), seen, self.count) for seen in observations])


def _checked(given: Any, observation: Floats, count: int | None) -> Floats:
    try:
        row = np.array(given, np.float32)
    except (TypeError, ValueError):
        row = np.empty(0, np.float32)
    # The first call only counts them, at a point that the environment may never give.
    if row.ndim != 1 or not row.size or (count and (row.size != count or not math.isfinite(row.sum()))):
        raise ValueError(
            f"features must map an observation to a vector of {f'{count} ' if count else ''}finite "
            f"numbers, but gave {reprlib.repr(given)} for {observation}"
        )
    return row


BUILT_IN: dict[str, Callable[[int, int], Features]] = {"tiles": Tiles, "fourier": Fourier}


def make_features(features: Any, size: int, actions: int) -> Features:
    """Return the features that a name or a function stands for."""
    if isinstance(features, str):
        return BUILT_IN[features](size, actions)
    if not callable(features):
        raise TypeError(f"features must be 'tiles', 'fourier' or a function, got {reprlib.repr(features)}")
    return OwnFeatures(features, size, actions)
