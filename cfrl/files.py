"""Writing a file so that it is either whole or untouched."""

import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def check_path(name: str, path: object) -> Path:
    """Return the argument called `name` as a path."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be a path, got {type(path).__name__}")
    return Path(path).expanduser()


def check_destination(name: str, path: object) -> Path:
    """Return the path of a file that can be written, so that no work is done for nothing."""
    target = check_path(name, path)
    if target.exists() and not target.is_file():
        raise ValueError(f"{name} must name a file, but {str(target)!r} is a folder or a device")
    if not target.parent.is_dir():
        raise ValueError(f"{name}: the folder {str(target.parent)!r} does not exist")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"{name}: the folder {str(target.parent)!r} is not writable")
    return target


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once all of it is on the disk."""
    target = path.resolve()
    draft = target.with_name(f"{_draft_prefix(target)}{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Delete what a process left behind that was killed while it wrote `path`."""
    target = path.resolve()
    for draft in target.parent.glob(f"{_draft_prefix(target)}*.part"):
        draft.unlink(missing_ok=True)


def _draft_prefix(target: Path) -> str:
    return f".{zlib.crc32(os.fsencode(target.name)):08x}-"  # the name itself could be too long to extend
