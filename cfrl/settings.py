"""A setting is declared once, as a field of a dataclass: its kind, its default and its help.

The keywords' checks, the command line's flags, study files and a result's config all follow from that.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from cfrl.arguments import check_choice, check_flag, check_integer, check_number


class ValueKind:
    """The values that a setting can take. This base takes any, and leaves the check to the owner."""

    parse: ClassVar[type] = str  # the type of a flag's value

    def check(self, name: str, value: object) -> Any:
        """Return the clean value, or raise an error that names the setting."""
        return value

    def __str__(self) -> str:
        return ""


@dataclass(frozen=True)
class Count(ValueKind):
    """A whole number."""

    low: int = 1
    high: int | None = None
    parse = int

    def check(self, name: str, value: object) -> int:
        return check_integer(name, value, self.low, self.high)


@dataclass(frozen=True)
class Number(ValueKind):
    """A number in an interval."""

    low: float = -math.inf
    high: float = math.inf
    ends: str = "()"
    parse = float

    def check(self, name: str, value: object) -> float:
        return check_number(name, value, self.low, self.high, self.ends)

    def __str__(self) -> str:
        return f"in {self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}" if self.high < math.inf else ""


@dataclass(frozen=True)
class Interval(ValueKind):
    """Two numbers, the lower first, of at most this magnitude. A flag writes them as LOW,HIGH."""

    most: float

    def check(self, name: str, value: Any) -> tuple[float, float]:
        try:
            low, high = map(float, value.split(",")) if isinstance(value, str) else value
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be two numbers, (low, high), got {value!r:.60}") from None
        low = check_number(f"the low end of {name}", low, -self.most, self.most, "[]")
        return low, check_number(f"the high end of {name}", high, low, self.most, "[]")


class Flag(ValueKind):
    """True or False."""

    parse = bool

    def check(self, name: str, value: object) -> bool:
        return check_flag(name, value)


@dataclass(frozen=True)
class Choice(ValueKind):
    """One of some words. With `objects`, also an object or a function, which the owner checks."""

    words: Collection[str]
    objects: bool = False

    def check(self, name: str, value: object) -> Any:
        if self.objects and not isinstance(value, str):
            return value
        return check_choice(name, value, self.words)

    def __str__(self) -> str:
        return ", ".join(self.words)


@dataclass(frozen=True)
class Array(ValueKind):
    """An array, which the owner checks. Flags and study files name an `.npy` file, or give an alternative."""

    or_number: bool = False
    or_words: tuple[str, ...] = ()


@dataclass(frozen=True)
class Declaration:
    """One keyword. A default of None may be given as such, and `usual` then says what it comes to."""

    kind: ValueKind
    default: Any
    placeholder: str
    help: str
    usual: str | None = None

    def check(self, name: str, value: object) -> Any:
        """Return the clean value."""
        return None if value is None and self.default is None else self.kind.check(name, value)


def shared_setting(declaration: Declaration, **changes: Any) -> Any:
    """Declare a field that several dataclasses have, perhaps with another default."""
    declaration = dataclasses.replace(declaration, **changes)
    return dataclasses.field(default=declaration.default, metadata={"setting": declaration})


def setting(kind: ValueKind, default: Any, placeholder: str, help: str, *, usual: str | None = None) -> Any:
    """Declare a field."""
    return shared_setting(Declaration(kind, default, placeholder, help, usual))


def declared(owner: type) -> dict[str, Declaration]:
    """Return a dataclass's settings, by name."""
    return {field.name: field.metadata["setting"] for field in dataclasses.fields(owner) if field.metadata}


def check_settings(settings: Mapping[str, Declaration], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return every setting's value: the given one, checked, or the default."""
    return {name: one.check(name, given.get(name, one.default)) for name, one in settings.items()}


def check_fields(settings: object) -> None:
    """Check the settings of a frozen dataclass that has just been made, and give them their clean values."""
    for name, value in check_settings(declared(type(settings)), values_of(settings)).items():
        object.__setattr__(settings, name, value)


def values_of(settings: object) -> dict[str, Any]:
    """Return the values of a dataclass's settings, by name."""
    return {name: getattr(settings, name) for name in declared(type(settings))}
