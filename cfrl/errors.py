"""Errors and warnings that every layer may give."""

import inspect
import warnings
from importlib.util import find_spec


class NotFiniteError(ValueError):
    """A table or an update holds an infinity or a NaN. Inside a run this becomes a `DivergenceError`."""

    def __init__(self, message: str, agent: str | None = None) -> None:
        super().__init__(message)
        self.agent = agent  # such as "agent 3 on worker 'a'", where the engine tells


class WorkerLostError(RuntimeError):
    """A worker is gone, and its agents' state with it."""


def warn_caller(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Give a warning that points at the user's line, however deep in `cfrl` it arises."""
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
