"""An MDP from an `.npz` file whose arrays are named after the arguments of its constructor."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy import sparse

from cfrl.problems.mdp import MDP
from gym_noisygrid.arguments import check_choice, suggestion

SPARSE_PARTS = ("P_data", "P_indices", "P_indptr", "P_shape")
OPTIONS = ("action_first", "terminal")
NAMES = ("P", "R", "states", "actions", *OPTIONS, *SPARSE_PARTS)


def from_archive(path: Path, options: Mapping[str, Any]) -> MDP:
    """Read the file. `options` give or override `action_first` and `terminal`."""
    for option in options:
        check_choice("env_kwargs of an .npz file", option, OPTIONS)
    try:
        return replace(_build(_read(path) | dict(options)), name=path.name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _read(path: Path) -> dict[str, Any]:
    """Return the arrays that describe the MDP; others may share the file."""
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            _check_names(list(members))
            members = {name: member for name, member in members.items() if name in NAMES}
            size = sum(member.file_size for member in members.values())
            if size > psutil.virtual_memory().available:
                raise ValueError(f"its arrays take {size / 1e9:.1f} GB, more than the free memory")
            for name, member in members.items():
                with archive.open(member) as file:
                    try:
                        arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
                    except (ValueError, MemoryError):
                        raise ValueError(
                            f"{name} is damaged or holds Python objects; save plain arrays, "
                            f"and a sparse P as {', '.join(SPARSE_PARTS)}"
                        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"cannot be read as a file written by numpy.savez ({error})") from None
    return arrays


def _check_names(names: list[str]) -> None:
    """Refuse a file that lacks an array, or where a misspelt one would be passed over."""
    if "R" not in names or not ("P" in names or set(SPARSE_PARTS) <= set(names)):
        raise ValueError(
            f"the file must hold arrays named P (or {', '.join(SPARSE_PARTS)}) and R, as written by "
            f"numpy.savez(file, P=P, R=R), but it holds {', '.join(names[:12]) or 'nothing'}"
        )
    for name in names:
        if name not in NAMES and (hint := suggestion(name, set(OPTIONS) - set(names))):
            raise ValueError(f"the array {name!r} would be ignored{hint}")


def _build(arrays: dict[str, Any]) -> MDP:
    if "P" in arrays:
        P = arrays["P"]
    else:
        data, indices, indptr, shape = (arrays[part] for part in SPARSE_PARTS)
        if any(part.dtype.kind not in "iu" for part in (indices, indptr, shape)) or shape.shape != (2,):
            raise ValueError("P_indices, P_indptr and P_shape must be the integer parts of a CSR matrix")
        P = sparse.csr_array((data, indices, indptr), shape=tuple(shape.tolist()))
    terminal = arrays.get("terminal")
    if "states" in arrays and "actions" in arrays and len(P.shape) == 2:
        return MDP.from_pairs(arrays["states"], arrays["actions"], P, arrays["R"], terminal)
    action_first = np.asarray(arrays.get("action_first", False)).tolist()
    return MDP.from_arrays(
        P, arrays["R"], bool(action_first) if action_first in (0, 1) else action_first, terminal
    )
