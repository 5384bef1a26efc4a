"""Models on disk: for each member an archive of its weights by name, with the settings in the header."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from cfrl.io.archive import Arrays, read_archive, write_archive
from cfrl.io.files import PathLike, check_destination, check_path, exclusive, make_folder, sync_folder
from cfrl.vertical.learning.networks import Trainer
from cfrl.vertical.settings import Settings

VERSION = 1
COORDINATOR_FILE = "coordinator.npz"
_UNFINISHED, _FINISHED = ".saving", ".saved"


def write_model(
    path: PathLike, kind: str, settings: Settings, header: Mapping[str, Any], model: nn.Module
) -> None:
    """Write the weights and buffers of `model`."""
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    described = {**header, "settings": settings._stored()}
    write_archive(check_destination("path", path), kind, VERSION, described, arrays)


def stamp_after(loaded: str, updates: int) -> str:
    """Return a name for a save on which members agree unasked, given the save that they came from."""
    return f"{loaded}+{updates}" if updates else loaded


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[tuple[Settings, dict[str, Any], Arrays]]:
    """Yield a file's settings, header and arrays. Whatever the block finds wrong with them names the file."""
    header, arrays = read_archive(check_path("path", path), kind, VERSION)
    try:
        yield Settings(**header["settings"]), header, arrays
    except KeyError as error:
        raise ValueError(f"{path} cannot be loaded: it has no {error}") from None
    except (AssertionError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from None


def stored_settings(path: PathLike, kind: str) -> Settings:
    """Return the settings in a member's file."""
    with reading(path, kind) as (settings, *_):
        return settings


def restore(trainer: Trainer[Any], arrays: Arrays) -> None:
    """Put `arrays` into a trainer's network and its target copy."""
    wanted = {name: tuple(tensor.shape) for name, tensor in trainer.online.state_dict().items()}
    found = {name: array.shape for name, array in arrays.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise ValueError(
                f"{name} has shape {found.get(name)} in the file and {wanted.get(name)} in the model"
            )
        if np.isnan(arrays[name]).any():
            raise ValueError(f"{name} holds NaN")
    state = {name: torch.tensor(array) for name, array in arrays.items()}
    trainer.online.load_state_dict(state)
    trainer.target.load_state_dict(state)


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
