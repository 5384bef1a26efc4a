"""Compressed federated Q-learning on any finite MDP. Importing it registers the NoisyGrid environments."""

from importlib import import_module as _import_module
from typing import Any as _Any

try:
    import cython_ext.variants as _  # noqa: F401
except ModuleNotFoundError as _error:
    raise ImportError(
        "CompFedRL's kernels are not built here, and there is no slow path. In a clone, run "
        "`pip install -e .`; or leave the clone's root folder, whose sources hide an installed copy"
    ) from _error

from cfrl import compressors, theory
from cfrl.errors import DivergenceError
from cfrl.experiments.sweeping import sweep
from cfrl.experiments.table import Sweep
from cfrl.problems import MDP, Evaluation, evaluate, solve
from cfrl.result import Result
from cfrl.running import run
from cfrl.sides import Agent, Server
from cfrl.storage import load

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


def __getattr__(name: str) -> _Any:
    """Load what is slow to import, or needs an extra, when it is first used."""
    if name == "vertical":
        return _import_module("cfrl.vertical")
    raise AttributeError(f"module 'cfrl' has no attribute {name!r}")
