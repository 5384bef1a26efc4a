"""Measure the vertical federation's defaults, with encryption on.

    python benchmarks/vertical.py {microgrid,maze,cartpole} [--seeds 0 1 2] [--set NAME=VALUE] [--quick]

A seed gives the figures of `cfrl vertical NAME --seed N`. The learning baselines, what the parties recover
and the picture of `--plot FILE` are those of the first seed; `--quick` leaves the baselines out. Scores of
recovery are R² on the test days.
"""

import argparse
import time
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from cfrl.cli.parsing import name_and_value
from cfrl.vertical import Federation, Maze, Microgrid, Plant, Profiles, train
from cfrl.vertical.studies.comparisons import MazeStudy, MicrogridStudy
from cfrl.vertical.studies.plots import plot_maze, plot_microgrid
from cfrl.vertical.worlds.copies import WorldCopies, mean_returns
from cfrl.vertical.worlds.split import Split

Figures = dict[str, dict[str, float]]
COLUMNS = {"load": ".load", "charge": ".charge", "total load": ".total_load", "PV": ".output"}
TARGETS = {
    "microgrid": {
        ("cost", "federated"): "at most 19.6",
        ("cost", "fallback"): "at most 28.3",
        ("sum", "load"): "at most 0.55",
        ("megabytes", "all"): "at most 240",
    },
    "maze": {("success", "federated"): "1"},
    "cartpole": {("return", "federated"): "above 400"},
}
CARTPOLE_EPISODES = 100


def megabytes(federation: Federation) -> dict[str, float]:
    """Return the size of all its messages so far."""
    up, down = (sum(way.values()) / 1e6 for way in (federation.uplink_bytes, federation.downlink_bytes))
    return {"up": up, "down": down, "all": up + down}


def by_column(*scores: Mapping[str, float]) -> dict[str, float]:
    """Return the mean score for each of the `COLUMNS` that they have, and the highest for a load."""
    found = {
        title: [r2 for each in scores for name, r2 in each.items() if name.endswith(ending)]
        for title, ending in COLUMNS.items()
    }
    means = {title: fmean(values) for title, values in found.items() if values}
    return means | {"worst load": max(found["load"])}


def cost_alone(federation: Federation, env: Microgrid, missing: str) -> float:
    """Return the mean cost of a day on which all fall back, and the `missing` party does nothing."""
    costs = []
    for day in env.days:
        seen, infos = env.reset(options={"day": day})
        while env.agents:
            del seen[missing]
            seen, *_, infos = env.step(federation.act_alone(seen, infos) | {missing: 0})
        costs.append(env.cost)
    return fmean(costs)


def measure_microgrid(seed: int, changes: dict[str, Any], first: bool, quick: bool, plot: Any) -> Figures:
    """Return one seed's figures."""
    study = MicrogridStudy(Profiles.simbench(), Plant(), seed, **changes)
    teams = {kind: study.run(kind) for kind in (study.KINDS if first and not quick else ["federated"])}
    figures = {"megabytes": megabytes(teams["federated"])}
    # In the command's order, as both draw on the parties' noise.
    figures["cost"] = {kind: study.score(kind, team, "test") for kind, team in teams.items()}
    scores = study.recovery(parties=first)
    figures["cost"] |= study.rules(study.test)
    figures["cost"]["fallback"] = cost_alone(teams["federated"], study.test, "pv_company")
    figures |= {source: by_column(scores[source]) for source in ("clock", "net_demand", "one_sum", "sum")}
    for source in ("own_data", "party") if first else ():
        figures[f"power company, {source}"] = by_column(scores[source].pop("power_company"))
        figures[f"a household, {source}"] = by_column(*scores[source].values())
    if first and plot:
        plot_microgrid(study).savefig(plot, dpi=100)
    return figures


def measure_maze(seed: int, changes: dict[str, Any], first: bool, quick: bool, plot: Any) -> Figures:
    """Return one seed's figures."""
    study = MazeStudy(Maze(), seed, **changes)
    for kind in study.KINDS if first and not quick else ["federated"]:
        study.run(kind)
    summary = study.summary()
    if first and plot:
        plot_maze(study).savefig(plot, dpi=100)
    return {key: summary[key] for key in ("success", "moves_over_optimal")}


def measure_cartpole(seed: int, changes: dict[str, Any], *_: object) -> Figures:
    """Return one seed's mean return, in episodes that had no say in the choice of the weights."""
    columns = {"cart": [0, 1], "pole": [2, 3]}
    federation = train("CartPole-v1", columns=columns, seed=seed, **changes)
    envs = [Split("CartPole-v1", columns) for _ in range(CARTPOLE_EPISODES)]
    worlds = WorldCopies(envs, np.random.default_rng([seed, 1]))
    returns = mean_returns(lambda: worlds.step(federation.choose(worlds.views, explore=False))[0])
    return {"return": {"federated": sum(returns.values())}}


def show(title: str, figures: Figures) -> None:
    """Print a line for each group of figures."""
    print(title)
    for key, group in figures.items():
        print(f"  {key}: {', '.join(f'{name} {value:.3f}' for name, value in group.items())}", flush=True)


def main() -> None:
    measures = {"microgrid": measure_microgrid, "maze": measure_maze, "cartpole": measure_cartpole}
    parser = argparse.ArgumentParser(description="Measure the vertical federation's defaults.")
    parser.add_argument("world", choices=measures)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", metavar="NAME=VALUE", action="append", default=[])
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()
    changes, runs = dict(name_and_value("--set", text) for text in arguments.set), list[Figures]()
    for seed in arguments.seeds:
        start = time.process_time()
        runs.append(measures[arguments.world](seed, changes, not runs, arguments.quick, arguments.plot))
        show(f"seed {seed}, in {time.process_time() - start:.0f} s of processor time", runs[-1])
    means = {
        key: {name: fmean(run[key][name] for run in runs) for name in group}
        for key, group in runs[-1].items()
    }
    show("mean", means)
    for (key, name), target in TARGETS[arguments.world].items():
        print(f"{key}, {name}: {means[key][name]:.2f} (target: {target})")


if __name__ == "__main__":
    main()
