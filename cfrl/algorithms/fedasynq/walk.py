"""What a short walk at random shows of a world's rewards. FedAsynQ's defaults follow from it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.fedasynq.behaviour import Behaviours
from cfrl.problems import Episodic, FiniteMDP, Simulator, World
from cfrl.problems.cloning import reseeded_copy
from cfrl.problems.envs.episodes import Trajectory
from cfrl.problems.envs.model_free import Allowed
from cfrl.problems.spec import RewardSurvey
from cython_ext.trajectories import QLearning, Transitions

_STEPS = 2000
_FEWEST_REPEATS = 4
_FREQUENT = 20  # times in a walk
_CLEARLY = 4  # standard errors
_TERMINATED = -1  # in place of the next state


def survey_rewards(worlds: Sequence[World], has_models: bool) -> RewardSurvey:
    """Walk in each world, with a fixed seed. An environment that cannot be copied shows nothing."""
    walks = [_walk(world) for world in worlds]
    return RewardSurvey(max(map(_reward_noise, walks)), has_models, any(map(_pays_to_stay, walks)))


def _pays_to_stay(walk: NDArray[np.float64]) -> bool:
    """Return whether a frequent step that leaves the state as it is has a mean reward clearly above 0."""
    return any(
        drawn.mean() > _CLEARLY * drawn.std() / np.sqrt(len(drawn))
        for (state, _, next_state), drawn in _rewards(walk).items()
        if state == next_state and len(drawn) >= _FREQUENT
    )


def _reward_noise(walk: NDArray[np.float64]) -> float:
    """Return the variance of a typical transition's reward, as a share of the mean squared reward.

    Steps that terminate do not count, since no policy can collect their noise twice.
    """
    repeated = [drawn for drawn in _rewards(walk).values() if len(drawn) >= _FEWEST_REPEATS]
    if not repeated or not (variance := np.median([(drawn - drawn[0]).var(ddof=1) for drawn in repeated])):
        return 0.0
    return float(f"{min(variance / np.square(np.concatenate(repeated)).mean(), 1):.1g}")


def _rewards(walk: NDArray[np.float64]) -> dict[tuple[float, float, float], NDArray[np.float64]]:
    """Return the rewards of each state, action and next state, leaving out the steps that terminate."""
    rewards = defaultdict(list)
    for state, action, reward, next_state in walk.tolist():
        if next_state != _TERMINATED:
            rewards[state, action, next_state].append(reward)
    return {transition: np.array(drawn) for transition, drawn in rewards.items()}


def _walk(world: World) -> NDArray[np.float64]:
    """Return a row for each step: its state, action, reward and next state."""
    if isinstance(world, FiniteMDP):
        uniform = Behaviours("uniform", world.feasible).cumulative(0)
        walker = QLearning(np.zeros(uniform.shape, np.float32), uniform, 1.0, 0.0, 0.0, (1, 2))
        walker.walk(Transitions(world), _TERMINATED, 0, _STEPS, log := np.zeros((_STEPS, 4)))
        return log
    if isinstance(world, Episodic | Simulator):
        with suppress(Exception):  # the run itself will say what is wrong with it
            return _walk_a_copy(world)
    return np.zeros((0, 4))


def _walk_a_copy(world: Episodic | Simulator) -> NDArray[np.float64]:
    rng, seeds = np.random.default_rng(0), iter([0])
    copy = Episodic(reseeded_copy(world.env, rng), world.name, world.states, world.actions, world.reason)

    def choose(state: int, allowed: Allowed) -> int:
        return int(rng.integers(world.actions) if allowed is None else rng.choice(np.flatnonzero(allowed)))

    steps = islice(Trajectory(copy, lambda: next(seeds, None)).steps(choose), _STEPS)
    return np.array(
        [
            (state, action, reward, _TERMINATED if terminated else next_state)
            for state, action, reward, next_state, terminated, *_ in steps
        ]
    )
