"""Measure the vertical federation beside its baselines, with encryption on.

    python benchmarks/vertical.py microgrid [--seeds 0 1 2] [--preset wide] [--set NAME=VALUE] [--plot FILE]
    python benchmarks/vertical.py maze [--seeds 0 1 2] [--plot FILE]

A seed gives the figures of `cfrl vertical NAME --seed N`. The picture, and the microgrid's learning baselines
and what its parties recover, are those of the first seed; `--quick` leaves them out. Scores of recovery are
R² on the test days, and those of the households are means.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from statistics import fmean

from cfrl.cli.parsing import name_and_value
from cfrl.vertical import Federation, Maze, Microgrid, Plant, Profiles
from cfrl.vertical.studies.comparisons import MazeStudy, MicrogridStudy, mean_cost
from cfrl.vertical.studies.plots import plot_maze, plot_microgrid

Figures = dict[str, dict[str, float]]
COLUMNS = {"load": ".load", "charge": ".charge", "total load": ".total_load", "PV": ".output"}
TARGETS = {("cost", "federated"): 19.5, ("sum", "load"): 0.55, ("megabytes", "all"): 240}


def train(study: MicrogridStudy | MazeStudy, kinds: Sequence[str]) -> Figures:
    """Train some learners, and return their processor time and the federation's bytes."""
    seconds = {}
    for kind in kinds:
        start = time.process_time()
        study.run(kind)
        seconds[kind] = time.process_time() - start
    federation = study.trials["federated"].team
    assert isinstance(federation, Federation)
    up, down = (sum(way.values()) / 1e6 for way in (federation.uplink_bytes, federation.downlink_bytes))
    return {"processor seconds": seconds, "megabytes": {"up": up, "down": down, "all": up + down}}


def by_column(*scores: Mapping[str, float]) -> dict[str, float]:
    """Return the mean score for each of the `COLUMNS` that they have."""
    found = {
        title: [r2 for each in scores for name, r2 in each.items() if name.endswith(ending)]
        for title, ending in COLUMNS.items()
    }
    return {title: fmean(values) for title, values in found.items() if values}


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


def measure_microgrid(study: MicrogridStudy, whole: bool) -> Figures:
    """Return one seed's figures."""
    figures = train(study, study.KINDS if whole else ["federated"])
    # In the command's order, as both draw on the parties' noise.
    figures["cost"] = {kind: mean_cost(trial.team, study.test) for kind, trial in study.trials.items()}
    federation, scores = study.trials["federated"].team, study.recovery(parties=whole)
    assert isinstance(federation, Federation)
    figures["cost"] |= study.rules(study.test) | {
        "fallback": cost_alone(federation, study.test, "pv_company")
    }
    figures |= {source: by_column(scores[source]) for source in ("clock", "one_sum", "sum")}
    for source in ("own_data", "party") if whole else ():
        figures[f"power company, {source}"] = by_column(scores[source].pop("power_company"))
        figures[f"a household, {source}"] = by_column(*scores[source].values())
    return figures


def measure_maze(study: MazeStudy) -> Figures:
    """Return one seed's figures."""
    figures, summary = train(study, study.KINDS), study.summary()
    return figures | {key: summary[key] for key in ("success", "moves_over_optimal")}


def show(title: str, figures: Figures) -> None:
    """Print a line for each group of figures."""
    print(title)
    for key, group in figures.items():
        print(f"  {key}: {', '.join(f'{name} {value:.3f}' for name, value in group.items())}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the vertical federation beside its baselines.")
    parser.add_argument("world", choices=("microgrid", "maze"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--preset", default="narrow")
    parser.add_argument("--set", metavar="NAME=VALUE", action="append", default=[])
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()
    changes, runs = dict(name_and_value("--set", text) for text in arguments.set), list[Figures]()
    for seed in arguments.seeds:
        if arguments.world == "microgrid":
            grid = MicrogridStudy(Profiles.simbench(), Plant(), seed, arguments.preset, **changes)
            runs.append(measure_microgrid(grid, whole=not runs and not arguments.quick))
        else:
            runs.append(measure_maze(maze := MazeStudy(Maze(), seed, **changes)))
        show(f"seed {seed}", runs[-1])
        if arguments.plot and len(runs) == 1:
            figure = plot_microgrid(grid) if arguments.world == "microgrid" else plot_maze(maze)
            figure.savefig(arguments.plot, dpi=100)
    means = {
        key: {name: fmean(run[key][name] for run in runs) for name in group}
        for key, group in runs[-1].items()
    }
    show("mean", means)
    for (key, name), target in TARGETS.items() if arguments.world == "microgrid" else ():
        print(f"{key}, {name}: {means[key][name]:.2f} (target: at most {target})")


if __name__ == "__main__":
    main()
