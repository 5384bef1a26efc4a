"""What a run raises, or warns of, when it blows up or loses a worker."""

import inspect
import warnings
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cfrl.result import Result


class NotFiniteError(ValueError):
    """A table or an update holds an infinity or a NaN. Inside a run this becomes a `DivergenceError`."""

    def __init__(self, message: str, agent: str | None = None) -> None:
        super().__init__(message)
        self.agent = agent  # such as "agent 3 on worker 'a'", where the engine tells


class WorkerLostError(RuntimeError):
    """A worker is gone, and its agents' state with it."""


class DivergenceError(ArithmeticError):
    """A run became non-finite.

    Attributes
    ----------
    round : int
        The round in which it happened, counted from 1.
    result : Result
        The run up to the round before.
    """

    def __init__(self, message: str, result: "Result") -> None:
        super().__init__(message)
        self.result = result
        self.round = result.rounds + 1

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


def warn_caller(message: str) -> None:
    """Give a RuntimeWarning that points at the user's line, however deep in `cfrl` it arises."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "cfrl":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
