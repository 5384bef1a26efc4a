"""What a user gives for an agent of their own learner: an environment, or anything else."""

import os
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from cfrl.errors import printable
from cfrl.problems.cloning import reseeded_copy
from cfrl.problems.discount import stated_by
from cfrl.problems.envs.continuous import autoreset_mode, time_limit_of, without_processes
from cfrl.problems.names import make_environment

Act = Callable[[Any], Any]  # from one observation to its action


@dataclass(frozen=True, eq=False)
class Given:
    """The library looks into `source` only if it is an environment. A `registered` one came as an id."""

    source: Any
    name: str
    registered: bool = False

    @property
    def reason(self) -> str:
        """Why there is no model."""
        return f"{self.name} was given to a learner of your own, and has no known model"

    @property
    def is_environment(self) -> bool:
        """Whether it is one of Gymnasium's, single or vector."""
        return isinstance(self.source, gymnasium.Env | VectorEnv)

    @property
    def discount(self) -> float | None:
        """γ, if an environment states one."""
        return stated_by(self.source, self.name) if self.is_environment else None

    @property
    def time_limit(self) -> int | None:
        """The step at which episodes are truncated, if the environment tells."""
        return time_limit_of(self.source)

    @cached_property
    def can_be_copied(self) -> bool:
        """Whether it is an environment of which there can be more."""
        if self.registered or not self.is_environment:
            return self.registered
        try:
            reseeded_copy(without_processes(self.source), np.random.default_rng(0))
        except Exception:  # whatever a lock, a socket or a window raises
            return False
        return True

    def maker(self, seed: int) -> Callable[[], Any]:
        """Return a function that gives an `instance` each time."""
        return partial(self.instance, np.random.default_rng(seed))

    def instance(self, rng: np.random.Generator) -> Any:
        """Return a new environment, which leaves the user's undisturbed; or else the source itself."""
        if self.registered:
            return gymnasium.make(self.source.spec, disable_env_checker=True)
        return reseeded_copy(without_processes(self.source), rng) if self.can_be_copied else self.source


def lists_agents(env: object) -> bool:
    """Return whether `env` has an entry for each agent. A tuple such as (X, y) is one agent's data."""
    if isinstance(env, tuple):
        return all(
            isinstance(one, gymnasium.Env | VectorEnv) or (isinstance(one, str) and _is_id(one))
            for one in env
        )
    return isinstance(env, list)


def as_given(source: Any, env_kwargs: Mapping[str, Any]) -> Given:
    """Make the environment that an id stands for, and take anything else as it is."""
    if isinstance(source, Given):
        return source
    if isinstance(source, str) and _is_id(source):
        env = make_environment(source, env_kwargs)
        return Given(env, env.spec.id if env.spec else source, registered=True)
    if env_kwargs:
        raise ValueError(f"env_kwargs apply only to an id, and {reprlib.repr(source)} is none")
    if isinstance(source, str | os.PathLike):
        return Given(source, printable(os.path.basename(source)))
    core = source.unwrapped if isinstance(source, gymnasium.Env | VectorEnv) else source
    spec = core.spec if isinstance(core, gymnasium.Env | VectorEnv) else None
    return Given(source, spec.id if spec else type(core).__name__)


def _is_id(text: str) -> bool:
    """A mistyped id counts too, so that it gets an id's error. A file's name does not."""
    if any(text in (spec.id, spec.name) for spec in gymnasium.registry.values()):
        return True
    return re.fullmatch(r"[\w.:/-]+-v\d+", text) is not None and not os.path.exists(text)


def play_by(act: Act, env: Any, episodes: int, limit: int, gamma: float, rng: np.random.Generator) -> Any:
    """Play so many episodes. Return their returns, their lengths, and whether `limit` cut them short."""
    play = _vector_episodes if isinstance(env, VectorEnv) else _single_episode
    played: list[tuple[float, int, bool]] = []
    while len(played) < episodes:
        played += play(act, env, int(rng.integers(2**31)), limit, gamma)
    return [np.array(column) for column in zip(*played[:episodes], strict=True)]


def _single_episode(
    act: Act, env: Any, seed: int, limit: int, gamma: float
) -> Sequence[tuple[float, int, bool]]:
    observation, _ = env.reset(seed=seed)
    env.action_space.seed(seed)
    total = 0.0
    for step in range(limit):
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total += gamma**step * float(np.sum(reward))
        if terminated or truncated:
            return [(total, step + 1, False)]
    return [(total, limit, True)]


def _vector_episodes(
    act: Act, env: Any, seed: int, limit: int, gamma: float
) -> Iterator[tuple[float, int, bool]]:
    """Play the first episode of each copy."""
    observations, _ = env.reset(seed=seed)
    totals, lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, np.int64)
    playing: NDArray[np.bool_] = np.ones(env.num_envs, np.bool_)
    resets_itself = autoreset_mode(env, type(env.unwrapped).__name__) is not AutoresetMode.DISABLED
    for step in range(limit):
        actions = [act(observation) for observation in iterate(env.observation_space, observations)]
        batch: Any = create_empty_array(env.single_action_space, env.num_envs)
        observations, rewards, terminated, truncated, _ = env.step(
            concatenate(env.single_action_space, actions, batch)
        )
        totals += gamma**step * playing * rewards
        lengths += playing
        ended = np.logical_or(terminated, truncated)
        playing &= ~ended
        if not playing.any():
            break
        if ended.any() and not resets_itself:
            observations, _ = env.reset(options={"reset_mask": ended})
    return zip(totals.tolist(), lengths.tolist(), playing.tolist(), strict=True)
