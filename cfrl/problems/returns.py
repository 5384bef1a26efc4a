"""The returns of a policy in worlds with Box observations, from many episodes at once."""

from typing import cast

import numpy as np
from gymnasium.spaces import flatdim
from numpy.typing import NDArray

from cfrl.policies.base import Policy
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.copies import make_copies
from cfrl.problems.envs.lockstep import play_episodes
from cfrl.problems.problem import Problem

_MOST_COPIES = 64


def check_fits(policy: Policy | None, problem: Problem) -> None:
    """Refuse a policy for vectors that are not the problem's. None stands for a table's policy."""
    spec = problem.spec
    if policy is None:
        if not spec.is_finite:
            raise ValueError(
                f"the observation_space of {problem.name} is continuous, so policy must be a result of "
                '"linear" or "deep"'
            )
    elif spec.is_finite:
        raise ValueError(f"policy was learnt on Box observations, but those of {problem.name} are discrete")
    elif policy.spaces != (spec.observations, spec.actions):
        shape = tuple(map(flatdim, policy.spaces))
        raise ValueError(
            f"policy is for (observation size, actions) = {shape}, but {problem.name} has {spec.shape}"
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
        count = -(-len(rows) // -(-len(rows) // _MOST_COPIES))  # in batches of about equal size
        copies = make_copies(cast(Continuous, problem.worlds[agent]), count, rng)
        for start in range(0, len(rows), copies.count):
            returns, _, cut = play_episodes(
                [copies], [int(rng.integers(2**31))], policy.choose, gamma, [max_steps]
            )
            batch = rows[start : start + copies.count]
            played[batch] = np.concatenate([returns, cut]).T[: len(batch)]
    return played
