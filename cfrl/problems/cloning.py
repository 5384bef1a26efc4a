"""Copies of a user's objects that behave as the originals do, in this process or for a worker.

Gymnasium's EzPickle makes a copy by calling the constructor again, which forgets every attribute that was set
since. So those are carried over, but for any that cannot be copied, such as a physics engine's handle.
"""

import copy
import copyreg
import io
import random
from contextlib import suppress
from functools import cached_property
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from gymnasium.utils import EzPickle

T = TypeVar("T")


def deep_copy(value: T, memo: dict[int, Any]) -> T:
    """Return what `copy.deepcopy` does, with whole environments."""
    twin = _without_pipes(value, memo)
    for original in memo.get(id(memo), ()):  # all that were copied; the list grows as more are
        if isinstance(original, EzPickle):
            vars(memo[id(original)]).update(
                copy.deepcopy(_attributes(original, lambda part: _without_pipes(part, {})), memo)
            )
    return twin


def _without_pipes(value: T, memo: dict[int, Any]) -> T:
    """A pipe's copy would share its descriptor with the user's, and close it when it is collected."""
    try:
        twin = copy.deepcopy(value, memo)
    finally:
        pipes = [part for part in memo.values() if isinstance(part, Connection) and not part.closed]
        for pipe in pipes:
            vars(pipe)["_handle"] = None
    if pipes:
        raise TypeError("it holds a pipe to another process")
    return twin


def quiet_copy(env: T) -> T:
    """Return a deep copy that opens no window, and that shares the large table `P`, if there is one."""
    core: Any = getattr(env, "unwrapped", env)
    twin = deep_copy(env, {id(core.P): core.P} if hasattr(core, "P") else {})
    if getattr(twin, "render_mode", None):
        core = getattr(twin, "unwrapped", twin)
        core.render_mode = None
    return twin


def reseeded_copy(env: T, rng: np.random.Generator) -> T:
    """Return a deep copy. A generator that `reset(seed=)` does not reach would give all the same draws."""
    parts: dict[int, Any] = {}
    env = deep_copy(env, parts)
    for part in parts.values():
        if isinstance(part, np.random.BitGenerator):
            part.state = type(part)(rng.integers(2**63)).state
        elif isinstance(part, random.Random):
            part.seed(rng.bytes(16))
    return env


def pickled(value: object) -> bytes:
    """Return the bytes for a worker of the user's own, with any code that it cannot import."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is cached_property:  # before Python 3.12 it holds a lock
            return cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, EzPickle):
            state = value.__getstate__(), _attributes(value, cloudpickle.dumps)
            return copyreg.__newobj__, (type(value),), state, None, None, _rebuild  # type: ignore[attr-defined]
        return super().reducer_override(value)


def _attributes(env: EzPickle, attempt: Any) -> dict[str, Any]:
    """Return those attributes on which `attempt` succeeds."""
    attributes = {}
    for name, value in vars(env).items():
        with suppress(Exception):  # copying runs the user's code
            attempt(value)
            attributes[name] = value
    return attributes


def _rebuild(env: EzPickle, state: tuple[Any, dict[str, Any]]) -> None:
    env.__setstate__(state[0])
    vars(env).update(state[1])
