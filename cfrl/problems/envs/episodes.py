"""Playing a finite world step by step. Worlds whose observations are vectors are played in batches."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.envs.model_free import Allowed, Episodic, Simulator
from cfrl.problems.mdp.published import start_distribution

LONGEST_EPISODE = 1000  # steps, in a world that states no time limit
Choose = Callable[[int, Allowed], int]  # from a state and the actions allowed there, to an action


class Step(NamedTuple):
    """One transition. The episode is `over` if the step terminated or truncated it."""

    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool
    over: bool
    next_allowed: Allowed


class Trajectory:
    """One episode after another. `seeds` gives each one's seed; with None the environment's draws go on."""

    def __init__(self, world: "Episodic | _Sampled", seeds: Callable[[], int | None]) -> None:
        self._world, self._seeds = world, seeds
        self._position: tuple[int, Allowed] | None = None

    @classmethod
    def of(cls, world: Episodic | Simulator, rng: np.random.Generator) -> Self:
        """Return a trajectory in the world itself, which `rng` makes repeatable."""
        if isinstance(world, Simulator):
            return cls(_Sampled(world, rng), lambda: None)
        return cls(world, lambda: int(rng.integers(2**32)))

    def begin(self) -> tuple[int, Allowed]:
        """Break off the present episode, and begin another."""
        self._position = self._world.reset(self._seeds())
        return self._position

    def break_off(self) -> None:
        """Let the next step begin another episode."""
        self._position = None

    def steps(self, choose: Choose) -> Iterator[Step]:
        """Yield steps without end. A later call goes on from the last step that was taken."""
        while True:
            state, allowed = self._position or self.begin()
            action = choose(state, allowed)
            next_state, reward, terminated, truncated, allowed = self._world.step(action)
            over = terminated or truncated
            self._position = None if over else (next_state, allowed)
            yield Step(state, action, reward, next_state, terminated, over, allowed)

    def episode(self, choose: Choose) -> Iterator[Step]:
        """Yield the steps of a new episode."""
        self.begin()
        for step in self.steps(choose):
            yield step
            if step.over:
                return


def best_of(preferences: NDArray[Any]) -> Choose:
    """Return the choice of the allowed action that is highest in an (S, A) table."""
    best: list[int] = preferences.argmax(axis=1).tolist()

    def choose(state: int, allowed: Allowed) -> int:
        if allowed is None or allowed[best[state]]:
            return best[state]
        candidates = np.flatnonzero(allowed)
        return int(candidates[preferences[state, candidates].argmax()])

    return choose


def drawing_from(chances: NDArray[np.float64], rng: np.random.Generator) -> Choose:
    """Return the choice by (S, A) probabilities. Where a mask bars all likely actions, any other will do."""
    running = chances.cumsum(axis=1)
    running /= running[:, -1:]

    def choose(state: int, allowed: Allowed) -> int:
        sums = running[state]
        if allowed is not None:
            weights = chances[state] * allowed
            sums = (weights if weights.any() else allowed).cumsum(dtype=np.float64)
            sums /= sums[-1]
        return int(sums.searchsorted(rng.random(), side="right"))

    return choose


class _Sampled:
    """Plays a simulator with one call for each step: the draws within a call need not be independent."""

    def __init__(self, world: Simulator, rng: np.random.Generator) -> None:
        self._world, self._rng, self._state = world, rng, 0
        self._start = start_distribution(world.env, world.encodings[0])

    def reset(self, seed: int | None) -> tuple[int, Allowed]:
        self._state = int(self._rng.choice(self._world.states, p=self._start))
        return self._state, None

    def step(self, action: int) -> tuple[int, float, bool, bool, Allowed]:
        drawn = self._world.sample(self._rng)
        self._state, reward, terminated = (table[self._state, action].item() for table in drawn)
        return self._state, reward, terminated, False, None
