"""Versioned `.npz` files: plain arrays and a JSON header, written atomically and read without pickle."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.errors import fault_in
from cfrl.io.files import atomic_write
from cfrl.machine import check_memory

Arrays = dict[str, NDArray[Any]]

# What zipfile and NumPy raise for bytes that are not what they should be.
DAMAGE = (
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
    path: Path,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]] | Iterable[tuple[str, NDArray[Any]]],
    *,
    private: bool = False,
) -> None:
    """Write `arrays`, and `header` as JSON with the format's name and version added.

    Given as (name, array) pairs, the arrays need not all exist at once.
    """
    text = json.dumps({"format": f"cfrl {kind}", "version": version, **header})
    pairs = arrays.items() if isinstance(arrays, Mapping) else arrays
    with atomic_write(path, private=private) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in chain([("header", np.frombuffer(text.encode(), np.uint8))], pairs):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(path: Path, kind: str, newest: int) -> tuple[dict[str, Any], Arrays]:
    """Return the header and the arrays of a file of this kind, in a version up to `newest`."""
    with ArrayFile(path) as file:
        return file.header(kind, newest), file.read(name for name in file.names if name != "header")


@contextmanager
def reading(source: Path | str) -> Iterator[None]:
    """Within this context, whatever is missing or wrong in a file's content is a ValueError that names it."""
    try:
        yield
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{source} is damaged: {fault_in(error)}") from None


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose names begin so, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def check_version(source: Path | str, kind: str, version: object, newest: int) -> None:
    """Refuse a version of a stored format that this release cannot read."""
    if type(version) is not int or not 1 <= version <= newest:
        raise ValueError(
            f"{source} has version {version!r:.20} of the {kind} format, and this release reads up to "
            f"version {newest}; upgrade CompFedRL"
        )


class ArrayFile:
    """An open `.npz` file, whose arrays are read only when asked for."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            with self._reading():
                self._archive = stack.enter_context(zipfile.ZipFile(file))
            self._stack = stack.pop_all()
        self._members = {member.filename.removesuffix(".npy"): member for member in self._archive.infolist()}
        self.names = self._members.keys()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def header(self, kind: str, newest: int) -> dict[str, Any]:
        """Return the header of a file of this kind, in a version up to `newest`."""
        arrays = self.read(self.names & {"header"})
        try:
            header: dict[str, Any] = json.loads(arrays["header"].tobytes())
            found, version = header["format"], header["version"]
        except (KeyError, RecursionError, TypeError, ValueError):
            raise ValueError(f"{self._path} is not a cfrl {kind} file: it has no readable header") from None
        if found != f"cfrl {kind}":
            raise ValueError(f"{self._path} is not a cfrl {kind} file: its header says {found!r:.40}")
        check_version(self._path, kind, version, newest)
        return header

    def read(self, names: Iterable[str]) -> Arrays:
        """Return these arrays, each verified against its checksum."""
        arrays, members = {}, {name: self._members[name] for name in names}
        with self._reading():
            check_memory({"its arrays": sum(member.file_size for member in members.values())})
            for name, member in members.items():
                with self._archive.open(member) as stream:
                    arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
                    if stream.read(1):
                        raise ValueError(f"{name} is longer than its shape")
        return arrays

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            raise ValueError(
                f"{self._path} is damaged, or is not an .npz file of plain arrays: {error}"
            ) from None
