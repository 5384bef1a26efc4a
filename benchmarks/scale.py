"""The speed benchmark's parts on scale, on two threads: how time and memory grow, and the largest runs."""

import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from measuring import Apart, Work, milliseconds, print_table, ratio
from workloads import TOP_50, Workload

SMALL, MEDIUM = Workload(rounds=2000), Workload(k=400, side=100, rounds=100)
TENFOLD = [
    ("states", "32x32, T=1,000", Workload(k=40, side=32, rounds=1000), {"side": 101, "k": 400}),
    ("states", "100x100, T=100", MEDIUM, {"side": 316, "k": 4000}),
    ("states", "316x316, T=20", Workload(k=4000, side=316, rounds=20), {"side": 1000, "k": 40_000}),
    ("agents", "11x11, I=50, T=2,000", SMALL, {"agents": 500}),
    ("agents", "11x11, I=1,000, T=200", Workload(agents=1000, rounds=200), {"agents": 10_000}),
    ("agents", "100x100, I=50, T=100", MEDIUM, {"agents": 500}),
    ("rounds", "11x11, T=10,000", TOP_50, {"rounds": 100_000}),
    ("rounds", "100x100, T=100", MEDIUM, {"rounds": 1000}),
]
LARGE_RUNS = {
    "1000x1000, 50 agents, Top-40,000, T=20": Workload(k=40_000, side=1000, rounds=20),
    "256x256, 50 agents, Sparsified-2600, T=2": Workload("sparsified", 2600, side=256, rounds=2),
    "The same with 5,000 agents": Workload("sparsified", 2600, side=256, rounds=2, agents=5000),
    "11x11, 10,000 agents, Top-50, T=1,000": Workload(agents=10_000, rounds=1000),
}


def growth(repeats: int) -> Iterator[list[str]]:
    for what, start, job, change in TENFOLD:
        prepare = (partial(one.ours, threads=2) for one in (job, replace(job, **change)))
        with Apart(next(prepare)) as small, Apart(next(prepare)) as large:
            for _ in range(repeats):
                small.take_turn()
                large.take_turn()
        before, after = allocated(job), allocated(replace(job, **change))
        memory = f"{after / before:.1f} ({before / 1e6:,.1f} to {after / 1e6:,.1f} MB)"
        yield [what.capitalize(), start, ratio(large.seconds, small.seconds), memory]


def allocated(job: Workload) -> int:
    """Return the most bytes that a run holds at once. The interpreter's would hide how they grow."""
    work = job.ours(threads=2)
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def from_scratch(job: Workload) -> Work:
    """Return a run that also builds the map and its model, and solves it."""
    import cfrl

    return lambda: cfrl.run(job.model(), **job.keywords(), threads=2).rmse[-1]


def large_runs() -> Iterator[list[str]]:
    for title, job in LARGE_RUNS.items():
        with Apart(from_scratch, job) as run:
            run.take_turn()
        yield [title, milliseconds(run.seconds), f"{run.peak / 1e6:,.0f} MB", f"{run.growth / 1e6:,.0f} MB"]


def speed(repeats: int) -> None:
    print_table("Scale", ["Ten times the", "From", "Time grows by", "Memory grows by"], growth(repeats))
    print_table("Large runs, once each", ["Run", "Time", "Peak memory", "Of it, the run's"], large_runs())
