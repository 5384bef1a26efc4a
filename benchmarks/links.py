"""What a compressed downlink, lost answers and a secure sum cost in bits, error and time.

python benchmarks/links.py
"""

import statistics
import time
from collections.abc import Iterator
from typing import Any

from measuring import print_machine, print_table

import cfrl

GRID = "NoisyGrid-11x11-v0"
TOP_5 = {"compressor": "topk", "k": 5}
BOTH = TOP_5 | {"downlink": "topk", "downlink_k": 5}
LINKS: dict[str, dict[str, Any]] = {
    "No compression": {},
    "Top-5 up": TOP_5,
    "Top-5 both ways": BOTH,
    "The same, half of the agents in each round": BOTH | {"participation": 0.5},
    "The same, 30% of the answers lost": BOTH | {"dropout": 0.3},
    "Sign both ways": {"compressor": "sign", "downlink": "sign"},
}


def links() -> Iterator[list[str]]:
    for name, link in LINKS.items():
        runs = [
            cfrl.run(GRID, rounds=10_000, local_epochs=1, seed=seed, progress=False, **link)
            for seed in range(5)
        ]
        up, down, rmse = (
            statistics.median(getattr(run, series)[-1] for run in runs)
            for series in ("uplink_bits", "downlink_bits", "rmse")
        )
        best = sum(run.value > 0.99 * run.optimal_value for run in runs)
        yield [name, f"{up:.3g}", f"{down:.3g}", f"{up + down:.3g}", f"{rmse:.4f}", f"{best} of 5"]


def secure_sums() -> Iterator[list[str]]:
    for agents in (5, 20, 50):
        for quorum, rounds in ((None, 100), (agents // 2 + 1, 3)):
            began = time.process_time()
            run = cfrl.run(GRID, agents=agents, rounds=rounds, quorum=quorum, secure=True, progress=False)
            seconds = (time.process_time() - began) / rounds
            bits = (f"{series[-1] - series[-2]:,.0f}" for series in (run.uplink_bits, run.downlink_bits))
            yield [str(agents), str(quorum or "None"), *bits, f"{1000 * seconds:,.0f} ms"]


if __name__ == "__main__":
    print_machine()
    print_table(
        "Links", ["Links", "Bits up", "Down", "In all", "RMSE", "Policies within 1% of the best"], links()
    )
    cfrl.run(GRID, agents=3, rounds=1, quorum=2, secure=True)  # imports the libraries
    print_table(
        "Secure sums", ["Agents", "quorum", "Bits up in a round", "Down", "Processor time"], secure_sums()
    )
