"""A Gymnasium environment, with the columns of its observation split among parties."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from cfrl.arguments import check_choice, check_integer
from cfrl.vertical.worlds.environment import Infos, Observations, Outcome, SharedWorld, make_if_named

Columns = Mapping[str, Iterable[int] | slice]


class Split(SharedWorld):
    """Each party sees some columns of `env`'s observation. One of them acts, and receives the reward.

    Parameters
    ----------
    env
        A Gymnasium environment, or its id, with a one-dimensional Box observation.
    columns
        For each party's name, the indices that it sees: a list, a range or a slice. They may overlap.
    actor
        The party that acts. By default, the first.
    """

    metadata = {"name": "split_v0", "render_modes": []}  # noqa: RUF012

    def __init__(
        self, env: gymnasium.Env[Any, Any] | str, columns: Columns, actor: str | None = None
    ) -> None:
        env = make_if_named(env)
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"columns splits a Gymnasium environment, but env is a {type(env).__name__}")
        space = env.observation_space
        if not isinstance(space, spaces.Box) or len(space.shape) != 1:
            raise TypeError(
                f"env must observe a one-dimensional Box, got {space}; "
                "gymnasium.wrappers.FlattenObservation makes one"
            )
        if not isinstance(columns, Mapping) or not columns or not all(isinstance(n, str) for n in columns):
            raise TypeError(f"columns must be a dict such as {{'a': [0, 1], 'b': [2]}}, got {columns!r}")
        self.env = env
        self.actor = next(iter(columns)) if actor is None else check_choice("actor", actor, columns)
        self._columns = {name: _indices(name, chosen, space.shape[0]) for name, chosen in columns.items()}
        seen = {
            name: spaces.Box(space.low[chosen], space.high[chosen], dtype=space.low.dtype.type)
            for name, chosen in self._columns.items()
        }
        super().__init__(seen, {self.actor: env.action_space})

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        self._begin(seed)
        return self._share(*self.env.reset(seed=seed, options=options))

    def step(self, actions: Mapping[str, Any]) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(self._action(actions, self.actor))
        seen, infos = self._share(observation, info)
        return self._outcome(seen, {self.actor: float(reward)}, bool(terminated), bool(truncated), infos)

    def close(self) -> None:
        self.env.close()

    def _share(self, observation: Any, info: dict[str, Any]) -> tuple[Observations, Infos]:
        seen = {name: np.asarray(observation)[chosen] for name, chosen in self._columns.items()}
        return seen, {name: info if name == self.actor else {} for name in seen}


def _indices(name: str, chosen: Iterable[int] | slice, size: int) -> list[int]:
    if isinstance(chosen, slice):
        chosen = range(size)[chosen]
    if not isinstance(chosen, Iterable):
        raise TypeError(f"columns[{name!r}] must be a list of indices or a slice, got {chosen!r}")
    indices = [check_integer(f"a column of {name!r}", index, -size, size - 1) for index in chosen]
    if not indices:
        raise ValueError(f"columns[{name!r}] is empty")
    return indices
