"""What a compressed downlink and lost answers cost in bits, error and time.

Run it for the bits and the errors. The times are the part `links` of speed.py.
"""

import statistics
from collections.abc import Iterator
from typing import Any

from measuring import in_turns, milliseconds, print_table, ratio
from workloads import TOP_50

import cfrl

GRID = "NoisyGrid-11x11-v0"
PAPER = {"gamma": 0.8, "learning_rate": 0.01, "rounds": 10_000, "local_epochs": 1}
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
        runs = [cfrl.run(GRID, **PAPER, seed=seed, progress=False, **link) for seed in range(5)]
        up, down, rmse = (
            statistics.median(getattr(run, series)[-1] for run in runs)
            for series in ("uplink_bits", "downlink_bits", "rmse")
        )
        best = sum(run.value > 0.99 * run.optimal_value for run in runs)
        yield [name, f"{up:.3g}", f"{down:.3g}", f"{up + down:.3g}", f"{rmse:.4f}", f"{best} of 5"]


def speed(repeats: int) -> None:
    jobs = {name: TOP_50.ours(**link) for name, link in LINKS.items() if link.get("k") == 5}
    seconds = in_turns(jobs, repeats)
    rows = ([name, milliseconds(times), ratio(times, seconds["Top-5 up"])] for name, times in seconds.items())
    print_table("Links", ["11x11, T=10,000, K=1", "Time", "Over Top-5 up"], rows)


if __name__ == "__main__":
    header = ["Links", "Bits up", "Down", "In all", "RMSE", "Policies within 1% of the best"]
    print_table("Links", header, links())
