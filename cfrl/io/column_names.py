"""Telling which names of columns mean the same."""

import re
from functools import lru_cache


@lru_cache(4096)
def name_key(name: str) -> str:
    """Return what is left of a column's name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", re.sub(r"^([^'‘’]+)['’′]$", r"\1prime", name.casefold())) or name
