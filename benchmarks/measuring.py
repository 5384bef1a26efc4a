"""Timing contenders side by side: in turns, so that whatever disturbs the machine disturbs all alike."""

import multiprocessing
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np

Work = Callable[[], Any]


def timed(work: Work) -> tuple[float, Any]:
    """Return the seconds that `work` takes, and its result."""
    begin = time.perf_counter()
    result = work()
    return time.perf_counter() - begin, result


def in_turns(contenders: Mapping[str, Work], repeats: int) -> dict[str, list[float]]:
    """Return each contender's seconds, after one turn that is not counted."""
    turns = [{name: timed(work)[0] for name, work in contenders.items()} for _ in range(repeats + 1)]
    return {name: [turn[name] for turn in turns[1:]] for name in contenders}


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """Return the median of the turns' ratios, with the lowest and the highest."""
    ratios = np.divide(above, below)
    return f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def spread(values: Sequence[float]) -> str:
    """Return the mean, with the lowest and the highest."""
    return f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def milliseconds(seconds: Sequence[float]) -> str:
    return f"{1000 * statistics.median(seconds):,.0f} ms"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_machine() -> None:
    from cfrl.machine import usable_cores
    from cython_ext import variants

    print(f"{platform.machine()}, {usable_cores()} cores, {variants.current()} kernels, ", end="")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}", flush=True)


class Apart:
    """A contender in a process of its own, where its threads and its memory are its own too.

    `prepare(*arguments)` runs there, untimed, and returns the work. Memory is read from Linux's /proc.
    """

    def __init__(self, prepare: Callable[..., Work], *arguments: Any) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(_prepare, prepare, *arguments).result()
        self.seconds: list[float] = []
        self.results: list[Any] = []
        self.peak = self.growth = 0  # in bytes: of the whole process, and over what it held when prepared

    def take_turn(self) -> None:
        seconds, result, self.peak, self.growth = self._process.submit(_take_turn).result()
        self.seconds.append(seconds)
        self.results.append(result)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()


_prepared: dict[str, Any] = {}


def _memory(field: str) -> int:
    lines = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(lines[field].split()[0])


def _prepare(prepare: Callable[..., Work], *arguments: Any) -> None:
    _prepared.update(work=prepare(*arguments), held=_memory("VmRSS"))
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here


def _take_turn() -> tuple[float, Any, int, int]:
    seconds, result = timed(_prepared["work"])
    return seconds, result, _memory("VmHWM"), _memory("VmHWM") - _prepared["held"]
