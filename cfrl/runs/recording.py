"""Measuring the policy so far, after some of a run's rounds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_integer
from cfrl.federation.findings import Section
from cfrl.federation.series import RESERVED_NAMES
from cfrl.results.history import History
from cfrl.results.metrics import PastPolicies
from cfrl.results.result import Result

Metric = Callable[[Result], Any]


@dataclass(frozen=True)
class Watch:
    """What to record. A sweep also asks for the greedy `policies`, whose values it may draw."""

    metrics: Mapping[str, Metric]
    every: int | None = None
    policies: bool = False

    def next_round(self, round: int) -> int:
        """Return the first round after this one to record.

        By default that is each of the first 20, and then 35 for each factor of ten. So the points suit a
        linear and a logarithmic axis, and do not depend on the length of the run.
        """
        step = self.every or _round_number_below(round / 10)
        return (round // step + 1) * step


def check_watch(metrics: object, every: object) -> Watch | None:
    """Check the arguments `metrics` and `metrics_every`."""
    if isinstance(metrics, Watch):
        return metrics
    if not isinstance(metrics, Mapping | None):
        raise TypeError(f"metrics must be a dict of functions by name, got {metrics!r:.60}")
    for name, function in (metrics or {}).items():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise TypeError(f"each name in metrics must be printable text, got {name!r:.60}")
        if name in RESERVED_NAMES:
            raise ValueError(f"metrics: a result has a series {name!r} of its own; choose another name")
        if not callable(function):
            raise TypeError(
                f"metrics[{name!r}] must be a function of the result so far, got {function!r:.60}"
            )
    if every is not None:
        every = check_integer("metrics_every", every)
    return Watch(dict(metrics), every) if metrics else None


class Recorder:
    """Writes a run's metrics into its history, which a checkpoint saves, and keeps its past policies."""

    def __init__(self, watch: Watch, history: History) -> None:
        self.watch, self._history = watch, history
        self._actions: dict[int, NDArray[Any]] = {}

    def record(self, params: NDArray[np.float32], so_far: Callable[[], Result]) -> None:
        """Look at the run after its last finished round. `params` are in the user's form."""
        round = self._history.rounds
        if self.watch.policies and params.ndim == 2:
            self._actions[round] = params.argmax(axis=1).astype(np.min_scalar_type(params.shape[1]))
        if self.watch.metrics:
            result = so_far()
            for name, function in self.watch.metrics.items():
                self._history.metrics.setdefault(name, {})[round] = _as_number(name, function(result))

    def past_policies(self) -> tuple[Section, ...]:
        """Return their section, if any were kept."""
        if not self._actions:
            return ()
        return (PastPolicies(np.array([*self._actions]), np.array([*self._actions.values()])),)


def _as_number(name: str, value: Any) -> float | None:
    """Return a metric's value; None, which is a gap, if it is not finite."""
    if value is None:
        return None
    if isinstance(value, str) or np.ndim(value) or not hasattr(value, "__float__"):
        raise TypeError(f"metrics[{name!r}] must return one number, got {value!r:.60}")
    return float(value) if math.isfinite(float(value)) else None


def _round_number_below(limit: float) -> int:
    """Return the largest of 1, 2, 5, 10, 20 and so on that is at most `limit`, or 1."""
    power = 10 ** (len(str(int(limit))) - 1)
    return max((digit * power for digit in (1, 2, 5) if digit * power <= limit), default=1)
