"""Recording episodes with Box observations, as a log whose states are measurements."""

import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import flatdim
from numpy.typing import NDArray

from cfrl.arrays import Flags, Floats
from cfrl.machine import check_memory
from cfrl.policies.base import Policy
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.copies import Copies, make_copies
from cfrl.problems.envs.lockstep import Lockstep
from cfrl.problems.logs.labels import MAX_MEASUREMENTS, Labels
from cfrl.problems.logs.log import Log
from cfrl.problems.mdp.outcomes import SUM_TOLERANCE

_MOST_COPIES = 64

# From observations and masks to the actions, and the chances with which they were taken; NaN where unknown.
Actor = Callable[[Floats, Flags], tuple[NDArray[np.int64], NDArray[np.float64]]]


class _Steps(NamedTuple):
    episode: NDArray[np.intp]
    observation: Floats
    action: NDArray[np.int64]
    propensity: NDArray[np.float64]
    reward: Floats
    following: Floats
    terminated: Flags


def collect_measured(
    world: Continuous, policy: Any, episodes: int, limit: int, rng: np.random.Generator
) -> Log:
    """Play episodes of at most `limit` steps. The log has a propensity if the policy told all its chances."""
    if world.spaces.continuous:
        raise ValueError(
            f"the action_space of {world.name} is continuous, and a log's actions must be discrete"
        )
    if world.states > MAX_MEASUREMENTS:
        raise ValueError(
            f"{world.name} has observations of {world.states:,} numbers; the limit is {MAX_MEASUREMENTS}"
        )
    actor, copies = _actor(world, policy, rng), make_copies(world, min(episodes, _MOST_COPIES), rng)
    played: list[_Steps] = []
    rows = 0
    for first in range(0, episodes, copies.count):
        batch = _play(copies, actor, np.arange(first, min(first + copies.count, episodes)), limit, rng)
        played, rows = played + batch, rows + sum(len(steps.episode) for steps in batch)
        check_memory({f"episodes={episodes:,}": rows * (32 * world.states + 128)})
    steps = _Steps(*map(np.concatenate, zip(*played, strict=True)))
    order = np.argsort(steps.episode, kind="stable")
    steps = _Steps._make(column[order] for column in steps)

    names = ("state",) if world.states == 1 else tuple(f"state_{place}" for place in range(world.states))
    return Log(
        name=world.name,
        _state_labels=Labels(range(1), (), measurements=names, order=names),
        _action_labels=Labels(range(world.actions), ("action",)),
        state=np.zeros(rows, np.int32),
        action=steps.action.astype(np.int32),
        reward=steps.reward.astype(np.float64),
        next_state=np.zeros(rows, np.int32),
        terminated=steps.terminated,
        _first=np.diff(steps.episode, prepend=-1) != 0,
        _episode=steps.episode.astype(np.int32),
        measurements=steps.observation.astype(np.float64),
        next_measurements=steps.following.astype(np.float64),
        propensity=None if np.isnan(steps.propensity).any() else steps.propensity,
    )


def _play(
    copies: Copies, actor: Actor, episodes: NDArray[np.intp], limit: int, rng: np.random.Generator
) -> list[_Steps]:
    """Play one episode in each of the first copies."""
    copies.reset(int(rng.integers(2**31)), once=True)
    batch = Lockstep([copies])
    played: list[_Steps] = []
    playing = np.arange(copies.count) < len(episodes)
    (observations,), (masks,) = batch.observe()
    while playing.any() and len(played) < limit:
        actions = masks.argmax(axis=1)
        actions[playing], chances = actor(observations[playing], masks[playing])
        (rewards,), (terminated,), (truncated,) = batch.step(actions[None])
        ended = playing & (terminated | truncated)
        batch.over |= ~playing | ended
        before = observations[playing]
        (observations,), (masks,) = batch.observe()
        following = observations.copy()
        if not copies.idles:  # then those that have ended have begun again
            for index in np.flatnonzero(ended).tolist():
                following[index] = np.nan if terminated[index] else batch.last(0, index)[0]
        own = (column[playing] for column in (rewards, following, terminated))
        played.append(_Steps(episodes[playing[: len(episodes)]], before, actions[playing], chances, *own))
        playing = playing & ~ended
    return played


def _actor(world: Continuous, policy: Any, rng: np.random.Generator) -> Actor:
    def draw(chances: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        running = chances.cumsum(axis=1)
        actions = (running <= rng.random((len(chances), 1)) * running[:, -1:]).sum(axis=1)
        return actions, chances[np.arange(len(actions)), actions] / running[:, -1]

    if policy is None:
        return lambda observations, masks: draw(masks.astype(np.float64))
    if isinstance(learnt := getattr(policy, "_policy", None), Policy):
        shape = tuple(map(flatdim, learnt.spaces))
        if shape != (world.states, world.actions) or not learnt.spaces[0].shape:
            raise ValueError(
                f"policy is not for the {world.states} numbers and {world.actions} actions of {world.name}"
            )
        return lambda observations, masks: (
            learnt.choose(observations[None], masks[None])[0],
            np.full(len(masks), np.nan),
        )
    if not callable(policy):
        raise TypeError(
            f"the observations of {world.name} are vectors, so policy must be a result or a function of one, "
            f"got {reprlib.repr(policy)}"
        )

    def ask(observations: Floats, masks: Flags) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        answers = [policy(observation.reshape(world.shape)) for observation in observations]
        chances = np.array([_chances_of(world, answer) for answer in answers])
        if (chances[~masks] > 0).any():
            raise ValueError(f"policy takes an action that the action_mask of {world.name} does not allow")
        actions, taken = draw(chances)
        # A function that names its action may have drawn it itself.
        return actions, np.where([_is_listed(world, answer) for answer in answers], taken, np.nan)

    return ask


def _is_listed(world: Continuous, answer: Any) -> bool:
    """Tell the actions' probabilities from one action."""
    shape: tuple[int, ...] = np.shape(answer)
    return shape == (world.actions,) and shape != world.spaces.action_space.shape


def _chances_of(world: Continuous, answer: Any) -> NDArray[np.float64]:
    if not _is_listed(world, answer):
        action = int(answer) if isinstance(answer, bool | np.bool_) else answer
        try:
            number = world.spaces.actions.number(action)
        except ValueError:
            raise ValueError(
                f"policy must return an action of {world.spaces.action_space}, or {world.actions} "
                f"probabilities, got {reprlib.repr(answer)}"
            ) from None
        return np.eye(1, world.actions, number).ravel()
    chances = np.asarray(answer, np.float64)
    if not (chances.min() >= 0 and abs(chances.sum() - 1) <= SUM_TOLERANCE):
        raise ValueError(f"policy must return probabilities that sum to 1, got {reprlib.repr(answer)}")
    return chances
