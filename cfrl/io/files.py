"""Writing a file so that it is either whole or untouched."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def check_path(name: str, path: object) -> Path:
    """Return the argument called `name` as a path."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be a path, got {type(path).__name__}")
    if "\0" in (text := os.fsdecode(path)):
        raise ValueError(f"{name} must be a path, got {text!r:.60}")
    return Path(os.path.expanduser(text))


def check_destination(name: str, path: object) -> Path:
    """Return the path of a file that can be written, so that no work is done for nothing."""
    target = check_path(name, path)
    if str(path).endswith(os.sep) or (target.exists() and not target.is_file()):
        raise ValueError(f"{name} must name a file, but {str(target)!r} is a folder or a device")
    folder = (target.resolve() if target.is_symlink() else target).parent
    if not folder.is_dir():
        raise ValueError(f"{name}: the folder {str(folder)!r} does not exist")
    if not os.access(folder, os.W_OK):
        raise ValueError(f"{name}: the folder {str(folder)!r} is not writable")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError(f"{name}: the file {str(target)!r} is read-only")
    return target


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once all of it is on the disk, and keeps its permissions."""
    target = path.resolve()
    draft = target.with_name(f"{_draft_prefix(target)}{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # there is no old file, or this file system has no modes
                shutil.copymode(target, draft)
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
