"""An environment's own observations and actions, as the numbers and vectors that algorithms work on.

A space is a tree of Tuples and Dicts, whose leaves are called parts here. A finite space is numbered like a
number whose digits are the parts' integers, the first digit being the most significant. Any space is
flattened by joining its parts. The entry "action_mask" of a Dict enters neither: it only limits the actions.
"""

import math
import operator
import reprlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

MASK = "action_mask"
UNBOUNDED = 1e9  # many environments write the largest float32 for a side that has no bound
MAX_NUMBERS = 2**20  # in one part of a space
MAX_DEPTH = 16  # of Tuples and Dicts within each other
WORD_BINS = 32  # a text is flattened to the counts of its words, hashed into so many bins

Space = spaces.Space[Any]
OwnSpaces = tuple[Space, Space]  # an environment's observation and action spaces
Path = tuple[Any, ...]  # the keys and indices that lead to a part

_MALFORMED = (LookupError, OverflowError, TypeError, ValueError)


class Encoding:
    """Translates between the elements of a space and their numbers or vectors.

    `name` begins the error messages, as in "the observation from Taxi-v4".

    Attributes
    ----------
    count : int or None
        How many elements there are, or None if they cannot be numbered. A Box of bounded integers can.
    has_mask : bool
        Whether each element carries an action mask.
    """

    def __init__(self, space: Space, name: str = "observation") -> None:
        self.space, self.name = space, name
        self.has_mask = isinstance(space, spaces.Dict) and MASK in space.spaces
        self._parts = [_Part(path, leaf, name) for path, leaf in _leaves(space, ()) if path[:1] != (MASK,)]
        finite = all(part.counts is not None for part in self._parts)
        self._counts = [count for part in self._parts for count in part.counts or ()]
        self.count = math.prod(self._counts) if finite else None

    @cached_property
    def is_plain(self) -> bool:
        """Whether each element is its own number."""
        return isinstance(self.space, spaces.Discrete) and int(self.space.start) == 0

    def number(self, element: Any) -> int:
        """Return the number of an element of a finite space, from 0 to `count` − 1."""
        if type(element) is int and self.is_plain and 0 <= element < self._counts[0]:
            return element
        number = 0
        try:
            for part in self._parts:
                for value, low, count in zip(
                    part.integers(element), part.lows, part.counts or (), strict=True
                ):
                    if not low <= value < low + count:
                        raise ValueError
                    number = number * count + value - low
        except _MALFORMED:
            raise self._refusal(element) from None
        return number

    def element(self, number: int) -> Any:
        """Return the element with this number, as the environment takes it. It has no mask."""
        if self.is_plain:
            return int(number)
        if isinstance(self.space, spaces.Discrete):
            return int(number) + int(self.space.start)
        digits = []
        for count in reversed(self._counts):
            number, digit = divmod(int(number), count)
            digits.append(digit)
        values = {part.path: part.from_digits([digits.pop() for _ in part.lows]) for part in self._parts}
        return _assemble(self.space, (), values)

    def elements(self, numbers: NDArray[np.int64]) -> Any:
        """Return the elements with these numbers, as a vector environment takes them."""
        if isinstance(self.space, spaces.Discrete):
            return numbers + int(self.space.start)
        batch: Any = create_empty_array(self.space, len(numbers))
        return concatenate(self.space, [self.element(number) for number in numbers.tolist()], batch)

    @property
    def size(self) -> int:
        """How many numbers a flattened element has."""
        return sum(part.size for part in self._parts)

    @cached_property
    def bounds(self) -> NDArray[np.float32]:
        """The lows and highs of a flattened element, (2, size), infinite where it has none."""
        return np.concatenate(
            [np.empty((2, 0)), *(part.bounds() for part in self._parts)], 1, dtype=np.float32
        )

    def flatten(self, element: Any) -> NDArray[np.float32]:
        """Return an element as a new vector. Discrete parts are one-hot."""
        return self._flatten(element, 1, batched=False).reshape(-1)

    def flatten_batch(self, batch: Any, length: int) -> NDArray[np.float32]:
        """Return `length` elements, batched as a vector environment batches them, as (length, size)."""
        return self._flatten(batch, length, batched=True)

    def mask(self, observation: Any, info: Any = None) -> Any:
        """Return the action mask in an observation, or else in its `info`; None if there is none."""
        if self.has_mask and isinstance(observation, Mapping) and MASK in observation:
            return observation[MASK]
        return info.get(MASK) if isinstance(info, Mapping) else None

    def allowed(self, mask: Any) -> NDArray[np.bool_]:
        """Return which of this finite space's elements a mask allows, (count,).

        Where an action has several integers, the mask has flags for each of them: nested as Gymnasium's
        `sample` takes them, or joined end to end. It may also have a flag for each combination.
        """
        if len(self._counts) == 1 and type(mask) is np.ndarray and mask.shape == (self.count,):
            return mask.astype(np.bool_)
        try:
            flags: NDArray[np.bool_] = self._flags(mask, self.space) != 0
        except _MALFORMED:
            flags = np.empty(0, np.bool_)
        if len(self._counts) > 1 and len(flags) == sum(self._counts):
            joint = np.ones(1, np.bool_)
            for own in np.split(flags, np.cumsum(self._counts)[:-1]):
                joint = np.logical_and.outer(joint, own).ravel()
            return joint
        if len(flags) != self.count:
            raise ValueError(
                f"an {MASK} must have a flag for each action of {self.space}, got {reprlib.repr(mask)}"
            )
        return flags

    def _flags(self, mask: Any, space: Any) -> NDArray[np.float64]:
        """Return a mask's numbers in the order of the parts, however they are nested."""
        if isinstance(mask, Mapping):
            return np.concatenate([self._flags(mask[key], inner) for key, inner in space.spaces.items()])
        if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
            inner = space.spaces if isinstance(space, spaces.Tuple) else [space] * len(mask)
            return np.concatenate([self._flags(*pair) for pair in zip(mask, inner, strict=True)])
        return np.asarray(mask, np.float64).ravel()

    def _flatten(self, given: Any, length: int, batched: bool) -> NDArray[np.float32]:
        try:
            columns = [part.rows(given, length, batched) for part in self._parts]
        except _MALFORMED:
            raise self._refusal(given) from None
        with np.errstate(over="ignore"):
            rows = np.concatenate([np.empty((length, 0)), *columns], axis=1, dtype=np.float32)
        if not np.isfinite(rows).all():
            raise ValueError(f"{self.name} must be finite in float32, got {reprlib.repr(given)}")
        return rows

    def _refusal(self, element: Any) -> ValueError:
        wanted = f"in {str(self.space)[:200]}"
        if isinstance(self.space, spaces.Discrete):
            wanted = f"an integer between {self.space.start} and {self.space.start + self.space.n - 1}"
        return ValueError(f"{self.name} must be {wanted}, got {reprlib.repr(element)}")


class _Part:
    """A leaf of a space. If it is finite, its i-th integer takes `counts[i]` values, from `lows[i]` on."""

    def __init__(self, path: Path, space: Space, name: str) -> None:
        self.path, self.space = path, space
        self.shape = space.shape or ()
        self.one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self.lows: list[int] = []
        self.counts: list[int] | None = None
        numbers = math.prod(self.shape)
        if numbers > MAX_NUMBERS:
            raise ValueError(f"{name} may have at most {MAX_NUMBERS:,} numbers in one part, got {numbers:,}")
        if isinstance(space, spaces.Discrete):
            self.lows, self.counts = [int(space.start)], [int(space.n)]
        elif isinstance(space, spaces.MultiDiscrete):
            self.lows, self.counts = space.start.ravel().tolist(), space.nvec.ravel().tolist()
        elif isinstance(space, spaces.MultiBinary):
            self.lows, self.counts = [0] * numbers, [2] * numbers
        elif isinstance(space, spaces.Box):
            # Beyond 64 numbers no table could hold it, and its count would be slow to work out.
            if np.dtype(space.dtype).kind in "biu" and numbers <= 64 and np.isfinite(self.bounds()).all():
                low, high = space.low.astype(np.int64).ravel(), space.high.astype(np.int64).ravel()
                self.lows, self.counts = low.tolist(), (high - low + 1).tolist()
        elif not _is_text(space):
            raise ValueError(
                f"{name} has a {type(space).__name__} space, but only Discrete, MultiDiscrete, MultiBinary, "
                "Box and Text, and Tuples and Dicts of these, can be learnt from"
            )
        if self.one_hot:
            self.size = sum(self.counts or ())
        else:
            self.size = WORD_BINS if _is_text(space) else numbers

    def pick(self, element: Any) -> Any:
        for key in self.path:
            element = element[key]
        return element

    def integers(self, element: Any) -> Sequence[int]:
        value = self.pick(element)
        if type(value) is int:
            return (value,)
        return [operator.index(item) for item in np.ravel(value).tolist()]

    def from_digits(self, digits: list[int]) -> Any:
        values = [low + digit for low, digit in zip(self.lows, digits, strict=True)]
        return np.array(values, self.space.dtype).reshape(self.shape) if self.shape else values[0]

    def bounds(self) -> NDArray[np.float64]:
        if isinstance(self.space, spaces.Box):
            ends = np.array([self.space.low.ravel(), self.space.high.ravel()], np.float64)
            return np.where(np.abs(ends) < UNBOUNDED, ends, [[-np.inf], [np.inf]])
        return np.repeat([[0.0], [np.inf if _is_text(self.space) else 1.0]], self.size, axis=1)

    def rows(self, given: Any, length: int, batched: bool) -> NDArray[Any]:
        value = self.pick(given)
        if _is_text(self.space):
            return np.array([_word_counts(text) for text in (value if batched else [value])])
        array = np.asarray(value).reshape(length, math.prod(self.shape))
        if array.dtype.kind not in ("biu" if self.one_hot else "biuf"):
            raise TypeError
        if not self.one_hot:
            return array
        digits, counts = array.astype(np.int64) - self.lows, np.array(self.counts)
        if ((digits < 0) | (digits >= counts)).any():
            raise ValueError
        rows = np.zeros((length, self.size), np.float32)
        np.put_along_axis(rows, digits + counts.cumsum() - counts, 1, axis=1)
        return rows


def describe_own(own: OwnSpaces | None) -> dict[str, Any]:
    """Return the entry of a JSON object that holds a finite environment's own spaces, if it has any."""
    return {} if own is None else {"spaces": [describe(space) for space in own]}


def rebuild_own(entries: Mapping[str, Any], shape: tuple[int, ...]) -> OwnSpaces | None:
    """Undo `describe_own`, for a table of this shape."""
    if "spaces" not in entries:
        return None
    observations, actions = (rebuild(description) for description in entries["spaces"])
    if (Encoding(observations).count, Encoding(actions).count) != shape:
        raise ValueError(f"its spaces do not fit its table of shape {shape}")
    return observations, actions


def describe(space: Space) -> dict[str, Any]:
    """Return a space as JSON, which `rebuild` reads."""
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "shape": list(space.shape)}
    if isinstance(space, spaces.Box):
        # JSON has no infinity.
        low, high = (np.where(np.isinf(end), None, end).tolist() for end in (space.low, space.high))  # type: ignore[call-overload]
        return {"kind": "Box", "low": low, "high": high, "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "spaces": [describe(inner) for inner in space.spaces]}
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "spaces": [[key, describe(inner)] for key, inner in space.spaces.items()]}
    if _is_text(space):
        return {"kind": "Text"}
    raise ValueError(f"a {type(space).__name__} space cannot be saved")


def rebuild(description: Any) -> Space:
    """Return the space that `describe` wrote. Anything else is a ValueError."""
    try:
        return _rebuild(description, 0)
    except (AssertionError, AttributeError, *_MALFORMED) as error:
        raise ValueError(f"{reprlib.repr(description)} describes no space") from error


def _rebuild(description: Mapping[str, Any], depth: int) -> Space:
    kind = description["kind"]
    if kind == "Discrete":
        return spaces.Discrete(description["n"], start=description["start"])
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(description["nvec"], start=description["start"])
    if kind == "MultiBinary":
        shape = description["shape"]
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind == "Box":
        dtype = np.dtype(description["dtype"])
        low, high = np.array(description["low"], dtype), np.array(description["high"], dtype)
        if dtype.kind == "f":  # None has become NaN
            low[np.isnan(low)], high[np.isnan(high)] = -np.inf, np.inf
        return spaces.Box(low, high, dtype=dtype.type)
    if kind == "Text":
        return spaces.Text(MAX_NUMBERS)
    if kind == "Tuple" and depth < MAX_DEPTH:
        return spaces.Tuple([_rebuild(inner, depth + 1) for inner in description["spaces"]])
    if kind == "Dict" and depth < MAX_DEPTH:
        return spaces.Dict([(key, _rebuild(inner, depth + 1)) for key, inner in description["spaces"]])
    raise ValueError(kind)


def _leaves(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    if len(path) > MAX_DEPTH:
        raise ValueError(f"a space may nest Tuples and Dicts at most {MAX_DEPTH} deep")
    if isinstance(space, spaces.Tuple | spaces.Dict):
        entries = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, inner in entries:
            yield from _leaves(inner, (*path, key))
    else:
        yield path, space


def _assemble(space: Space, path: Path, values: Mapping[Path, Any]) -> Any:
    """Return the element of `space` whose parts have these values."""
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(inner, (*path, index), values) for index, inner in enumerate(space.spaces))
    if isinstance(space, spaces.Dict):
        keys = [key for key in space.spaces if (*path, key) != (MASK,)]
        return {key: _assemble(space[key], (*path, key), values) for key in keys}
    return values[path]


def _is_text(space: Space) -> bool:
    """Tell a Text from other spaces, and likewise MiniGrid's missions, which have a class of their own."""
    return space.dtype is not None and np.dtype(space.dtype).kind == "U"


def _word_counts(text: str) -> NDArray[np.intp]:
    bins = [zlib.crc32(word.encode()) % WORD_BINS for word in str.lower(text).split()]
    return np.bincount(np.array(bins, np.intp), minlength=WORD_BINS)
