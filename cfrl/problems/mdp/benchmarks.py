"""The field's usual benchmarks. Agent i's transitions are (1 − κ)P₀ + κP′ᵢ, and the rewards are shared.

Garnets are from Archibald, McKinnon and Thomas (1995). RandomMDP and WindyCliff are from Jin, Peng, Yang,
Wang and Zhang (2022), "Federated Reinforcement Learning with Environment Heterogeneity".
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_choice, check_integer, check_number
from cfrl.machine import check_memory
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.outcomes import MAX_REWARD, assemble, check_size

MOST_AGENTS = 100_000
_BYTES_AN_OUTCOME = 21
# Those of Jin et al. A Garnet is a random MDP too, and takes the same.
_DISCOUNTS = {"Garnet": 0.9, "RandomMDP": 0.9, "WindyCliff": 0.95}

# The next states and their probabilities, each (pairs, outcomes).
Transitions = tuple[NDArray[np.int64], NDArray[np.float64]]
# P₀, a function that draws a P′, the (S, A) rewards, and the start distribution.
Family = tuple[Transitions, Callable[[], Transitions], NDArray[np.float64], NDArray[np.float64]]


def benchmark_worlds(
    name: str,
    agents: int = 5,
    heterogeneity: float = 0.5,
    seed: int = 0,
    noise_std: float = 0.0,
    **sizes: int,
) -> list[FiniteMDP]:
    """See `cfrl.benchmark`."""
    family = BENCHMARKS[check_choice("name", name, BENCHMARKS)]
    for size in sizes:
        known = [
            "agents",
            "heterogeneity",
            "seed",
            "noise_std",
            *list(inspect.signature(family).parameters)[1:],
        ]
        check_choice(f"each keyword of {name}", size, known)
    agents = check_integer("agents", agents, 1, MOST_AGENTS)
    kappa = check_number("heterogeneity", heterogeneity, 0, 1, "[]")
    noise_std = check_number("noise_std", noise_std, 0, MAX_REWARD, "[)")
    rng = np.random.default_rng(check_integer("seed", seed, 0))
    (targets, chances), draw, rewards, start = family(rng, **sizes)

    def world() -> FiniteMDP:
        own_targets, own_chances = draw()
        if np.array_equal(own_targets, targets):
            next_state, probability = targets, (1 - kappa) * chances + kappa * own_chances
        else:
            next_state = np.hstack([targets, own_targets])
            probability = np.hstack([(1 - kappa) * chances, kappa * own_chances])
        width = next_state.shape[1]
        columns = (
            probability.ravel(),
            next_state.ravel(),
            rewards.repeat(width),
            np.zeros(next_state.size, bool),
        )
        return assemble(
            rewards.shape[1],
            np.arange(rewards.size + 1) * width,
            *columns,
            start=start,
            noisy=np.full(len(start), noise_std > 0),
            noise_std=noise_std,
            name=name,
            discount=_DISCOUNTS[name],
        )

    if kappa == 0:
        return [world()] * agents
    check_memory({f"the worlds of agents={agents}": agents * 2 * chances.size * _BYTES_AN_OUTCOME})
    return [world() for _ in range(agents)]


def _garnet(rng: np.random.Generator, states: int = 50, actions: int = 4, branching: int = 3) -> Family:
    """Each pair has `branching` successors, whose probabilities are a uniformly random partition of 1."""
    states, actions = check_integer("states", states), check_integer("actions", actions)
    branching = check_integer("branching", branching, 1, states, note="states")
    pairs = _count_pairs(states, actions, branching)

    def draw() -> Transitions:
        # Floyd's sampling without replacement, for all pairs at once.
        targets = np.empty((pairs, branching), np.int64)
        for column, top in enumerate(range(states - branching, states)):
            drawn = rng.integers(top + 1, size=pairs)
            targets[:, column] = np.where((targets[:, :column] == drawn[:, None]).any(axis=1), top, drawn)
        return targets, rng.dirichlet(np.ones(branching), pairs)

    return draw(), draw, rng.random((states, actions)), np.full(states, 1 / states)


def _random_mdp(rng: np.random.Generator, states: int = 5, actions: int = 5) -> Family:
    """Each pair's successors are split at random between P₀ and every P′, as in the authors' experiments."""
    states, actions = check_integer("states", states, 2), check_integer("actions", actions)
    pairs = _count_pairs(states, actions, states)
    targets = np.broadcast_to(np.arange(states), (pairs, states))
    shared = rng.random((pairs, states)) < 0.5
    one_sided = np.flatnonzero(shared.all(axis=1) | ~shared.any(axis=1))
    shared[one_sided, rng.integers(states, size=one_sided.size)] ^= True

    def draw(support: NDArray[np.bool_]) -> Transitions:
        weights = (1 - rng.random(support.shape)) * support
        return targets, weights / weights.sum(axis=1, keepdims=True)

    return draw(shared), lambda: draw(~shared), rng.random((states, actions)), np.full(states, 1 / states)


def _windy_cliff(rng: np.random.Generator, rows: int = 4, columns: int = 4) -> Family:
    """The bottom row is the start, the cliff and the goal. The last two pay, and lead back to the start."""
    rows, columns = check_integer("rows", rows, 2), check_integer("columns", columns, 2)
    pairs = _count_pairs(rows * columns, 4, 2)
    row, column = np.divmod(np.arange(rows * columns), columns)
    steps = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left and right, as in NoisyGrid
    moved = np.column_stack(
        [
            np.clip(row + down, 0, rows - 1) * columns + np.clip(column + right, 0, columns - 1)
            for down, right in steps
        ]
    )
    first = (rows - 1) * columns
    moved[first + 1 :] = first
    targets = np.column_stack([moved.ravel(), moved[:, 1].repeat(4)])
    rewards = np.full((rows * columns, 4), -1.0)
    rewards[first + 1 :], rewards[-1] = -100, 100

    def blown(wind: float) -> Transitions:
        return targets, np.broadcast_to([1 - wind / 3, wind / 3], (pairs, 2))

    return blown(0.5), lambda: blown(rng.random()), rewards, 1.0 * (np.arange(rows * columns) == first)


def _count_pairs(states: int, actions: int, outcomes: int) -> int:
    check_size(states, actions)
    check_memory({f"a world of {states:,} states": 8 * states * actions * outcomes * _BYTES_AN_OUTCOME})
    return states * actions


BENCHMARKS: dict[str, Any] = {"Garnet": _garnet, "RandomMDP": _random_mdp, "WindyCliff": _windy_cliff}
