"""A run in progress as a file, which any engine can go on from. docs/formats.md describes the format."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl import streams
from cfrl.arguments import check_integer, check_number
from cfrl.engines.base import Engine
from cfrl.engines.plan import Plan
from cfrl.errors import fault_in, warn_caller
from cfrl.federation.series import SERIES
from cfrl.io.archive import ArrayFile, Arrays, reading, write_archive
from cfrl.io.files import remove_drafts
from cfrl.problems.fingerprints import describe_problem, same_dynamics
from cfrl.results.config import join_config, split_config
from cfrl.results.history import History
from cfrl.runs.comparison import changed_settings, hash_of_compressor
from cfrl.runs.planning import resumed_keywords

VERSION = 1
_SAME_Q_STAR = 1e-9  # of the largest |Q*|: two machines' solutions may differ in their last bits
_CHEAP = 0.05  # the share of a run's time that saves which nobody asked for may take


class Checkpoint:
    """The file of one run. Call `prepare` once, and `resume` whenever an engine has started."""

    def __init__(self, path: Path, every: float) -> None:
        self.path, self.every = path, every
        self.rounds: int | None = None  # in the file, if there is one
        self._tried, self._cost = time.monotonic(), 0.0
        self._metrics: dict[str, dict[int, float | None]] = {}
        # An empty file, as `mkstemp` leaves it, holds nothing to lose.
        if path.exists() and path.stat().st_size:
            with ArrayFile(path) as file:
                header = file.header("checkpoint", VERSION)
                settings = file.read(name for name in file.names if name.startswith("config."))
            with reading(self.path):
                self._config, self._streams = join_config(header["config"], settings), header["streams"]
                self._problem = {key: header["problem"][key] for key in ("name", "shape", "model", "draws")}
                self._compressor, self._metrics = header["compressor"], _read_metrics(header)
                self.rounds = check_integer("rounds", header["rounds"], 0)

    def keywords_for(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's keywords, and the file's settings for those that the call omits."""
        return dict(given) if self.rounds is None else resumed_keywords(given, self._config)

    def prepare(self, plan: Plan) -> None:
        """Refuse a file from another run, and a problem that a second call could not repeat."""
        self._plan, problem, compressor = plan, describe_problem(plan.problem), hash_of_compressor(plan)
        if self.rounds is not None:
            self._refuse(self._differences(problem, compressor))
            if self._streams != streams.VERSION and not plan.problem.logs:  # logs need no samples
                warn_caller(
                    f"checkpoint {self.path} is from a release with other random streams: the run goes on, "
                    "but will not equal an unbroken run of either release bit for bit"
                )
        self._problem, self._compressor = problem, compressor
        remove_drafts(self.path)

    def resume(self, engine: Engine, history: History, q_star: NDArray[np.float64] | None) -> None:
        """Bring a fresh engine and the history to the file's round. If there is no file yet, write it."""
        self._q_star, began = q_star, time.monotonic()
        if self.rounds is None:
            self._write(engine, history)
        else:
            self._restore(engine, history, self.rounds)
        self._clock(began)

    def is_due(self, early: bool) -> bool:
        """Return whether `every` seconds have passed since the last save; or, if `early`, enough."""
        waited = time.monotonic() - self._tried
        return waited >= self.every or (early and self._cost <= _CHEAP * waited)

    def save(self, engine: Engine, history: History) -> None:
        """Replace the file. If the disk refuses, warn: the run is worth more than its checkpoint."""
        began = time.monotonic()
        try:
            self._write(engine, history)
        except OSError as error:
            self.warn_unsaved(error)
        self._clock(began)

    def warn_unsaved(self, why: Exception) -> None:
        """Say that the file is behind the run."""
        warn_caller(f"{why}; the checkpoint still holds round {self.rounds}")

    def _clock(self, began: float) -> None:
        self._tried = time.monotonic()
        self._cost = self._tried - began

    def _write(self, engine: Engine, history: History) -> None:
        settings, arrays = split_config(self._plan.config)
        header = {
            "rounds": history.rounds,
            "streams": streams.VERSION,
            "problem": self._problem,
            "compressor": self._compressor,
            "config": settings,
            "metrics": {name: list(numbers.items()) for name, numbers in history.metrics.items()},
        }
        arrays |= {"history": history.rows} | ({} if self._q_star is None else {"q_star": self._q_star})
        # One side at a time, so that the agents' memory is never held twice.
        members = (
            (f"{side}/{name}", array) for side, state in _states(engine) for name, array in state.items()
        )
        try:
            write_archive(self.path, "checkpoint", VERSION, header, chain(arrays.items(), members))
        except OSError as error:
            why = error.strerror or str(error)  # `atomic_write` has named this file, a worker its own
            cause = why.removeprefix(f"{self.path} cannot be written: ")
            raise OSError(f"checkpoint {self.path} cannot be written: {cause}") from None
        self.rounds = history.rounds
        engine.saved()

    def _restore(self, engine: Engine, history: History, rounds: int) -> None:
        with ArrayFile(self.path) as file:
            sides = defaultdict(list)
            for member in file.names:
                sides[member.rpartition("/")[0]].append(member)

            def state(side: str) -> Arrays:
                return {member.rpartition("/")[2]: array for member, array in file.read(sides[side]).items()}

            run = state("")
            with reading(self.path):
                rows = run["history"].astype(np.float64, casting="equiv")
                if rows.shape != (rounds + 1, len(SERIES)) or not np.isfinite(rows).all():
                    raise ValueError(f"its history is not that of {rounds} rounds")
                same = _same_table(run.get("q_star"), self._q_star)
            self._refuse([] if same else ["its errors were measured against another q_star"])
            try:
                engine.restore(state("server"), lambda agent: state(f"agents/{agent}"))
            except (KeyError, ValueError) as error:
                raise ValueError(f"checkpoint {self.path} cannot be resumed: {fault_in(error)}") from None
        history.replace(rows)
        history.metrics = self._metrics | history.metrics

    def _differences(self, problem: dict[str, Any], compressor: str | None) -> list[str]:
        assert self.rounds is not None
        theirs, ours, found = self._problem, self._plan.config, []
        if theirs["shape"] != problem["shape"]:
            found.append(
                f"env was {theirs['name']} with (states, actions) {theirs['shape']}, not {problem['shape']}"
            )
        elif not same_dynamics(theirs, problem, self._streams):
            other = (
                f"not {problem['name']}" if theirs["name"] != problem["name"] else "but with other dynamics"
            )
            found.append(f"env was {theirs['name']}, {other}")
        found += changed_settings(self._config, ours)
        if not found and self._compressor != compressor and self._streams == streams.VERSION:
            found.append(
                f"compressor was {self._config.get('compressor')}, but one that compressed otherwise"
            )
        if not found and self.rounds > self._plan.learning_rounds:
            found.append(f"it has finished {self.rounds} rounds, so rounds must be at least that")
        return found

    def _refuse(self, differences: list[str]) -> None:
        if differences:
            raise ValueError(
                f"checkpoint {self.path} is from another run: {'; '.join(differences)}. "
                "Repeat that run's arguments, or give another path"
            )


def _read_metrics(header: Mapping[str, Any]) -> dict[str, dict[int, float | None]]:
    return {
        name: {
            check_integer("a metric's round", round, 0): None if value is None else check_number(name, value)
            for round, value in numbers
        }
        for name, numbers in dict(header.get("metrics", {})).items()
    }


def _states(engine: Engine) -> Iterator[tuple[str, Arrays]]:
    yield "server", engine.server_state()
    try:
        for agent, state in engine.agent_states():
            yield f"agents/{agent}", state
    except ValueError as error:
        raise ValueError(f"checkpoint cannot save this run: {error}") from None


def _same_table(first: NDArray[Any] | None, second: NDArray[np.float64] | None) -> bool:
    if first is None or second is None:
        return first is second
    tolerance = _SAME_Q_STAR * np.abs(second).max(where=np.isfinite(second), initial=0)
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=tolerance)
