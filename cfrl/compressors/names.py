"""Compressors by name: from a run's keywords to an object, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from cfrl.arguments import check_choice
from cfrl.compressors.base import BuiltIn, Compressor, settings_of
from cfrl.compressors.dense import Identity
from cfrl.compressors.quantised import CODINGS, QSGD, Lq, TernGrad
from cfrl.compressors.randk import RandK
from cfrl.compressors.rounding import Rounding
from cfrl.compressors.sign import Sign
from cfrl.compressors.sparsified import PROBABILITIES, Sparsified
from cfrl.compressors.topk import TopK
from cfrl.settings import Choice, Count, Declaration, Number

BUILT_IN: dict[str, Any] = {
    family.name: family for family in (Identity, TopK, Sparsified, RandK, QSGD, TernGrad, Lq, Sign, Rounding)
}
_FIELDS = {name: {field.name: field for field in dataclasses.fields(kind)} for name, kind in BUILT_IN.items()}
# The compressors' fields, as a run takes them. The classes check them further.
KEYWORDS = {
    "k": Declaration(Count(), None, "N", "the entries in a message"),
    "probabilities": Declaration(Choice(PROBABILITIES), None, "NAME", "for sparsified", "proportional"),
    "levels": Declaration(Count(), None, "N", "the steps from 0 to the norm", "1 for qsgd, 3 for rounding"),
    "coding": Declaration(Choice(CODINGS), None, "NAME", "for qsgd", "fixed"),
    "norm": Declaration(Number(ends="[]"), None, "Q", "for lq: which norm, such as 1 or inf", "2"),
}


LINKS = ("compressor", "downlink")  # the keywords that name a compressor


def with_defaults(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return keywords, and defaults for the others. A compressor's arguments go with that compressor only."""
    keywords = dict(defaults)
    for link in LINKS:
        if link in given and not (isinstance(given[link], str) and given[link] == defaults.get(link)):
            for argument in arguments(link):
                keywords.pop(argument, None)
    for name, value in given.items():
        if value is not None or name not in keywords:
            keywords[name] = value
    return keywords


def arguments(link: str) -> dict[str, Declaration]:
    """Return the keywords that go with a run's "compressor" or its "downlink"."""
    if link == "compressor":
        return KEYWORDS
    return {
        _prefix(link) + name: dataclasses.replace(one, help=f"{name} of the {link}")
        for name, one in KEYWORDS.items()
    }


def as_compressor(
    compressor: object, keywords: Mapping[str, Any], link: str = "compressor", size: int | None = None
) -> Compressor:
    """Return the compressor for a name and its keywords, or an object as it is. None counts as not given.

    With `size`, a built-in one must fit vectors of that length.
    """
    prefix = _prefix(link)
    given = {keyword.removeprefix(prefix): value for keyword, value in keywords.items() if value is not None}
    if isinstance(compressor, Compressor):
        if given:
            raise ValueError(
                f"{prefix}{min(given)} goes with a compressor's name; a compressor object has its own"
            )
    elif isinstance(compressor, str):
        _check_fields(link, check_choice(link, compressor, BUILT_IN), given)
    else:
        raise TypeError(
            f"{link} must be one of {', '.join(map(repr, BUILT_IN))}, an instance of a subclass of "
            f"cfrl.compressors.Compressor, or cfrl.compressors.Function(f, bits), got {compressor!r:.60}"
        )
    try:
        chosen = compressor if isinstance(compressor, Compressor) else BUILT_IN[compressor](**given)
        if size is not None and isinstance(chosen, BuiltIn):
            chosen._kernel(size)
    except ValueError as error:  # which begins with the field's name
        raise ValueError(f"{prefix}{error}") from None
    return chosen


def _check_fields(link: str, name: str, given: Mapping[str, Any]) -> None:
    if unknown := given.keys() - _FIELDS[name].keys():
        keyword = min(unknown)
        takers = " or ".join(repr(other) for other, fields in _FIELDS.items() if keyword in fields)
        raise ValueError(
            f"{link} {name!r} takes no {_prefix(link)}{keyword}; leave it out, or choose {takers}"
        )
    for keyword, field in _FIELDS[name].items():
        if field.default is dataclasses.MISSING and keyword not in given:
            raise ValueError(f"{link} {name!r} needs {_prefix(link)}{keyword}")


def _prefix(link: str) -> str:
    return "" if link == "compressor" else f"{link}_"


def built_in(compressor: Compressor) -> BuiltIn | None:
    """Return the compressor if a kernel does exactly what it does. A subclass may have changed anything."""
    return compressor if isinstance(compressor, BuiltIn) and type(compressor) in BUILT_IN.values() else None


def describe(compressor: Compressor, link: str = "compressor") -> dict[str, Any]:
    """Return the keywords that a result records: those that rebuild a built-in one, else a description."""
    fields: dict[str, Any] = {"k": None}
    if known := built_in(compressor):
        name = known.name
        fields |= settings_of(known)
    elif type(compressor).__repr__ is object.__repr__:  # which would show only an address
        name = type(compressor).__name__
    else:
        name = repr(compressor)
    return {link: name} | {_prefix(link) + field: value for field, value in fields.items()}
