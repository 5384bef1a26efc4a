"""The keywords of `cfrl.run` that belong to no algorithm."""

import math
from dataclasses import dataclass
from typing import Any

from cfrl.algorithms import ALGORITHMS
from cfrl.settings import Array, Choice, Count, Flag, Number, ValueKind, setting

DEFAULT_AGENTS = 50
DEFAULT_GAMMA = 0.8


@dataclass(frozen=True)
class Shared:
    """Those that the server and every agent must agree on."""

    algorithm: Any = setting(Choice(ALGORITHMS, objects=True), "compfedrl", "NAME", "how the agents learn")
    agents: int | None = setting(
        Count(1, 10**9), None, "I", "the number of agents", usual=str(DEFAULT_AGENTS)
    )
    gamma: float = setting(Number(0, 1, "[]"), DEFAULT_GAMMA, "GAMMA", "the discount")
    seed: int | None = setting(
        Count(0, 2**128 - 1), None, "N", "fixes every bit of the result", usual="fresh, and printed"
    )
    personal: bool = setting(Flag(), False, "", "also give each agent a policy of its own")


@dataclass(frozen=True)
class Options:
    """Those that change no table."""

    threads: int | None = setting(
        Count(), None, "N", "the most threads to use", usual="the cores, if the job is large"
    )
    q_star: Any = setting(Array(), None, "FILE", "an .npy table to measure errors against", usual="solved")
    progress: bool | None = setting(
        Flag(), None, "", "a bar on standard error", usual="for long runs on a terminal"
    )
    checkpoint: Any = setting(ValueKind(), None, "FILE", "save to this file, and go on from it if it exists")
    checkpoint_every: float = setting(Number(0, math.inf, "[]"), 30, "SECONDS", "between saves")
