"""A run in progress as a file, which any engine can go on from. docs/checkpoints.md describes the format."""

import hashlib
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl import streams
from cfrl.archive import ArrayFile, Arrays, write_archive
from cfrl.config import Config, brief
from cfrl.engines.base import Engine
from cfrl.files import remove_drafts
from cfrl.history import SERIES, History
from cfrl.plan import Plan
from cfrl.problems import MDP, Problem, Simulator, World
from cfrl.storage import join_config, split_config
from gym_noisygrid.arguments import check_integer

VERSION = 1
_SAME_Q_STAR = 1e-9  # of the largest |Q*|: two machines' solutions may differ in their last bits


class Checkpoint:
    """The file of one run. Call `prepare` once, and `resume` whenever an engine has started."""

    def __init__(self, path: Path, every: float) -> None:
        self.path, self.every = path, every
        self.rounds: int | None = None  # in the file, if there is one
        self.seed: int | None = None
        self._tried = time.monotonic()
        # An empty file, as `mkstemp` leaves it, holds nothing to lose.
        if path.exists() and path.stat().st_size:
            with ArrayFile(path) as file:
                header = file.header("checkpoint", VERSION)
                settings = file.read(name for name in file.names if name.startswith("config."))
            with self._reading():
                self._config, self._streams = join_config(header["config"], settings), header["streams"]
                self._problem = {key: header["problem"][key] for key in ("name", "shape", "model", "draws")}
                self.rounds, self.seed = check_integer("rounds", header["rounds"], 0), self._config.seed

    def prepare(self, plan: Plan) -> None:
        """Refuse a file from another run, and a problem that a second call could not repeat."""
        self._plan, problem = plan, describe_problem(plan.problem)
        if self.rounds is not None:
            self._refuse(self._differences(problem))
            if self._streams != streams.VERSION:
                warnings.warn(
                    f"checkpoint {self.path} is from a release with other random streams: the run goes on, "
                    "but will not equal an unbroken run of either release bit for bit",
                    RuntimeWarning,
                    stacklevel=3,
                )
        self._problem = problem
        remove_drafts(self.path)

    def resume(self, engine: Engine, history: History, q_star: NDArray[np.float64] | None) -> None:
        """Bring a fresh engine and the history to the file's round. If there is no file yet, write it."""
        self._q_star = q_star
        if self.rounds is None:
            self._write(engine, history)
        else:
            self._restore(engine, history, self.rounds)
        self._tried = time.monotonic()

    def is_due(self) -> bool:
        """Return whether `every` seconds have passed since the last save."""
        return time.monotonic() - self._tried >= self.every

    def save(self, engine: Engine, history: History) -> None:
        """Replace the file. If the disk refuses, warn: the run is worth more than its checkpoint."""
        try:
            self._write(engine, history)
        except OSError as error:
            message = f"{error}; it still holds round {self.rounds}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._tried = time.monotonic()

    def _write(self, engine: Engine, history: History) -> None:
        settings, arrays = split_config(self._plan.config)
        header = {
            "rounds": history.rounds,
            "streams": streams.VERSION,
            "problem": self._problem,
            "config": settings,
        }
        arrays |= {"history": history.rows} | ({} if self._q_star is None else {"q_star": self._q_star})
        # One side at a time, so that the agents' memory is never held twice.
        members = (
            (f"{side}/{name}", array) for side, state in _states(engine) for name, array in state.items()
        )
        try:
            write_archive(self.path, "checkpoint", VERSION, header, chain(arrays.items(), members))
        except OSError as error:
            raise OSError(f"checkpoint {self.path} cannot be written: {error}") from None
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
            with self._reading():
                rows = run["history"].astype(np.float64, casting="equiv")
                if rows.shape != (rounds + 1, len(SERIES)) or not np.isfinite(rows).all():
                    raise ValueError(f"its history is not that of {rounds} rounds")
                same = _same_table(run.get("q_star"), self._q_star)
            self._refuse([] if same else ["its errors were measured against another q_star"])
            try:
                engine.restore(state("server"), lambda agent: state(f"agents/{agent}"))
            except (KeyError, ValueError) as error:
                why = f"it has no {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"checkpoint {self.path} cannot be resumed: {why}") from None
        history.replace(rows)

    def _differences(self, problem: dict[str, Any]) -> list[str]:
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
        names = _changed_settings(self._config, ours)
        for name in ["algorithm"] if "algorithm" in names else names:
            before, now = brief(self._config.get(name)), brief(ours.get(name))
            found.append(f"{name} was {before}, not {now}" if before != now else f"{name} had other values")
        if not found and self.rounds > self._plan.algorithm.length():
            found.append(f"it has finished {self.rounds} rounds, so rounds must be at least that")
        return found

    def _refuse(self, differences: list[str]) -> None:
        if differences:
            raise ValueError(
                f"checkpoint {self.path} is from another run: {'; '.join(differences)}. "
                "Repeat that run's arguments, or give another path"
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise ValueError(f"{self.path} is damaged: it has no {error}") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.path} is damaged: {error}") from None


def describe_problem(problem: Problem) -> dict[str, Any]:
    """Return what tells one problem from another: hashes of its models, and of its simulators' draws."""
    worlds = problem.worlds
    models = [world.fingerprint if isinstance(world, MDP) else world.name for world in worlds]
    draws = {world: _hash_of_draws(world) for world in set(worlds)}
    return {
        "name": problem.name,
        "shape": [problem.states, problem.actions],
        "model": _joint_hash(models),
        "draws": _joint_hash([draws[world] for world in worlds]),
    }


def same_dynamics(saved: dict[str, Any], present: dict[str, Any], saved_streams: object) -> bool:
    """Compare two descriptions. A simulator may be built on our draws, so under other streams it passes."""
    same_draws = saved["draws"] == present["draws"] or saved_streams != streams.VERSION
    return bool(saved["model"] == present["model"] and same_draws)


def _joint_hash(parts: list[str]) -> str:
    """Hash one part for each agent, so that a list of equal worlds counts as one shared world."""
    return hashlib.sha256("\n".join(parts[:1] if len(set(parts)) == 1 else parts).encode()).hexdigest()


def _hash_of_draws(world: World) -> str:
    if not isinstance(world, Simulator):
        return ""
    first, second = (
        b"".join(part.tobytes() for part in world.sample(np.random.default_rng(0))) for _ in range(2)
    )
    if first != second:
        raise ValueError(
            f"checkpoint cannot save the state of {world.name}: its sample_all gave two different draws "
            "from equal generators. Take all its randomness from rng, or leave checkpoint out"
        )
    return hashlib.sha256(first).hexdigest()


def _states(engine: Engine) -> Iterator[tuple[str, Arrays]]:
    yield "server", engine.server_state()
    try:
        for agent, state in engine.agent_states():
            yield f"agents/{agent}", state
    except ValueError as error:
        raise ValueError(f"checkpoint cannot save this run: {error}") from None


def _changed_settings(before: Config, now: Config) -> list[str]:
    """Return the settings that differ. A run may change its length, and its schedule with it."""
    names = set(before.differences(now)) - {"rounds"}
    old, new = before.get("learning_rate"), now.get("learning_rate")
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.ndim == 1:
        names -= {"learning_rate"} if np.array_equal(old[: len(new)], new[: len(old)]) else set()
    return sorted(names)


def _same_table(first: NDArray[Any] | None, second: NDArray[np.float64] | None) -> bool:
    if first is None or second is None:
        return first is second
    tolerance = _SAME_Q_STAR * np.abs(second).max(where=np.isfinite(second), initial=0)
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=tolerance)
