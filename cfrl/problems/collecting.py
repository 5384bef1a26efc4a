"""Recording a policy's episodes as a log."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_integer
from cfrl.arrays import Numbers
from cfrl.machine import check_memory
from cfrl.problems.collecting_vectors import collect_measured
from cfrl.problems.envs.continuous import Continuous, time_limit_of
from cfrl.problems.envs.episodes import LONGEST_EPISODE, Step, Trajectory, drawing_from
from cfrl.problems.envs.model_free import Episodic, Simulator
from cfrl.problems.given import Given
from cfrl.problems.logs.labels import Labels
from cfrl.problems.logs.log import Log
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.policies import action_probabilities
from cfrl.problems.problem import as_problem
from cython_ext.logs import Player

BLOCK = 2**16  # steps drawn at once
BYTES_A_STEP = 64

STEP = np.dtype(list(zip(Step._fields, ["i4", "i4", "f8", "i4", "?", "?"], strict=False)))


def collect(
    env: Any,
    policy: Any = None,
    episodes: int = 1000,
    seed: int | None = None,
    *,
    max_steps: int | None = None,
) -> Log:
    """Play episodes, and return them as a log that knows the problem's states and actions.

    Parameters
    ----------
    env : environment, id, MDP, path or simulator
        One site's problem.
    policy : Result, (S,) actions or (S, A) probabilities, optional
        By default every feasible action is equally likely. For Box observations, which become measurements,
        it is a result, or a function from an observation to an action or to the actions' probabilities.
    episodes, seed : int
        How many episodes, and what makes them repeatable.
    max_steps : int, optional
        Episodes are truncated here, or at the problem's own limit if that is lower. By default the problem's
        limit, or 1,000 if it has none.
    """
    episodes = check_integer("episodes", episodes, 1, 2**31 - 1)
    limit = None if max_steps is None else check_integer("max_steps", max_steps, 1, 2**62)
    rng = np.random.default_rng(None if seed is None else check_integer("seed", seed, 0))
    problem = as_problem(env)
    world = problem.worlds[0]
    assert not isinstance(world, Given)
    if isinstance(world, Log):
        raise ValueError(f"env: {world.name} is a log already, and cannot be played")
    if len(problem.worlds) > 1:
        raise ValueError("env must be one site's problem, not a list; collect a log from each")
    check_memory({f"episodes={episodes:,}": BYTES_A_STEP * episodes})
    if isinstance(world, Continuous):
        return collect_measured(world, policy, episodes, limit or world.time_limit or LONGEST_EPISODE, rng)
    chances = action_probabilities(policy, problem.feasible)
    if isinstance(world, FiniteMDP):
        own = world.max_steps
        limit = min(limit or 2**62, own) if own else limit or LONGEST_EPISODE
        blocks = _from_model(world, chances, episodes, limit, rng)
    else:
        own = time_limit_of(world.env)
        blocks = _from_steps(world, chances, episodes, limit or own or LONGEST_EPISODE, rng)

    kept = []
    for block in blocks:
        kept.append(block)
        if len(kept) % 64 == 0:
            check_memory({f"episodes={episodes:,}": BYTES_A_STEP * sum(len(block[0]) for block in kept)})
    state, action, reward, next_state, terminated, over = map(np.concatenate, zip(*kept, strict=True))
    first = np.roll(over, 1)
    return Log(
        name=world.name,
        _state_labels=Labels(range(world.states), ("state",)),
        _action_labels=Labels(range(world.actions), ("action",)),
        state=state,
        action=action,
        reward=reward,
        next_state=next_state,
        terminated=terminated,
        _first=first,
        _episode=first.cumsum(dtype=np.int32) - np.int32(1),
        feasible=None if problem.feasible.all() else problem.feasible,
    )


def _from_model(
    model: FiniteMDP, policy: Numbers, episodes: int, limit: int, rng: np.random.Generator
) -> Iterator[list[NDArray[Any]]]:
    player = Player(model, policy, limit)
    while episodes:
        pair, outcome, over = player.play(rng.random((min(BLOCK, 64 + 16 * episodes * limit), 3)), episodes)
        state, action = np.divmod(pair.astype(np.int32), np.int32(model.actions))
        reward = model.reward[outcome]
        if model.noise_std and model.noisy.any():
            clip = np.inf if model.noise_clip is None else model.noise_clip
            reward += rng.normal(0, model.noise_std, len(pair)).clip(-clip, clip) * model.noisy[state]
        yield [state, action, reward, model.next_state[outcome], model.terminated[outcome], over]
        episodes -= int(np.count_nonzero(over))


def _from_steps(
    world: Simulator | Episodic, policy: Numbers, episodes: int, limit: int, rng: np.random.Generator
) -> Iterator[list[NDArray[Any]]]:
    trajectory, choose = Trajectory.of(world, rng), drawing_from(policy, rng)
    for _ in range(episodes):
        steps = np.fromiter(
            (step[: len(STEP.names or ())] for step in islice(trajectory.episode(choose), limit)), STEP
        )
        steps["over"][-1] = True
        yield [steps[name] for name in STEP.names or ()]
