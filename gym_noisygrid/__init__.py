"""Noisy gridworlds for Gymnasium. Importing this package registers their ids."""

import gymnasium

from gym_noisygrid.env import NoisyGridEnv
from gym_noisygrid.layouts import MAPS as _MAPS
from gym_noisygrid.mazes import generate_maze

__all__ = ["NoisyGridEnv", "generate_maze"]


def _register(env_id: str, **kwargs: list[str]) -> None:
    # Any wrapper would hide `sample_all`, so none is asked for: the environment
    # itself checks the order of calls and counts the steps.
    gymnasium.register(
        env_id,
        entry_point="gym_noisygrid.env:NoisyGridEnv",
        vector_entry_point="gym_noisygrid.vector_env:NoisyGridVectorEnv",
        order_enforce=False,
        disable_env_checker=True,
        kwargs=kwargs,
    )


_register("NoisyGrid-v0")
for _name, _rows in _MAPS.items():
    _register(f"NoisyGrid-{_name}-v0", layout=list(_rows))
