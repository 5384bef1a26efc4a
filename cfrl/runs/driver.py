"""Taking an engine through a run in short stretches, between which Python gets its turn."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cfrl.engines.base import Engine
from cfrl.engines.plan import Plan
from cfrl.errors import NotFiniteError, RunWarning, WorkerLostError, warn_caller
from cfrl.federation.robust.suspects import Suspects, suspects
from cfrl.io.progress import Progress
from cfrl.policies.table import TablePolicy
from cfrl.problems.tables import Table
from cfrl.results.history import History
from cfrl.results.metrics import Metrics
from cfrl.results.policy_value import Valuation
from cfrl.results.result import Result
from cfrl.runs.checkpoint import Checkpoint
from cfrl.runs.divergence import DivergenceError, why_not_finite
from cfrl.runs.health import final_warnings
from cfrl.runs.interrupts import GRACE, HeldInterrupt
from cfrl.runs.recording import Recorder, Watch
from cython_ext.distances import Reference

Callback = Callable[[int, Table], object]

_STRETCH_SECONDS = 0.1
_MOST_RECOVERIES = 3  # from one checkpoint: by then it is the run itself that kills the workers


@dataclass(frozen=True)
class Callbacks:
    """Who follows a run."""

    progress: bool | None = None
    callback: Callback | None = None
    callback_every: int = 1
    checkpoint: Checkpoint | None = None
    watch: Watch | None = None


def drive(
    plan: Plan, engine: Engine, reference: Reference, q_star: NDArray[np.float64] | None, callbacks: Callbacks
) -> Result:
    """Run to the end, or until the callback says stop. `q_star` is in the user's form."""
    history = History(plan.rounds)
    history.extend([[*reference.measure(engine.params, engine.params), 0, 0, 0]])
    engine.recall(history)

    def result() -> Result:
        rounds = min(history.rounds, plan.learning_rounds)
        series: dict[str, NDArray[np.float64] | None] = {**history.series(plan.setup.agents, rounds)}
        if q_star is None:
            series.update(rmse=None, max_error=None)
        method, setup, state = plan.method, plan.setup, engine.server_state()
        policy = plan.at_hand(method.policy(setup, engine.params, state))
        findings = method.findings(setup, rounds, state)
        suspected = (Suspects(suspects(state)),) if setup.rule.is_robust else ()
        metrics = (Metrics.of(history.metrics, rounds),) if history.metrics else ()
        reach = (plan.reach,) if plan.reach and q_star is not None else ()
        has_model = plan.problem.model is not None and isinstance(policy, TablePolicy) and method.learns_q()
        return Result(
            _policy=policy,
            q_star=q_star,
            config=plan.config,
            name=plan.problem.name,
            layout=plan.problem.layout,
            engine=engine.name,
            warnings=findings.warnings,
            _sections=findings.sections + suspected + metrics + reach + recorder.past_policies(),
            _valuation=Valuation((plan.problem, policy.params, q_star, setup.gamma)) if has_model else None,
            _baseline=findings.baseline,
            _round_name=method.round_name,
            _own_settings=method.users_settings(),
            **series,  # type: ignore[arg-type]
        )

    recorder = Recorder(callbacks.watch or Watch({}), history)
    try:
        _RunState(plan, engine, history, q_star, callbacks, recorder, result).finish()
    except NotFiniteError as error:
        where = f"round {history.rounds + 1}" + (f", at {error.where}" if error.where else "")
        message = f"the run became non-finite in {where}; {why_not_finite(plan)}"
        raise DivergenceError(message, result()) from None
    finished = result()
    warnings = finished.warnings + final_warnings(plan, finished)
    for warning in warnings:
        warn_caller(str(warning), RunWarning)
    return replace(finished, warnings=tuple(dict.fromkeys(warnings + plan.warnings)))


class _RunState:
    """The way to a run's last round: its stretches, its saves, and going back after a lost worker."""

    def __init__(
        self,
        plan: Plan,
        engine: Engine,
        history: History,
        q_star: NDArray[np.float64] | None,
        callbacks: Callbacks,
        recorder: Recorder,
        so_far: Callable[[], Result],
    ) -> None:
        self._plan, self._engine, self._history, self._q_star = plan, engine, history, q_star
        self._callbacks, self._checkpoint, self._recorder = callbacks, callbacks.checkpoint, recorder
        self._so_far = so_far
        self._called_back = 0  # rounds that are repeated after a loss are not shown to the callback again
        self._last = plan.learning_rounds
        self._stopped = False  # by the callback

    def finish(self) -> None:
        """Run to the end, from the checkpoint if there is one."""
        recoveries: list[int] = []
        while True:
            try:
                self._engine.start()
                if self._checkpoint:
                    self._checkpoint.resume(self._engine, self._history, self._q_star)
                self._record()
                self._run_stretches()
                return self._close()
            except WorkerLostError as loss:
                if not self._checkpoint or (saved := self._checkpoint.rounds) is None:
                    raise RuntimeError(
                        f"{loss}, and there is no checkpoint to recover its agents from"
                    ) from None
                if recoveries.count(saved) == _MOST_RECOVERIES:
                    raise RuntimeError(
                        f"{loss}, after {_MOST_RECOVERIES} recoveries from round {saved}; see the workers' "
                        "logs, and call again to resume"
                    ) from None
                recoveries.append(saved)
                warn_caller(f"{loss}; going back to the checkpoint of round {saved}")

    def _run_stretches(self) -> None:
        with (
            Progress(self._last, "round", self._callbacks.progress, done=self._history.rounds) as progress,
            HeldInterrupt(self._checkpoint is not None) as interrupt,
        ):
            try:
                self._loop(progress, interrupt)
            except WorkerLostError as loss:
                if self._checkpoint and interrupt.held:  # a terminal's Ctrl-C also ends local workers
                    self._checkpoint.warn_unsaved(loss)
                raise

    def _loop(self, progress: Progress, interrupt: HeldInterrupt) -> None:
        history, checkpoint = self._history, self._checkpoint
        shown = "update_size" if self._q_star is None else "rmse"
        seconds = min(_STRETCH_SECONDS, checkpoint.every) if checkpoint else _STRETCH_SECONDS
        pace, every = int(self._engine.pace * seconds / _STRETCH_SECONDS), self._callbacks.callback_every
        while (start := history.rounds) < self._last and not self._engine.finished:
            stop = min(self._last, start + max(1, pace))
            if self._callbacks.callback:
                stop = min(stop, (start // every + 1) * every)
            due = self._callbacks.watch.next_round(start) if self._callbacks.watch else self._last
            stop = min(stop, due)
            began = time.perf_counter()
            self._engine.advance(history, stop)  # if this raises, the state is of no use
            took = time.perf_counter() - began
            if self._engine.finished:
                stop = self._last = history.rounds
            pace = int((stop - start) * seconds / (took + 1e-6))
            try:
                progress.update(stop, f"{shown} {history.latest(shown):.3g}")
                if stop % every == 0:
                    self._call_back(stop)
                if stop in (due, self._last):
                    self._record()
                interrupt.release()
            except BaseException:
                self._save_on_leaving(interrupt)
                raise
            # Ctrl-C will not wait for the end of so slow a round, so the one before it is saved now.
            if stop == self._last or (checkpoint and checkpoint.is_due(early=took > GRACE / 2)):
                self._save(interrupt)
                interrupt.release()

    def _close(self) -> None:
        """Run the closing rounds. They follow the last save, so that a checkpoint can still be extended."""
        if not self._stopped and not self._engine.finished and self._history.rounds < self._plan.rounds:
            self._engine.advance(self._history, self._plan.rounds)

    def _record(self) -> None:
        if self._callbacks.watch:
            self._recorder.record(self._plan.setup.for_user(self._engine.params), self._so_far)

    def _call_back(self, round: int) -> None:
        if self._callbacks.callback and round > self._called_back:
            self._called_back = round
            if self._callbacks.callback(round, self._plan.setup.for_user(self._engine.params)):
                self._last, self._stopped = round, True

    def _save(self, interrupt: HeldInterrupt) -> None:
        if self._checkpoint:
            with interrupt.patience():
                self._checkpoint.save(self._engine, self._history)

    def _save_on_leaving(self, interrupt: HeldInterrupt) -> None:
        """A cluster's failure must not take the place of the exception that ends the run."""
        try:
            self._save(interrupt)
        except RuntimeError as error:
            assert self._checkpoint
            self._checkpoint.warn_unsaved(error)
