"""Versioned JSON files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cfrl.errors import fault_in
from cfrl.io.archive import check_version
from cfrl.io.files import atomic_write

_VERSIONS = {"hub": 2, "site": 2}  # the other kinds are in version 1; docs/formats.md describes them all


def write_document(path: Path, kind: str, content: Mapping[str, Any], *, private: bool = True) -> None:
    """Write an object with the format's name and version added. Only its owner can read a `private` one."""
    document = {"format": f"cfrl {kind}", "version": _VERSIONS.get(kind, 1), **content}
    with atomic_write(path, private=private) as file:
        file.write(json.dumps(document).encode() + b"\n")


@contextmanager
def read_document(path: Path, kind: str, most_bytes: int = -1) -> Iterator[dict[str, Any]]:
    """Yield a file's object. What is then found missing or wrong in it is a ValueError that names it."""
    with path.open("rb") as file:
        data = file.read(most_bytes)  # what is cut off is no longer JSON
    try:
        content = json.loads(data)
        found, version = content.pop("format"), content.pop("version")
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise ValueError(f"{path} is not a cfrl {kind} file, or is damaged: it is not such JSON") from None
    if found != f"cfrl {kind}":
        raise ValueError(f"{path} is not a cfrl {kind} file: it says {found!r:.40}")
    check_version(path, kind, version, _VERSIONS.get(kind, 1))
    try:
        yield content
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {fault_in(error)}") from None
