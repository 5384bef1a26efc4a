"""The symbols that a map is drawn in: the three usual sets, and a user's legend."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any

from gym_noisygrid.arguments import check_choice

UNKNOWN = "\N{REPLACEMENT CHARACTER}"  # stands for a cell that is in no alphabet
MEANINGS = {"floor": ".", "wall": "#", "hole": "H", "start": "S", "goal": "G"}


class Alphabet:
    """The symbols of one format, and what each one is in a layout. The other letter case means the same."""

    def __init__(
        self, usual: Mapping[str, str], description: str, own: Mapping[str, str] | None = None
    ) -> None:
        self.usual, self.description, own = usual, description, own or {}
        self.meanings = {**_other_case(usual), **_other_case(own), **usual, **own}
        self.stranger = re.compile(f"[^{re.escape(''.join(self.meanings))}]")
        self.table = str.maketrans(self.meanings)

    def with_legend(self, own: Mapping[str, str]) -> "Alphabet":
        """Return this alphabet with a checked legend added."""
        return Alphabet(self.usual, f"{self.description}; legend= adds {reprlib.repr(list(own))[1:-1]}", own)


def _other_case(meanings: Mapping[str, str]) -> dict[str, str]:
    return {symbol.swapcase(): meaning for symbol, meaning in meanings.items() if symbol.isascii()}


def _alphabet(symbols: str, meanings: str, description: str) -> Alphabet:
    return Alphabet(dict(zip(symbols, meanings, strict=True)), description)


SYMBOLS = _alphabet("SG.F#H", "SG..#H", "S start, G goal, . or F floor, # wall, H hole")
BINARY = _alphabet("01", ".#", "0 floor, 1 wall; give the rest with start= and goal=")
EITHER = Alphabet({**SYMBOLS.usual, **BINARY.usual}, "S start, G goal, . F or 0 floor, # or 1 wall, H hole")
MOVING_AI = _alphabet(".GS@OTW", "...####", "., G or S floor; @, O, T or W blocked")


def check_legend(legend: Mapping[Any, str] | None) -> dict[str, str]:
    """Return a user's legend as a table from their symbols to ours."""
    if not isinstance(legend, Mapping | None):
        raise TypeError(f"legend must be a dict such as {{'X': 'wall'}}, got {reprlib.repr(legend)}")
    own = {}
    for key, meaning in (legend or {}).items():
        if len(symbol := str(key)) != 1 or not symbol.isprintable() or symbol == UNKNOWN:
            raise ValueError(
                f"each key of legend must be one character, as in {{'X': 'wall'}}, got {reprlib.repr(key)}"
            )
        own[symbol] = MEANINGS[check_choice(f"legend[{key!r}]", meaning, MEANINGS)]
    return own
