"""What the defaults of "linear" and "deep" learn, in how many bits and seconds, and what the others add.

    python benchmarks/continuous.py [returns | others] [--seeds 101 102 103 104 105]
    python benchmarks/speed.py continuous

The first trains 8 agents with gamma=0.99, and then one alone with the same steps. Each result plays 100 new
episodes. The second times a linear run beside the very same calls to its environments, replayed with no
learning. Seconds are CPU time, of one thread, without the import of PyTorch.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from measuring import print_machine, print_table, ratio

import cfrl
from cfrl.problems.envs.continuous import Continuous

AGENTS, GAMMA = 8, 0.99
SEEDS = (101, 102, 103, 104, 105)  # none of which played a part in choosing the defaults
TIMED_ROUNDS = 40  # with two evaluations, the same share as a whole run has
CASES = {
    "returns": [
        ("CartPole-v1", "linear"),
        ("MountainCar-v0", "linear"),
        ("Acrobot-v1", "linear"),
        ("CartPole-v1", "deep"),
        ("Acrobot-v1", "deep"),
    ],
    "others": [
        ("CartPoles", "linear"),
        ("CartPoles", "deep"),
        ("CartPole-v1", "fourier"),
        ("MountainCar-v0", "fourier"),
        ("MountainCar-v0", "deep"),
    ],
}
VARIANTS: dict[str, dict[str, Any]] = {"fourier": {"algorithm": "linear", "features": "fourier"}}


def cartpole(half_length: float) -> gymnasium.Env[Any, Any]:
    env = gymnasium.make("CartPole-v1")
    pole: Any = env.unwrapped
    pole.length, pole.polemass_length = half_length, pole.masspole * half_length
    return env


def worlds(name: str, seed: int) -> Any:
    """CartPoles are those of Jin et al. (2022): each agent's half-length is uniform on 0.1 to 0.9."""
    if name != "CartPoles":
        return name
    return [cartpole(length) for length in np.random.default_rng(seed).uniform(0.1, 0.9, AGENTS)]


def train(env: Any, method: str, seed: int, **keywords: Any) -> tuple[float, cfrl.Result]:
    keywords |= VARIANTS.get(method, {"algorithm": method})
    began = time.process_time()
    result = cfrl.run(env, gamma=GAMMA, seed=seed, progress=False, **{"agents": AGENTS} | keywords)
    return time.process_time() - began, result


def spread(values: Sequence[float], form: str = ".0f") -> str:
    """Return the median, with the lowest and the highest."""
    middle = format(statistics.median(values), form)
    return middle + f" ({min(values):{form}} to {max(values):{form}})" * (len(values) > 1)


def learning(cases: Sequence[tuple[str, str]], seeds: Sequence[int]) -> Iterator[list[str]]:
    for name, method in cases:
        train("CartPole-v1", method, 0, agents=1, rounds=2)
        rows = []
        for seed in seeds:
            env = worlds(name, seed)
            seconds, together = train(env, method, seed)
            alone = train(env if isinstance(env, str) else env[0], method, seed, agents=1)[1]
            values = [cfrl.evaluate(env, one, 1, episodes=100, seed=seed) for one in (together, alone)]
            returns = [float(np.mean(value.by_agent)) for value in values]
            curves = [float(np.nanmean(one.evaluations)) for one in (together, alone)]
            rows.append([*returns, *curves, together.total_bits[-1] / 8000, together.total_saving, seconds])
        yield [name, method, *map(spread, zip(*rows, strict=True))]


class Recorder:
    """Stands in for an environment, and notes each of its resets and steps."""

    def __init__(self, env: Any, calls: list[Any]) -> None:
        self._env, self._calls = env, calls

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **keywords: Any) -> Any:
        self._calls.append((self._env, None, keywords))
        return self._env.reset(**keywords)

    def step(self, action: Any) -> Any:
        self._calls.append((self._env, action, None))
        return self._env.step(action)


def recorded_calls(env: Any, seed: int) -> list[Any]:
    calls: list[Any] = []

    def recording(make: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: (made := make(*arguments)) and Recorder(made, calls)

    makers = {name: recording(getattr(Continuous, name)) for name in ("single", "vectorised")}
    with mock.patch.multiple(Continuous, **makers):
        train(env, "linear", seed, rounds=TIMED_ROUNDS, final_episodes=0)
    return calls


def replay(calls: list[Any]) -> float:
    began = time.process_time()
    for env, action, keywords in calls:
        env.step(action) if keywords is None else env.reset(**keywords)
    return time.process_time() - began


def stepping(seed: int, repeats: int) -> Iterator[list[str]]:
    for name in ("CartPole-v1", "MountainCar-v0", "CartPoles"):
        env = worlds(name, seed)
        calls = recorded_calls(env, seed)
        runs, alone = zip(
            *(
                (train(env, "linear", seed, rounds=TIMED_ROUNDS, final_episodes=0)[0], replay(calls))
                for _ in range(repeats)
            ),
            strict=True,
        )
        yield [name, spread(runs, ".1f"), spread(alone, ".1f"), ratio(runs, alone)]


def speed(repeats: int) -> None:
    columns = ["Environment", "Run, seconds", "Stepping alone", "Ratio"]
    print_table(f"A linear run of {TIMED_ROUNDS} rounds", columns, stepping(SEEDS[0], repeats))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=list(CASES), default="returns")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    print_machine()
    columns = [
        "Environment",
        "Method",
        "Return",
        "Alone",
        "Mean evaluation",
        "Alone",
        "kB",
        "Saving",
        "Seconds",
    ]
    print_table("Medians over the seeds", columns, learning(CASES[arguments.part], arguments.seeds))
