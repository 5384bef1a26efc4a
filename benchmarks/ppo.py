"""What the defaults of "ppo" learn, what the other agents add, and its speed beside Stable-Baselines3.

    pip install stable-baselines3 "gymnasium[box2d,mujoco]"
    python benchmarks/ppo.py returns [ENV ...] [--seeds 101 102 103 104 105] [--no-alone]
    python benchmarks/ppo.py personal [--seeds 101 102 103]
    python benchmarks/ppo.py speed [--repeats 5]

`returns` trains with no setting, and then one agent alone with as many steps as each of the eight. Each
result plays 100 new episodes. `speed` times both libraries with matched settings, and then our share of a run
that federates Stable-Baselines3's PPO as a `cfrl.Learner`. Seconds are CPU time, of one thread. `personal`
compares the shared policy, each agent alone and `personal=True`, on four CartPoles.
"""

import argparse
import runpy
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from continuous import SEEDS, cartpole, spread
from measuring import print_machine, print_table, ratio

import cfrl

TASKS = (
    "CartPole-v1",
    "Acrobot-v1",
    "Pendulum-v1",
    "InvertedPendulum-v5",
    "LunarLander-v3",
    "HalfCheetah-v5",
    "Hopper-v5",
)
AGENTS, COPIES, LOCAL_STEPS, EPOCHS, MINIBATCHES = 8, 8, 64, 4, 4  # the defaults
TIMED_ROUNDS = 15
CARTPOLES = {  # each agent's half-length, and its motor's force
    "Alike": [(0.5, 10)] * 4,
    "Poles of 0.1 to 2, motors of 4 to 30": [(0.1, 30), (0.5, 10), (1, 20), (2, 4)],
    "The same, with one motor reversed": [(0.1, 30), (0.5, -10), (1, 20), (2, 4)],
}
PERSONAL_ROUNDS, PERSONAL_EPISODES = 16, 20


def cpu_timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.process_time()
    outcome = work()
    return time.process_time() - began, outcome


def trained(name: str, seed: int, agents: int) -> list[float]:
    """Return the policy's return, the millions of steps in all, the saving, an agent's kB and the seconds."""
    seconds, result = cpu_timed(lambda: cfrl.run(name, "ppo", agents=agents, seed=seed, progress=False))
    value = cfrl.evaluate(name, result, 1, episodes=100, seed=seed).value
    steps = agents * result.samples[-1] / 1e6
    return [value, steps, result.total_saving or 0, result.total_bits[-1] / 8000, seconds]


def learning(names: Sequence[str], seeds: Sequence[int], alone: bool) -> Iterator[list[str]]:
    for name in names:
        values, steps, *others = zip(*(trained(name, seed, AGENTS) for seed in seeds), strict=True)
        own = spread([trained(name, seed, 1)[0] for seed in seeds]) if alone else ""
        yield [name, spread(values), own, f"{max(steps):.2f}", *map(spread, others)]


def shared_alone_personal(poles: Sequence[tuple[float, float]], seed: int) -> list[float]:
    """Return each one's mean return over the agents' own worlds."""
    envs: list[Any] = [cartpole(half_length) for half_length, _ in poles]
    for env, (_, force) in zip(envs, poles, strict=True):
        env.unwrapped.force_mag = force
    result = cfrl.run(
        envs, "ppo", personal=True, rounds=PERSONAL_ROUNDS, final_episodes=5, seed=seed, progress=False
    )
    # A personal policy has learnt for twice the run's rounds, so the other two get as many.
    twice = {"rounds": 2 * PERSONAL_ROUNDS, "final_episodes": 0, "progress": False}
    shared = cfrl.run(envs, "ppo", seed=seed, **twice)
    alone = [
        cfrl.run(env, "ppo", agents=1, seed=1000 * seed + agent, **twice) for agent, env in enumerate(envs)
    ]
    assert result.personal
    return [
        statistics.mean(
            cfrl.evaluate(env, policy, 1, episodes=PERSONAL_EPISODES, seed=seed).value
            for env, policy in zip(envs, policies, strict=True)
        )
        for policies in ([shared] * len(envs), alone, result.personal)
    ]


def personal(seeds: Sequence[int]) -> Iterator[list[str]]:
    for name, poles in CARTPOLES.items():
        yield [name, *map(spread, zip(*(shared_alone_personal(poles, seed) for seed in seeds), strict=True))]


def our_pace() -> float:
    """Return the steps a second. The first round only measures, and so its steps are not counted."""
    settings = {"rounds": TIMED_ROUNDS + 1, "final_episodes": 0, "seed": 0, "progress": False}
    seconds, result = cpu_timed(lambda: cfrl.run("CartPole-v1", "ppo", agents=AGENTS, **settings))
    return float(AGENTS * (result.samples[-1] - result.samples[1]) / seconds)


def peers_pace(learners: int) -> float:
    """The same for one model. It has one agent's copies and minibatches, or those of several together."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.vec_env import VecNormalize

    copies, steps = learners * COPIES, TIMED_ROUNDS * AGENTS * COPIES * LOCAL_STEPS
    env = VecNormalize(make_vec_env("CartPole-v1", copies, seed=0))
    batch = copies * LOCAL_STEPS // MINIBATCHES
    model = PPO("MlpPolicy", env, 0.004, LOCAL_STEPS, batch, EPOCHS, ent_coef=0.01, seed=0, device="cpu")
    model.set_logger(Logger(folder=None, output_formats=[]))
    return steps / cpu_timed(lambda: model.learn(steps))[0]


def our_share() -> float:
    """Return the share of the rounds' time that is spent outside the example's `learn`, or in our wrapper."""
    import gymnasium

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "stable_baselines.py"))
    clocks = {"learn": 0.0, "wrapped": 0.0, "bare": 0.0}

    def clocked(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def timed_call(*arguments: Any, **keywords: Any) -> Any:
            seconds, outcome = cpu_timed(lambda: call(*arguments, **keywords))
            clocks[name] += seconds
            return outcome

        return timed_call

    class Clocked(example["BaselinesPPO"]):  # type: ignore[name-defined, misc]
        def __init__(self, env: gymnasium.Wrapper[Any, Any, Any, Any], seed: int, gamma: float) -> None:
            for name, layer in (("bare", env.env), ("wrapped", env)):
                for method in ("reset", "step"):
                    setattr(layer, method, clocked(name, getattr(layer, method)))
            super().__init__(env, seed, gamma)
            self.learn = clocked("learn", self.learn)

    marks: list[tuple[float, float]] = []

    def mark(round: int, q: Any) -> None:
        marks.append((time.process_time(), clocks["learn"] - clocks["wrapped"] + clocks["bare"]))

    cfrl.run("CartPole-v1", Clocked, agents=4, rounds=5, final_episodes=0, seed=0, callback=mark)
    (began, theirs_before), (ended, theirs) = marks[0], marks[-1]
    return 1 - (theirs - theirs_before) / (ended - began)


def speed(repeats: int) -> None:
    import torch

    torch.set_num_threads(1)
    ours, like_one, like_all = zip(
        *((our_pace(), peers_pace(1), peers_pace(AGENTS)) for _ in range(repeats)), strict=True
    )
    rows = [
        ["Ours, 8 agents", spread(ours, ",.0f"), ""],
        ["Stable-Baselines3, with one agent's settings", spread(like_one, ",.0f"), ratio(ours, like_one)],
        [
            "Stable-Baselines3, with all 64 copies in one model",
            spread(like_all, ",.0f"),
            ratio(ours, like_all),
        ],
    ]
    print_table("PPO on CartPole-v1", ["Learner", "Steps a second", "Ours is faster by"], rows)
    shares = [100 * our_share() for _ in range(repeats)]
    print_table("Stable-Baselines3 as a Learner", ["Our share of a round, %"], [[spread(shares, ".1f")]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["returns", "personal", "speed"])
    parser.add_argument("names", nargs="*", metavar="ENV", default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--alone", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print_machine()
    if arguments.part == "speed":
        speed(arguments.repeats)
    elif arguments.part == "personal":
        print_table(
            "Medians over the seeds", ["CartPoles", "Shared", "Alone", "Personal"], personal(arguments.seeds)
        )
    else:
        columns = ["Environment", "Return", "Alone", "Million steps", "Saving", "kB", "Seconds"]
        print_table(
            "Medians over the seeds", columns, learning(arguments.names, arguments.seeds, arguments.alone)
        )
