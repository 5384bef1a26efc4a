"""An environment whose observations are vectors: what it looks like, and how to get more of it."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from cfrl.problems.cloning import reseeded_copy
from cfrl.problems.envs.model_free import Episodic

MAX_SIZE = 1024  # numbers in an observation
MAX_ACTIONS = 2**16
UNBOUNDED = 1e9  # many environments write the largest float32 for a side that has no bound


@dataclass(frozen=True, eq=False)
class Continuous(Episodic):
    """An environment with Box observations and Discrete actions. It is played through `Copies`.

    `states` counts the numbers in an observation. `bounds` is (2, states): the flattened Box's lows and
    highs, infinite where it has none. `registered` says that `env` is just what its id makes.
    """

    shape: tuple[int, ...]
    bounds: NDArray[np.float32]
    registered: bool = False

    @property
    def copies(self) -> int | None:
        """The copies in a user's own vector environment."""
        return self.env.num_envs if isinstance(self.env, VectorEnv) else None

    @property
    def time_limit(self) -> int | None:
        """The step at which episodes are truncated, if the environment's spec tells."""
        return getattr(getattr(self.env, "spec", None), "max_episode_steps", None)

    def vectorised(self, count: int, rng: np.random.Generator) -> Any:
        """Return a vector environment of this world, or None if none is known to behave as `env` does."""
        if isinstance(self.env, VectorEnv):
            return self.single(rng)
        if not self.registered or self.env.spec.vector_entry_point is None:
            return None
        try:
            return gymnasium.make_vec(self.env.spec, count, "vector_entry_point")
        except (TypeError, gymnasium.error.Error):  # it lacks one of the single one's arguments or wrappers
            return None

    def single(self, rng: np.random.Generator) -> Any:
        """Return one more of `env`, which leaves the user's own undisturbed."""
        if self.registered:
            return gymnasium.make(self.env.spec, disable_env_checker=True)
        try:
            return reseeded_copy(_without_processes(self.env), rng)
        except Exception as error:  # whatever a lock, a socket or a window raises
            raise ValueError(
                f"each agent plays several copies of {self.name}, which cannot be copied ({error}); "
                "register it with gymnasium.register, and give its id as env"
            ) from error


def _without_processes(env: Any) -> Any:
    """Return `env`, with a loop in place of an AsyncVectorEnv, whose pipes a copy would close."""
    if not isinstance(getattr(env, "unwrapped", None), AsyncVectorEnv):
        return env
    if isinstance(env, AsyncVectorEnv):
        makers = [partial(copy.deepcopy, make()) for make in env.env_fns]  # they may all give one object
        return SyncVectorEnv(makers, autoreset_mode=env.autoreset_mode)
    wrapper = copy.copy(env)
    wrapper.env = _without_processes(env.env)
    return wrapper


def observes_box(env: Any) -> bool:
    """Return whether an environment, single or vector, has a Box of observations."""
    return isinstance(_space(env, "observation_space"), spaces.Box)


def from_box(env: Any, name: str) -> Continuous:
    """Describe an environment that observes a Box, or say why it cannot be learnt."""
    box, choices = _space(env, "observation_space"), _space(env, "action_space")
    if not isinstance(choices, spaces.Discrete):
        found = "continuous" if isinstance(choices, spaces.Box) else f"a {type(choices).__name__}"
        raise ValueError(
            f"the action_space of {name} is {found}, but Q-learning needs Discrete(n) actions; "
            "offer a few of them with gymnasium.wrappers.TransformAction"
        )
    if choices.start:
        raise ValueError(
            f"the action_space of {name} starts at {choices.start}, but actions must be numbered from 0; "
            "map them with gymnasium.wrappers.TransformAction"
        )
    if choices.n > MAX_ACTIONS:
        raise ValueError(f"{name} may have at most {MAX_ACTIONS:,} actions, got {choices.n:,}")
    if len(box.shape) > 2 or (len(box.shape) == 2 and box.dtype == np.uint8 and box.high.max() == 255):
        raise ValueError(
            f"the observations of {name} are images, of shape {box.shape}, and only vectors can be learnt "
            "from; turn them into a few numbers with gymnasium.wrappers.TransformObservation, "
            "or with FlattenObservation if they are small"
        )
    if not 1 <= box.low.size <= MAX_SIZE:
        raise ValueError(
            f"an observation of {name} must hold between 1 and {MAX_SIZE:,} numbers, got {box.low.size:,}; "
            "reduce an image or a long vector with gymnasium.wrappers.TransformObservation"
        )
    if not all(callable(getattr(env, method, None)) for method in ("reset", "step")):
        raise TypeError(f"{name} must have reset and step")
    ends = np.array([box.low.ravel(), box.high.ravel()], np.float64)
    bounds = np.where(np.abs(ends) < UNBOUNDED, ends, [[-np.inf], [np.inf]]).astype(np.float32)
    reason = (
        f"the observation_space of {name} is continuous, but a Q-table needs Discrete(n); learn it with "
        'algorithm="linear" or algorithm="deep", or map it to states with the wrapper TransformObservation'
    )
    return Continuous(env, name, box.low.size, int(choices.n), reason, box.shape, bounds)


def _space(env: Any, name: str) -> Any:
    return getattr(env, f"single_{name}" if isinstance(env, VectorEnv) else name, None)
