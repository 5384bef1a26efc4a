"""A local Minari dataset with discrete actions, as a table."""

import itertools
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cfrl.errors import require_extra, warn_caller
from cfrl.io.text import MAX_ROWS
from cfrl.machine import check_memory
from cfrl.problems.logs.labels import MAX_MEASUREMENTS
from cfrl.problems.logs.options import ReadingOptions

if TYPE_CHECKING:
    import pandas as pd

MAX_COMBINATIONS = 2**16  # of the parts of a space; beyond it, only those that occur are numbered
_BYTES_PER_CELL = 32
_DAMAGE = (AssertionError, IndexError, KeyError, OSError, RuntimeError, TypeError, ValueError)

Values = range | None  # of one part of a space; None for a measurement


def is_minari(source: object) -> bool:
    """Return whether `source` is a dataset, or the path of its folder."""
    if isinstance(source, Path):
        return any(os.path.isfile(folder / "metadata.json") for folder in (source, source / "data"))
    return "minari" in sys.modules and isinstance(source, sys.modules["minari"].MinariDataset)


def from_minari(source: Any) -> tuple[str, "pd.DataFrame", ReadingOptions]:
    """Return a dataset's name, its steps, and the options with which to read them."""
    import pandas as pd

    dataset = _open(source) if isinstance(source, Path) else source
    name = str(dataset.id)
    states = _parts(name, "observation", dataset.observation_space)
    actions = _parts(name, "action", dataset.action_space)
    names = {
        role: [role] if len(parts) == 1 else [f"{role}_{part}" for part in range(len(parts))]
        for role, parts in (("state", states), ("action", actions), ("next_state", states))
    }
    header = [*itertools.chain(*names.values()), "reward", "terminated", "truncated", "episode"]
    try:
        steps = int(dataset.total_steps)
        if steps > MAX_ROWS:
            raise ValueError(f"it has {steps:,} steps, and the limit is {MAX_ROWS:,}")
        check_memory({f"its {steps:,} steps": steps * len(header) * _BYTES_PER_CELL})
        episodes, dropped = [], 0
        for number, episode in enumerate(dataset.iterate_episodes()):
            columns = _episode_columns(dataset, episode)
            episodes.append([*columns, np.full(len(columns[0]), number)])
            dropped += len(episode.rewards) - len(columns[0])
        if not episodes:
            raise ValueError("it has no episodes")
        frame = pd.DataFrame(dict(zip(header, map(np.concatenate, zip(*episodes, strict=True)), strict=True)))
    except _DAMAGE as error:
        raise ValueError(f"{name} cannot be read as a Minari dataset: {error}") from None
    if dropped:
        warn_caller(f"{name}: dropped the last step of {dropped:,} of its episodes, which has no next state")
    frame["step"] = np.arange(len(frame))
    measurements = [column for column, values in zip(names["state"], states, strict=True) if values is None]
    return name, frame, ReadingOptions(names, _labels(states), _labels(actions), measurements=measurements)


def _episode_columns(dataset: Any, episode: Any) -> list[NDArray[Any]]:
    """Return an episode's states, actions, next states, rewards, terminations and truncations."""
    seen = _columns(dataset.observation_space, episode.observations)
    actions = _columns(dataset.action_space, episode.actions)
    outcomes = list(map(np.ravel, (episode.rewards, episode.terminations, episode.truncations)))
    steps = len(outcomes[0])
    if any(len(column) != steps for column in actions + outcomes) or len(seen[0]) not in (steps, steps + 1):
        raise ValueError(f"episode {episode.id} has {len(seen[0])} observations for {steps} rewards")
    if len(seen[0]) == steps:
        if outcomes[1][-1]:  # a terminal step needs no next state, so any will do
            seen = [np.append(part, part[-1]) for part in seen]
        else:
            steps -= 1
    states, next_states = [part[:steps] for part in seen], [part[1:] for part in seen]
    return [column[:steps] for column in (*states, *actions, *next_states, *outcomes)]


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
    except _DAMAGE as error:
        raise ValueError(f"{folder} cannot be read as a Minari dataset: {error!r}") from None


def _parts(name: str, kind: str, space: Any) -> list[Values]:
    """Return the values of each part of a space."""
    if isinstance(space, spaces.Discrete):
        return [range(int(space.start), int(space.start + space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return [range(start, start + n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [values for part in parts for values in _parts(name, kind, part)]
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    if isinstance(space, spaces.Box) and kind == "observation":
        if (size := math.prod(space.shape)) > MAX_MEASUREMENTS:
            raise ValueError(f"{name} has observations of {size:,} numbers; the limit is {MAX_MEASUREMENTS}")
        return [None] * size
    raise ValueError(f"the {kind} space of {name} has a {type(space).__name__}, but must be discrete")


def _columns(space: Any, values: Any) -> list[NDArray[Any]]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return [column for key in keys for column in _columns(space[key], values[key])]
    return list(np.reshape(values, (len(values), -1)).T)


def _labels(space: list[Values]) -> Any:
    """Return the count or the labels of a space's discrete parts; None if it has none, or too many."""
    parts = [values for values in space if values is not None]
    if len(parts) == 1 and parts[0].start == 0:
        return len(parts[0])
    if not parts or math.prod(map(len, parts)) > MAX_COMBINATIONS:
        return None
    return list(itertools.product(*parts))
