"""Time FedAsynQ's steps on a known MDP beside stepping the same Gymnasium environment.

The peer only steps and resets, with its random actions drawn beforehand; it learns nothing. The kernel also
chooses each action and updates the table. A whole `cfrl.run` adds the messages, the importance weights and
the errors of every round, whose cost a longer round spreads over more steps. Everything uses one thread.
"""

import statistics
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from measuring import Work, print_table, timed

import cfrl
from cfrl.algorithms.fedasynq.behaviour import Behaviours
from cython_ext.trajectories import QLearning, Transitions

ENVIRONMENTS = {
    "NoisyGrid-11x11-v0": {},
    "NoisyGrid-17x17w-v0": {"slip": 0.2},
    "FrozenLake8x8-v1": {},
    "CliffWalking-v1": {},
}
LOCAL_STEPS = (1_000, 100_000)
AGENTS = 50  # the default


def step_gymnasium(env: gymnasium.Env[Any, Any], actions: list[int]) -> int:
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return len(actions)


def step_kernel(mdp: cfrl.MDP, steps: int = 2_000_000) -> int:
    q, policy = np.zeros(mdp.feasible.shape, np.float32), Behaviours("uniform", mdp.feasible).cumulative(0)
    QLearning(q, policy, 1, 0.8, 0.01, (1, 2)).walk(Transitions(mdp), -1, 0, steps)
    return steps


def step_run(mdp: cfrl.MDP, local_steps: int) -> int:
    rounds = max(2, 20_000 // local_steps)
    cfrl.run(
        mdp,
        "fedasynq",
        agents=AGENTS,
        gamma=0.8,
        behaviour="uniform",
        learning_rate=0.01,
        rounds=rounds,
        local_steps=local_steps,
        seed=0,
        threads=1,
        progress=False,
    )
    return AGENTS * rounds * local_steps


def nanoseconds_a_step(work: Work) -> float:
    seconds, steps = timed(work)
    return 1e9 * seconds / steps


def measure(name: str, repeats: int) -> list[str]:
    """Return the median time of a step, and how many times as fast as Gymnasium's it is."""
    env = gymnasium.make(name, **ENVIRONMENTS[name])
    mdp = cfrl.MDP.from_env(env)
    actions = np.random.default_rng(0).integers(mdp.actions, size=20_000).tolist()
    works = [partial(step_gymnasium, env, actions), partial(step_kernel, mdp)]
    works += [partial(step_run, mdp, steps) for steps in LOCAL_STEPS]
    trials = [[nanoseconds_a_step(work) for work in works] for _ in range(repeats)]
    peer, *ours = map(statistics.median, zip(*trials, strict=True))
    return [name, f"{peer:,.0f} ns", *(f"{time:.0f} ns, {peer / time:.0f}x" for time in ours)]


def speed(repeats: int) -> None:
    runs = (f"Run, `local_steps={steps:_}`" for steps in LOCAL_STEPS)
    header = ["Environment", "Gymnasium", "Kernel", *runs]
    print_table("A step of FedAsynQ", header, (measure(name, repeats) for name in ENVIRONMENTS))
