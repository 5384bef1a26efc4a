"""An agent's one long trajectory, which goes on from round to round: in a model, or in a live environment."""

from abc import ABC, abstractmethod
from itertools import islice
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.fedasynq.barred import SeenMasks
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems import Episodic, FiniteMDP, Log, Simulator, World
from cfrl.problems.cloning import reseeded_copy
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.episodes import Trajectory
from cfrl.problems.envs.model_free import Allowed, watching_global_generators
from cfrl.problems.given import Given
from cfrl.streams import SAMPLING
from cfrl.weak import made_once
from cython_ext.trajectories import QLearning, Transitions

_OVER = -1  # in place of a state: the next step begins an episode
_NO_ROUND = 2**64 - 1  # its stream is free to seed an environment


class TrajectorySampler(ABC):
    """Where an agent is in its world."""

    @abstractmethod
    def play(self, learning: QLearning, steps: int) -> None:
        """Act and learn for some steps, through as many episodes as that takes."""

    def barred(self) -> NDArray[np.bool_] | None:
        """Return the pairs that the environment's masks have barred at every visit, if it has masks."""
        return None

    @abstractmethod
    def state(self) -> Arrays:
        """Return the place in the episode; or raise a ValueError that says why it cannot be saved."""

    @abstractmethod
    def restore(self, state: Arrays) -> None:
        """Undo `state`."""


def make_sampler(world: World, setup: Setup, agent: int) -> TrajectorySampler:
    """Return an agent's sampler, before its first episode."""
    assert not isinstance(world, Log | Given)
    return ModelSampler(world) if isinstance(world, FiniteMDP) else LiveSampler(world, setup, agent)


def check_playable(world: World) -> None:
    """Refuse a world that has no episodes."""
    if isinstance(world, FiniteMDP):
        return
    if isinstance(world, Log | Continuous | Given):
        raise ValueError(world.reason)
    for method in ("step", "reset"):
        found = getattr(type(getattr(world.env, "unwrapped", world.env)), method, None)
        if not callable(getattr(world.env, method, None)) or found is getattr(gymnasium.Env, method):
            raise ValueError(
                f'{world.name} has no {method} of its own, and algorithm="fedasynq" learns from episodes; '
                'add one, or learn from a sample_all with algorithm="compfedrl"'
            )


@made_once
def transitions_of(mdp: FiniteMDP) -> Transitions:
    """Return the kernel's form of a model."""
    return Transitions(mdp)


class ModelSampler(TrajectorySampler):
    """Plays a known MDP, in the kernel."""

    def __init__(self, mdp: FiniteMDP) -> None:
        self._transitions, self._states = transitions_of(mdp), mdp.states
        self._state, self._age = _OVER, 0

    def play(self, learning: QLearning, steps: int) -> None:
        self._state, self._age = learning.walk(self._transitions, self._state, self._age, steps)

    def state(self) -> Arrays:
        return {"position": np.array([self._state, self._age], np.int64)}

    def restore(self, state: Arrays) -> None:
        where, age = saved_array(state, "position", self.state()["position"]).tolist()
        if not (_OVER <= where < self._states and 0 <= age < 2**62):
            raise ValueError(f"position must be a state and a number of steps, got {where} and {age}")
        self._state, self._age = where, age


class LiveSampler(TrajectorySampler):
    """Plays the agent's own copy of an environment or, if the setup is `live`, the environment itself."""

    def __init__(self, world: Episodic | Simulator, setup: Setup, agent: int) -> None:
        rng = setup.streams.generator(SAMPLING, agent, _NO_ROUND)
        self._first_seed = int(rng.integers(2**32))
        self._seed: int | None = self._first_seed
        env = world.env if setup.live else _own_environment(world, setup, agent, rng)
        self._live, self._episodes = setup.live, 0
        self._name = world.name
        played = Episodic(env, world.name, world.states, world.actions, world.reason)
        self._trajectory = Trajectory(played, self._next_seed)
        self._masks = SeenMasks(world.states, world.actions)

    def play(self, learning: QLearning, steps: int) -> None:
        if self._seed is None or self._live:
            return self._play(learning, steps)
        # Apart, since a reset that seeds the generator may leave it just where an earlier run did.
        with watching_global_generators(self._name):
            self._trajectory.begin()
        with watching_global_generators(self._name):
            self._play(learning, steps)

    def barred(self) -> NDArray[np.bool_] | None:
        return self._masks.always_barred()

    def _next_seed(self) -> int | None:
        seed, self._seed = self._seed, None
        self._episodes += 1
        return seed

    def _play(self, learning: QLearning, steps: int) -> None:
        def choose(state: int, allowed: Allowed) -> int:
            self._masks.note(state, allowed)
            return learning.act(state, allowed)

        for step in islice(self._trajectory.steps(choose), steps):
            state, action, reward, next_state, terminated, _, next_allowed = step
            learning.learn(state, action, reward, next_state, terminated, next_allowed)

    def state(self) -> Arrays:
        if not self._live:
            raise self._unsavable()
        return {"episodes": np.array(self._episodes, np.int64)}

    def restore(self, state: Arrays) -> None:
        """Begin a new episode, with a seed that no earlier one had."""
        self._episodes = int(saved_array(state, "episodes", self.state()["episodes"]))
        self._seed = (self._first_seed + self._episodes) % 2**32
        self._trajectory.break_off()

    def _unsavable(self) -> ValueError:
        return ValueError(
            f"the state of {self._name} cannot be saved, since it is a live environment with no known "
            "model; run it without a checkpoint, or build its model with MDP.from_arrays"
        )


def _own_environment(world: Episodic | Simulator, setup: Setup, agent: int, rng: np.random.Generator) -> Any:
    """Return a copy, which leaves the user's undisturbed; or the original, if it allows none and is free."""
    try:
        return reseeded_copy(world.env, rng)
    except Exception as error:  # whatever a lock, a socket or a window raises
        if _players(setup).setdefault(id(world.env), agent) != agent:
            raise ValueError(
                f"each agent needs an environment of its own, and {world.name} cannot be copied ({error}); "
                "give env as a list with a separate one for each agent"
            ) from error
        return world.env


@made_once
def _players(setup: Setup) -> dict[int, int]:
    """Return the agent that plays each of a run's environments that could not be copied, by its id."""
    return {}
