"""A result small enough to check by hand."""

import numpy as np

from cfrl import Result
from cfrl.io.upgrade import complete_config
from cfrl.policies.table import TablePolicy
from cfrl.results.config import Config

# The map "S.G" at γ = 0.5; the actions are up, down, left and right.
Q_STAR = np.array([[-0.75, -0.75, -0.75, 0.5], [-0.5, -0.5, 0.25, 1], [0, 0, 0, 0]])
SETTINGS = {
    "algorithm": "compfedrl",
    "agents": 4,
    "gamma": 0.5,
    "seed": 7,
    "compressor": "topk",
    "k": 2,
    "rounds": 2,
    "learning_rate": np.array([0.5, 0.25]),
    "server_rate": 0.8,
    "error_feedback": True,
    "q0": None,
    "participation": 1.0,
    "local_epochs": 10,
}


def small_result(settings=None, **changes):
    """Return two rounds on that map, which leave the middle cell with the wrong action."""
    fields = {
        "q": np.array([[-1, -1, -1, 0.5], [-0.5, -0.5, 0.75, 0.25], [0, 0, 0, 0]], np.float32),
        "q_star": Q_STAR,
        "config": Config(complete_config(SETTINGS | (settings or {}))),
        "rmse": np.array([0.5, 0.375, 0.25]),
        "max_error": np.array([1, 0.875, 0.75]),
        "update_size": np.array([0, 0.25, 0.125]),
        "uplink_bits": np.array([0.0, 72, 144]),
        "downlink_bits": np.array([0.0, 384, 768]),
        "samples": np.array([0.0, 120, 240]),
        "name": "corridor",
        "layout": ("S.G",),
        "engine": "fused",
    }
    fields |= changes
    return Result(_policy=TablePolicy(fields.pop("q")), **fields)


def result_without_q_star():
    return small_result(q_star=None, rmse=None, max_error=None, layout=None, engine="local")
