"""A result as a file. docs/formats.md describes the format."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.tabular import Tabular
from cfrl.arguments import check_flag, check_integer, check_number
from cfrl.federation.baseline import BaselineBits
from cfrl.federation.links import active_agents
from cfrl.io.archive import Arrays, read_archive, write_archive
from cfrl.io.files import PathLike, check_destination, check_path
from cfrl.privacy.accounting import Privacy
from cfrl.results.config import Config
from cfrl.results.coverage import pack_coverage, unpack_coverage
from cfrl.results.episodes import loaded_play, stored_play
from cfrl.results.history import SERIES
from cfrl.results.record import Record
from cfrl.results.worth import Appraisal, Worth

VERSION = 2  # of a result that is no table. A table's is still 1, which every release reads
_ERRORS = ("q_star", "rmse", "max_error")  # a file has all of these, or none
_SETTING = "config."


def write_record(result: Record, path: PathLike) -> None:
    """Write a result atomically."""
    settings, arrays = split_config(result.config)
    arrays |= {
        name: array for name in ("q", "q_star", *SERIES) if (array := getattr(result, name)) is not None
    }
    header: dict[str, Any] = {
        "name": result.name,
        "engine": result.engine,
        "layout": result.layout,
        "config": settings,
    }
    header |= {"baseline": result._baseline, "round_name": result._round_name}
    if result._appraisal and (worth := result._appraisal.worth):
        header["worth"] = worth._asdict()
    if result._own_settings:
        header["own_settings"] = result._own_settings
    if result.warnings:
        header["warnings"] = result.warnings
    if result.coverage:
        header["coverage"], arrays["counts"] = pack_coverage(result.coverage), result.coverage.counts
    if result.suspects:
        header["suspects"] = list(result.suspects.items())
    if result.privacy:
        header["privacy"] = asdict(result.privacy)
    if result._approximation:
        keys, members = stored_play(result)
        header, arrays = header | keys, arrays | members
    version = VERSION if result._approximation else 1
    write_archive(check_destination("path", path), "result", version, header, arrays)


def read_record(path: PathLike) -> Record:
    """Read a file of any version, checked."""
    path = check_path("path", path)
    header, arrays = read_archive(path, "result", VERSION)
    try:
        return _assemble(_implied_facts(header, arrays) | header, arrays)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it has no {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def split_config(config: Config) -> tuple[dict[str, Any], Arrays]:
    """Return the settings for a JSON header, and those that JSON cannot hold as the file's arrays."""
    arrays = {
        _SETTING + name: np.asarray(value)
        for name, value in config.items()
        if isinstance(value, np.ndarray) or value == np.inf
    }
    return {name: None if _SETTING + name in arrays else value for name, value in config.items()}, arrays


def join_config(settings: Mapping[str, Any], arrays: Arrays) -> Config:
    """Undo `split_config`."""
    if not isinstance(settings, dict) or any(hasattr(Config, name) for name in settings):
        raise ValueError("its config is not a table of settings")
    config = Config({name: _setting(arrays.get(_SETTING + name), value) for name, value in settings.items()})
    _text("algorithm", config["algorithm"])
    check_integer("agents", config["agents"])
    check_integer("seed", config["seed"], 0)
    check_number("gamma", config["gamma"], 0, 1, "[)")
    check_number("participation", config.get("participation", 1), 0, 1, "(]")
    if "compressor" in config:
        _text("compressor", config["compressor"])
        _text("probabilities", config.get("probabilities", ""))
        check_flag("error_feedback", config["error_feedback"])
    return config


def _setting(array: NDArray[Any] | None, plain: object) -> object:
    return plain if array is None else array if array.ndim else array.item()


def _implied_facts(header: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Return the facts of a file that leaves them to the algorithm's name."""
    config, table = join_config(header["config"], arrays), 32 * arrays["q"].size
    if config.algorithm == "fewshot":
        return {"baseline": [table, table, "one float32 table"], "round_name": "exchange"}
    if config.algorithm != "fedasynq":
        return {"baseline": None, "round_name": "round"}
    # Its broadcasts were never compressed. The visit counts among its compressed bits up are not known.
    up, down = (arrays[name].max(initial=0) for name in ("uplink_bits", "downlink_bits"))
    if config["compressor"] != "none":
        share = active_agents(config["participation"], config.agents) / config.agents
        up = table * (arrays["uplink_bits"].size - 1) * share
    return {"baseline": BaselineBits(float(up), float(down)), "round_name": "round"}


def _assemble(header: dict[str, Any], arrays: Arrays) -> Record:
    table, series = arrays["q"].shape, arrays["uplink_bits"].shape
    is_table, config = header["version"] == 1, join_config(header["config"], arrays)
    if len(table) != 1 + is_table or len(series) != 1 or 0 in (*table, *series):
        raise ValueError("q is not a table, or uplink_bits is not a series")
    known = any(name in arrays for name in _ERRORS)
    fields: dict[str, Any] = {
        name: _array(arrays, name, table if name in ("q", "q_star") else series)
        if known or name not in _ERRORS
        else None
        for name in ("q", "q_star", *SERIES)
    }
    if not is_table:
        fields |= loaded_play(header, arrays, config.seed)
    return Record(
        config=config,
        name=_text("name", header["name"]),
        engine=_text("engine", header["engine"]),
        layout=_layout(header["layout"], table),
        coverage=unpack_coverage(header["coverage"], arrays) if "coverage" in header else None,
        privacy=Privacy.from_json(header["privacy"]) if "privacy" in header else None,
        _baseline=None if header["baseline"] is None else _baseline(*header["baseline"]),
        suspects=_suspects(header.get("suspects", [])),
        _appraisal=Appraisal(Worth.from_json(header["worth"])) if "worth" in header else None,
        warnings=tuple(_text("each warning", text) for text in header.get("warnings", ())),
        _own_settings=_own_settings(header.get("own_settings", ())),
        _round_name=_text("round_name", header["round_name"]),
        **fields,
    )


def _array(arrays: Arrays, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    array, dtype = arrays[name], np.dtype(np.float32 if name == "q" else np.float64)
    if array.shape != shape or array.dtype.newbyteorder("=") != dtype:
        raise ValueError(
            f"{name} must be {dtype} of shape {shape}, but is {array.dtype} of shape {array.shape}"
        )
    # Only a table may hold -inf, and not for all of a state's actions.
    if not np.isfinite(array.max(axis=1) if array.ndim == 2 else array).all():
        raise ValueError(f"{name} is not finite")
    return array.astype(dtype, copy=False)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text")
    return value


def _baseline(up: object, down: object, name: object) -> BaselineBits:
    up, down = (check_number("its baseline", bits, 0, ends="[)") for bits in (up, down))
    return BaselineBits(up, down, _text("its baseline's name", name))


def _own_settings(names: Any) -> tuple[str, ...]:
    if taken := {*names} & {"algorithm", "agents", "gamma", "seed", *Tabular.settings()}:
        raise ValueError(f"{min(taken)} is no setting of a user's own")
    return tuple(_text("each of own_settings", name) for name in names)


def _suspects(pairs: Any) -> dict[int, float]:
    return {
        check_integer("a suspect", agent, 0): check_number("a suspect's share", share, 0, 1, "[]")
        for agent, share in pairs
    }


def _layout(rows: Any, table: tuple[int, ...]) -> tuple[str, ...] | None:
    if rows is None:
        return None
    layout = tuple(_text("layout", row) for row in rows)
    cells = "".join(layout)
    if len(set(map(len, layout))) != 1 or (len(cells), 4) != table or not set(cells) <= set("SG.#H"):
        raise ValueError("its layout does not fit its table")
    return layout
