"""Checks of users' arguments. Each returns the clean value, or raises an error that names the argument."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def check_integer(name: str, value: object, low: int = 1, high: int | None = None, *, note: str = "") -> int:
    """Return `value` as an int in `low..high`. `note` says where `high` comes from."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise TypeError(f"{name} must be an integer, got {reprlib.repr(value)}")
    integer = int(value)
    if integer < low or (high is not None and integer > high):
        allowed = f"at least {low}" if high is None else f"between {low} and {high}"
        raise ValueError(f"{name} must be {allowed}{f' ({note})' if note else ''}, got {integer}")
    return integer


def check_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, ends: str = "()"
) -> float:
    """Return `value` as a float between `low` and `high`. `ends` is "()", "(]", "[)" or "[]"."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {reprlib.repr(value)}")
    try:
        number = float(value)
    except OverflowError:
        number = math.nan
    above = number >= low if ends[0] == "[" else number > low
    below = number <= high if ends[1] == "]" else number < high
    if not (above and below):
        raise ValueError(f"{name} must be in {ends[0]}{low:g}, {high:g}{ends[1]}, got {value}")
    return number


def check_flag(name: str, value: object) -> bool:
    """Return `value` as a bool; a string such as "false" is refused, since it would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {reprlib.repr(value)}")
    return bool(value)


def check_text(name: str, value: object) -> str:
    """Return `value` if it is a string."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text")
    return value


def check_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return `value` if it is one of `choices`."""
    choices = list(choices)
    listed = ", ".join(map(repr, choices))
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {listed}, got {reprlib.repr(value)}")
    if value not in choices:
        raise ValueError(f"{name} must be one of {listed}, got {value!r}{suggestion(value, choices)}")
    return value


def as_numbers(name: str, value: object) -> NDArray[Any]:
    """Return `value` as an array of real numbers, which may be the caller's own."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    # By its attribute, since naming numpy.ma would import it.
    if isinstance(value, np.ndarray) and hasattr(value, "recordmask") and value.recordmask.any():
        raise ValueError(f"{name} has masked entries; say what they stand for with its .filled(value)")
    try:
        array = np.asarray(value)
        if array.dtype == object and all(item is not None for item in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be a rectangular array of numbers") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {type(value).__name__} of dtype {array.dtype}")
    return array


def suggestion(word: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    """Return "; did you mean 'x'?" for the choice nearest to a misspelt `word`, or "" if none is near."""
    folded = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), folded, n=1, cutoff=likeness)
    return f"; did you mean {folded[nearest[0]]!r}?" if nearest else ""
