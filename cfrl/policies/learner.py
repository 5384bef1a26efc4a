"""The contract of a learner that a user writes."""

import inspect
import random
import reprlib
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

_GLOBAL_GENERATORS = threading.RLock()


class Learner(ABC):
    """The base of a learner of your own. Each agent has one object, made as `Mine(env, seed, **settings)`.

    In a round the agent is given the shared weights, learns, and sends how far its weights have moved.
    Further keywords of `__init__` are the learner's settings: `cfrl.run` and `cfrl.sweep` take them, and a
    result records them. A keyword of the run, such as `gamma`, also reaches a learner that names it.

    For a run to resume exactly, add `state()`, which returns a dict of arrays with all that the learner keeps
    beside its weights, and `restore(state)`, which takes it.

    Parameters
    ----------
    env : anything
        The agent's environment, or whatever else was given for this agent.
    seed : int
        The agent's own, which follows from the run's.
    """

    def __init__(self, env: Any, seed: int) -> None:
        self.env, self.seed = env, seed

    @abstractmethod
    def get_weights(self) -> Mapping[str, ArrayLike]:
        """Return the weights, as arrays or tensors by name. Names and shapes must never change."""

    @abstractmethod
    def set_weights(self, weights: dict[str, NDArray[Any]]) -> None:
        """Take such weights, as NumPy arrays that are yours to keep."""

    @abstractmethod
    def learn(self) -> Mapping[str, float] | None:
        """Do one round's work. Numbers that it returns by name become series of the result."""

    @abstractmethod
    def act(self, observation: Any) -> Any:
        """Return the action for one observation."""


def is_learner_class(value: object) -> TypeGuard[type[Learner]]:
    """Return whether `value` is a subclass of `Learner`."""
    return isinstance(value, type) and issubclass(value, Learner)


def learner_settings(kind: type[Learner]) -> dict[str, Any]:
    """Check a learner's class. Return its settings, with their defaults or `inspect.Parameter.empty`."""
    name = kind.__name__
    if missing := sorted(kind.__abstractmethods__):
        raise TypeError(f"{name} must define {', '.join(missing)}")
    if hasattr(kind, "state") != hasattr(kind, "restore"):
        raise TypeError(f"{name} must define both state and restore, or neither")
    signature = inspect.signature(kind)
    try:
        given = signature.bind_partial("env", "seed").arguments
    except TypeError:
        raise TypeError(f"{name}.__init__ must take env and seed first, got {signature}") from None
    return {
        parameter.name: parameter.default
        for parameter in signature.parameters.values()
        if parameter.name not in given
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def make_learner(kind: type[Learner], env: Any, seed: int, settings: Mapping[str, Any]) -> Learner:
    """Return one object. Its own errors pass, with a note of what it was given."""
    try:
        with global_generators_seeded(seed):
            return kind(env, seed, **settings)
    except Exception as error:
        error.add_note(f"{kind.__name__} was being made with env={reprlib.repr(env)}")
        raise


@contextmanager
def global_generators_seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and PyTorch for a while, and then put them back.

    Most learners draw from these. Without this, an agent's draws would depend on who shares its process.
    """
    torch = sys.modules.get("torch")
    with _GLOBAL_GENERATORS:
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if torch is not None:
            torch_state = torch.get_rng_state()
            torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
            if torch is not None:
                torch.set_rng_state(torch_state)
