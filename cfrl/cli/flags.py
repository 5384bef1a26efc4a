"""The settings of a run as flags, derived from their declarations."""

import argparse
import contextlib
import dataclasses
import pkgutil
import runpy
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from cfrl.algorithms import ALGORITHMS
from cfrl.algorithms.own.method import Algorithm
from cfrl.arguments import suggestion
from cfrl.cli.parsing import name_and_value, read_npy
from cfrl.io.files import check_path
from cfrl.policies.learner import Learner, is_learner_class, learner_settings
from cfrl.runs.planning import every_setting
from cfrl.settings import Array, Declaration


def add_setting_flags(
    parser: argparse.ArgumentParser, without: Collection[str] = (), usual: Mapping[str, str] | None = None
) -> None:
    """Add a flag for each setting, under the names of the algorithms that take it.

    `usual` describes the defaults that are not those of `cfrl run`.
    """
    groups: dict[str, Any] = {}
    for name, setting in every_setting().items():
        if name in without:
            continue
        owners = {key: kind.settings()[name] for key, kind in ALGORITHMS.items() if name in kind.settings()}
        title = f"for {', '.join(owners)}" if owners else "the run"
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        value = {"type": setting.kind.parse, "metavar": setting.placeholder}
        how = {"action": argparse.BooleanOptionalAction} if setting.kind.parse is bool else value
        if usual and name in usual:
            setting, owners = dataclasses.replace(setting, usual=usual[name]), {}
        groups[title].add_argument(flag(name), help=_help(setting, owners).replace("%", "%%"), **how)
    own = parser.add_argument_group(
        "an algorithm of your own", "is named as --algorithm FILE.py:CLASS or --algorithm MODULE:CLASS"
    )
    own.add_argument(
        "--setting",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="one of its fields; may be repeated",
    )


def _help(setting: Declaration, owners: dict[str, Declaration]) -> str:
    defaults = defaultdict(list)
    for name, own in (owners or {"": setting}).items():
        if (usual := own.usual or own.default) is not None:
            defaults[str(usual)].append(name)
    text = ": ".join(filter(None, [setting.help, str(setting.kind)]))
    if not defaults:
        return text
    first, *others = defaults
    exceptions = "".join(f"; {default} for {', '.join(defaults[default])}" for default in others)
    return f"{text} (default: {first}{exceptions})"


def setting_files(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    """Return each of those flags that may name a file, with its value."""
    given = _given(arguments)
    return [
        (flag(name), given[name])
        for name, one in every_setting().items()
        if name in given and isinstance(one.kind, Array)
    ]


def settings_from(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `cfrl.run` that those flags give. A flag that is not given is not passed on."""
    settings = every_setting()
    keywords = {name: _value(name, settings[name], value) for name, value in _given(arguments).items()}
    fields = dict(name_and_value("--setting", text) for text in arguments.setting)
    if ":" in keywords.get("algorithm", ""):
        keywords |= own_keywords(keywords["algorithm"], fields)
    elif fields:
        raise ValueError("--setting is for an algorithm of your own; a built-in one's settings have flags")
    return keywords


def own_keywords(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that give the algorithm or the learner in FILE.py:CLASS or MODULE:CLASS."""
    kind: Any = own_class(name)
    if is_learner := is_learner_class(kind):
        known = list(learner_settings(kind))
    else:
        known = [field.name for field in dataclasses.fields(kind) if field.init]
    if unknown := fields.keys() - known:
        field = min(unknown)
        hint = suggestion(field, known) or f"; it has {', '.join(known) or 'none'}"
        raise ValueError(f"--setting: {kind.__name__} has no field {field!r}{hint}")
    return {"algorithm": kind, **fields} if is_learner else {"algorithm": kind(**fields)}


def own_class(name: str) -> type[Algorithm] | type[Learner]:
    """Run that file or import that module, and return the class."""
    source, _, attribute = name.rpartition(":")
    if source.endswith(".py") and not check_path("--algorithm", source).is_file():
        raise ValueError(f"--algorithm: there is no file {source!r}")
    try:
        kind = runpy.run_path(source).get(attribute) if source.endswith(".py") else pkgutil.resolve_name(name)
    except (AttributeError, ImportError) as error:
        raise ValueError(f"--algorithm {name} cannot be loaded: {error}") from error
    if is_learner_class(kind):
        return kind
    if not (isinstance(kind, type) and issubclass(kind, Algorithm) and dataclasses.is_dataclass(kind)):
        raise ValueError(
            f"--algorithm: {source} has no dataclass {attribute} that subclasses cfrl.Algorithm, and no such "
            "subclass of cfrl.Learner"
        )
    return kind


def flag(keyword: str) -> str:
    """Return a keyword as the command line spells it."""
    return f"--{keyword.replace('_', '-')}"


def _given(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in every_setting() if (value := getattr(arguments, name, None)) is not None}


def _value(name: str, setting: Declaration, value: Any) -> Any:
    if not isinstance(setting.kind, Array) or value in setting.kind.or_words:
        return value
    if setting.kind.or_number:
        with contextlib.suppress(ValueError):
            return float(value)
        if not setting.kind.or_words and not check_path(flag(name), value).exists():
            raise ValueError(f"{flag(name)}: {value} is neither a number nor a file")
    return read_npy(flag(name), value)
