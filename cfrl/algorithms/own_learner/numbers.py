"""The numbers that a user's `learn` returns by name: how they travel, and their series in a result.

Their names are not known beforehand, so they travel with the values, one a line in UTF-8. A secure sum adds
up the names' bytes too. Their mean gives them back if every agent had the same, which a checksum shows.
"""

import json
import math
import reprlib
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cfrl.algorithms.returns import stored_series
from cfrl.arrays import Numbers, from_tensor
from cfrl.errors import NotFiniteError
from cfrl.federation.findings import Section
from cfrl.federation.query import Statistics
from cfrl.federation.series import RESERVED_NAMES, last_known, padded
from cfrl.io.archive import Arrays
from cfrl.io.state import json_array
from cfrl.policies.base import Policy

MOST_NUMBERS = 32  # in one round
_NAMES_BYTES = 512  # of them all
_MOST_SERIES = 256  # in a run
FIELDS = (("values", "<f8", (MOST_NUMBERS,)), ("names", "u1", (_NAMES_BYTES,)), ("checksum", "<u2"))


def pack_numbers(returned: object, method: str) -> dict[str, ArrayLike]:
    """Check what a user's `method` returned, and return it as the statistics `FIELDS`."""
    numbers = _checked({} if returned is None else returned, method)
    text = "\n".join(numbers).encode()
    if len(numbers) > MOST_NUMBERS or len(text) > _NAMES_BYTES:
        raise ValueError(
            f"{method} may return {MOST_NUMBERS} numbers, whose names take {_NAMES_BYTES} bytes in all; got "
            f"{len(numbers)} and {len(text)}"
        )
    values = np.zeros(MOST_NUMBERS)
    values[: len(numbers)] = list(numbers.values())
    names = np.frombuffer(text.ljust(_NAMES_BYTES, b"\0"), np.uint8)
    return {"values": values, "names": names, "checksum": _checksum(text)}


def _checked(returned: object, method: str) -> dict[str, float]:
    wanted = f'{method} must return None or a dict of numbers, such as {{"loss": 0.5}}'
    if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
        raise TypeError(f"{wanted}, got {reprlib.repr(returned)}")
    numbers = {}
    for name, value in sorted(returned.items()):
        if not _is_fit_name(name):
            raise ValueError(
                f"{method} returned a number named {name!r:.60}; a name must be printable, and none of a "
                f"result's own: {', '.join(RESERVED_NAMES)}"
            )
        array = np.asarray(from_tensor(value), dtype=object)
        if array.size != 1 or not isinstance(array.item(), int | float | np.number | np.bool_):
            raise TypeError(f"{wanted}, but {name!r} is {reprlib.repr(value)}")
        numbers[name] = float(array.item())
        if not math.isfinite(numbers[name]):
            raise NotFiniteError(f"{method} returned {numbers[name]} as {name!r}", f"{name!r} from {method}")
    return numbers


def _is_fit_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and name not in ("", *RESERVED_NAMES)


def _checksum(text: bytes) -> int:
    return zlib.crc32(text) % 2**16


def _unpack(values: Numbers, names: Numbers, checksum: float) -> dict[str, float]:
    """Undo `pack_numbers`. What is no one agent's list of names gives no numbers."""
    text = names.round().clip(0, 255).astype(np.uint8).tobytes().rstrip(b"\0")
    if _checksum(text) != checksum:
        return {}
    pairs = zip(text.decode(errors="replace").split("\n"), values.tolist(), strict=False)
    return {name: value for name, value in pairs if _is_fit_name(name)}


class NumberLog:
    """The server's record: in each round, the mean over the agents that gave a number, or their median."""

    def __init__(self, robust: bool) -> None:
        self._average: Any = np.median if robust else np.mean
        self._series: dict[str, list[float]] = {}

    def record(self, round: int, statistics: Statistics) -> None:
        """Take the statistics `FIELDS`."""
        given = defaultdict(list)
        for report in zip(*(statistics.rows(name) for name, *_ in FIELDS), strict=True):
            for name, value in _unpack(*report).items():
                given[name].append(value)
        for name, values in given.items():
            if name in self._series or len(self._series) < _MOST_SERIES:
                series = self._series.setdefault(name, [])
                series += [np.nan] * (round + 1 - len(series))
                series.append(float(self._average(values)))

    def state(self) -> Arrays:
        """Return what lasts between rounds."""
        names = json_array(list(self._series))
        series = {f"numbers.{place}": np.array(one) for place, one in enumerate(self._series.values())}
        return {"number_names": names} | series

    def restore(self, state: Arrays) -> None:
        """Undo `state`."""
        self._series = {name: series.tolist() for name, series in _series_in(state).items()}


def _series_in(state: Arrays) -> dict[str, Numbers]:
    names = _checked_names(json.loads(state["number_names"].tobytes()))
    return {name: state[f"numbers.{place}"].astype(np.float64).ravel() for place, name in enumerate(names)}


def _checked_names(names: Any) -> list[str]:
    if not isinstance(names, list) or not all(map(_is_fit_name, names)):
        raise ValueError("the names of its learner's numbers are unfit")
    return names


@dataclass(frozen=True, eq=False)
class LearnerNumbers(Section):
    """A series for each name, with NaN for the rounds in which nobody gave it."""

    kind = "numbers"
    by_name: Mapping[str, Numbers]

    @classmethod
    def of_state(cls, state: Arrays, rounds: int) -> Self:
        """Return the part of a result that a server's `NumberLog` gives."""
        return cls({name: padded(series, rounds) for name, series in _series_in(state).items()})

    def series(self) -> dict[str, Numbers]:
        return dict(self.by_name)

    def figures(self, policy: Policy) -> dict[str, Any]:
        return {"numbers": self._latest()}

    def lines(self, policy: Policy) -> dict[str, str]:
        return {"numbers": ", ".join(f"{name} {value:.4g}" for name, value in self._latest().items())}

    def _latest(self) -> dict[str, float]:
        latest = {name: last_known(series) for name, series in self.by_name.items()}
        return {name: value for name, value in latest.items() if value is not None}

    def stored(self) -> tuple[Any, Arrays]:
        arrays = {f"numbers.{place}": series for place, series in enumerate(self.by_name.values())}
        return list(self.by_name), arrays

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        names = enumerate(_checked_names(entry))
        return cls({name: stored_series(arrays, f"numbers.{place}") for place, name in names})
