"""Time `cfrl.solve` beside QuantEcon's DiscreteDP on sparse problems of 100,000 states.

Both sides get their model ready-made, and compile time is excluded. QuantEcon is asked for the
accuracy that `cfrl.solve` promises, and each side's error is then bounded from its Bellman residual.
Its methods run in a child process, which is stopped once one is far behind the best so far: policy
iteration factorises the chain, and on random transitions that fills in for hours.

Two more tables follow: small problems at γ = 0.999999, and the time and memory of 1000 x 1000 maps.
"""

import itertools
import math
import multiprocessing
import resource
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from measuring import print_table, timed
from scipy import sparse

from cfrl.problems import MDP, solve
from gym_noisygrid import NoisyGridEnv, generate_maze

STATES, GAMMAS = 100_000, (0.8, 0.99)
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


PROBLEMS = {
    "5 random successors a pair": random_problem,
    "A map with a tenth walls, slip 0.2": grid_problem,
    "An open map, slip 0.2": partial(grid_problem, walls=0),
}


def large_problems(repeats: int) -> Iterator[list[object]]:
    for name, make in PROBLEMS.items():
        mdp = make(STATES)
        for gamma in GAMMAS:
            row = measure(mdp, gamma, repeats)
            times = f"{row['ours']:.2f} s", f"{row['theirs']:.2f} s", f"{row['ratio']:.1f}"
            yield [name, gamma, *times, row["method"], f"{row['our_error']:.0e}, {row['their_error']:.0e}"]


def small_problems(repeats: int, gamma: float = 0.999999) -> Iterator[list[str]]:
    """Yield the time near γ = 1, and the relative distance from QuantEcon's policy iteration."""
    problems = {"Random, 500 states": random_problem(500), "A slippery 30x30 map": grid_problem(900)}
    for name, mdp in (problems | {"FrozenLake 8x8": MDP.from_env("FrozenLake8x8-v1")}).items():
        works = partial(solve, mdp, gamma), partial(as_quantecon(mdp, gamma).solve, "pi")
        ours, theirs = works[0]().max(axis=1), works[1]().v
        times = [1e3 * statistics.median(timed(work)[0] for _ in range(repeats)) for work in works]
        distance = np.abs(ours - theirs).max() / np.abs(theirs).max()
        yield [name, *(f"{time:.1f} ms" for time in times), f"{distance:.0e}"]


def large_map(kind: str, slip: float, gamma: float, side: int = 1000) -> tuple[float, float]:
    """Return the seconds from an environment to its Q*, and the gigabytes that this process then reached."""
    open_map = ["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"]
    env = NoisyGridEnv(layout=generate_maze(side, side, seed=0) if kind == "maze" else open_map, slip=slip)
    with warnings.catch_warnings():  # in a long maze, values far from the goal underflow
        warnings.filterwarnings("ignore", ".*too small for float64", RuntimeWarning)
        seconds = timed(lambda: solve(env, gamma))[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e6)


def in_a_fresh_process(*case: Any) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(large_map, *case).result()


def large_maps() -> Iterator[list[str]]:
    for kind, slip in itertools.product(("open", "maze"), (0, 0.2)):
        times, peaks = zip(*(in_a_fresh_process(kind, slip, gamma) for gamma in GAMMAS), strict=True)
        yield [
            f"{kind.capitalize()}, slip {slip}",
            *(f"{time:.1f} s" for time in times),
            f"{max(peaks):.2f} GB",
        ]


def speed(repeats: int) -> None:
    header = ["γ", "`cfrl.solve`", "QuantEcon", "Times as fast", "Its method", "Error bounds: ours, theirs"]
    print_table("The solver", [f"{STATES:,} states, 4 actions", *header], large_problems(repeats))
    header = ["γ = 0.999999", "`cfrl.solve`", "QuantEcon's policy iteration", "Relative difference"]
    print_table("Near γ = 1", header, small_problems(repeats))
    header = ["1000x1000", *(f"γ = {gamma}" for gamma in GAMMAS), "Peak memory"]
    print_table("Large maps, once each", header, large_maps())
