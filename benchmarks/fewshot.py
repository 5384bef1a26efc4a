"""Measure few-shot learning against pooling the same samples, and time it beside Top-50.

    python benchmarks/fewshot.py {targets,hard,time} [--seeds N] [--only TEXT]

`targets` and `hard` print means over the seeds: the bits for each agent, the RMSE, and the RMSE of pooling.
`time` prints medians of runs that take turns, all on the same number of samples.
"""

import argparse
import dataclasses
import statistics
import time
from typing import Any

import gymnasium
import numpy as np

import cfrl
from cfrl.algorithms.fewshot.pooling import pooled_rmse

Cases = dict[str, dict[str, Any]]

RIVALS: Cases = {
    "few-shot": {"algorithm": "fewshot"},
    "Top-50, K=1": {"compressor": "topk", "k": 50, "local_epochs": 1, "rounds": 10_000},
    "Top-50, K=10": {"compressor": "topk", "k": 50, "local_epochs": 10, "rounds": 1000},
}


def grid(slip: float = 0.2) -> cfrl.MDP:
    return cfrl.MDP.from_env(gymnasium.make("NoisyGrid-11x11-v0", slip=slip))


def paying(times: float = 1, plus: float = 0) -> cfrl.MDP:
    mdp = grid()
    return dataclasses.replace(
        mdp, reward=mdp.reward * times + plus, noise_std=times / 2, noise_clip=times / 2
    )


def with_infeasible_actions() -> cfrl.MDP:
    rng = np.random.default_rng(0)
    rewards = np.where(rng.random((60, 5)) < [0, 0.4, 0.4, 0.4, 0.4], -np.inf, rng.uniform(-2, 0, (60, 5)))
    return cfrl.MDP.from_arrays(rng.dirichlet(np.full(60, 0.05), (60, 5)), rewards)


def targets() -> Cases:
    return {
        "11x11": {"env": grid(0)},
        "11x11, slip 0.2": {"env": grid()},
        "FrozenLake 8x8": {"env": cfrl.MDP.from_env("FrozenLake8x8-v1"), "gamma": 0.9},
    }


def hard() -> Cases:
    slips = [grid(slip) for slip in np.linspace(0.1, 0.3, 50)]
    rewards = [paying(plus=plus) for plus in np.linspace(-1, 1, 50)]
    return {
        "rewards times 1e6": {"env": paying(1e6)},
        "rewards times 1e-6": {"env": paying(1e-6)},
        "infeasible actions": {"env": with_infeasible_actions()},
        "agents=1": {"env": grid(), "agents": 1},
        "agents=500": {"env": grid(), "agents": 500},
        **{f"samples={samples}": {"env": grid(), "samples": samples} for samples in (100, 10, 1)},
        **{f"gamma={gamma}": {"env": grid(), "gamma": gamma} for gamma in (0.99, 0.999)},
        "gamma=0.99, samples=10": {"env": grid(), "gamma": 0.99, "samples": 10},
        **{f"slips differ, {count}": {"env": slips, "corrections": count} for count in (1, 2, 3)},
        **{f"rewards differ, {count}": {"env": rewards, "corrections": count} for count in (1, 3)},
    }


def print_errors(cases: Cases, seeds: int) -> None:
    print(f"{'':24}{'exchanges':>10}{'up':>9}{'most up':>9}{'down':>9}{'RMSE':>11}{'pooled':>11}{'ratio':>7}")
    for name, keywords in cases.items():
        results = [cfrl.run(algorithm="fewshot", seed=seed, **keywords) for seed in range(seeds)]
        floor = statistics.fmean(pooled_rmse(seed=seed, **keywords) for seed in range(seeds))
        error, up, down = (
            np.array([getattr(result, series)[-1] for result in results])
            for series in ("rmse", "uplink_bits", "downlink_bits")
        )
        bits = f"{up.mean():9,.0f}{up.max():9,.0f}{down.mean():9,.0f}"
        errors = f"{error.mean():11.3g}{floor:11.3g}{error.mean() / floor:7.2f}"
        print(f"{name:24}{results[0].rounds:10}{bits}{errors}", flush=True)


def milliseconds(**keywords: Any) -> float:
    begin = time.perf_counter()
    cfrl.run(progress=False, **keywords)
    return 1000 * (time.perf_counter() - begin)


def print_times(cases: Cases, seeds: int) -> None:
    print(f"{'':18}{'threads':>8}" + "".join(f"{name:>20}" for name in RIVALS))
    for name, keywords in cases.items():
        for threads in (1, 2):
            trials = [
                [milliseconds(seed=seed, threads=threads, **keywords, **rival) for rival in RIVALS.values()]
                for seed in range(seeds)
            ]
            times = list(map(statistics.median, zip(*trials, strict=True)))
            cells = (f"{median:.0f} ms, {median / times[0]:.2f}x" for median in times)
            print(f"{name:18}{threads:8}" + "".join(f"{cell:>20}" for cell in cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=("targets", "hard", "time"))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", default="", help="the rows whose name holds this text")
    arguments = parser.parse_args()
    rows = hard() if arguments.table == "hard" else targets()
    show = print_times if arguments.table == "time" else print_errors
    show({name: row for name, row in rows.items() if arguments.only in name}, arguments.seeds)
