"""An MDP from an `.npz` file whose arrays are named after the arguments of its constructor."""

import reprlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cfrl.arguments import check_choice, suggestion
from cfrl.errors import printable, warn_caller
from cfrl.io.archive import ArrayFile
from cfrl.problems.discount import check_discount
from cfrl.problems.mdp.arrays import from_arrays, from_pairs
from cfrl.problems.mdp.model import FiniteMDP

SPARSE_PARTS = ("P_data", "P_indices", "P_indptr", "P_shape")
OPTIONS = ("action_first", "terminal", "start")
NAMES = ("P", "R", "states", "actions", *OPTIONS, *SPARSE_PARTS, "discount")


def from_npz(path: Path, options: Mapping[str, Any]) -> FiniteMDP:
    """Read the arrays that describe the MDP; others may share the file. `options` override the file's."""
    for option in options:
        check_choice("env_kwargs of an .npz file", option, OPTIONS)
    with ArrayFile(path) as file:
        _check_names(path, names := list(file.names))
        try:
            arrays = file.read(file.names & set(NAMES))
        except ValueError as error:
            # numpy.savez pickles a sparse matrix without a word.
            hint = f"; save a sparse P as {', '.join(SPARSE_PARTS)}" if "pickle" in str(error) else ""
            raise ValueError(f"{error}{hint}") from None
    try:
        model = _build(arrays | dict(options))
        model = replace(model, name=printable(path.name), discount=_discount(arrays))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
    _mention_ignored(path, names, _is_by_pairs(arrays))
    return model


def _check_names(path: Path, names: list[str]) -> None:
    """Refuse a file that lacks an array, or where a misspelt one would be passed over."""
    if "R" not in names or not ("P" in names or set(SPARSE_PARTS) <= set(names)):
        raise ValueError(
            f"{path} must hold arrays named P (or {', '.join(SPARSE_PARTS)}) and R, as written by "
            f"numpy.savez(file, P=P, R=R), but it holds {', '.join(names[:12]) or 'nothing'}"
        )
    for name in names:
        if name not in NAMES and (
            hint := suggestion(name, {"action_first", "terminal", "discount"} - set(names))
        ):
            raise ValueError(f"{path}: the array {name!r} would be ignored{hint}")


def _mention_ignored(path: Path, names: list[str], by_pairs: bool) -> None:
    used = {"R", "terminal", "start", "discount", *(["P"] if "P" in names else SPARSE_PARTS)}
    used |= {"states", "actions"} if by_pairs else {"action_first"}
    if ignored := [name for name in names if name not in used]:
        hint = "".join(suggestion(name, {"start"} - used.intersection(names)) for name in ignored[:1])
        if any(word in name.lower() for name in ignored for word in ("discount", "gamma", "beta")):
            hint = "; the array that holds gamma must be named discount"
        warn_caller(f"{path}: ignoring {reprlib.repr(ignored)[1:-1]}{hint}", UserWarning)


def _discount(arrays: dict[str, Any]) -> float | None:
    if "discount" not in arrays:
        return None
    stated = arrays["discount"]
    if stated.size != 1:
        raise ValueError(f"discount must be one number, got shape {stated.shape}")
    # By its digits, so that 0.9 in float32 is 0.9.
    return check_discount(
        "discount", float(str(stated.flat[0])) if stated.dtype.kind == "f" else stated.item()
    )


def _is_by_pairs(arrays: dict[str, Any]) -> bool:
    return "states" in arrays and "actions" in arrays and ("P" not in arrays or arrays["P"].ndim == 2)


def _build(arrays: dict[str, Any]) -> FiniteMDP:
    if "P" in arrays:
        P = arrays["P"]
    else:
        data, indices, indptr, shape = (arrays[part] for part in SPARSE_PARTS)
        if any(part.dtype.kind not in "iu" for part in (indices, indptr, shape)) or shape.shape != (2,):
            raise ValueError("P_indices, P_indptr and P_shape must be the integer parts of a CSR matrix")
        P = sparse.csr_array((data, indices, indptr), shape=tuple(shape.tolist()))
    terminal, start = arrays.get("terminal"), arrays.get("start")
    if _is_by_pairs(arrays):
        return from_pairs(arrays["states"], arrays["actions"], P, arrays["R"], terminal, start)
    action_first = np.asarray(arrays.get("action_first", False)).tolist()
    return from_arrays(
        P, arrays["R"], bool(action_first) if action_first in (0, 1) else action_first, terminal, start
    )
