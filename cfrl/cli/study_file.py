"""A sweep's arguments, from a TOML file. docs/sweeps.md describes the format."""

import re
import tomllib
from pathlib import Path
from typing import Any

import gymnasium

from cfrl.arguments import check_integer
from cfrl.cli.flags import own_keywords
from cfrl.cli.parsing import read_npy
from cfrl.io.files import PathLike, check_path
from cfrl.runs.planning import every_setting
from cfrl.settings import Array, Choice, Count

VERSION = 1
MOST_BYTES = 2**24
MOST_KEY_PARTS = 32

_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MOST_KEY_PARTS}}}", re.MULTILINE)
_FLAGS = ("out", "executor", "threads", "progress")
_KINDS = {name: setting.kind for name, setting in every_setting().items()} | {"seeds": Count()}
_HINTS = {
    r"[^\S \t]|[\u200b\ufeff]": "it holds an invisible character, such as a no-break space; type it anew",
    "^```": "remove the lines of backticks",
    "[“”‘’„]": "use straight quotes",
    r"\b(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"\b(None|null)\b": "leave the setting out, as TOML has no None",
    r"\\": "write a path with / or inside 'single quotes'",
    r"=\s*\[?\s*[A-Za-z]": 'put text in "quotes"',
    r"[=,\[]\s*\.\d|=\s*\d+,\d": "write a fraction as 0.5",
    r"^[^=\[]*$": "write NAME = VALUE, or start a comment with #",
}


def read_study(path: PathLike) -> dict[str, Any]:
    """Return keywords for `cfrl.sweep`. The files that it names are found from its own folder."""
    file = check_path("STUDY", path)
    table = _parse(file)
    try:
        keywords = _names(table)
        version = check_integer("version", keywords.pop("version", VERSION))
        if version > VERSION:
            raise ValueError(f"this release reads version {VERSION} of the format; upgrade CompFedRL")
        if misplaced := keywords.keys() & _FLAGS:
            raise ValueError(f"{min(misplaced)} belongs on the command line; see cfrl sweep --help")
        grids = keywords.pop("grid", {})
        grids = grids if isinstance(grids, list) else [grids]
        if not all(isinstance(grid, dict) for grid in grids):
            raise ValueError("grid must be a [grid] table, or several [[grid]] tables")
        grids = [_names(grid) for grid in grids]
        if any("seeds" in grid for grid in grids):
            raise ValueError("seeds must stand above the first [table], since it belongs to the whole sweep")
        for name, value in keywords.items():
            if isinstance(value, dict) and name != "env_kwargs":
                raise ValueError(f"there is no table [{name}]; there are [grid], [[grid]] and [env_kwargs]")
        fixed = {name: _value(name, value, file.parent) for name, value in keywords.items()}
        return {"env": None, **fixed, "grid": [_axes(grid, file.parent) for grid in grids]}
    except (TypeError, ValueError) as error:
        raise ValueError(f"{file}: {error}") from None


def _parse(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise ValueError(f"there is no file {str(file)!r}")
    if file.stat().st_size > MOST_BYTES:
        raise ValueError(f"{file} is larger than a sweep file's limit of {MOST_BYTES // 2**20} MiB")
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    if deep := _DEEP_KEY.search(text):  # the parser's memory grows with the square of a key's parts
        line_number = text.count("\n", 0, deep.end()) + 1
        raise ValueError(f"{file}, line {line_number}: a key may have at most {MOST_KEY_PARTS} parts")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError(f"{file} has lists nested too deeply") from None
    except ValueError as error:
        where = re.search(r"at line (\d+)", str(error))
        lines = text.split("\n") if where else text.rstrip().split("\n")
        line = lines[int(where[1]) - 1] if where else lines[-1]
        hint = next((f"; {hint}" for sign, hint in _HINTS.items() if re.search(sign, line)), "")
        raise ValueError(f"{file} is not valid TOML: {error}: {line.strip():.60}{hint}") from None


def _names(table: dict[str, Any]) -> dict[str, Any]:
    """Take a name as the command line spells it too, and in any letter case."""
    renamed: dict[str, Any] = {}
    for name, value in table.items():
        # The paper's K is local_epochs, so a capital alone must not turn into the compressor's k.
        keyword = name if len(name) == 1 else name.lower().replace("-", "_")
        if keyword in renamed:
            raise ValueError(f"{keyword} is given twice")
        renamed[keyword] = value
    return renamed


def _axes(grid: dict[str, Any], folder: Path) -> dict[str, list[Any]]:
    axes = {name: values if isinstance(values, list) else [values] for name, values in grid.items()}
    return {name: [_value(name, value, folder) for value in values] for name, values in axes.items()}


def _value(name: str, value: Any, folder: Path) -> Any:
    if name == "env" and isinstance(value, list):
        return [_value(name, member, folder) for member in value]
    if name == "env_kwargs" and isinstance(value, dict):
        return {key: _value(key, member, folder) for key, member in value.items()}
    kind = _KINDS.get(name)
    if isinstance(kind, Count) and isinstance(value, float) and value.is_integer():
        return int(value)  # TOML reads 1e4 as a float
    if not isinstance(value, str):
        return value
    path = folder / Path(value).expanduser()
    if isinstance(kind, Array) and path.suffix.lower() == ".npy":
        return read_npy(name, str(path))
    if name == "algorithm" and ":" in value:
        return own_keywords(str(path) if ".py:" in value else value, {})["algorithm"]
    if isinstance(kind, Choice) or (isinstance(kind, Array) and kind.or_words):
        return value.strip().lower()
    if name == "env" and value not in gymnasium.registry:
        is_file = path.is_file() or (path.suffix and ":" not in value)
        return str(path) if is_file else value
    return str(path) if name == "map_file" else value
