"""Counts and lists, as a sentence has them."""

from collections.abc import Sequence

from cfrl.errors import printable


def counted(count: int, noun: str) -> str:
    """Return "1 agent" or "1,000 agents"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[object], most: int = 10) -> str:
    """Return the first of some names, and how many more there are."""
    first = ", ".join(printable(str(name)) for name in names[:most])
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first
