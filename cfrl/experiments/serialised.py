"""A combination on its way to a run, here or in another process. Each run gets its own copy of it."""

import secrets
import sys
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import cloudpickle

from cfrl.experiments.digest import users_modules
from cfrl.experiments.grid import Combination
from cfrl.policies.learner import is_learner_class
from cfrl.problems import FiniteMDP, Problem
from cfrl.problems.cloning import deep_copy, pickled
from cfrl.weak import enter_weakly

Arguments = tuple[Problem, dict[str, Any]]  # of `cfrl.run`

_SENT: dict[str, weakref.ref[Combination]] = {}
_PICKLING = threading.Lock()  # cloudpickle has one list of by-value modules for the whole process


class CannotLoadError(Exception):
    """Another process could not rebuild the user's objects, as when it lacks a library that they use."""


@dataclass(frozen=True)
class SerialisedJob:
    """A combination as bytes. The user's own code is inside, as it is now, so no worker needs its files."""

    token: str
    data: bytes

    def load(self) -> Arguments:
        """Return fresh copies of the problem and the keywords."""
        try:
            # Unpickling a class where it was defined would cut its methods off from their globals for good.
            sent = _SENT.get(self.token)
            original = sent() if sent else None
            return cloudpickle.loads(self.data) if original is None else copied(original)
        except Exception as error:
            raise CannotLoadError(f"the worker cannot load the run's objects: {error!r}") from None


def serialise(combination: Combination) -> SerialisedJob | None:
    """Return a combination as bytes, or None if it holds what cannot leave this process."""
    algorithm = combination.users_settings.get("algorithm")
    if isinstance(algorithm, type) and not is_learner_class(
        algorithm
    ):  # listed by name in this process alone
        return None
    # A module that holds something like a lock can still be imported by the worker.
    for by_value in (users_modules() if combination.users_code else set(), set()):
        with _PICKLING:
            added = [sys.modules[name] for name in by_value - cloudpickle.list_registry_pickle_by_value()]
            try:
                for module in added:
                    cloudpickle.register_pickle_by_value(module)
                data = pickled((combination.plan.problem, combination.keywords))
            except Exception:  # pickling runs the user's code
                continue
            finally:
                for module in added:
                    cloudpickle.unregister_pickle_by_value(module)
        token = secrets.token_hex(16)
        enter_weakly(_SENT, token, combination)
        return SerialisedJob(token, data)
    return None


def copied(combination: Combination) -> Arguments:
    """Return the problem and the keywords with the user's objects copied. Models never change."""
    problem = combination.plan.problem
    shared: dict[int, Any] = {id(world): world for world in problem.worlds if isinstance(world, FiniteMDP)}
    if all(isinstance(world, FiniteMDP) for world in problem.worlds):
        shared[id(problem)] = problem
    return deep_copy((problem, combination.keywords), shared)
