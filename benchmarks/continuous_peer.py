"""How soon "deep" reaches 475 on CartPole-v1, beside 8 DQNs of Stable-Baselines3 whose weights are averaged.

    pip install --no-deps stable-baselines3
    python benchmarks/continuous_peer.py [--seeds 101 102 103 104 105] [--patience 12]

The DQNs have RL Baselines3 Zoo's settings for CartPole-v1. They start from the same weights, and are averaged
after each of their trainings, that is every 256 steps. Either side has arrived when its greedy policy's mean
return in 32 episodes is 475. Our evaluations count towards our time; the peer's, one after every average, do
not count towards its time. It is stopped at `--patience` times our time. Seconds are CPU time, of one thread.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from continuous import AGENTS, GAMMA, SEEDS, train
from measuring import print_machine, print_table
from stable_baselines3 import DQN

GOAL, EPISODES, STEPS = 475, 32, 50_000
ZOO: dict[str, Any] = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}


def ours(seed: int, last_round: int) -> tuple[float, float] | None:
    """Return the seconds and each agent's steps until the first evaluation that reaches the goal."""
    times = [time.process_time()]

    def note(round: int, _: Any) -> bool:
        times.append(time.process_time())
        return round == last_round

    result = train("CartPole-v1", "deep", seed, callback=note)[1]
    reached = np.flatnonzero(result.evaluations >= GOAL)
    return (times[reached[0] + 1] - times[0], result.samples[reached[0] + 1]) if reached.size else None


def mean_return(model: DQN, seed: int) -> float:
    envs = gymnasium.make_vec("CartPole-v1", EPISODES)
    seen, playing, total = envs.reset(seed=seed)[0], np.ones(EPISODES, bool), 0
    while playing.any():
        seen, _, terminated, truncated, _ = envs.step(model.predict(seen, deterministic=True)[0])
        total += playing.sum()
        playing &= ~(terminated | truncated)
    return float(total / EPISODES)


def peer(seed: int, most_seconds: float) -> tuple[float, int, float]:
    """Return its seconds, each DQN's steps, and its best mean return, when it arrives or is stopped."""
    began, best = time.process_time(), 0.0
    models = [
        DQN("MlpPolicy", "CartPole-v1", gamma=GAMMA, seed=AGENTS * seed + index, device="cpu", **ZOO)
        for index in range(AGENTS)
    ]
    # `learn` in pieces would start the exploration's schedule again, so this is its loop.
    callbacks = [model._setup_learn(STEPS)[1] for model in models]
    weights = models[0].policy.state_dict()
    while best < GOAL and models[0].num_timesteps < STEPS and time.process_time() - began < most_seconds:
        for model, callback in zip(models, callbacks, strict=True):
            model.policy.load_state_dict(weights)
            model.collect_rollouts(
                model.env, callback, model.train_freq, model.replay_buffer, None, model.learning_starts
            )
            if model.num_timesteps > model.learning_starts:
                model.train(model.gradient_steps, model.batch_size)
        states = [model.policy.state_dict() for model in models]
        weights = {name: torch.stack([state[name] for state in states]).mean(0) for name in weights}
        models[0].policy.load_state_dict(weights)
        paused = time.process_time()
        best = max(best, mean_return(models[0], seed))
        began += time.process_time() - paused
    return time.process_time() - began, models[0].num_timesteps, best


def rows(seeds: Sequence[int], patience: float) -> Iterator[list[object]]:
    train("CartPole-v1", "deep", 0, agents=1, rounds=2)
    DQN("MlpPolicy", "CartPole-v1", device="cpu").learn(200)  # both have now imported all that they need
    for seed in seeds:
        if (arrival := ours(seed, 41) or ours(seed, 200)) is None:
            yield [seed, "never", "", "", "", "", ""]
            continue
        seconds, steps, best = peer(seed, patience * arrival[0])
        times = f"{'more than ' * (best < GOAL)}{seconds / arrival[0]:.1f}"
        yield [
            seed,
            f"{arrival[0]:.1f}",
            f"{arrival[1]:,.0f}",
            f"{seconds:.1f}",
            f"{steps:,}",
            f"{best:.0f}",
            times,
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--patience", type=float, default=12, help="inf lets the peer take all its steps")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print_machine()
    columns = ["Seed", "Ours, seconds", "Steps", "Peer, seconds", "Steps", "Its best return", "Times as soon"]
    print_table(f"Until a mean return of {GOAL}", columns, rows(arguments.seeds, arguments.patience))
