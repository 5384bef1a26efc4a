"""A result as a file. docs/formats.md describes the format."""

from typing import Any

import numpy as np

from cfrl.algorithms.own.method import Own
from cfrl.arguments import check_number, check_text
from cfrl.errors import Notice
from cfrl.federation.findings import BaselineBits, Section
from cfrl.federation.series import SERIES
from cfrl.io import upgrade
from cfrl.io.archive import Arrays, read_archive, reading, write_archive
from cfrl.io.files import PathLike, check_destination, check_path
from cfrl.io.state import saved_array
from cfrl.policies.base import Policy
from cfrl.policies.files import RESULT_VERSION
from cfrl.policies.table import stored_table
from cfrl.results.config import join_config, split_config
from cfrl.results.policy_value import PolicyValue, Valuation
from cfrl.results.record import Record

_ERRORS = ("q_star", "rmse", "max_error")  # a file has all of these, or none


def write_record(result: Record, path: PathLike) -> None:
    """Write a result atomically."""
    settings, arrays = split_config(result.config)
    policy, policy_arrays = result._policy.stored()
    arrays |= policy_arrays
    arrays |= {name: array for name in ("q_star", *SERIES) if (array := getattr(result, name)) is not None}
    header: dict[str, Any] = {
        "name": result.name,
        "engine": result.engine,
        "layout": result.layout,
        "config": settings,
        "own_settings": result._own_settings,
        "policy": {"kind": result._policy.kind, **policy},
        "baseline": result._baseline,
        "round_name": result._round_name,
        "warnings": result.warnings,
        "warning_codes": [warning.code for warning in result.warnings],
        "sections": [section.kind for section in result._sections],
    }
    if result._policy_value:
        header["worth"], value_arrays = result._policy_value.stored()
        arrays |= value_arrays
    for section in result._sections:
        header[section.kind], section_arrays = section.stored()
        arrays |= section_arrays
    write_archive(check_destination("path", path), "result", RESULT_VERSION, header, arrays)


def read_record(path: PathLike) -> Record:
    """Read a file of any version, checked."""
    path = check_path("path", path)
    header, arrays = read_archive(path, "result", RESULT_VERSION)
    with reading(path):
        config = join_config(header["config"], arrays)
        header = upgrade.result_header(header, arrays)
        policy = Policy.of_kind(header["policy"]["kind"]).from_stored(header["policy"], arrays)
        value = PolicyValue.from_stored(header["worth"], arrays) if "worth" in header else None
        warnings = zip(header["warnings"], header["warning_codes"], strict=True)
        return Record(
            _policy=policy,
            config=config,
            name=check_text("name", header["name"]),
            engine=check_text("engine", header["engine"]),
            layout=_layout(header["layout"], policy.params.shape),
            warnings=tuple(Notice(check_text("each warning", text), str(code)) for text, code in warnings),
            _sections=tuple(
                Section.of_kind(kind).from_stored(header[kind], arrays) for kind in header["sections"]
            ),
            _valuation=Valuation(value) if value else None,
            _baseline=None if header["baseline"] is None else _baseline(*header["baseline"]),
            _round_name=check_text("round_name", header["round_name"]),
            _own_settings=_own_settings(header["own_settings"]),
            **_measurements(arrays, policy.params.shape),
        )


def _measurements(arrays: Arrays, table: tuple[int, ...]) -> dict[str, Any]:
    """Return the series, and the table that their errors are measured against."""
    if arrays["uplink_bits"].ndim != 1 or not arrays["uplink_bits"].size:
        raise ValueError("uplink_bits is not a series")
    like = np.empty(arrays["uplink_bits"].shape)
    fields: dict[str, Any] = {name: saved_array(arrays, name, like) for name in SERIES if name not in _ERRORS}
    if not any(name in arrays for name in _ERRORS):
        return fields | dict.fromkeys(_ERRORS)
    if arrays["q_star"].shape != table:
        raise ValueError(f"q_star must be float64 of shape {table}, but has shape {arrays['q_star'].shape}")
    fields["q_star"] = stored_table(arrays, "q_star", like.dtype)
    return fields | {name: saved_array(arrays, name, like) for name in ("rmse", "max_error")}


def _baseline(up: object, down: object, name: object) -> BaselineBits:
    up, down = (check_number("its baseline", bits, 0, ends="[)") for bits in (up, down))
    return BaselineBits(up, down, check_text("its baseline's name", name))


def _own_settings(names: Any) -> tuple[str, ...]:
    if taken := {*names} & {"algorithm", "agents", "gamma", "seed", *Own.settings()}:
        raise ValueError(f"{min(taken)} is no setting of a user's own")
    return tuple(check_text("each of own_settings", name) for name in names)


def _layout(rows: Any, table: tuple[int, ...]) -> tuple[str, ...] | None:
    if rows is None:
        return None
    layout = tuple(check_text("layout", row) for row in rows)
    cells = "".join(layout)
    if len(set(map(len, layout))) != 1 or (len(cells), 4) != table or not set(cells) <= set("SG.#H"):
        raise ValueError("its layout does not fit its table")
    return layout
