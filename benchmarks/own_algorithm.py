"""Algorithm 1 as a `cfrl.Algorithm`, beside the NumPy peer and the fused kernel, on the main job."""

from dataclasses import dataclass
from typing import Any

from measuring import in_turns, milliseconds, print_table, ratio
from workloads import BETA, ETA, TOP_50

import cfrl


@dataclass(frozen=True)
class AlgorithmOne(cfrl.Algorithm):
    def local(self, q: Any, agents: Any) -> Any:
        return ETA * (agents.sample().bellman(q) - q)

    def combine(self, q: Any, updates: Any, server: Any) -> Any:
        return q + BETA * updates.mean(axis=0)


def speed(repeats: int) -> None:
    model = TOP_50.model()
    keywords = {
        "compressor": "topk",
        "k": 50,
        "rounds": TOP_50.rounds,
        "progress": False,
        "gamma": 0.8,
        "q_star": cfrl.solve(model, 0.8),
    }
    contenders = {
        "`cfrl.Algorithm`": lambda: cfrl.run(model, AlgorithmOne(), **keywords).rmse[-1],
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
