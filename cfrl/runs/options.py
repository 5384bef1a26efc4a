"""The keywords of `cfrl.run` that belong to no algorithm."""

import math
from dataclasses import dataclass
from typing import Any

from cfrl.algorithms import ALGORITHMS
from cfrl.settings import Array, Choice, Count, Flag, Number, ValueKind, setting


@dataclass(frozen=True)
class Shared:
    """Those that the server and every agent must agree on."""

    algorithm: Any = setting(
        Choice(ALGORITHMS, objects=True), None, "NAME", "how the agents learn", usual="to suit the problem"
    )
    agents: int | None = setting(
        Count(1, 10**9), None, "I", "the number of agents", usual="50, or 8 if they step environments"
    )
    gamma: float | None = setting(
        Number(0, 1, "[]"), None, "GAMMA", "the discount", usual="the problem's own, or else 0.99"
    )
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
