"""Measure few-shot learning against pooling the same samples, and time it beside Top-50.

    python benchmarks/fewshot.py {targets,hard} [--seeds N] [--only TEXT]

It prints means over the seeds: the bits for each agent, the RMSE, and the RMSE of pooling.
The times are the part `fewshot` of speed.py, in which all runs draw the same number of samples.
"""

import argparse
import dataclasses
import statistics
import warnings
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from measuring import in_turns, milliseconds, print_table, ratio

import cfrl

Cases = dict[str, dict[str, Any]]

RIVALS: Cases = {
    "few-shot": {"algorithm": "fewshot"},
    "Top-50, K=1": {
        "compressor": "topk",
        "k": 50,
        "learning_rate": 0.01,
        "local_epochs": 1,
        "rounds": 10_000,
    },
    "Top-50, K=10": {
        "compressor": "topk",
        "k": 50,
        "learning_rate": 0.01,
        "local_epochs": 10,
        "rounds": 1000,
    },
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
        "gamma=0.99, samples=2": {"env": grid(), "gamma": 0.99, "samples": 2},
        **{f"slips differ, {count}": {"env": slips, "corrections": count} for count in (1, 2, 3)},
        **{f"rewards differ, {count}": {"env": rewards, "corrections": count} for count in (1, 3)},
    }


def errors_row(name: str, keywords: dict[str, Any], seeds: int) -> list[object]:
    keywords = {"gamma": 0.8, "samples": 10_000} | keywords
    with warnings.catch_warnings(record=True, action="always") as warned:
        results = [cfrl.run(algorithm="fewshot", seed=seed, **keywords) for seed in range(seeds)]
    same = {name: value for name, value in keywords.items() if name != "corrections"}
    floor = statistics.fmean(
        cfrl.run(algorithm="pooled", seed=seed, **same).rmse[-1] for seed in range(seeds)
    )
    error, up, down = (
        np.array([getattr(result, series)[-1] for result in results])
        for series in ("rmse", "uplink_bits", "downlink_bits")
    )
    bits = [f"{count:,.0f}" for count in (up.mean(), up.max(), down.mean())]
    errors = [f"{error.mean():.3g}", f"{floor:.3g}", f"{error.mean() / floor:.2f}"]
    return [name, results[0].rounds, *bits, *errors, len(warned)]


def print_errors(cases: Cases, seeds: int) -> None:
    header = ["Case", "Exchanges", "Bits up", "Most up", "Bits down", "RMSE", "Floor", "Ratio", "Warnings"]
    print_table(f"{seeds} seeds", header, (errors_row(*case, seeds) for case in cases.items()))


def times_row(name: str, keywords: dict[str, Any], repeats: int) -> list[object]:
    run = partial(cfrl.run, seed=0, progress=False, **keywords)
    ours, *others = in_turns(
        {label: partial(run, **rival) for label, rival in RIVALS.items()}, repeats
    ).values()
    return [name, milliseconds(ours), *(ratio(other, ours) for other in others)]


def speed(repeats: int) -> None:
    rows = (times_row(*case, repeats) for case in targets().items())
    print_table(
        "Few-shot's time, and the others' over it",
        ["Problem", "Few-shot", *(f"{name}, over that" for name in list(RIVALS)[1:])],
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=("targets", "hard"))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", default="", help="the rows whose name holds this text")
    arguments = parser.parse_args()
    rows = hard() if arguments.table == "hard" else targets()
    print_errors({name: row for name, row in rows.items() if arguments.only in name}, arguments.seeds)
