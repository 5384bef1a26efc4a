"""Versioned `.npz` files: plain arrays and a JSON header, written atomically and read without pickle."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.files import atomic_write
from cfrl.machine import check_memory

Arrays = dict[str, NDArray[Any]]

# What zipfile and NumPy raise for bytes that are not what they should be.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def write_archive(
    path: Path, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> None:
    """Write `arrays`, and `header` as JSON with the format's name and version added."""
    text = json.dumps({"format": f"cfrl {kind}", "version": version, **header})
    members = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(path: Path, kind: str, newest: int) -> tuple[dict[str, Any], Arrays]:
    """Return the header and the arrays of a file of this kind, in a version up to `newest`."""
    arrays = read_arrays(path)
    try:
        header = json.loads(arrays.pop("header").tobytes())
        found, version = header["format"], header["version"]
    except (KeyError, RecursionError, TypeError, ValueError):
        raise ValueError(f"{path} is not a cfrl {kind} file: it has no readable header") from None
    if found != f"cfrl {kind}":
        raise ValueError(f"{path} is not a cfrl {kind} file: its header says {found!r:.40}")
    if type(version) is not int or not 1 <= version <= newest:
        raise ValueError(
            f"{path} has version {version!r:.20} of the {kind} format, and this release reads up to "
            f"version {newest}; upgrade CompFedRL"
        )
    return header, arrays


def read_arrays(path: Path, wanted: Callable[[str], bool] = lambda name: True) -> Arrays:
    """Return the wanted arrays of any `.npz` file, each verified against its checksum."""
    arrays = {}
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                members = {name: member for name, member in members.items() if wanted(name)}
                check_memory({"its arrays": sum(member.file_size for member in members.values())})
                for name, member in members.items():
                    with archive.open(member) as stream:
                        arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
                        if stream.read(1):
                            raise ValueError(f"{name} is longer than its shape")
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not an .npz file of plain arrays: {error}") from None
    return arrays
