"""Algorithm 1 as a `cfrl.Algorithm`, beside the NumPy peer and the fused kernel, on the main job."""

from dataclasses import dataclass
from typing import Any

from measuring import Work, in_turns, milliseconds, print_table, ratio
from workloads import BETA, ETA, GAMMA, TOP_50

import cfrl


@dataclass(frozen=True)
class AlgorithmOne(cfrl.Algorithm):
    def local(self, q: Any, agents: Any) -> Any:
        return ETA * (agents.sample().bellman(q) - q)

    def combine(self, q: Any, updates: Any, server: Any) -> Any:
        return q + BETA * updates.mean(axis=0)


def as_own_algorithm() -> Work:
    """Return the whole call of `cfrl.run`, with the model and Q* ready."""
    model = TOP_50.model()
    keywords = {"compressor": "topk", "k": 50, "rounds": TOP_50.rounds, "gamma": GAMMA, "progress": False}
    q_star = cfrl.solve(model, GAMMA)
    return lambda: cfrl.run(model, AlgorithmOne(), q_star=q_star, **keywords).rmse[-1]


def speed(repeats: int) -> None:
    contenders = {
        "`cfrl.Algorithm`": as_own_algorithm(),
        "NumPy": TOP_50.peer("numpy"),
        "The fused kernel": TOP_50.ours(),
    }
    seconds = in_turns(contenders, repeats)
    rows = (
        [name, milliseconds(times), ratio(seconds["NumPy"], times), f"{contenders[name]():.4f}"]
        for name, times in seconds.items()
    )
    print_table(
        "Algorithm 1 as your own", ["11x11, Top-50, T=10,000", "Time", "Times as fast as NumPy", "RMSE"], rows
    )
