"""A member's model on disk: an archive of its weights by name, with the settings in the header."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from cfrl.io.archive import Arrays, read_archive, write_archive
from cfrl.io.files import PathLike, check_destination, check_path
from cfrl.vertical.learning.networks import Trainer
from cfrl.vertical.settings import Settings

VERSION = 1


def write_model(
    path: PathLike, kind: str, settings: Settings, header: Mapping[str, Any], model: nn.Module
) -> None:
    """Write the weights and buffers of `model`."""
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    described = {**header, "settings": dataclasses.asdict(settings)}
    write_archive(check_destination("path", path), kind, VERSION, described, arrays)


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
