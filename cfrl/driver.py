"""Taking an engine through a run in short stretches, between which Python gets its turn."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfrl.engines.base import Engine
from cfrl.errors import DivergenceError, NotFiniteError
from cfrl.history import History
from cfrl.plan import Plan
from cfrl.progress import Progress
from cfrl.result import Result
from cfrl.tables import Table, for_user
from cython_ext.distances import Yardstick

Callback = Callable[[int, Table], object]

_STRETCH_SECONDS = 0.1
_FAR_OUTSIDE = 2  # times the bound that holds without compression


@dataclass(frozen=True)
class Watchers:
    """Who follows a run."""

    progress: bool | None = None
    callback: Callback | None = None
    callback_every: int = 1


def drive(
    plan: Plan, engine: Engine, yardstick: Yardstick, q_star: NDArray[np.float64] | None, watchers: Watchers
) -> Result:
    """Run to the end, or until the callback says stop. `q_star` is in the user's form."""
    history, feasible = History(plan.algorithm.length()), plan.federation.feasible
    history.extend([[*yardstick.measure(engine.q, engine.q), 0, 0, 0]])
    first_size = _largest(engine.q)

    def result() -> Result:
        series: dict[str, NDArray[np.float64] | None] = {**history.series(plan.federation.agents)}
        if q_star is None:
            series.update(rmse=None, max_error=None)
        return Result(
            q=for_user(engine.q, feasible),
            q_star=q_star,
            config=plan.config,
            name=plan.problem.name,
            layout=plan.problem.layout,
            engine=engine.name,
            **series,  # type: ignore[arg-type]
        )

    try:
        _run_stretches(plan, engine, history, watchers, "update_size" if q_star is None else "rmse")
    except NotFiniteError:
        message = f"the run became non-finite in round {history.rounds + 1}; {plan.algorithm.remedy()}"
        raise DivergenceError(message, result()) from None
    _warn_if_far_outside(plan, _largest(engine.q), first_size)
    return result()


def _run_stretches(plan: Plan, engine: Engine, history: History, watchers: Watchers, shown: str) -> None:
    rounds, pace, every = plan.algorithm.length(), engine.pace, watchers.callback_every
    with Progress(rounds, "round", watchers.progress, done=history.rounds) as progress:
        while (start := history.rounds) < rounds:
            stop = min(rounds, start + pace, (start // every + 1) * every if watchers.callback else rounds)
            began = time.perf_counter()
            engine.advance(history, stop)
            pace = max(1, int((stop - start) * _STRETCH_SECONDS / (time.perf_counter() - began + 1e-6)))
            progress.update(stop, f"{shown} {history.latest(shown):.3g}")
            due = stop % every == 0
            if (
                due
                and watchers.callback
                and watchers.callback(stop, for_user(engine.q, plan.federation.feasible))
            ):
                return


def _largest(q: Table) -> float:
    return float(max(q.max(), -q.min()))


def _warn_if_far_outside(plan: Plan, last_size: float, first_size: float) -> None:
    if plan.problem.reward_bound is None:
        return
    bound = plan.problem.reward_bound / (1 - plan.federation.gamma)
    if last_size > _FAR_OUTSIDE * max(bound, first_size):
        warnings.warn(
            f"the run is diverging: it ends with |Q| = {last_size:.3g}, far outside r_max/(1-gamma) = "
            f"{bound:.3g}; {plan.algorithm.remedy()}",
            RuntimeWarning,
            stacklevel=4,
        )
