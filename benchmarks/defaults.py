"""Whether `cfrl.run(problem)` gives a good policy with no other setting, and how long that takes.

python benchmarks/defaults.py [compfedrl] [speedy] [stepped] [--only WORD] [--seeds 20] [--seconds 60]

The defaults were tuned on seeds below 1000, and these runs begin there. A cell stops taking seeds once it
has used `--seconds`. The exit status is 1 if any cell misses its target in more than one seed of 20.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from measuring import print_machine, print_table

import cfrl
from gym_noisygrid import generate_maze

MAPS = ("5x5", "5x5w", "6x6w", "11x11", "17x17w")
OPEN = ["S" + "." * 31, *["." * 32] * 30, "." * 31 + "G"]
NAMED = ("FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4")
LINKS = {
    "Plain": {},
    "Top-50": {"compressor": "topk", "k": 50},
    "Sparsified-50": {"compressor": "sparsified", "k": 50},
}
# The least mean return, and the episodes that measure it.
STEPPED = {
    "FrozenLake-v1": (0.70, 4000),
    "FrozenLake8x8-v1": (0.75, 1000),
    "CliffWalking-v1": (-13, 2),
    "Taxi-v4": (7.5, 2000),
    "Blackjack-v1": (-0.06, 50_000),
}
LOSS, LOSS_WITH_SLIP = 0.05, 0.005  # a share of the best value, and an amount


class Trial(NamedTuple):
    good: bool
    score: float
    seconds: float
    core_seconds: float


class OnlyStepped(gymnasium.Wrapper):
    """Hides an environment's model."""

    def step(self, action: Any) -> Any:
        return self.env.step(action)


def problems() -> Iterator[tuple[str, Callable[[int], Any]]]:
    """Yield each problem's name, and what makes it from a seed."""
    for slip in (0, 0.2):
        for name in MAPS:
            env = gymnasium.make(f"NoisyGrid-{name}-v0", slip=slip)
            yield name + (f", slip {slip}" if slip else ""), lambda seed, env=env: env
    yield "Open 32x32", lambda seed: gymnasium.make("NoisyGrid-v0", layout=OPEN)
    yield "Maze 31x31", lambda seed: gymnasium.make("NoisyGrid-v0", layout=generate_maze(31, 31, seed=seed))
    for name in NAMED:
        yield name, lambda seed, name=name: name
    for name in ("Garnet", "WindyCliff"):
        yield name, lambda seed, name=name: cfrl.benchmark(name, seed=seed)


def timed_run(env: Any, **keywords: Any) -> tuple[cfrl.Result, float, float]:
    wall, cores = time.perf_counter(), time.process_time()
    result = cfrl.run(env, progress=False, **keywords)
    return result, time.perf_counter() - wall, time.process_time() - cores


def with_model(name: str, make: Callable[[int], Any], keywords: dict[str, Any], seed: int) -> Trial:
    """The score is the share of the best value that the policy keeps."""
    result, *seconds = timed_run(make(seed), seed=seed, **keywords)
    loss, best = result.optimal_value - result.value, abs(result.optimal_value)
    good = loss <= LOSS * best or ("slip" in name and loss <= LOSS_WITH_SLIP)
    return Trial(good, 1 - loss / best, *seconds)


def stepped(name: str, seed: int) -> Trial:
    """The score is the mean return of fresh episodes."""
    env, (target, episodes) = OnlyStepped(gymnasium.make(name)), STEPPED[name]
    result, *seconds = timed_run(env, seed=seed)
    score = cfrl.evaluate(env, result, 1, episodes=episodes, max_steps=1000, seed=seed).value
    return Trial(score >= target, score, *seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=["compfedrl", "speedy", "stepped"])
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of the problems to run")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    missed = []

    def chosen(name: str) -> bool:
        return any(word in name for word in options.only)

    def cell(try_seed: Callable[[int], Trial]) -> str:
        trials: list[Trial] = []
        while len(trials) < options.seeds and sum(trial.seconds for trial in trials) < options.seconds:
            trials.append(try_seed(options.first_seed + len(trials)))
        good, scores, seconds, core_seconds = zip(*trials, strict=True)
        missed.append(sum(good) < 0.95 * len(trials))
        return (
            f"{sum(good)} of {len(trials)}, worst {min(scores):.3f}, "
            f"{statistics.median(seconds):.1f} s ({statistics.median(core_seconds):.1f} of a core)"
        )

    print_machine()
    for table in options.tables:
        if table == "stepped":
            rows = ([name, cell(partial(stepped, name))] for name in STEPPED if chosen(name))
            print_table("Through reset and step", ["Problem", "Seeds that reach the target"], rows)
            continue
        settings = [links | {"algorithm": table} for links in LINKS.values()]
        rows = (
            [name, *(cell(partial(with_model, name, make, keywords)) for keywords in settings)]
            for name, make in problems()
            if chosen(name)
        )
        print_table(f"Seeds that reach the target with {table}", ["Problem", *LINKS], rows)
    return int(any(missed))


if __name__ == "__main__":
    warnings.simplefilter("always")
    sys.exit(main())
