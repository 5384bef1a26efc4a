"""Measure the aggregators under each attack, and what they cost without one.

    python benchmarks/robustness.py {attacks,compfedrl,differing} [--seeds N]

Every figure is a mean over the seeds, with 50 agents on 11x11. Errors are against the honest agents' Q*.
"""

import argparse
import dataclasses
import warnings
from typing import Any

import numpy as np
from measuring import print_machine, print_table
from speedy import GRID, Cases, slipping

import cfrl

AGENTS, ATTACKERS = 50, 10
RULES = ("mean", "trimmed", "median")


def attacks() -> Cases:
    honest = cfrl.MDP.from_env(GRID)

    def poisoned(reward: Any) -> dict[str, Any]:
        worlds = [dataclasses.replace(honest, reward=reward)] * ATTACKERS + [honest] * (AGENTS - ATTACKERS)
        return {"env": worlds, "q_star": cfrl.solve(honest, gamma=0.8)}

    return {
        "No attack": {"env": honest},
        **{
            f'`"{attack}"`': {"env": honest, "attack": attack, "attackers": ATTACKERS}
            for attack in ("flip", "alie", "ipm", "huge")
        },
        "Rewards with the wrong sign": poisoned(-honest.reward),
        "Rewards raised by 1": poisoned(honest.reward + 1),
    }


def compfedrl() -> Cases:
    links = {"algorithm": "compfedrl", "compressor": "topk", "k": 50, "downlink": "topk", "downlink_k": 50}
    links |= {"learning_rate": 0.01, "local_epochs": 10, "rounds": 1000}
    return {name: case | links for name, case in attacks().items()}


def differing() -> Cases:
    slips = {
        "Slips from 0.1 to 0.3": np.linspace(0.1, 0.3, AGENTS),
        "Slips from 0 to 0.6": np.linspace(0, 0.6, AGENTS),
        "Slip 0.1, but 0.5 for 10 agents": [0.5] * ATTACKERS + [0.1] * (AGENTS - ATTACKERS),
    }
    return {name: {"env": [slipping(slip) for slip in values]} for name, values in slips.items()}


def measure(seeds: int, algorithm: str = "speedy", **keywords: Any) -> list[str]:
    """Return each rule's error and how many of its policies are within 1% of the best; then the suspects."""
    cells, named = [], []
    for rule in RULES:
        figures = []
        for seed in range(seeds):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "the run is diverging")
                result = cfrl.run(
                    algorithm=algorithm,
                    gamma=0.8,
                    aggregator=rule,
                    seed=seed,
                    threads=1,
                    progress=False,
                    **keywords,
                )
            world = keywords["env"][-1] if "q_star" in keywords else keywords["env"]
            value, best = (
                cfrl.evaluate(world, table.argmax(axis=1), gamma=0.8).value
                for table in (result.q, result.q_star)
            )
            figures.append((result.rmse[-1], best - value <= 0.01 * abs(best)))
            if rule == "trimmed":
                first = sum(agent < ATTACKERS for agent in result.suspects)
                named.append((first, len(result.suspects) - first))
        cells.append(f"{np.mean(figures, axis=0)[0]:.2g} ({sum(good for _, good in figures)})")
    return [*cells, "{:g} and {:g}".format(*np.mean(named, axis=0))]


def main() -> None:
    tables = {"attacks": attacks, "compfedrl": compfedrl, "differing": differing}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=tables)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print_machine()
    print_table(
        f"RMSE (policies within 1% of the best, of {arguments.seeds})",
        ["Case", *RULES, "Suspects among the first 10, and the others"],
        ([name, *measure(arguments.seeds, **case)] for name, case in tables[arguments.what]().items()),
    )


if __name__ == "__main__":
    main()
