"""An algorithm of your own beside the built-in ones, on the field's benchmarks.

Writes benchmarks.pdf and benchmarks.tex, and prints QAvg's score: the mean value over the agents' worlds.
"""

from dataclasses import dataclass

import numpy as np

import cfrl


@dataclass(frozen=True)
class Rescaled(cfrl.Algorithm):
    """Q-learning with the rescaled linear step of Wainwright (2019)."""

    def local(self, q, agents):
        return (agents.sample(10).bellman(q) - q) / (1 + (1 - agents.gamma) * agents.round)


names = ["Garnet", "RandomMDP", "WindyCliff"]
signs = {"env": names, "rounds": 300, "compressor": "sign", "downlink": "sign"}
grids = [
    signs | {"algorithm": Rescaled()},
    signs | {"algorithm": "compfedrl", "learning_rate": 0.05},
    {"env": names, "algorithm": "speedy", "samples": 3000},  # as many as the others draw
]
study = cfrl.sweep(None, grids, seeds=5, gamma=0.9, agents=5, env_kwargs={"heterogeneity": 0.5})
study.plot("total_bits").savefig("benchmarks.pdf")
study.to_latex("benchmarks.tex")

runs = study.to_frame()
runs["score"] = [np.mean(cfrl.evaluate(cfrl.benchmark(run.name), run).by_agent) for run in study.results]
print(runs.groupby(["env", "algorithm"])[["rmse", "score", "total_bits"]].mean())
