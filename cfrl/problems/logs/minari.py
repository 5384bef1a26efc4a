"""A local Minari dataset with discrete spaces, as a table."""

import itertools
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cfrl.errors import require_extra
from cfrl.problems.logs.columns import Names

if TYPE_CHECKING:
    import pandas as pd

MAX_COMBINATIONS = 2**16  # of the parts of a space; beyond it, only those that occur are numbered


def is_minari(source: object) -> bool:
    """Return whether `source` is a dataset, or the path of its folder."""
    if isinstance(source, Path):
        return any(os.path.isfile(folder / "metadata.json") for folder in (source, source / "data"))
    return "minari" in sys.modules and isinstance(source, sys.modules["minari"].MinariDataset)


def from_minari(source: Any) -> tuple[str, "pd.DataFrame", Names, Any, Any]:
    """Return a dataset's name, its steps, their columns, and its states and actions for `read_log`."""
    import pandas as pd

    dataset = _open(source) if isinstance(source, Path) else source
    name = str(dataset.id)
    states = _ranges(name, "observation", dataset.observation_space)
    actions = _ranges(name, "action", dataset.action_space)
    names = {
        role: [role] if len(parts) == 1 else [f"{role}_{part}" for part in range(len(parts))]
        for role, parts in (("state", states), ("action", actions), ("next_state", states))
    }
    header = [*itertools.chain(*names.values()), "reward", "terminated", "truncated", "episode"]
    episodes = []
    for number, episode in enumerate(dataset.iterate_episodes()):
        seen = _columns(dataset.observation_space, episode.observations)
        episodes.append(
            [
                *(part[:-1] for part in seen),
                *_columns(dataset.action_space, episode.actions),
                *(part[1:] for part in seen),
                *map(np.ravel, (episode.rewards, episode.terminations, episode.truncations)),
                np.full(len(episode), number),
            ]
        )
    if not episodes:
        raise ValueError(f"{name} has no episodes")
    frame = pd.DataFrame(dict(zip(header, map(np.concatenate, zip(*episodes, strict=True)), strict=True)))
    return name, frame, names, _labels(states), _labels(actions)


def _open(folder: Path) -> Any:
    require_extra("logs", "minari", "h5py")
    import minari

    data = folder if (folder / "metadata.json").is_file() else folder / "data"
    try:
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(data)
        # Without them Minari would import and run whatever environment the file names.
        if not {"observation_space", "action_space"} <= set(metadata):
            raise ValueError("its metadata does not state its spaces")
        return minari.MinariDataset(data)
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{folder} cannot be read as a Minari dataset: {error!r}") from None


def _ranges(name: str, kind: str, space: Any) -> list[range]:
    """Return the values of each part of a space."""
    if isinstance(space, spaces.Discrete):
        return [range(int(space.start), int(space.start + space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return [range(start, start + n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [values for part in parts for values in _ranges(name, kind, part)]
    raise ValueError(
        f"the {kind} space of {name} has a {type(space).__name__}, but a table needs a discrete one"
    )


def _columns(space: Any, values: Any) -> list[NDArray[Any]]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return [column for key in keys for column in _columns(space[key], values[key])]
    return list(np.reshape(values, (len(values), -1)).T)


def _labels(parts: list[range]) -> Any:
    if len(parts) == 1 and parts[0].start == 0:
        return len(parts[0])
    return list(itertools.product(*parts)) if math.prod(map(len, parts)) <= MAX_COMBINATIONS else None
