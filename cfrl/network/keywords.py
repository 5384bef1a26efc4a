"""The keywords of a hub's run, as they are stored and as they travel.

Of a user's own object only the keyword and a name are kept, and each side must be given the object itself.
"""

import base64
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cfrl.algorithms.own.method import Algorithm, own_settings
from cfrl.arguments import as_numbers
from cfrl.compressors import Compressor, names
from cfrl.runs.terms import LOCAL

OWN = ("algorithm", "compressor", "downlink", "aggregator", "attack", "features", "network")

# "plain" has the settings, "own" the names of the user's objects, and "fields" those of the user's algorithm.
Packed = dict[str, dict[str, Any]]


def pack_keywords(keywords: Mapping[str, Any]) -> Packed:
    """Return some keywords of `cfrl.run`, which have been checked, as plain values."""
    given, own, fields = dict(keywords), {}, {}
    for link in ("compressor", "downlink"):
        if isinstance(given.get(link), Compressor) and names.built_in(given[link]):
            given |= names.describe(given[link], link)
    if isinstance(algorithm := given.get("algorithm"), Algorithm):
        fields = {name: given.pop(name, value) for name, value in own_settings(algorithm).items()}
    for name in OWN:
        if not isinstance(given.get(name), str | None):
            own[name] = name_of(given.pop(name))
    return {
        "plain": {name: pack_value(value) for name, value in given.items() if name not in LOCAL},
        "own": own,
        "fields": {name: pack_value(value) for name, value in fields.items() if is_plain(value)},
    }


def name_of(value: object) -> str:
    """Return the name of a user's class, function or object; and a built-in one's name as it is."""
    return value if isinstance(value, str) else getattr(value, "__name__", type(value).__name__)


def check_packed(stored: Any) -> Packed:
    """Return keywords that were read from a file, with checks."""
    packed = {part: dict(stored[part]) for part in ("plain", "own", "fields")}
    for value in (*packed["plain"].values(), *packed["fields"].values()):
        unpack_value(value)
    return packed


def check_own(function: str, own: Mapping[str, Any]) -> None:
    """Refuse a keyword under which no object of the user's own is known."""
    if unknown := own.keys() - {*OWN, *LOCAL}:
        raise TypeError(f"{function} has no keyword {min(unknown)!r}; a run's settings are given to init")


def unpack_keywords(packed: Mapping[str, Any], own: Mapping[str, Any], side: str) -> dict[str, Any]:
    """Undo `pack_keywords`, with this side's objects. An algorithm's class is made with the run's fields."""
    if unused := own.keys() - {*packed["own"], *LOCAL}:
        raise ValueError(
            f"{side} is given {min(unused)}, but the run has none of your own; its settings are the hub's"
        )
    if missing := packed["own"].keys() - own.keys():
        name = min(missing)
        how = "--algorithm FILE.py:CLASS" if name == "algorithm" else f"{name}=, in Python,"
        raise ValueError(
            f"the run has the {name} {packed['own'][name]!r:.80}, and no code travels; give {how} to {side}"
        )
    keywords = {name: unpack_value(value) for name, value in packed["plain"].items() if name not in LOCAL}
    keywords |= own
    if (
        isinstance(kind := keywords.get("algorithm"), type)
        and issubclass(kind, Algorithm)
        and dataclasses.is_dataclass(kind)
    ):
        known = {field.name for field in dataclasses.fields(kind)} & packed["fields"].keys()
        keywords["algorithm"] = kind(**{name: unpack_value(packed["fields"][name]) for name in known})
    return keywords


def pack_value(value: Any) -> Any:
    """Return a setting, which may be an array, in a form that JSON keeps exactly."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    array = as_numbers("a setting", value)
    data = base64.b64encode(array.tobytes()).decode()
    return {"as": type(value).__name__, "type": array.dtype.str, "shape": list(array.shape), "data": data}


def unpack_value(plain: Any) -> Any:
    """Undo `pack_value`."""
    if not isinstance(plain, dict):
        return plain
    if not re.fullmatch(r"[<>|][biuf][0-9]{1,2}", plain["type"]):
        raise ValueError("a setting is an array, but not of numbers")
    array = np.frombuffer(base64.b64decode(plain["data"]), plain["type"]).reshape(plain["shape"]).copy()
    if plain["as"] == "tuple":
        return tuple(array.tolist())
    return array.tolist() if plain["as"] == "list" else array


def is_plain(value: object) -> bool:
    """Return whether `pack_value` takes it."""
    if isinstance(value, list | tuple):
        return all(isinstance(item, int | float) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, bool | int | float | str)
