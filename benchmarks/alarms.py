"""How often the runs of the paper's figures warn, and whether the warned ones are really bad.

python benchmarks/alarms.py [SEEDS]
"""

import sys
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
from measuring import print_table

import cfrl
from cfrl.experiments.paper.figures import FIGURES
from cfrl.runs.health import final_warnings
from cfrl.runs.planning import make_plan

KINDS = ("RMSE below a quarter of Q*'s", "Up to that of Q*, where a run starts", "Above it", "Not finite")


def count(seeds: int) -> Counter[tuple[str, str]]:
    counts = Counter[tuple[str, str]]()
    for setting in dict.fromkeys(one for figure in FIGURES.values() for one in figure.settings()):
        keywords = setting.grid()
        env = keywords.pop("env")
        for seed in range(seeds):
            try:
                result = cfrl.run(env, seed=seed, progress=False, **keywords)
            except cfrl.DivergenceError:
                counts.update((KINDS[-1], column) for column in ("runs", "with", "without"))
                continue
            kind = KINDS[np.searchsorted([0.25, 1], result.rmse[-1] / result.rmse[0])]
            blind = replace(result, q_star=None, rmse=None, max_error=None)
            counts[kind, "runs"] += 1
            counts[kind, "with"] += bool(result.warnings)
            counts[kind, "without"] += bool(final_warnings(make_plan(env, seed=seed, **keywords), blind))
    return counts


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)
    counts = count(int(sys.argv[1]) if sys.argv[1:] else 3)
    rows = ([kind, *(counts[kind, column] for column in ("runs", "with", "without"))] for kind in KINDS)
    print_table("Warnings", ["The run's end", "Runs", "Warned", "Warned without Q*"], rows)
