"""The one way to write a file: whole or untouched, on the disk, and by one process at a time."""

import errno
import fcntl
import io
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from cfrl.errors import warn_caller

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
def atomic_write(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once all of it is on the disk, and keeps its permissions.

    A `private` file is its owner's alone, from its first byte. An OSError names `path` and the cause.
    """
    target = path.resolve()
    draft = target.with_name(f"{_prefix(target)}{secrets.token_hex(8)}.part")
    with _writing(path):
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    file = io.BufferedWriter(_Draft(descriptor, path))
    try:
        if not private:
            with suppress(OSError):  # there is no old file, or this file system has no modes
                shutil.copymode(target, draft)
        yield file
        file.flush()
        with _writing(path):
            os.fsync(descriptor)
            file.close()
            draft.replace(target)
            sync_folder(target.parent)
    finally:
        with suppress(OSError):  # what is left in the buffer would fail again, and hide the first error
            file.close()
        draft.unlink(missing_ok=True)


class _Draft(io.FileIO):
    """A file that hides its descriptor: given one, NumPy writes through C and misses a full disk."""

    def __init__(self, descriptor: int, path: Path) -> None:
        super().__init__(descriptor, "wb")
        self._path = path

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")

    def write(self, data: Any, /) -> int:
        with _writing(self._path):
            return super().write(data)


def make_folder(path: Path, *, private: bool = False) -> None:
    """Make a folder and its parents, if they are missing, so that they outlast a power cut."""
    missing = [folder for folder in (path.absolute(), *path.absolute().parents) if not folder.exists()]
    with _writing(path):
        path.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        for folder in missing:
            sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """Put a folder's names on the disk, without which a power cut may undo a rename."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # a folder may be written and not read
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):  # some file systems cannot
            raise
    finally:
        os.close(descriptor)


@contextmanager
def exclusive(name: str, path: Path) -> Iterator[None]:
    """Keep the file `path`, which need not exist, from other holders; or raise a ValueError at once.

    The lock is on a hidden file beside it, since every save replaces `path`. It dies with its process.
    """
    target = path.resolve()
    marker = target.with_name(f"{_prefix(target)}{zlib.adler32(os.fsencode(target.name)):08x}.lock")
    while True:
        with _writing(path):
            lock = marker.open("ab")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ValueError(
                    f"{name} {path} is in use by another run; wait for that to end, or give another path"
                ) from None
            except OSError as error:
                warn_caller(f"{name} {path} cannot be locked ({error.strerror}); let no other run use it")
            if _is_named(lock, marker):  # else its last holder has just removed it
                try:
                    yield
                finally:
                    with suppress(OSError):
                        marker.unlink()
                return


def _is_named(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def remove_drafts(path: Path) -> None:
    """Delete what a process left behind that was killed while it wrote `path`."""
    target = path.resolve()
    for draft in target.parent.glob(f"{_prefix(target)}*.part"):
        draft.unlink(missing_ok=True)


def _prefix(target: Path) -> str:
    return f".{zlib.crc32(os.fsencode(target.name)):08x}-"  # the name itself could be too long to extend


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"{path} cannot be written: {error.strerror or error}") from None
