"""The fused kernel beside its peers, with other settings, and on threads."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
from measuring import Apart, Work, in_turns, milliseconds, print_table, ratio
from peers import PEERS, open_grid
from workloads import LARGE, TOP_50, Workload

RACES = {
    "11x11, Top-50, T=10,000, K=1": TOP_50,
    "The same, uniform Sparsified-50": Workload("sparsified"),
    "The same, no compression": Workload("none", None),
    "11x11, Top-50, T=1,000, K=10": Workload(rounds=1000, epochs=10),
    "256x256, Top-2600, T=20, K=1": LARGE,
}
SAME_RMSE = 1.3  # seeds differ by about a tenth
SAME_FALL = 0.05


def race(title: str, job: Workload, repeats: int) -> list[str]:
    """Time ours beside the peers, and stop if their errors differ."""
    with ExitStack() as stack:
        peers = {name: stack.enter_context(Apart(job.peer, name)) for name in PEERS}
        ours = stack.enter_context(Apart(job.ours))
        for _ in range(repeats):
            for contender in (*peers.values(), ours):
                contender.take_turn()
    rmse = {name: statistics.median(one.results) for name, one in {"cfrl": ours, **peers}.items()}
    first = float(np.sqrt(np.mean(open_grid(job.side)[-1] ** 2)))  # a short run's RMSE stays close to this
    shares = [(value / rmse["cfrl"], (first - value) / (first - rmse["cfrl"])) for value in rmse.values()]
    if not all(1 / SAME_RMSE < end < SAME_RMSE and abs(fall - 1) < SAME_FALL for end, fall in shares):
        sys.exit(f"{title}: the contenders do not reach the same RMSE: {rmse}")
    fastest = min(peers.values(), key=lambda peer: statistics.median(peer.seconds))
    return [
        title,
        ratio(fastest.seconds, ours.seconds),
        *(f"{milliseconds(one.seconds)}, {one.peak / 1e6:.0f} MB" for one in (ours, *peers.values())),
        f"{job.samples / statistics.median(ours.seconds) / 1e9:.1f} billion",
        f"{rmse['cfrl']:.4f} ({min(rmse.values()):.4f} to {max(rmse.values()):.4f})",
    ]


def races(repeats: int) -> None:
    header = ["Workload", "Times as fast as the fastest peer", "cfrl", "NumPy", "Numba", "JAX"]
    header += ["Samples a second", "RMSE (of all contenders)"]
    print_table("Beside the peers", header, (race(title, job, repeats) for title, job in RACES.items()))


def settings(repeats: int) -> None:
    from own_algorithm import as_own_algorithm

    contenders = {
        "Top-50": TOP_50.ours(),
        "Proportional Sparsified-50": TOP_50.ours(compressor="sparsified"),
        "Rand-50": TOP_50.ours(compressor="randk"),
        **{name: TOP_50.ours(compressor=name, k=None) for name in ("qsgd", "terngrad", "sign", "rounding")},
        "qsgd, 16 levels": TOP_50.ours(compressor="qsgd", k=None, levels=16),
        "lq, q=3": TOP_50.ours(compressor="lq", k=None, norm=3),
        "Top-50, 30% of the answers lost": TOP_50.ours(dropout=0.3),
        "Top-50, a quorum of 30": TOP_50.ours(quorum=30),
        "Top-50, trimmed mean": TOP_50.ours(aggregator="trimmed"),
        "Top-50, median": TOP_50.ours(aggregator="median"),
        "Top-50, slip 0.2": replace(TOP_50, slip=0.2).ours(),
        "Top-50, as a `cfrl.Algorithm`": as_own_algorithm(),
    }
    seconds = in_turns(contenders, repeats)
    rows = ([name, milliseconds(times), ratio(times, seconds["Top-50"])] for name, times in seconds.items())
    print_table("Other settings", ["11x11, T=10,000, K=1", "Time", "Over Top-50"], rows)


def with_payloads(work: Work) -> None:
    from cfrl.engines.fused import FusedEngine

    with mock.patch.object(FusedEngine, "applies_to", return_value=False):
        work()


def sides(repeats: int) -> None:
    """Time the server and the agents, as Dask and the hub run them, beside the fused kernel."""
    rows = []
    for title, job in (
        RACES | {"256x256, no compression": replace(LARGE, compressor="none", k=None)}
    ).items():
        fused = job.ours(threads=1)
        seconds = in_turns({"sides": partial(with_payloads, fused), "fused": fused}, repeats).values()
        rows.append([title, *map(milliseconds, seconds), ratio(*seconds)])
    print_table("One thread", ["On one thread", "Server and agents", "Fused", "Ratio"], rows)


def twice(work: Work) -> None:
    """Do two jobs at once, which share nothing: what this gains is the machine's limit."""
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(work)
        work()
        other.result()


def thread_gains(repeats: int) -> Iterator[list[str]]:
    from cfrl.machine import usable_cores

    for title, job in RACES.items():
        one = job.ours(threads=1)
        idle = in_turns({"one": one, "two": job.ours(threads=2), "apart": partial(twice, one)}, repeats)
        with ExitStack() as stack:
            for _ in range(usable_cores()):
                spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                stack.callback(spinner.kill)
            busy = in_turns({"one": one, "default": job.ours()}, repeats)
        gains = ratio(idle["one"], idle["two"]), ratio([2 * one for one in idle["one"]], idle["apart"])
        yield [title, milliseconds(idle["one"]), *gains, ratio(busy["default"], busy["one"])]


def threads(repeats: int) -> None:
    gains = ["Gain from two", "From two separate runs", "Busy cores: default over one thread"]
    print_table("Threads", ["Workload", "One thread", *gains], thread_gains(repeats))


def imports(repeats: int) -> None:
    commands = {name: [sys.executable, "-c", f"import {name}"] for name in ("cfrl", "gymnasium")}
    seconds = in_turns({name: partial(subprocess.check_call, run) for name, run in commands.items()}, repeats)
    row = [*map(milliseconds, seconds.values()), ratio(*seconds.values())]
    print_table("Importing", ["import cfrl", "import gymnasium", "Ratio"], [row])
