"""Compressors by name: from a run's keywords to an object, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from cfrl.arguments import check_choice
from cfrl.compressors.base import BuiltIn, Compressor, settings_of
from cfrl.compressors.dense import Identity
from cfrl.compressors.quantised import QSGD, Lq, TernGrad
from cfrl.compressors.randk import RandK
from cfrl.compressors.rounding import Rounding
from cfrl.compressors.sign import Sign
from cfrl.compressors.sparsified import Sparsified
from cfrl.compressors.topk import TopK

BUILT_IN: dict[str, Any] = {
    family.name: family for family in (Identity, TopK, Sparsified, RandK, QSGD, TernGrad, Lq, Sign, Rounding)
}
_FIELDS = {name: {field.name: field for field in dataclasses.fields(kind)} for name, kind in BUILT_IN.items()}
KEYWORDS = tuple(dict.fromkeys(keyword for fields in _FIELDS.values() for keyword in fields))


def as_compressor(compressor: object, keywords: Mapping[str, Any]) -> Compressor:
    """Return the compressor for a name and its keywords, or an object as it is. None counts as not given."""
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    if isinstance(compressor, Compressor):
        for keyword in given:
            raise ValueError(f"{keyword} goes with a compressor's name; a compressor object has its own")
        return compressor
    if not isinstance(compressor, str):
        raise TypeError(
            f"compressor must be one of {', '.join(map(repr, BUILT_IN))}, an instance of a subclass of "
            f"cfrl.compressors.Compressor, or cfrl.compressors.Function(f, bits), got {compressor!r:.60}"
        )
    name = check_choice("compressor", compressor, BUILT_IN)
    for keyword in given.keys() - _FIELDS[name].keys():
        takers = " or ".join(repr(other) for other, fields in _FIELDS.items() if keyword in fields)
        raise ValueError(f"compressor {name!r} takes no {keyword}; leave it out, or choose {takers}")
    for keyword, field in _FIELDS[name].items():
        if field.default is dataclasses.MISSING and keyword not in given:
            raise ValueError(f"compressor {name!r} needs {keyword}")
    built: Compressor = BUILT_IN[name](**given)
    return built


def built_in(compressor: Compressor) -> BuiltIn | None:
    """Return the compressor if a kernel does exactly what it does. A subclass may have changed anything."""
    return compressor if isinstance(compressor, BuiltIn) and type(compressor) in BUILT_IN.values() else None


def describe(compressor: Compressor) -> dict[str, Any]:
    """Return the keywords that a result records: those that rebuild a built-in one, else a description."""
    if known := built_in(compressor):
        return {"compressor": known.name, "k": None, **settings_of(known)}
    plain = type(compressor).__repr__ is object.__repr__
    return {"compressor": type(compressor).__name__ if plain else repr(compressor), "k": None}
