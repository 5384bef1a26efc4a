"""Time a sweep on all cores beside the same sweep on one, and beside a plain loop over `cfrl.run`.

Each sweep saves its runs in a new folder. The times include the checks, the saving, and the start of worker
processes, which runs outside the fused kernel need. The loop uses one thread, and saves nothing.
"""

import itertools
import tempfile
from functools import partial
from typing import Any

import numpy as np
from measuring import in_turns, milliseconds, print_table, ratio

import cfrl

ENV = "NoisyGrid-11x11-v0"
SEEDS = 4
PAPER = {"gamma": 0.8, "learning_rate": 0.01, "local_epochs": 10}


def above_the_mean(v: Any) -> Any:
    return np.where(np.abs(v) > np.abs(v).mean(), v, 0)


# Each is a grid, and the rounds of a run.
WORKLOADS: dict[str, tuple[dict[str, list[Any]], int]] = {
    "16 runs with built-in compressors": ({"compressor": ["topk", "sparsified"], "k": [5, 50]}, 4000),
    "4 with a Python function as compressor": (
        {"compressor": [cfrl.compressors.Function(above_the_mean, 8000)], "agents": [50]},
        500,
    ),
}


def loop(grid: dict[str, list[Any]], rounds: int) -> None:
    for *values, seed in itertools.product(*grid.values(), range(SEEDS)):
        settings = dict(zip(grid, values, strict=True))
        cfrl.run(ENV, rounds=rounds, seed=seed, threads=1, progress=False, **PAPER, **settings)


def sweep(grid: dict[str, list[Any]], rounds: int, threads: int | None) -> None:
    with tempfile.TemporaryDirectory() as out:
        study = cfrl.sweep(ENV, grid, SEEDS, out, threads=threads, progress=False, rounds=rounds, **PAPER)
    assert all(study.results), study


def measure(name: str, repeats: int) -> list[str]:
    grid, rounds = WORKLOADS[name]
    works = {"one": partial(sweep, grid, rounds, 1), "all": partial(sweep, grid, rounds, None)}
    seconds = in_turns({"loop": partial(loop, grid, rounds), **works}, repeats)
    return [name, *map(milliseconds, seconds.values()), ratio(seconds["one"], seconds["all"])]


def speed(repeats: int) -> None:
    header = ["On 11x11", "Loop", "Sweep, one core", "Sweep, all cores", "Gain"]
    print_table("Sweeps", header, (measure(name, repeats) for name in WORKLOADS))
