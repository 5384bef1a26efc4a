"""Time `cfrl.solve` beside QuantEcon's DiscreteDP on sparse problems of 100,000 states.

    python benchmarks/solver.py [--states N] [--repeats N] [--only PART ...] [--gamma G ...]

Both sides get their model ready-made, and compile time is excluded. QuantEcon is asked for the
accuracy that `cfrl.solve` promises, and each side's error is then bounded from its Bellman residual.
Its methods run in a child process, which is stopped once one is far behind the best so far: policy
iteration factorises the chain, and on random transitions that fills in for hours.

Two more tables follow: small problems at γ = 0.999999, and the time and memory of 1000 x 1000 maps.
"""

import argparse
import itertools
import math
import multiprocessing
import resource
import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from measuring import timed
from scipy import sparse

from cfrl.problems import MDP, solve
from gym_noisygrid import NoisyGridEnv, generate_maze

GAMMAS = (0.8, 0.95, 0.99)  # and 0.999 for the random problem; on a map, QuantEcon's trials take too long
PATIENCE = 100  # seconds, for one of QuantEcon's methods
METHODS = [("mpi", 20), ("mpi", 5), ("mpi", 100), ("vi", 0), ("pi", 0)]  # with mpi's evaluation steps


def random_problem(states: int, actions: int = 4, successors: int = 5) -> MDP:
    """Return an MDP whose pairs each lead to a few states drawn from all of them."""
    rng = np.random.default_rng(0)
    pairs = states * actions
    probability = rng.dirichlet(np.ones(successors), pairs).ravel()
    columns = rng.integers(states, size=probability.size)
    P = sparse.csr_array((probability, columns, np.arange(pairs + 1) * successors), (pairs, states))
    return MDP.from_arrays(P, rng.random((states, actions)))


def grid_problem(states: int, walls: float = 0.1) -> MDP:
    """Return a slippery square map, with this share of walls."""
    side = math.ceil(math.sqrt(states))
    cells = np.where(np.random.default_rng(0).random((side, side)) < walls, "#", ".")
    cells[:3, :3] = cells[-3:, -3:] = "."
    cells[0, 0], cells[-1, -1] = "S", "G"
    return MDP.from_env(NoisyGridEnv(layout=["".join(row) for row in cells], slip=0.2))


def as_quantecon(mdp: MDP, gamma: float) -> Any:
    """Return the same problem. Its terminal states already loop with reward 0, as QuantEcon needs."""
    from quantecon.markov import DiscreteDP  # here, so that Numba does not count in a large map's memory

    pairs = mdp.states * mdp.actions
    P = sparse.csr_matrix((mdp.probability, mdp.next_state, mdp.offsets), (pairs, mdp.states), copy=True)
    P.sum_duplicates()
    rewards = np.add.reduceat(mdp.probability * mdp.reward, mdp.offsets[:-1])
    return DiscreteDP(rewards, P, gamma, *np.divmod(np.arange(pairs), mdp.actions))


def seconds_within(limit: float, work: Callable[[], Any]) -> float:
    """Return how long `work` takes in a forked child, or infinity if that is over `limit`."""
    context = multiprocessing.get_context("fork")
    seconds = context.Value("d", math.inf, lock=False)
    child = context.Process(target=lambda: setattr(seconds, "value", timed(work)[0]))
    child.start()
    child.join(limit)
    child.kill()
    child.join()
    return seconds.value


def measure(mdp: MDP, gamma: float, repeats: int) -> dict[str, Any]:
    """Return both sides' median seconds, their error bounds, and QuantEcon's fastest method."""
    peer = as_quantecon(mdp, gamma)
    values = solve(mdp, gamma).max(axis=1)
    scale = np.abs(values).max()
    # DiscreteDP returns values within epsilon / 2.
    epsilon = 2 * max(1e-12, 1e-15 / (1 - gamma)) * scale

    def run_peer(method: str, k: int) -> np.ndarray:
        return peer.solve(method, epsilon=epsilon, max_iter=10**6, k=k).v

    def error(values: np.ndarray) -> float:
        return np.abs(peer.bellman_operator(values) - values).max() / (1 - gamma) / scale

    for method in ("mpi", "vi"):
        peer.solve(method, max_iter=1)
    trials: dict[tuple[str, int], float] = {}
    for method in METHODS:
        limit = 1.2 * min([PATIENCE, *trials.values()]) + 0.1
        trials[method] = seconds_within(limit, lambda method=method: run_peer(*method))
    fastest = min(trials, key=trials.__getitem__)
    if math.isinf(trials[fastest]):
        raise SystemExit(f"at gamma = {gamma}, none of QuantEcon's methods finished in {PATIENCE} s")
    runs = [(timed(lambda: solve(mdp, gamma))[0], *timed(lambda: run_peer(*fastest))) for _ in range(repeats)]
    return {
        "ours": statistics.median(run[0] for run in runs),
        "theirs": statistics.median(run[1] for run in runs),
        "ratio": statistics.median(run[1] / run[0] for run in runs),
        "our_error": error(values),
        "their_error": error(runs[0][2]),
        "method": f"mpi, k={fastest[1]}" if fastest[0] == "mpi" else fastest[0],
    }


PROBLEMS = {"random": random_problem, "grid": grid_problem, "open": partial(grid_problem, walls=0)}


def compare(name: str, states: int, gammas: Sequence[float], repeats: int) -> None:
    """Print a row for each discount. A ratio above 1 means that `cfrl.solve` is faster."""
    print("problem  gamma  cfrl (s)  QuantEcon (s)  its method  ratio  error bounds (cfrl, QuantEcon)")
    mdp = PROBLEMS[name](states)
    for gamma in gammas:
        row = measure(mdp, gamma, repeats)
        print(
            f"{name:7}  {gamma:<5}  {row['ours']:8.3f}  {row['theirs']:13.3f}  {row['method']:10}  "
            f"{row['ratio']:5.1f}  {row['our_error']:.0e}, {row['their_error']:.0e}",
            flush=True,
        )


def small_problems(repeats: int, gamma: float = 0.999999) -> None:
    """Print the time near γ = 1, and the relative distance from QuantEcon's policy iteration."""
    print(f"{f'gamma = {gamma}':28}cfrl (ms)  QuantEcon's pi (ms)  distance")
    problems = {"random, 500 states": random_problem(500), "grid, 900 states": grid_problem(900)}
    for name, mdp in (problems | {"FrozenLake8x8-v1": MDP.from_env("FrozenLake8x8-v1")}).items():
        works = partial(solve, mdp, gamma), partial(as_quantecon(mdp, gamma).solve, "pi")
        ours, theirs = works[0]().max(axis=1), works[1]().v
        times = [1e3 * statistics.median(timed(work)[0] for _ in range(repeats)) for work in works]
        distance = np.abs(ours - theirs).max() / np.abs(theirs).max()
        print(f"{name:28}{times[0]:9.1f}{times[1]:21.1f}{distance:10.0e}", flush=True)


def large_map(kind: str, slip: float, gamma: float, side: int = 1000) -> tuple[float, float]:
    """Return the seconds from an environment to its Q*, and the gigabytes that this process then reached."""
    open_map = ["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"]
    env = NoisyGridEnv(layout=generate_maze(side, side, seed=0) if kind == "maze" else open_map, slip=slip)
    seconds = timed(lambda: solve(env, gamma))[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e6)


def large_maps(gammas: Sequence[float]) -> None:
    """Print a row for each map, solved in a fresh process."""
    print("1000 x 1000  slip  gamma  seconds  peak (GB)")
    for case in itertools.product(("open", "maze"), (0, 0.2), gammas):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            seconds, peak = pool.submit(large_map, *case).result()
        print("{:11}  {:4}  {:<5}".format(*case), f"{seconds:8.1f}{peak:11.2f}", flush=True)


def main() -> None:
    parts = [*PROBLEMS, "small", "large"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--states", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--gamma", nargs="+", type=float)
    arguments = parser.parse_args()
    for part in arguments.only:
        if part == "small":
            small_problems(arguments.repeats)
        elif part == "large":
            large_maps(arguments.gamma or (0.8, 0.99))
        else:
            gammas = (*GAMMAS, 0.999) if part == "random" else GAMMAS
            compare(part, arguments.states, arguments.gamma or gammas, arguments.repeats)


if __name__ == "__main__":
    main()
