"""Measure Speedy against pooling the very samples that it drew.

    python benchmarks/speedy.py {targets,hard,coarse} [--seeds N] [--only TEXT]

Every figure is a mean over the seeds. `python benchmarks/speed.py speedy` times it.
"""

import argparse
import dataclasses
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from measuring import in_turns, milliseconds, print_machine, print_table, ratio

import cfrl
from cfrl.algorithms.generative import GenerativeModels
from cfrl.federation.threads import Threads
from cfrl.problems import optimal_q
from cfrl.runs.planning import make_plan

Cases = dict[str, dict[str, Any]]

GRID, LAKE = "NoisyGrid-11x11-v0", "FrozenLake8x8-v1"


def slipping(slip: float) -> cfrl.MDP:
    return cfrl.MDP.from_env(gymnasium.make(GRID, slip=slip))


def garnet(seed: int) -> cfrl.MDP:
    """Return a random MDP of 300 pairs that never ends, with 5 successors to each."""
    return cfrl.benchmark("Garnet", agents=1, heterogeneity=0, seed=seed, states=60, actions=5, branching=5)[
        0
    ]


def targets() -> Cases:
    differing = [slipping(slip) for slip in np.linspace(0.1, 0.3, 50)]
    return {
        "11x11": {"env": GRID},
        "11x11, slips from 0.1 to 0.3": {"env": differing},
        "FrozenLake 8x8, γ = 0.9": {"env": LAKE, "gamma": 0.9},
        "FrozenLake 8x8, γ = 0.99": {"env": LAKE, "gamma": 0.99},
        "Random MDPs of 300 pairs, γ = 0.9": {"env": garnet, "gamma": 0.9},
        "11x11, half of the agents absent": {"env": GRID, "participation": 0.5},
        "11x11, 30% of the answers lost": {"env": GRID, "dropout": 0.3},
        "Differing slips, half absent": {"env": differing, "participation": 0.5},
        "Differing slips, 30% lost": {"env": differing, "dropout": 0.3},
    }


def hard() -> Cases:
    names = (
        "Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3",
        "CliffWalking-v1",
        "NoisyGrid-17x17w-v0",
    )
    return {f"{name}, γ = 0.99": {"env": name, "gamma": 0.99} for name in names}


def coarse() -> Cases:
    links = {
        "no compression": {"compressor": "none"},
        "rounding, 2 levels": {"compressor": "rounding", "levels": 2},
        "rounding, 1 level": {"compressor": "rounding", "levels": 1},
        "Top-100": {"compressor": "topk", "k": 100},
        "Top-20": {"compressor": "topk", "k": 20},
        "sign": {"compressor": "sign"},
    }
    problems = {"11x11": {"env": GRID}, "FrozenLake": {"env": LAKE, "gamma": 0.9}}
    return {
        f"{problem}, {name}": keywords | link | {_down(key): value for key, value in link.items()}
        for problem, keywords in problems.items()
        for name, link in links.items()
    }


def _down(keyword: str) -> str:
    return "downlink" if keyword == "compressor" else f"downlink_{keyword}"


def floor_of(env: Any, result: cfrl.Result) -> float:
    """Return the error of solving all the samples of a run in one place, those of lost answers too.

    Their Bellman operator T̂ is applied to Q*, from the run's own streams, and the true model is solved with
    T̂Q* − Q* added to its rewards. What that leaves out is smaller again by the root of the samples.
    """
    plan = make_plan(env, **result.config)
    setup, speedy, model = plan.setup, plan.method, plan.problem.require_model()
    models = GenerativeModels(setup, {agent: plan.world_of(agent) for agent in range(setup.agents)})
    values, total, drawn = result.q_star.max(axis=1).astype(np.float32), np.zeros(setup.size), 0
    for round in range(result.rounds):
        agents, batch = speedy.participants(setup, round), speedy.batch(round)
        targets = models.mean_targets(round, agents, np.tile(values, (len(agents), 1)), batch, Threads())
        total, drawn = total + batch * targets.sum(axis=0, dtype=float), drawn + batch * len(agents)
    noise = (total / drawn - result.q_star.ravel()).repeat(np.diff(model.offsets))
    pooled = optimal_q(dataclasses.replace(model, reward=model.reward + noise), setup.gamma)
    return float(np.sqrt(np.mean(np.square(pooled[setup.feasible] - result.q_star[setup.feasible]))))


def measure(seeds: int, env: Any, **keywords: Any) -> list[str]:
    keywords = {"gamma": 0.8} | keywords
    figures, warned = [], 0
    for seed in range(seeds):
        problem = env(seed) if callable(env) else env
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = cfrl.run(problem, "speedy", seed=seed, threads=1, progress=False, **keywords)
            except cfrl.DivergenceError:
                return ["diverges", *[""] * 6]
            floor = floor_of(problem, result)
        loss = (result.optimal_value - result.value) / abs(result.optimal_value)
        figures.append((result.total_bits[-1], result.rmse[-1], floor, max(loss, 0)))
        warned += bool(caught)
    bits, error, floor, loss = np.mean(figures, axis=0)
    pooled = [f"{floor:.3g}", f"{error / floor:.2f}"] if floor > 1e-5 else ["no noise", ""]
    return [f"{result.rounds:,}", f"{bits:,.0f}", f"{error:.3g}", *pooled, f"{loss:.2%}", warned]


def timings(repeats: int) -> Iterator[list[object]]:
    for threads in (1, None):
        run = partial(cfrl.run, GRID, gamma=0.8, seed=0, threads=threads, progress=False)
        contenders = {
            "Top-50": partial(
                run, compressor="topk", k=50, learning_rate=0.01, rounds=10_000, local_epochs=1
            ),
            "Speedy": partial(run, "speedy"),
            "Speedy, trimmed": partial(run, "speedy", aggregator="trimmed"),
        }
        seconds = in_turns(contenders, repeats)
        for name, peer in (("Speedy", "Top-50"), ("Speedy, trimmed", "Speedy")):
            ours = seconds[name]
            yield [name, threads or "all", milliseconds(ours), peer, ratio(ours, seconds[peer])]


def speed(repeats: int) -> None:
    print_table("Speedy", ["Run", "Threads", "Time", "Beside", "Time over that one's"], timings(repeats))


def main() -> None:
    tables = {"targets": targets, "hard": hard, "coarse": coarse}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=tables)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", default="", help="the rows whose name holds this text")
    arguments = parser.parse_args()
    print_machine()
    cases = {name: case for name, case in tables[arguments.what]().items() if arguments.only in name}
    print_table(
        f"50 agents, {arguments.seeds} seeds",
        [
            "Problem",
            "Rounds",
            "Bits",
            "RMSE",
            "Floor",
            "Times the floor",
            "Value lost",
            "Runs that warned",
        ],
        ([name, *measure(arguments.seeds, **case)] for name, case in cases.items()),
    )


if __name__ == "__main__":
    main()
