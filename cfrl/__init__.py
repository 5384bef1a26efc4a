"""Federated RL over thin, unreliable links. Importing it registers the NoisyGrid environments."""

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
from cfrl.algorithms.own.method import Algorithm
from cfrl.policies.learner import Learner
from cfrl.problems import MDP, Evaluation, Log, benchmark, collect, evaluate, read_log, solve
from cfrl.results.result import Result, load
from cfrl.runs.divergence import DivergenceError
from cfrl.runs.running import run
from cfrl.version import RELEASE as _RELEASE

if TYPE_CHECKING:
    from cfrl import theory
    from cfrl.experiments.sweeping import sweep
    from cfrl.experiments.table import Sweep
    from cfrl.runs.sides import Agent, Server

__version__ = _RELEASE
__all__ = [
    "MDP",
    "Agent",
    "Algorithm",
    "DivergenceError",
    "Evaluation",
    "Learner",
    "Log",
    "Result",
    "Server",
    "Sweep",
    "benchmark",
    "collect",
    "compressors",
    "evaluate",
    "load",
    "read_log",
    "run",
    "solve",
    "sweep",
    "theory",
]

# What a plain run does not need, and what needs an extra, is imported when it is first used.
_LATER = {
    "Agent": "runs.sides",
    "Server": "runs.sides",
    "Sweep": "experiments.table",
    "sweep": "experiments.sweeping",
}


def __getattr__(name: str) -> _Any:
    if name in ("network", "theory", "vertical"):
        return _import_module(f"cfrl.{name}")
    if name in _LATER:
        return getattr(_import_module(f"cfrl.{_LATER[name]}"), name)
    raise AttributeError(f"module 'cfrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
