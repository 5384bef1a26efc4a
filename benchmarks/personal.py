"""Personal tables beside the shared one and each agent's alone: the table of docs/personal.md.

A personal table takes as many samples again as its run. So the run gets half, and all three draw as many.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from measuring import print_table

import cfrl

AGENTS, GAMMA, FIRST_SEED = 10, 0.9, 500


def slipping(most: float) -> list[cfrl.MDP]:
    slips = np.linspace(0, most, AGENTS)
    return [cfrl.MDP.from_env(gymnasium.make("NoisyGrid-5x5w-v0", slip=slip)) for slip in slips]


def cliffs() -> list[cfrl.MDP]:
    names = ["CliffWalking-v1", "CliffWalkingSlippery-v1"] * (AGENTS // 2)
    return [cfrl.MDP.from_env(gymnasium.make(name)) for name in names]


WORLDS = {
    **{f"5x5w, slips from 0 to {most}": slipping(most) for most in (0, 0.3, 0.5, 0.8)},
    "WindyCliff, κ = 1": cfrl.benchmark("WindyCliff", agents=AGENTS, heterogeneity=1),
    "CliffWalking, with and without slipping": cliffs(),
}


def values(worlds: list[cfrl.MDP], samples: int, seed: int) -> list[float]:
    """Return the mean over the agents of the shared, the lone and the personal policy's value."""

    def learn(env: Any, seed: int, **settings: Any) -> cfrl.Result:
        return cfrl.run(env, "speedy", gamma=GAMMA, seed=seed, progress=False, **settings)

    shared = learn(worlds, seed, samples=samples)
    alone = [learn(world, 100 * seed + i, agents=1, samples=samples) for i, world in enumerate(worlds)]
    personal = learn(worlds, seed, samples=samples // 2, personal=True).personal
    return [
        np.mean([cfrl.evaluate(world, shared).value for world in worlds]),
        np.mean([own.value for own in alone]),
        np.mean([own.value for own in personal]),
    ]


def rows(seeds: int) -> Iterator[list[Any]]:
    for name, worlds in WORLDS.items():
        best = np.mean([world.start @ cfrl.solve(world, GAMMA).max(axis=1) for world in worlds])
        for samples in (20, 60, 400):
            means = np.mean([values(worlds, samples, FIRST_SEED + seed) for seed in range(seeds)], axis=0)
            yield [name, samples, *(f"{value:.4g}" for value in (*means, best))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    header = ["Worlds", "Samples a pair", "Shared", "Alone", "Personal", "Best"]
    print_table("The mean value in the agents' own worlds", header, rows(parser.parse_args().seeds))
