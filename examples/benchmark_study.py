"""An algorithm of your own beside the built-in ones, on the field's benchmarks.

Writes benchmarks.pdf and benchmarks.tex, and prints QAvg's score: the mean value over the agents' worlds.
"""

from dataclasses import dataclass

import cfrl


@dataclass(frozen=True)
class Rescaled(cfrl.Algorithm):
    """Q-learning with the rescaled linear step of Wainwright (2019)."""

    def local(self, q, agents):
        return (agents.sample(10).bellman(q) - q) / (1 + (1 - agents.gamma) * agents.round)


names = ["Garnet", "RandomMDP", "WindyCliff"]
worlds = {name: cfrl.benchmark(name, agents=5, heterogeneity=0.5) for name in names}
envs = {"env": list(worlds.values())}
signs = envs | {"rounds": 300, "compressor": "sign", "downlink": "sign"}
grids = [
    signs | {"algorithm": Rescaled()},
    signs | {"algorithm": "compfedrl", "learning_rate": 0.05},
    envs | {"algorithm": "speedy", "samples": 3000},  # as many as the others draw
]
study = cfrl.sweep(None, grids, seeds=5, gamma=0.9)
study.plot("total_bits").savefig("benchmarks.pdf")
study.to_latex("benchmarks.tex")

runs = study.to_frame()
print(runs.groupby(["env", "algorithm"])[["rmse", "value", "total_bits"]].mean())
