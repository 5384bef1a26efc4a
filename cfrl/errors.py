"""Errors and warnings that every layer may give."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Self


class NotFiniteError(ValueError):
    """A table or an update holds an infinity or a NaN. Inside a run this becomes a `DivergenceError`."""

    def __init__(self, message: str, where: str | None = None) -> None:
        super().__init__(message)
        self.where = where  # such as "agent 3 on worker 'a'", or the name of a user's hook


class WorkerLostError(RuntimeError):
    """A worker is gone, and its agents' state with it."""


class RunWarning(RuntimeWarning):
    """A run's table may be far from Q*. `result.warnings` keeps the text."""


class Notice(str):
    """The text of a run's warning. Code goes by its `code`, and never by its words."""

    code: str

    def __new__(cls, text: str, code: str = "") -> Self:
        notice = super().__new__(cls, text)
        notice.code = code
        return notice


_KEPT: ContextVar[list[Notice] | None] = ContextVar("kept", default=None)


class blame:
    """Within this context, any exception is one agent's: see `culprit`.

    With `refusal`, a ValueError or a TypeError becomes a ValueError that begins with those words.
    """

    def __init__(self, agent: int, refusal: str | None = None) -> None:
        self._agent, self._refusal = agent, refusal

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._refusal and isinstance(error, TypeError | ValueError):
            with blame(self._agent):
                raise ValueError(f"{self._refusal}: {error}") from error
        if error is not None:
            vars(error)["_culprit"] = self._agent


def culprit(error: BaseException) -> int | None:
    """Return the agent whose work or whose message raised this error, if it was one agent's."""
    return vars(error).get("_culprit")


def fault_in(error: BaseException) -> str:
    """Return what an error in reading a file or a message says is wrong with it."""
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def printable(text: str) -> str:
    """Return text with an escape for each character that could steer a terminal or break a picture's file."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


@contextmanager
def keeping_warnings() -> Iterator[list[Notice]]:
    """Yield a list that gets each warning which `warn_caller` gives within."""
    kept: list[Notice] = []
    token = _KEPT.set(kept)
    try:
        yield kept
    finally:
        _KEPT.reset(token)


def warn_caller(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Give a warning that points at the user's line, however deep in `cfrl` it arises."""
    if (kept := _KEPT.get()) is not None:
        kept.append(message if isinstance(message, Notice) else Notice(message))
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "cfrl":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require_extra(extra: str, *modules: str) -> None:
    """Raise an ImportError with the install command, unless all `modules` are there."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ImportError(
            f"this needs {', '.join(missing)}, from the {extra!r} extra: "
            f'run pip install ".[{extra}]" in your clone of CompFedRL'
        )
