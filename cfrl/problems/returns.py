"""The returns of a policy that has no table, from episodes in its worlds."""

from functools import partial
from typing import cast

import numpy as np
from gymnasium.spaces import flatdim
from numpy.typing import NDArray

from cfrl.policies.base import Policy
from cfrl.policies.learner import global_generators_seeded
from cfrl.policies.learner_policy import LearnerPolicy, action_space_of, checked_action
from cfrl.policies.vectors import VectorPolicy
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.copies import make_copies
from cfrl.problems.envs.lockstep import play_episodes
from cfrl.problems.given import Given, play_by
from cfrl.problems.problem import Problem

_MOST_COPIES = 64


def check_fits(policy: Policy | None, problem: Problem) -> None:
    """Refuse a policy for vectors that are not the problem's. None stands for a table's policy."""
    spec = problem.spec
    if policy is None:
        if not spec.is_finite:
            raise ValueError(
                f"the observation_space of {problem.name} is continuous, so policy must be a result of "
                '"linear", "deep", "ppo" or a Learner'
            )
    elif spec.is_for_learner:
        for world in cast(tuple[Given, ...], problem.worlds):
            if not world.is_environment:
                raise ValueError(
                    f"env must be an environment, in which episodes can be played; got {world.name}"
                )
    elif spec.is_finite:
        raise ValueError(f"policy was learnt on Box observations, but those of {problem.name} are discrete")
    elif policy.spaces != (spec.observations, spec.actions):
        shape = tuple(map(flatdim, policy.spaces))
        raise ValueError(
            f"policy is for (observation size, actions) = {shape}, but {problem.name} has {spec.shape}"
        )
    elif isinstance(policy, VectorPolicy) and policy.own_spaces not in (None, spec.own_spaces):
        raise ValueError(
            f"policy is for the spaces {policy.own_spaces!s:.300}, and those of {problem.name} are others"
        )


def sampled_returns(
    problem: Problem,
    policy: Policy,
    agents: NDArray[np.int64],
    gamma: float,
    max_steps: int,
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Play an episode in the world of each of `agents`. Return rows of its return, and whether it was cut."""
    played = np.empty((len(agents), 2))
    for agent in np.unique(agents).tolist():
        rows = np.flatnonzero(agents == agent)
        if isinstance(world := problem.worlds[agent], Given):
            assert isinstance(policy, LearnerPolicy)
            played[rows] = _learners_returns(world, policy, len(rows), gamma, max_steps, rng)
            continue
        count = -(-len(rows) // -(-len(rows) // _MOST_COPIES))  # in batches of about equal size
        copies = make_copies(cast(Continuous, world), count, rng)
        for start in range(0, len(rows), copies.count):
            returns, _, cut = play_episodes(
                [copies], [int(rng.integers(2**31))], policy.choose, gamma, [max_steps]
            )
            batch = rows[start : start + copies.count]
            played[batch] = np.concatenate([returns, cut]).T[: len(batch)]
    return played


def _learners_returns(
    world: Given, policy: LearnerPolicy, episodes: int, gamma: float, max_steps: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """The learner is made with what it learnt from, where that is at hand, and else with this world."""
    env, seed = world.instance(rng), int(rng.integers(2**31))
    learner = policy.learner_for((policy.make_env or world.maker(seed))())
    with global_generators_seeded(seed):
        act = partial(checked_action, learner, action_space_of(env))
        returns, _, cut = play_by(act, env, episodes, max_steps, gamma, rng)
    return np.column_stack([returns, cut])
