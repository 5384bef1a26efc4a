"""Measure the vertical federation beside its baselines, with encryption on.

    python benchmarks/vertical.py microgrid [--seeds 0 1 2] [--plot FILE]
    python benchmarks/vertical.py maze [--seeds 0 1 2] [--plot FILE]

A seed gives the figures of `cfrl vertical NAME --seed N`. The picture is that of the first seed.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from cfrl.vertical import Maze, Plant, Profiles
from cfrl.vertical.studies.comparisons import MazeStudy, MicrogridStudy
from cfrl.vertical.studies.plots import plot_maze, plot_microgrid


def measure(study: MicrogridStudy | MazeStudy) -> dict[str, Any]:
    """Train every learner of `study`, and return its summary with the processor time of each."""
    processor = {}
    for kind in study.KINDS:
        start = time.process_time()
        study.run(kind)
        processor[kind] = time.process_time() - start
    summary = {**study.summary(), "processor_seconds": processor}
    summary["megabytes"] = {
        way: sum(summary[f"{way}_bytes"].values()) / 1e6 for way in ("uplink", "downlink")
    }
    return summary


def show(title: str, summaries: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> None:
    """Print the means over `summaries` of the figures under `keys`."""
    print(title)
    for key in keys:
        means = (f"{name} {fmean(each[key][name] for each in summaries):.3f}" for name in summaries[0][key])
        print(f"  {key}: {', '.join(means)}", flush=True)


def judge(summaries: Sequence[Mapping[str, Any]]) -> None:
    """Print the federation's mean cost as a ratio to those of the microgrid's baselines."""
    cost = {name: fmean(each["cost"][name] for each in summaries) for name in summaries[0]["cost"]}
    closed = (cost["local"] - cost["federated"]) / (cost["local"] - cost["centralised"])
    print(f"  gap closed from local to centralised: {closed:.1%} (target: at least 90%)")
    for name, target in (("idle_batteries", "-5%"), ("optimum", "+15%"), ("threshold_rule", "0%")):
        print(f"  against {name}: {cost['federated'] / cost[name] - 1:+.1%} (target: at most {target})")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the vertical federation beside its baselines.")
    parser.add_argument("world", choices=("microgrid", "maze"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()
    grid = arguments.world == "microgrid"
    keys = ["cost", "local_cost"] if grid else ["success", "moves_over_optimal"]
    keys += ["seconds", "processor_seconds", "megabytes"]
    summaries = []
    for seed in arguments.seeds:
        study = MicrogridStudy(Profiles.simbench(), Plant(), seed) if grid else MazeStudy(Maze(), seed)
        summaries.append(measure(study))
        show(f"seed {seed}", summaries[-1:], keys)
        if arguments.plot and len(summaries) == 1:
            figure = plot_microgrid(study) if isinstance(study, MicrogridStudy) else plot_maze(study)
            figure.savefig(arguments.plot, dpi=100)
    show("mean", summaries, keys)
    if grid:
        judge(summaries)


if __name__ == "__main__":
    main()
