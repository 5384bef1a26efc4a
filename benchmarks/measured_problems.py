"""Problems whose states are measurements: how they move, what practice does, and the logs that come of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import gymnasium
import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

import cfrl

GAMMA = 0.99
SITES = 10

Numbers = NDArray[np.float64]
Actions = NDArray[np.int64]
Behaviour = Callable[[Numbers, Generator], Actions]


class World(Protocol):
    """Many episodes in step. `which` lists those that are still going on."""

    def begin(self, episodes: int, rng: Generator) -> Numbers: ...

    def move(
        self, which: Actions, states: Numbers, actions: Actions, rng: Generator
    ) -> tuple[Numbers, Numbers, NDArray[np.bool_]]: ...


class Classic:
    """One of Gymnasium's classic control tasks."""

    def __init__(self, name: str) -> None:
        self._name = name

    def begin(self, episodes: int, rng: Generator) -> Numbers:
        self._envs = [gymnasium.make(self._name).unwrapped for _ in range(episodes)]
        seeds = rng.integers(2**31, size=episodes).tolist()
        return np.array([env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)], float)

    def move(
        self, which: Actions, states: Numbers, actions: Actions, rng: Generator
    ) -> tuple[Numbers, Numbers, NDArray[np.bool_]]:
        steps = [self._envs[own].step(action) for own, action in zip(which, actions.tolist(), strict=True)]
        following, rewards, ends = (np.array([step[part] for step in steps]) for part in range(3))
        return following.astype(float), rewards.astype(float), ends


class Buses:
    """The costs of Rust (1987), Table IX, on the miles since the last engine. Action 1 replaces it."""

    def begin(self, episodes: int, rng: Generator) -> Numbers:
        return np.zeros((episodes, 1))

    def move(
        self, which: Actions, states: Numbers, actions: Actions, rng: Generator
    ) -> tuple[Numbers, Numbers, NDArray[np.bool_]]:
        replaced, driven = actions == 1, rng.gamma(4, 828.5, states.shape)
        costs = np.where(replaced, 9.7558, 0.0026275 * states[:, 0] / 5000)
        return np.where(replaced[:, None], 0, states) + driven, -costs, np.zeros(len(states), bool)


class Dosing:
    """A drug in four doses, whose level should be near 1, and whose toxicity builds up.

    The columns are the level, the toxicity, the weight, the creatinine, whether the patient clears the drug
    slowly, and nine that do not matter, of which some are skewed.
    """

    def begin(self, episodes: int, rng: Generator) -> Numbers:
        level, toxicity = rng.lognormal([-0.7, -1.5], [0.4, 0.5], (episodes, 2)).T
        weight, creatinine = rng.normal(75, 14, episodes).clip(40), rng.lognormal(0, 0.35, episodes)
        slow, age = rng.random(episodes) < 0.3, rng.uniform(20, 90, episodes)
        return np.column_stack([level, toxicity, weight, creatinine, slow, age, self._noise(episodes, rng)])

    def move(
        self, which: Actions, states: Numbers, actions: Actions, rng: Generator
    ) -> tuple[Numbers, Numbers, NDArray[np.bool_]]:
        patients = len(states)
        level, toxicity, weight, creatinine, slow = states[:, :5].T
        level = (0.5 + slow / 4) * level + 22.5 * actions / weight + 0.02
        toxicity = 0.85 * toxicity + 0.06 * actions * creatinine
        level, toxicity = np.array([level, toxicity]) * rng.lognormal(0, [[0.15], [0.1]], (2, patients))
        harmed = rng.random(patients) < 0.3 / (1 + np.exp(6 * (1.4 - toxicity)))
        rewards = rng.normal(np.exp(-4 * np.log(level) ** 2) - 5 * harmed, 0.3)
        following = np.column_stack([level, toxicity, states[:, 2:6], self._noise(patients, rng)])
        return following, rewards, harmed | (rng.random(patients) < 0.04)

    @staticmethod
    def _noise(rows: int, rng: Generator) -> Numbers:
        return np.hstack(
            [rng.normal(size=(rows, 4)), rng.lognormal(0, 1.5, (rows, 3)), rng.choice(3, (rows, 1))]
        )


class TwoVisits:
    """A dose at the first visit costs 0.1 and lowers the pressure. One under 140 pays 1 at the second."""

    def begin(self, episodes: int, rng: Generator) -> Numbers:
        return np.column_stack([np.ones(episodes), rng.uniform(140, 165, episodes)])

    def move(
        self, which: Actions, states: Numbers, actions: Actions, rng: Generator
    ) -> tuple[Numbers, Numbers, NDArray[np.bool_]]:
        visit, pressure = states.T
        rewards = np.where(visit == 1, -0.1 * actions, pressure < 140)
        return np.column_stack([visit + 1, rng.normal(pressure - 20 * actions, 3)]), rewards, visit == 2


class Triage:
    """Single decisions. The right one pays 0.5, and being ill changes the reward by 1 whatever is done."""

    def __init__(self, is_ill: Callable[[Numbers], NDArray[np.bool_]]) -> None:
        self._is_ill = is_ill

    def begin(self, episodes: int, rng: Generator) -> Numbers:
        return rng.normal(size=(episodes, 6))

    def move(
        self, which: Actions, states: Numbers, actions: Actions, rng: Generator
    ) -> tuple[Numbers, Numbers, NDArray[np.bool_]]:
        ill = self._is_ill(states)
        return states, rng.normal(ill + 0.5 * (actions == ill), 0.3), np.ones(len(states), bool)


@dataclass(frozen=True)
class Task:
    """Practice follows `rule`, but takes any action in a share `exploration` of its steps.

    The logs have `episodes` of at most `steps`. A policy's score is its mean return in `tests` episodes of at
    most `test_steps`, under the discount `test_gamma`.
    """

    world: World
    actions: int
    rule: Behaviour
    exploration: float
    episodes: int
    steps: int
    tests: int
    test_steps: int
    test_gamma: float = 1.0

    def practice(self, states: Numbers, rng: Generator) -> Actions:
        explores = rng.random(len(states)) < self.exploration
        return np.where(explores, rng.integers(self.actions, size=len(states)), self.rule(states, rng))

    def play(self, behaviour: Behaviour, episodes: int, steps: int, seed: int) -> pd.DataFrame:
        """Return the rows of some episodes, one episode after another."""
        moves, choices = np.random.default_rng(seed).spawn(2)
        which, states, parts = np.arange(episodes), self.world.begin(episodes, moves), []
        while len(which) and len(parts) < steps:
            actions = behaviour(states, choices).astype(np.int64)
            following, rewards, ends = self.world.move(which, states, actions, moves)
            step = np.full(len(which), len(parts))
            parts.append(np.column_stack([which, step, actions, rewards, ends, states, following]))
            which, states = which[~ends], following[~ends]
        names = columns(states.shape[1])
        header = ["episode", "step", "action", "reward", "terminated", *names, *(f"next_{n}" for n in names)]
        rows = pd.DataFrame(np.vstack(parts), columns=header)
        rows = rows.astype({"episode": int, "step": int, "action": int, "terminated": bool})
        return rows.sort_values(["episode", "step"], ignore_index=True)

    def rows(self, seed: int) -> pd.DataFrame:
        return self.play(self.practice, self.episodes, self.steps, seed)

    def score(self, decide: Callable[[Numbers], Actions] | None = None, times: int = 1) -> float:
        """Return a policy's score, with practice filling in where it gives -1; or else that of practice."""

        def behaviour(states: Numbers, rng: Generator) -> Actions:
            usual = self.practice(states, rng)
            return usual if decide is None else np.where((chosen := decide(states)) < 0, usual, chosen)

        rows = self.play(behaviour, times * self.tests, self.test_steps, seed=1)
        return float(rows["reward"] @ self.test_gamma ** rows["step"]) / (times * self.tests)


def columns(count: int) -> list[str]:
    return [f"x{column}" for column in range(count)]


def state_columns(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if name.startswith("x")]


def site_logs(rows: pd.DataFrame, actions: int, sites: int = SITES) -> list[cfrl.Log]:
    names = state_columns(rows)
    return [
        cfrl.read_log(own, columns={"state": names}, measurements=names, actions=actions)
        for _, own in rows.groupby(rows["episode"] % sites)
    ]


def decisions_of(result: cfrl.Result) -> Callable[[Numbers], Actions]:
    def decide(states: Numbers) -> Actions:
        return result.act(pd.DataFrame(states, columns=columns(states.shape[1])), default=-1).to_numpy(
            np.int64
        )

    return decide


def _push_along(column: int, forwards: int) -> Behaviour:
    return lambda states, rng: forwards * (states[:, column] > 0)


def _mechanics(states: Numbers, rng: Generator) -> Actions:
    return (rng.random(len(states)) < 0.06 * (states[:, 0] / 350_000) ** 3).astype(np.int64)


def _doctors(states: Numbers, rng: Generator) -> Actions:
    return np.where(states[:, 0] < 0.8, 3, np.where(states[:, 0] < 1.3, 2, 0))


def _triage(is_ill: Callable[[Numbers], NDArray[np.bool_]]) -> Task:
    """Practice knows the rule. So a policy gains only on its random actions, and loses at the thresholds."""
    return Task(Triage(is_ill), 2, lambda states, rng: 1 * is_ill(states), 0.2, 20_000, 1, 200_000, 1)


THRESHOLD = _triage(lambda states: states[:, 0] > 0)
CORNERS = _triage(lambda states: (states[:, 0] > 0) & (states[:, 1] > -0.3) | (states[:, 2] > 1))
ANY_OF_SIX = _triage(lambda states: np.asarray((states > 1.2).any(axis=1)))
CARTPOLE = Task(Classic("CartPole-v1"), 2, _push_along(3, 1), 0.3, 160, 500, 30, 500)
BUSES = Task(Buses(), 2, _mechanics, 0.0, 180, 120, 400, 500, GAMMA)
DOSING = Task(Dosing(), 4, _doctors, 0.3, 1000, 200, 10_000, 200, GAMMA)
TRIAL = Task(
    TwoVisits(), 2, lambda states, rng: np.zeros(len(states), np.int64), 1.0, 1000, 2, 20_000, 2, GAMMA
)
TASKS = {
    "CartPole, a rule": CARTPOLE,
    "CartPole, at random": replace(CARTPOLE, exploration=1.0, episodes=1000),
    "MountainCar": Task(Classic("MountainCar-v0"), 3, _push_along(1, 2), 0.3, 140, 200, 50, 200),
    "Acrobot": Task(Classic("Acrobot-v1"), 3, _push_along(5, 2), 0.5, 140, 500, 40, 500),
    "Buses": BUSES,
    "Dosing, 14 columns": DOSING,
}
