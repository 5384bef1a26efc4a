"""An environment whose observations are vectors: what it looks like, and how to get more of it."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from cfrl.arrays import Floats
from cfrl.policies.vector_spaces import VectorSpaces
from cfrl.problems.cloning import reseeded_copy
from cfrl.problems.envs.model_free import Episodic, space_of


@dataclass(frozen=True, eq=False)
class Continuous(Episodic):
    """An environment whose observations are flattened to vectors. It is played through `Copies`.

    `states` and `actions` are the `inputs` and `outputs` of its `spaces`. `registered` says that `env` is
    just what its id makes.
    """

    spaces: VectorSpaces = field(kw_only=True)
    registered: bool = field(default=False, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an observation: its Box's, or else that of the flat vector."""
        space = self.spaces.observation_space
        return space.shape if isinstance(space, spaces.Box) else (self.states,)

    @property
    def bounds(self) -> Floats:
        """The lows and highs of a flat observation, (2, states), infinite where it has none."""
        return self.spaces.bounds

    @property
    def copies(self) -> int | None:
        """The copies in a user's own vector environment."""
        return self.env.num_envs if isinstance(self.env, VectorEnv) else None

    @cached_property
    def time_limit(self) -> int | None:
        """The step at which episodes are truncated, if the environment tells."""
        return time_limit_of(self.env)

    def vectorised(self, count: int, rng: np.random.Generator) -> Any:
        """Return a vector environment of this world, or None if none is known to behave as `env` does."""
        if isinstance(self.env, VectorEnv):
            return self.single(rng)
        if not self.registered or self.env.spec.vector_entry_point is None:
            return None
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*AutoresetMode")
                vector = gymnasium.make_vec(self.env.spec, count, "vector_entry_point")
        except (TypeError, gymnasium.error.Error):  # it lacks one of the single one's arguments or wrappers
            return None
        return None if _declared_mode(vector) is None else vector

    def single(self, rng: np.random.Generator) -> Any:
        """Return one more of `env`, which leaves the user's own undisturbed."""
        if self.registered:
            return gymnasium.make(self.env.spec, disable_env_checker=True)
        try:
            return reseeded_copy(without_processes(self.env), rng)
        except Exception as error:  # whatever a lock, a socket or a window raises
            raise ValueError(
                f"each agent plays several copies of {self.name}, which cannot be copied ({error}); "
                "register it with gymnasium.register, and give its id as env"
            ) from error


def time_limit_of(env: Any) -> int | None:
    """Return the step at which an environment's spec, or its wrapper TimeLimit, truncates episodes."""
    for layer in _layers(env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            return int(layer._max_episode_steps)
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def without_processes(env: Any) -> Any:
    """Return `env`, with a loop in place of an AsyncVectorEnv, whose pipes a copy would close."""
    if not isinstance(getattr(env, "unwrapped", None), AsyncVectorEnv):
        return env
    if isinstance(env, AsyncVectorEnv):
        makers = [partial(copy.deepcopy, make()) for make in env.env_fns]  # they may all give one object
        return SyncVectorEnv(makers, autoreset_mode=env.autoreset_mode)
    wrapper = copy.copy(env)
    wrapper.env = without_processes(env.env)
    return wrapper


def from_box(env: Any, name: str) -> Continuous:
    """Describe an environment whose observations are to be learnt as vectors, or say why they cannot be."""
    vectors = VectorSpaces(
        space_of(env, name, "observation_space"), space_of(env, name, "action_space"), name
    )
    if not all(callable(getattr(env, method, None)) for method in ("reset", "step")):
        raise TypeError(f"{name} must have reset and step")
    refuse_running_statistics(env, name)
    if isinstance(env, VectorEnv):
        autoreset_mode(env, name)
    if vectors.continuous:
        reason = f'the action_space of {name} is continuous, so it has no Q-table; use algorithm="ppo"'
    else:
        reason = (
            f"the observation_space of {name} is continuous, or too large for a Q-table; learn it with "
            'algorithm="linear", "deep" or "ppo", or map it to states with the wrapper TransformObservation'
        )
    return Continuous(env, name, vectors.inputs, vectors.outputs, reason, spaces=vectors)


def autoreset_mode(env: Any, name: str) -> AutoresetMode:
    """Return when a vector environment begins a new episode. A wrong guess would spoil all learning."""
    mode = _declared_mode(env)
    if mode is None:
        raise ValueError(
            f"the vector environment {name} does not say when it begins a new episode; set its "
            'metadata["autoreset_mode"] to gymnasium.vector.AutoresetMode.NEXT_STEP, SAME_STEP or DISABLED'
        )
    return AutoresetMode(mode)


def _declared_mode(env: Any) -> Any:
    # The instance comes first: Gymnasium 1.1 to 1.3 share one `metadata` among vector environments.
    if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return env.unwrapped.autoreset_mode
    return env.metadata.get("autoreset_mode")


def refuse_running_statistics(env: Any, name: str) -> None:
    """Refuse a wrapper that rescales by what it has seen so far, unless it is frozen.

    Each copy would keep statistics of its own, and the result none, so the policy would not earn what the
    run reports.
    """
    for layer in _layers(env):
        if getattr(type(layer), "update_running_mean", None) is not None and layer.update_running_mean:
            raise ValueError(
                f"{name} is wrapped in {type(layer).__name__}, whose running statistics would differ among "
                "the agents and be missing from the result; remove it (the built-in algorithms scale "
                "observations and rewards themselves), or set its update_running_mean to False"
            )


def _layers(env: Any) -> Iterator[Any]:
    """Yield an environment's wrappers and its core, and then those of the environments in a vector."""
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from _layers(env.env)
    elif isinstance(env, SyncVectorEnv):
        for single in env.envs:
            yield from _layers(single)
    elif isinstance(env, AsyncVectorEnv):
        yield from _layers(env.env_fns[0]())
