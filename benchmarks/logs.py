"""What a policy from logs is worth, and how often an estimate's interval holds: the tables of docs/logs.md.

python benchmarks/logs.py [sepsis] [others] [intervals]
"""

import dataclasses
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
import sepsis
from measuring import print_table, spread

import cfrl

SEEDS = 5
TRIALS = 400
GAMMA = 0.99
NOISY_GRID = "NoisyGrid-11x11-v0"


def model_of(name: str) -> cfrl.MDP:
    return cfrl.MDP.from_env(gymnasium.make(name, **({"slip": 0.1} if name == NOISY_GRID else {})))


def changed_by_scaling(logs: Sequence[cfrl.Log], result: cfrl.Result) -> int:
    """Count the actions that change when the rewards are 1,000 times as large."""
    scaled = [dataclasses.replace(log, reward=1000 * log.reward) for log in logs]
    return int((cfrl.run(scaled, "offline", gamma=result.config.gamma).policy != result.policy).sum())


def sepsis_rows() -> Iterator[list[Any]]:
    model, clinicians = sepsis.load()
    for sites, episodes in ((1, 1000), (5, 1000), (20, 1000), (20, 5000)):
        results, naive, changed = [], [], 0
        for seed in range(SEEDS):
            logs = sepsis.site_logs(model, clinicians, sites, episodes, seed)
            results.append(cfrl.run(logs, "offline", gamma=sepsis.GAMMA))
            naive.append(cfrl.run(logs, "offline", gamma=sepsis.GAMMA, pessimism=0))
            changed += changed_by_scaling(logs, results[-1])
        yield [
            f"{sites} x {episodes:,}",
            spread([sepsis.survival(model, result) for result in results]),
            f"{np.mean([sepsis.survival(model, result) for result in naive]):.3f}",
            f"{np.mean([result.rounds for result in results]):.0f}",
            f"{np.mean([result.uplink_bits[-1] for result in results]) / 1e6:.1f}",
            f"{np.mean([result.downlink_bits[-1] for result in results]) / 1e6:.1f}",
            changed,
        ]


def other_rows() -> Iterator[list[Any]]:
    for name, sizes in (("FrozenLake-v1", (200, 2000)), ("Taxi-v4", (100, 1000)), (NOISY_GRID, (100, 1000))):
        model = model_of(name)
        best = cfrl.evaluate(model, cfrl.solve(model, GAMMA).argmax(axis=1), GAMMA).value
        for episodes in sizes:
            values, naive, above, changed = [], [], 0, 0
            for seed in range(SEEDS):
                logs = [cfrl.collect(model, episodes=episodes, seed=100 * seed + site) for site in range(5)]
                result = cfrl.run(logs, "offline", gamma=GAMMA)
                values.append(cfrl.evaluate(model, result).value)
                naive.append(cfrl.evaluate(model, cfrl.run(logs, "offline", gamma=GAMMA, pessimism=0)).value)
                above += model.start @ result.q.max(axis=1) > values[-1]
                changed += changed_by_scaling(logs, result)
            yield [
                name,
                f"5 x {episodes:,}",
                f"{best:.3f}",
                spread(values),
                f"{np.mean(naive):.3f}",
                f"{above} of {SEEDS}",
                changed,
            ]


def interval_row(model: cfrl.MDP, behaviour: Any, policy: Any, gamma: float, episodes: int) -> list[str]:
    """Estimate one policy from many fresh pairs of logs."""
    truth, trials = cfrl.evaluate(model, policy, gamma).value, []
    for trial in range(TRIALS):
        logs = [cfrl.collect(model, behaviour, episodes // 2, 10**6 + 2 * trial + site) for site in range(2)]
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            estimate = cfrl.evaluate(logs, policy, gamma)
        low, high = estimate.interval
        trials.append((low <= truth <= high, high - low, estimate.coverage, bool(warned)))
    holds, width, coverage, warned = np.array(trials).T
    return [
        f"{episodes:,}",
        f"{holds.mean():.1%}",
        f"{np.median(width):.3f}",
        f"{coverage.mean():.1%}",
        f"{warned.mean():.0%}",
        f"{holds[warned == 0].mean():.1%}" if (warned == 0).any() else "",
    ]


def interval_rows() -> Iterator[list[Any]]:
    for name, sizes in (
        ("FrozenLake-v1", (100, 1000, 10_000)),
        ("Taxi-v4", (200, 1000)),
        (NOISY_GRID, (30, 300)),
    ):
        model = model_of(name)
        best = cfrl.solve(model, GAMMA).argmax(axis=1)
        behaviour = 0.5 / model.actions + 0.5 * np.eye(model.actions)[best]
        for episodes in sizes:
            yield [name, *interval_row(model, behaviour, best, GAMMA, episodes)]
    model, clinicians = sepsis.load()
    learnt = cfrl.run(sepsis.site_logs(model, clinicians, 20, 1000, 0), "offline", gamma=sepsis.GAMMA)
    for episodes in (1000, 5000, 20_000):
        yield ["ICU-Sepsis", *interval_row(model, clinicians, learnt.policy, sepsis.GAMMA, episodes)]


SCALED = "Actions changed by rewards x 1,000"
TABLES = {
    "sepsis": (
        ["Sites x episodes", "Survival", "With `pessimism=0`", "Rounds", "Mbit up", "Mbit down", SCALED],
        sepsis_rows,
    ),
    "others": (
        ["Problem", "Sites x episodes", "Best", "Learnt", "With `pessimism=0`", "Overestimated", SCALED],
        other_rows,
    ),
    "intervals": (
        ["Problem", "Episodes", "Holds", "Width", "Coverage", "Warned", "Holds where not warned"],
        interval_rows,
    ),
}

if __name__ == "__main__":
    for title in sys.argv[1:] or TABLES:
        print_table(title, TABLES[title][0], TABLES[title][1]())
