"""Checks of users' arguments. Each returns the clean value, or raises an error that names the argument."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Iterable


def check_integer(name: str, value: object, low: int = 1, high: int | None = None, *, note: str = "") -> int:
    """Return `value` as an int in `low..high`. `note` says where `high` comes from."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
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


def check_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return `value` if it is one of `choices`."""
    choices = list(choices)
    listed = ", ".join(map(repr, choices))
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {listed}, got {reprlib.repr(value)}")
    if value not in choices:
        raise ValueError(f"{name} must be one of {listed}, got {value!r}{suggestion(value, choices)}")
    return value


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for the choice nearest to a misspelt `word`, or "" if none is near."""
    folded = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), folded, n=1)
    return f"; did you mean {folded[nearest[0]]!r}?" if nearest else ""
