"""The returns of a policy in worlds with Box observations, from many episodes at once."""

from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

from cfrl.policies.base import Actions, Flags, Floats
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.copies import make_copies
from cfrl.problems.envs.lockstep import play_episodes
from cfrl.problems.problem import Problem

_MOST_COPIES = 64


class ObservationPolicy(Protocol):
    """A policy for (numbers in an observation, actions)."""

    @property
    def shape(self) -> tuple[int, int]: ...
    def choose(self, observations: Floats, masks: Flags) -> Actions: ...


def check_fits(policy: ObservationPolicy | None, problem: Problem) -> None:
    """Refuse a table's policy for Box observations, and the other way round."""
    if isinstance(problem.worlds[0], Continuous) and policy is None:
        raise ValueError(
            f'the observation_space of {problem.name} is continuous, so policy must be a result of "linear" '
            'or "deep"'
        )
    if policy is not None and not isinstance(problem.worlds[0], Continuous):
        raise ValueError(f"policy was learnt on Box observations, but those of {problem.name} are discrete")
    if policy is not None and policy.shape != (shape := (problem.states, problem.actions)):
        raise ValueError(
            f"policy is for (observation size, actions) = {policy.shape}, but {problem.name} has {shape}"
        )


def sampled_returns(
    problem: Problem,
    policy: ObservationPolicy,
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
