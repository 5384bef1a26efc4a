"""Simulated consortia: each site's world and practice, their logs, and a policy's exact value there."""

import dataclasses
from collections.abc import Sequence
from functools import cache

import gymnasium
import numpy as np
import sepsis
from numpy.typing import NDArray
from scipy import sparse

import cfrl

Chances = NDArray[np.float64]
NOISY = {"noise_std": 0.5, "noise_clip": None}


@dataclasses.dataclass(frozen=True)
class Consortium:
    """Sites of equal size. Each has a world, and the probabilities with which it acts today."""

    worlds: Sequence[cfrl.MDP]
    habits: Sequence[Chances]
    episodes: int  # in all
    gamma: float
    max_steps: int | None = None

    def logs(self, seed: int) -> list[cfrl.Log]:
        each = self.episodes // len(self.worlds)
        return [
            cfrl.collect(world, habit, each, 100 * seed + site, max_steps=self.max_steps)
            for site, (world, habit) in enumerate(zip(self.worlds, self.habits, strict=True))
        ]

    def value(self, result: cfrl.Result | None = None) -> float:
        """Return the mean over the sites of a result's value, with practice filling in; or of practice's."""
        values: dict[tuple[int, int], float] = {}
        for world, habit in zip(self.worlds, self.habits, strict=True):
            if (id(world), id(habit)) not in values:
                values[id(world), id(habit)] = exact_value(world, followed(result, habit), self.gamma)
        return float(np.mean(list(values.values())))

    def best(self) -> float:
        """Return the mean of the sites' own optimal values."""
        return float(
            np.mean([world.start @ cfrl.solve(world, self.gamma).max(axis=1) for world in self.worlds])
        )


def followed(result: cfrl.Result | None, habit: Chances) -> Chances:
    """Return the probabilities of doing as a result says, and by habit where it leaves the decision."""
    if result is None:
        return habit
    acted = np.array([result.act(state) is not None for state in range(len(habit))])
    return np.where(acted[:, None], np.eye(habit.shape[1])[result.policy], habit)


def exact_value(world: cfrl.MDP, chances: Chances, gamma: float) -> float:
    pair = np.arange(chances.size).repeat(np.diff(world.offsets))
    state, flow = pair // world.actions, chances.ravel()[pair] * world.probability
    moves = sparse.coo_array((flow * ~world.terminated, (state, world.next_state)), (world.states,) * 2)
    rewards = np.bincount(state, flow * world.reward, world.states)
    return float(world.start @ np.linalg.solve(np.eye(world.states) - gamma * moves.toarray(), rewards))


def alike(
    world: cfrl.MDP, habit: Chances, episodes: int, gamma: float, max_steps: int | None = None
) -> Consortium:
    return Consortium([world] * 5, [habit] * 5, episodes, gamma, max_steps)


def mostly_best(world: cfrl.MDP, gamma: float, exploration: float) -> Chances:
    best = np.eye(world.actions)[cfrl.solve(world, gamma).argmax(axis=1)]
    return (1 - exploration) * best + exploration / world.actions


@cache
def icu_sepsis(episodes: int) -> Consortium:
    return alike(*sepsis.load(), episodes, sepsis.GAMMA)


@cache
def random_walks(name: str, episodes: int) -> Consortium:
    world = cfrl.MDP.from_env(gymnasium.make(name, **({"slip": 0.1} if "NoisyGrid" in name else {})))
    return alike(world, np.full((world.states, world.actions), 1 / world.actions), episodes, 0.99)


@cache
def bus_engines() -> cfrl.MDP:
    """Rust (1987), Table IX, groups 1 to 4. A state is 5,000 miles; action 0 keeps, and 1 replaces."""
    age = np.arange(90)
    keep = sum(
        chance * np.eye(90)[(age + more).clip(0, 89)] for more, chance in enumerate((0.3489, 0.6394, 0.0117))
    )
    costs = np.column_stack([0.0026275 * age, np.full(90, 9.7558)])
    return cfrl.MDP.from_arrays(np.stack([keep, keep[0 * age]], axis=1), -costs, start=0)


@cache
def buses(count: int, good: bool) -> Consortium:
    """Fleets that are watched for 120 months. Good mechanics replace within a few states of the best age."""
    world, age = bus_engines(), np.arange(90)
    best_age = cfrl.solve(world, 0.99).argmax(axis=1).argmax()
    hazard = 1 / (1 + np.exp((best_age - age) / 4)) if good else 0.01 + 0.05 * age / 90
    return alike(world, np.column_stack([1 - hazard, hazard]), count, 0.99, max_steps=120)


def garnet_world(rng: np.random.Generator, states: int = 20, actions: int = 4) -> tuple[Chances, Chances]:
    """Return P and R of a world in which each pair leads to three states, and a step in ten is the last."""
    moves = np.zeros((states + 1, actions, states + 1))
    for row in moves[:states].reshape(-1, states + 1):
        row[rng.choice(states, 3, replace=False)] = 0.9 * rng.dirichlet(np.ones(3))
    moves[:, :, states] = 1 - moves.sum(axis=2)
    return moves, rng.random((states + 1, actions))


def as_world(moves: Chances, rewards: Chances) -> cfrl.MDP:
    end = len(moves) - 1
    start, rewards = np.append(np.full(end, 1 / end), 0), np.vstack([rewards[:end], 0 * rewards[end]])
    return dataclasses.replace(cfrl.MDP.from_arrays(moves, rewards, terminal=[end]), start=start)


def garnet(seed: int, episodes: int, exploration: float) -> Consortium:
    """A fresh Garnet, under a practice that takes the best action unless it explores."""
    world = as_world(*garnet_world(np.random.default_rng(seed)))
    return alike(world, mostly_best(world, 0.95, exploration), episodes, 0.95)


def unlike_garnets(seed: int, episodes: int) -> Consortium:
    """Four sites with a level of rewards each. Each prefers another action."""
    moves, rewards = garnet_world(rng := np.random.default_rng(seed))
    worlds = [as_world(moves, rewards + level) for level in rng.normal(0, 1, 4)]
    habits = [np.tile(0.1 + 0.6 * np.eye(4)[site], (len(moves), 1)) for site in range(4)]
    return Consortium(worlds, habits, episodes, 0.95)


def drifting_garnets(seed: int, episodes: int, drift: float) -> Consortium:
    """Eight sites that act at random. Each world is one Garnet, mixed with this share of one of its own."""
    common = garnet_world(rng := np.random.default_rng(seed))
    worlds = []
    for _ in range(8):
        moves, rewards = ((1 - drift) * a + drift * b for a, b in zip(common, garnet_world(rng), strict=True))
        worlds.append(dataclasses.replace(as_world(moves, rewards), **NOISY))
    return Consortium(worlds, [np.full(common[1].shape, 1 / 4)] * 8, episodes, 0.95)


def one_step_world(successes: Chances) -> cfrl.MDP:
    """Return a world of one decision, which pays 1 with these chances, (S, A), and else 0."""
    states, actions = successes.shape
    moves, rewards = np.zeros((2, states + 2, actions, states + 2))
    moves[:states, :, -2], moves[:states, :, -1] = successes, 1 - successes
    moves[states:, :, -1], rewards[:states, :, -2] = 1, 1
    world = cfrl.MDP.from_arrays(moves, rewards, terminal=[states, states + 1])
    return dataclasses.replace(world, start=np.append(np.full(states, 1 / states), [0, 0]))


def one_step(seed: int, episodes: int, exploration: float) -> Consortium:
    """Ten kinds of case and four options, under a practice that takes the best unless it explores."""
    world = one_step_world(np.random.default_rng(seed).uniform(0.2, 0.8, (10, 4)))
    return alike(world, mostly_best(world, 0.9, exploration), episodes, 0.9)


@cache
def simpsons_case() -> Consortium:
    """The new action is worse at both sites, and the better site prefers it."""
    worlds = [one_step_world(np.array([chances])) for chances in ([0.9, 0.8], [0.4, 0.3])]
    return Consortium(worlds, [np.tile(habit, (3, 1)) for habit in ([0.1, 0.9], [0.9, 0.1])], 4000, 0.9)


@cache
def rare_harm() -> Consortium:
    """The usual action fails once in 100, and one that is seldom taken twice."""
    return alike(one_step_world(np.array([[0.99, 0.98]])), np.tile([0.95, 0.05], (3, 1)), 2000, 0.9)
