"""Models on disk: for each member an archive of its weights by name, with the settings in the header."""

import dataclasses
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cfrl.arguments import check_number
from cfrl.errors import fault_in
from cfrl.io import upgrade_vertical as upgrade
from cfrl.io.archive import Arrays, read_archive, write_archive
from cfrl.io.files import PathLike, check_destination, check_path, exclusive, make_folder, sync_folder
from cfrl.vertical.learning.networks import Trainer
from cfrl.vertical.settings import Settings

VERSION = 2
COORDINATOR_FILE = "coordinator.npz"
_UNFINISHED, _FINISHED = ".saving", ".saved"


def write_model(
    path: PathLike, kind: str, trainer: Trainer[Any], header: Mapping[str, Any], arrays: Arrays
) -> None:
    """Write a member's file, with the settings and the reward scale of its `trainer` added to the header."""
    added = {"settings": dataclasses.asdict(trainer.settings), "reward_scale": trainer.reward_scale}
    write_archive(check_destination("path", path), kind, VERSION, {**header, **added}, arrays)


def stamp_after(loaded: str, updates: int) -> str:
    """Return a name for a save on which members agree unasked, given the save that they came from."""
    return f"{loaded}+{updates}" if updates else loaded


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[tuple[Settings, dict[str, Any], Arrays]]:
    """Yield a file's settings, header and arrays. Whatever the block finds wrong with them names the file."""
    header, arrays = read_archive(check_path("path", path), kind, VERSION)
    try:
        upgrade.vertical_model(header, arrays)
        if header["reward_scale"] is not None:
            check_number("reward_scale", header["reward_scale"], 0)
        yield Settings(**header["settings"]), header, arrays
    except (AssertionError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be loaded: {fault_in(error)}") from None


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files then replace those of `folder`: all of them, or none.

    One rename marks them as finished. From then on `newest` finds each, wherever a kill may have left it.
    """
    make_folder(folder)
    check_destination("folder", folder / COORDINATOR_FILE)
    with exclusive("the federation in", folder / COORDINATOR_FILE):
        _move_in(folder)
        shutil.rmtree(drafts := folder / _UNFINISHED, ignore_errors=True)
        make_folder(drafts)
        try:
            yield drafts
            for draft in drafts.iterdir():
                if check_destination("folder", folder / draft.name).exists():
                    shutil.copymode(folder / draft.name, draft)
            drafts.rename(folder / _FINISHED)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)
        sync_folder(folder)
        _move_in(folder)


def newest(folder: Path, name: str) -> Path:
    """Return the file `name` of the last save that finished."""
    return waiting if (waiting := folder / _FINISHED / name).exists() else folder / name


def _move_in(folder: Path) -> None:
    if (finished := folder / _FINISHED).is_dir():
        for file in sorted(finished.iterdir()):
            file.replace(folder / file.name)
        sync_folder(folder)
        finished.rmdir()
