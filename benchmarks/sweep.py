"""Time a sweep on all cores beside the same sweep on one, and beside a plain loop over `cfrl.run`.

    python benchmarks/sweep.py [--repeats N] [--scale FACTOR] [WORKLOAD ...]

Each sweep saves its runs in a new folder. The times include the checks, the saving, and the start of worker
processes, which runs outside the fused kernel need. The loop uses one thread, and saves nothing.
"""

import argparse
import itertools
import tempfile
from functools import partial
from typing import Any

import numpy as np
from measuring import in_turns, milliseconds, print_machine, print_table, ratio

import cfrl

ENV = "NoisyGrid-11x11-v0"
SEEDS = 4


def above_the_mean(v: Any) -> Any:
    return np.where(np.abs(v) > np.abs(v).mean(), v, 0)


# Each is a grid, and the rounds of a run.
WORKLOADS: dict[str, tuple[dict[str, list[Any]], int]] = {
    "built-in": ({"compressor": ["topk", "sparsified"], "k": [5, 50]}, 4000),
    "function": ({"compressor": [cfrl.compressors.Function(above_the_mean, 8000)], "agents": [50]}, 500),
}


def loop(grid: dict[str, list[Any]], rounds: int) -> None:
    for *values, seed in itertools.product(*grid.values(), range(SEEDS)):
        settings = dict(zip(grid, values, strict=True))
        cfrl.run(ENV, rounds=rounds, seed=seed, threads=1, progress=False, **settings)


def sweep(grid: dict[str, list[Any]], rounds: int, threads: int | None) -> None:
    with tempfile.TemporaryDirectory() as out:
        study = cfrl.sweep(ENV, grid, SEEDS, out, threads=threads, progress=False, rounds=rounds)
    assert all(study.results), study


def measure(name: str, repeats: int, scale: float) -> list[str]:
    grid, rounds = WORKLOADS[name]
    rounds = max(1, round(rounds * scale))
    works = {"one": partial(sweep, grid, rounds, 1), "all": partial(sweep, grid, rounds, None)}
    seconds = in_turns({"loop": partial(loop, grid, rounds), **works}, repeats)
    return [name, *map(milliseconds, seconds.values()), ratio(seconds["one"], seconds["all"])]


def compare(workloads: list[str], repeats: int, scale: float) -> None:
    """Print the median times, and how many times as fast as on one core the sweep is on all."""
    print_machine()
    header = ["Workload", "Loop", "Sweep, one core", "Sweep, all cores", "Speed-up"]
    print_table("Sweeps", header, (measure(name, repeats, scale) for name in workloads or WORKLOADS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=" or ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rounds")
    compare(**vars(parser.parse_args()))
