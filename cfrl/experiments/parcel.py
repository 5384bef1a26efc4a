"""A combination on its way to a run, here or in another process. Each run gets its own copy of it."""

import copy
import copyreg
import secrets
import sys
import threading
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from cfrl.experiments.grid import Combination
from cfrl.experiments.libraries import users_modules
from cfrl.problems import FiniteMDP, Problem

Contents = tuple[Problem, dict[str, Any]]  # the arguments of `cfrl.run`

_SENT = WeakValueDictionary[str, Combination]()
_PICKLING = threading.Lock()  # cloudpickle has one list of by-value modules for the whole process

if sys.version_info < (3, 12):  # there a cached property holds a lock, which would keep its class at home
    copyreg.pickle(cached_property, lambda old: (cached_property, (old.func,), {"attrname": old.attrname}))


class CannotOpenError(Exception):
    """Another process could not rebuild the user's objects, as when it lacks a library that they use."""


@dataclass(frozen=True)
class Parcel:
    """A combination as bytes. The user's own code is inside, as it is now, so no worker needs its files."""

    token: str
    data: bytes

    def open(self) -> Contents:
        """Return fresh copies of the problem and the keywords."""
        import cloudpickle

        try:
            # Unpickling a class where it was defined would cut its methods off from their globals for good.
            if (original := _SENT.get(self.token)) is not None:
                return copied(original)
            contents: Contents = cloudpickle.loads(self.data)
        except Exception as error:
            raise CannotOpenError(f"the worker cannot load the run's objects: {error!r}") from None
        return contents


def pack(combination: Combination) -> Parcel | None:
    """Return a combination's parcel, or None if it holds what cannot leave this process."""
    # A module that holds something like a lock can still be imported by the worker.
    for by_value in (users_modules() if combination.users_code else [], []):
        try:
            data = _pickle((combination.plan.problem, combination.keywords), by_value)
        except Exception:  # pickling runs the user's code
            continue
        _SENT[token := secrets.token_hex(16)] = combination
        return Parcel(token, data)
    return None


def copied(combination: Combination) -> Contents:
    """Return the problem and the keywords with the user's objects copied. Models never change."""
    problem = combination.plan.problem
    shared: dict[int, Any] = {id(world): world for world in problem.worlds if isinstance(world, FiniteMDP)}
    if all(isinstance(world, FiniteMDP) for world in problem.worlds):
        shared[id(problem)] = problem
    return copy.deepcopy((problem, combination.keywords), shared)


def _pickle(contents: Contents, by_value: list[ModuleType]) -> bytes:
    import cloudpickle

    with _PICKLING:
        registered = cloudpickle.list_registry_pickle_by_value()
        added = [module for module in by_value if module.__name__ not in registered]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            data: bytes = cloudpickle.dumps(contents)
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
    return data
