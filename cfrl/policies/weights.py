"""A user's weights, which are a dict of arrays, and the flat float32 vector that travels in their place."""

import base64
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cfrl.arguments import check_integer
from cfrl.arrays import Floats, from_tensor
from cfrl.errors import NotFiniteError
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array

MAX_ARRAYS = 10_000
MAX_NUMBERS = 2**31 - 1

_LARGEST = float(np.finfo(np.float32).max)
_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


def as_arrays(returned: object, method: str, kinds: str = "biuf") -> Arrays:
    """Return a copy of the dict of arrays that a user's `method` gave. PyTorch's tensors count as arrays."""
    if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
        raise TypeError(f"{method} must return a dict of arrays by their names, got {reprlib.repr(returned)}")
    if len(returned) > MAX_ARRAYS:
        raise ValueError(f"{method} may return at most {MAX_ARRAYS:,} arrays, got {len(returned):,}")
    arrays = {}
    for name, value in returned.items():
        try:
            array = np.array(from_tensor(value))
        except (TypeError, ValueError):
            array = np.array(None)
        if array.dtype.kind not in kinds:
            raise TypeError(f"{method} must return arrays of numbers, but {name!r} is {reprlib.repr(value)}")
        arrays[name] = array
    return arrays


@dataclass(frozen=True, eq=False)
class Weights:
    """A learner's arrays. Those of floats are learnt together, and form the vector in the dict's order.

    Others, such as a count of batches, mean nothing when averaged. They stay with each agent.
    """

    arrays: Arrays

    @classmethod
    def checked(cls, returned: object, method: str, like: "Weights | None" = None) -> Self:
        """Check what a user's `method` gave. With `like`, it must have the same names and shapes."""
        arrays = as_arrays(returned, method)
        if like is not None:
            _check_alike(arrays, like.arrays, method)
            arrays = {name: arrays[name] for name in like.arrays}
        weights = cls(arrays)
        if not weights.size:
            raise ValueError(
                f"{method} must return at least one array of floats, got {reprlib.repr(returned)}"
            )
        for name, array in weights._shared().items():
            if not float(np.abs(array).max(initial=0)) <= _LARGEST:
                where = f"{name!r} from {method}"
                raise NotFiniteError(f"{method} returned a NaN or an infinity in {name!r}", where)
        return weights

    @property
    def size(self) -> int:
        """The length of the vector."""
        return sum(array.size for array in self._shared().values())

    def vector(self) -> Floats:
        """Return the floats as a new flat vector."""
        return np.concatenate([array.ravel() for array in self._shared().values()], dtype=np.float32)

    def with_vector(self, vector: Floats) -> Self:
        """Return a copy whose floats are those of `vector`, each array in its own shape and type."""
        arrays, start = {}, 0
        for name, like in self.arrays.items():
            if like.dtype.kind == "f":
                arrays[name] = vector[start : start + like.size].reshape(like.shape).astype(like.dtype)
                start += like.size
            else:
                arrays[name] = like.copy()
        return type(self)(arrays)

    def with_values_of(self, other: "Weights") -> Self:
        """Return a copy of weights with the same names and shapes, in this one's types."""
        return type(self)({name: other.arrays[name].astype(like.dtype) for name, like in self.arrays.items()})

    def layout(self) -> list[list[Any]]:
        """Return each array's name, shape and type, as plain values."""
        return [[name, list(array.shape), array.dtype.name] for name, array in self.arrays.items()]

    @classmethod
    def from_layout(cls, layout: Any) -> Self:
        """Return read-only zeros in a layout that came from a file or a peer. They take no memory."""
        arrays = {}
        for name, shape, dtype in layout[: MAX_ARRAYS + 1]:
            if not isinstance(name, str) or dtype not in _TYPES:
                raise ValueError("its weights are not arrays of numbers, by their names")
            arrays[name] = np.broadcast_to(
                np.zeros((), dtype), [check_integer("a shape", n, 0) for n in shape]
            )
        if len(arrays) != len(layout) or not 0 < sum(array.size for array in arrays.values()) <= MAX_NUMBERS:
            raise ValueError(f"its weights must be at most {MAX_ARRAYS:,} arrays of {MAX_NUMBERS:,} numbers")
        return cls(arrays)

    def stored_counters(self) -> Arrays:
        """Return the arrays that hold no floats, and so are not in the vector, by their places."""
        places = enumerate(self.arrays.values())
        return {f"counter.{place}": array for place, array in places if array.dtype.kind != "f"}

    def with_counters(self, stored: Arrays) -> Self:
        """Undo `stored_counters`."""
        arrays = dict(self.arrays)
        for place, (name, like) in enumerate(self.arrays.items()):
            if like.dtype.kind != "f":
                arrays[name] = saved_array(stored, f"counter.{place}", like)
        return type(self)(arrays)

    @classmethod
    def from_stored(cls, layout: Any, vector: Floats, stored: Arrays) -> Self:
        """Undo `layout`, `vector` and `stored_counters`."""
        zeros = cls.from_layout(layout)
        if zeros.size != vector.size:
            raise ValueError(f"its weights have {zeros.size:,} numbers, but it holds {vector.size:,}")
        return zeros.with_counters(stored).with_vector(vector)

    def to_json(self) -> dict[str, Any]:
        """Return the layout and the numbers as plain values."""
        little_endian = (array.astype(array.dtype.newbyteorder("<")) for array in self.arrays.values())
        values = [base64.b64encode(array.tobytes()).decode() for array in little_endian]
        return {"layout": self.layout(), "values": values}

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `to_json`."""
        zeros = cls.from_layout(plain["layout"])
        arrays = {
            name: np.frombuffer(base64.b64decode(text), like.dtype.newbyteorder("<")).reshape(like.shape)
            for (name, like), text in zip(zeros.arrays.items(), plain["values"], strict=True)
        }
        return cls.checked(arrays, "its learner")

    def _shared(self) -> Arrays:
        return {name: array for name, array in self.arrays.items() if array.dtype.kind == "f"}


def _check_alike(arrays: Arrays, like: Arrays, method: str) -> None:
    rule = f"{method} must return the same names and shapes for every agent and in every round"
    if missing := like.keys() - arrays.keys():
        raise ValueError(f"{rule}, but {min(missing)!r} is missing")
    for name, array in arrays.items():
        if name not in like:
            raise ValueError(f"{rule}, but {name!r} is new")
        if array.shape != like[name].shape:
            raise ValueError(f"{rule}, but {name!r} has shape {array.shape}, not {like[name].shape}")
        if (array.dtype.kind == "f") != (like[name].dtype.kind == "f"):
            raise ValueError(
                f"{rule}, but {name!r} holds {array.dtype}, not {like[name].dtype}; only floats are learnt"
            )
