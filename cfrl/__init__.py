"""Compressed federated Q-learning on any finite MDP. Importing it registers the NoisyGrid environments."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING
from typing import Any as _Any

try:
    import cython_ext.variants as _  # noqa: F401
except ModuleNotFoundError as _error:
    raise ImportError(
        "CompFedRL's kernels are not built here, and there is no slow path. In a clone, run "
        "`pip install -e .`; or leave the clone's root folder, whose sources hide an installed copy"
    ) from _error

from cfrl import compressors
from cfrl.errors import DivergenceError
from cfrl.problems import MDP, Evaluation, evaluate, solve
from cfrl.result import Result
from cfrl.running import run
from cfrl.storage import load

if TYPE_CHECKING:
    from cfrl import theory
    from cfrl.experiments.sweeping import sweep
    from cfrl.experiments.table import Sweep
    from cfrl.sides import Agent, Server

__version__ = "0.1.0"
__all__ = [
    "MDP",
    "Agent",
    "DivergenceError",
    "Evaluation",
    "Result",
    "Server",
    "Sweep",
    "compressors",
    "evaluate",
    "load",
    "run",
    "solve",
    "sweep",
    "theory",
]

# What a plain run does not need, and what needs an extra, is imported when it is first used.
_LATER = {"Agent": "sides", "Server": "sides", "Sweep": "experiments.table", "sweep": "experiments.sweeping"}


def __getattr__(name: str) -> _Any:
    if name in ("theory", "vertical"):
        return _import_module(f"cfrl.{name}")
    if name in _LATER:
        return getattr(_import_module(f"cfrl.{_LATER[name]}"), name)
    raise AttributeError(f"module 'cfrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
