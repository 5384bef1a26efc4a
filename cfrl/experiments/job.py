"""One run of a sweep: doing it, here or wherever an executor takes it, and what came of it."""

import math
import threading
import traceback
from dataclasses import dataclass, replace
from typing import Any

from cfrl import version
from cfrl.engines.fused import FusedEngine
from cfrl.engines.plan import Plan
from cfrl.experiments.baselines import pooled_keywords
from cfrl.experiments.grid import Combination
from cfrl.experiments.serialised import SerialisedJob
from cfrl.problems import Problem
from cfrl.results.result import Result
from cfrl.runs.divergence import DivergenceError, is_far_outside, largest
from cfrl.runs.recording import Watch
from cfrl.runs.running import run

FINISHED, DIVERGED, FAILED = "finished", "diverged", "failed"

_SAMPLES_BETWEEN_CHECKS = 200_000_000  # about a tenth of a second
_BYTES_A_PAIR = 150  # the tables, the model and the solver's vectors


@dataclass(frozen=True)
class Job:
    """A run to do. Jobs with the same `key` give the same result. `agent` is the one that learns alone.

    With `then_pooled` the run only counts its samples, and the result is that of solving for as many.
    """

    combination: Combination
    seed: int
    key: str
    agent: int | None = None
    then_pooled: bool = False


@dataclass(frozen=True)
class Outcome:
    """What came of a run. A failed one has a message and a traceback in place of a result."""

    status: str
    result: Result | None = None
    error: str = ""
    traceback: str = ""

    @staticmethod
    def of_error(error: BaseException) -> "Outcome":
        """Return the outcome of a run that raised."""
        summary = " ".join(f"{type(error).__name__}: {error}".split())
        return Outcome(FAILED, None, summary, "".join(traceback.format_exception(error)))

    def ready_to_act(self, plan: Plan) -> "Outcome":
        """Return a saved run with the user's code, which no file holds."""
        return self if self.result is None else replace(self, result=self.result._at_hand(plan.at_hand))

    @property
    def message(self) -> str:
        """Why the run did not finish, or nothing."""
        if self.status != DIVERGED or self.result is None:
            return self.error
        return f"|Q| reached {largest(self.result.q):.3g} by round {self.result.rounds}"


def perform_serialised(
    job: SerialisedJob, seed: int, threads: int, release: str, then_pooled: bool
) -> Outcome:
    """Do a run in a worker. It needs no file, and returns everything."""
    if release != version.RELEASE:
        raise RuntimeError(f"the worker has CompFedRL {version.RELEASE}, and the sweep has {release}")
    return perform(*job.load(), seed, threads, then_pooled)


def perform(
    problem: Problem, keywords: dict[str, Any], seed: int, threads: int, then_pooled: bool
) -> Outcome:
    """Do a run, and let no error of it escape."""
    watch = Watch(keywords.get("metrics") or {}, keywords.get("metrics_every"), problem.model is not None)
    given, keywords = keywords, keywords | {"metrics": watch}
    try:
        result = run(problem, seed=seed, threads=threads, progress=False, **keywords)
        if then_pooled:
            samples = math.ceil(result.samples[-1] / problem.feasible.sum())
            return perform(problem, pooled_keywords(given, samples), seed, threads, then_pooled=False)
    except DivergenceError as error:
        return Outcome(DIVERGED, error.result)
    except (Exception, SystemExit) as error:
        return Outcome.of_error(error)
    learns_q = getattr(keywords.get("algorithm"), "learns_q", True)
    return Outcome(DIVERGED if learns_q and is_far_outside(problem, result) else FINISHED, result)


def stoppable(plan: Plan, keywords: dict[str, Any], stop: threading.Event) -> dict[str, Any]:
    """Return keywords with which a run ends soon after `stop` is set. Ctrl-C reaches no other thread."""
    if (callback := keywords.get("callback")) is not None:
        return {**keywords, "callback": lambda round, q: stop.is_set() or callback(round, q)}
    every = 1
    if FusedEngine.applies_to(plan):
        every = max(1, _SAMPLES_BETWEEN_CHECKS * plan.rounds // work(plan))
    return {**keywords, "callback": lambda round, q: stop.is_set(), "callback_every": every}


def work(plan: Plan) -> int:
    """Return a rough measure of a run's time, in samples. Compressing costs about as much as an epoch."""
    setup = plan.setup
    return plan.rounds * setup.agents * (plan.method.samples_drawn(setup, 0) + setup.size)


def memory(plan: Plan) -> int:
    """Return roughly the bytes that a run holds while it lasts."""
    needs = plan.method.memory_needs(plan.setup, plan.problem.worlds)
    return _BYTES_A_PAIR * plan.setup.size + sum(needs.values())
