"""`cfrl.run`: check the arguments, choose the engine, and go."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.driver import Callback, Watchers, drive
from cfrl.engines.fused import FusedEngine
from cfrl.engines.local import LocalEngine
from cfrl.history import BYTES_A_ROUND
from cfrl.machine import check_memory
from cfrl.plan import DEFAULT_GAMMA, Plan, make_plan
from cfrl.problems import solve
from cfrl.result import Result
from cfrl.tables import check_table, for_user
from cython_ext.distances import Yardstick
from gym_noisygrid.arguments import check_flag, check_integer

_BYTES_A_PAIR = 80  # the server's tables, Q*, and the kernels' copy of the model


def run(
    env: Any,
    algorithm: str = "compfedrl",
    *,
    agents: int | None = None,
    gamma: float = DEFAULT_GAMMA,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    q_star: ArrayLike | None = None,
    callback: Callback | None = None,
    callback_every: int = 1,
    **settings: Any,
) -> Result:
    """Let agents learn one Q-table together, and record its error and the bits sent.

    Parameters
    ----------
    env : environment, id, MDP, file, or a list of these with one for each agent
    algorithm : "compfedrl"
    agents : int, default 50 or the length of the list
        I in the paper.
    gamma : float in [0, 1)
        The discount, γ.
    seed : int, optional
        By default a fresh one, recorded as `result.config.seed`. Within one release it fixes every bit of
        the result, whatever the threads.
    threads : int, optional
        The most threads to use. By default, as many as pay.
    progress : bool, optional
        Whether to show a bar. By default, for long runs on a terminal or in a notebook.
    q_star : (S, A) array, optional
        The table that errors are measured against. By default it is solved for, where there is a model.
    callback : callable, optional
        Called as `callback(round, q)` after every `callback_every` rounds. A true result ends the run.

    Other Parameters
    ----------------
    compressor : str or Compressor, default "none"
        A name takes its class's arguments as keywords, such as `k`. See `cfrl.compressors`.
    rounds, local_epochs : int, default 1000 and 10
        T and K.
    learning_rate : float in (0, 1], or one for each round, default 0.01
        η.
    server_rate : float in (0, 1], default 0.8
        β.
    error_feedback : bool, default on for biased compressors
    q0 : (S, A) array, default zeros
    participation : float in (0, 1], default 1
        The share of the agents, rounded up, that takes part in each round.

    Raises
    ------
    DivergenceError
        If the run becomes non-finite. Its `.result` holds the run so far.
    """
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (round, q), got {callback!r:.60}")
    watchers = Watchers(
        None if progress is None else check_flag("progress", progress),
        callback,
        check_integer("callback_every", callback_every),
    )
    threads = None if threads is None else check_integer("threads", threads)
    plan = make_plan(env, algorithm, agents=agents, gamma=gamma, seed=seed, **settings)
    fused = FusedEngine.applies_to(plan)
    check_fits(plan, FusedEngine.memory_needs(plan, threads) if fused else LocalEngine.memory_needs(plan))

    yardstick, q_star = make_yardstick(plan, q_star)
    engine = FusedEngine(plan, yardstick, threads) if fused else LocalEngine(plan, yardstick)
    return drive(plan, engine, yardstick, q_star, watchers)


def check_fits(plan: Plan, engine_needs: dict[str, int]) -> None:
    """Refuse a run that is too large for this machine's memory."""
    rounds, size = plan.algorithm.length(), plan.federation.size
    check_memory(
        {
            f"the history of rounds={rounds}": rounds * BYTES_A_ROUND,
            f"the tables of env, with {size:,} pairs": size * _BYTES_A_PAIR,
            **plan.algorithm.memory_needs(plan.federation),
            **engine_needs,
        }
    )


def make_yardstick(plan: Plan, q_star: ArrayLike | None) -> tuple[Yardstick, NDArray[np.float64] | None]:
    """Return the measure of a run's errors, and Q* in the user's form: theirs, or solved, or None."""
    federation = plan.federation
    if q_star is None and plan.problem.model is None:
        return Yardstick(federation.size, federation.pairs, None), None
    if q_star is None:
        table = np.nan_to_num(solve(plan.problem, federation.gamma), copy=False, neginf=0)
    else:
        table = check_table("q_star", q_star, federation.feasible, np.float64)
    return Yardstick(federation.size, federation.pairs, table), for_user(table, federation.feasible)
