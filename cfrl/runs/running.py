"""`cfrl.run`: check the arguments, choose the engine, and go."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.algorithms.own.method import Algorithm
from cfrl.arguments import check_integer
from cfrl.engines.fused import FusedEngine
from cfrl.engines.local import LocalEngine
from cfrl.engines.plan import Plan
from cfrl.errors import require_extra
from cfrl.io.files import PathLike, check_destination, exclusive
from cfrl.machine import check_memory
from cfrl.policies.learner import Learner, is_learner_class
from cfrl.problems import optimal_q
from cfrl.problems.discount import USUAL_DISCOUNT
from cfrl.problems.problem import is_builder
from cfrl.problems.tables import check_table, for_user
from cfrl.results.history import BYTES_A_ROUND
from cfrl.results.result import Result
from cfrl.runs.checkpoint import Checkpoint
from cfrl.runs.driver import Callback, Callbacks, drive
from cfrl.runs.final_score import with_score
from cfrl.runs.options import Options, Shared
from cfrl.runs.personal import shared_run, with_personal
from cfrl.runs.planning import make_plan
from cfrl.runs.recording import Metric, check_watch
from cfrl.settings import check_settings, declared
from cython_ext.distances import Reference

if TYPE_CHECKING:
    from distributed import Client

_BYTES_A_PAIR = 80  # the server's tables, Q*, and the kernels' copy of the model


def run(
    env: Any,
    algorithm: str | Algorithm | type[Learner] | None = None,
    *,
    agents: int | None = None,
    gamma: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    q_star: ArrayLike | None = None,
    callback: Callback | None = None,
    callback_every: int = 1,
    metrics: Mapping[str, Metric] | None = None,
    metrics_every: int | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = Options.checkpoint_every,
    client: "Client | None" = None,
    workers: Sequence[str] | None = None,
    **settings: Any,
) -> Result:
    """Let agents learn one policy together, and record its error and the bits sent in both directions.

    Parameters
    ----------
    env : problem, or list of problems
        A Gymnasium environment or its id, an `MDP`, a map or `.npz` file, a simulator, a log or a benchmark's
        name; or a list with one of these for each agent.
    algorithm : str, Algorithm, or a subclass of Learner
        "compfedrl", "speedy" or "fewshot" if agents can sample any state and action; "fedasynq" for
        trajectories; "offline" for logs; "linear", "deep" or "ppo" for vectors; or your own. By
        default the one that suits the problem.
    agents : int, optional
        The number of agents, I in the paper. By default the length of the list; else 50, or 8 for an
        environment that can only be stepped.
    gamma : float, optional
        The discount γ, in [0, 1). By default the problem's own where it states one, and else 0.99.
    seed : int, optional
        By default a fresh one, recorded as `result.config.seed`. Within one release it fixes every bit of
        the result, whatever the threads, but not the noise of a run with `epsilon`.
    threads : int, optional
        The most threads to use. By default the cores, if the job is large enough.
    progress : bool, optional
        Whether to show a bar. By default, for long runs on a terminal or in a notebook.
    q_star : (S, A) array, optional
        The table that errors are measured against. By default it is solved for, where there is a model.
    callback : callable, optional
        Called as `callback(round, q)` after every `callback_every` rounds. A true result ends the run.
    metrics : dict of functions, optional
        Each takes the `Result` so far and returns a number, for the series `result.metrics[name]`. They are
        called after every `metrics_every` rounds: by default after each of the first 20, and then ever more
        seldom.
    checkpoint : path, optional
        A file to save to every `checkpoint_every` seconds, on Ctrl-C and at the end. If it exists, the run
        goes on from it, and takes from it every setting that is not given.
    client : distributed.Client, optional
        Puts the agents on the workers of this Dask cluster. The result is the same.
    workers : list of str, optional
        A worker's name for each agent. With it, `env` may hold functions that build the environments there.

    Other Parameters
    ----------------
    personal : bool
        Whether each agent also gets a policy of its own, in `result.personal`.
    rounds : int
        Rounds of communication, T. For a table the default follows from gamma, its size, the agents and the
        compressors, as the rates do. It is 200 for "linear" and "deep", and "offline" runs until it
        converges.
    compressor : str or Compressor
        The uplink's compressor: by default "none", but "rounding" for "speedy" and for weights. A name
        takes its class's arguments as keywords, such as `k`. See `cfrl.compressors`.
    downlink : str or Compressor
        The broadcast's, with the same default. A name takes `downlink_k`, `downlink_levels` and so on.
    error_feedback : bool
        Whether agents remember what they did not send. By default they do if the compressor is biased.
    participation : float
        The share of the agents, rounded up, that is asked in each round. The default is 1.
    dropout : float
        The chance that an answer is lost. It costs its bits, and its content stays in the error memory.
    quorum : int
        The fewest answers with which a round counts.
    secure : bool
        Whether the server learns only sums. The `compressor` must then be "rounding" or "none".
    secure_limit : float
        With `secure`, the largest entry of an update that an agent sends. By default there is no limit.
    aggregator : str or callable
        "mean", which is the default, "median", "trimmed", or a function of the agents' (n, d) vectors.
        "trimmed" cuts the share `trim`, by default 0.2, from each end.
    attack : str or callable
        For studies, what the first `attackers` agents send: "flip", "alie", "ipm", "huge", or a function
        of the honest agents' vectors.
    q0 : float or (S, A) array
        The first table. The default is zeros, or for "speedy" and "fedasynq" the values' level in some
        worlds whose episodes do not end.
    learning_rate : float or array
        For "compfedrl" and "fedasynq": an agent's step η, in (0, 1], or one for each round. For "linear" and
        "deep": the first step, which falls linearly.
    decay_rounds : int
        For "compfedrl" and "fedasynq": η falls linearly to 1/32 of itself over so many rounds, and as 1/round
        after them. By default over a run of the default length; but 0, which keeps η, if you give that.
    server_rate : float
        For "compfedrl" and "fedasynq": the server's step β, in (0, 1]. The default is 0.8, or for
        "fedasynq" less behind coarse links.
    local_epochs : int
        For "compfedrl": an agent's sweeps over all pairs in a round, K.
    samples : int
        For "speedy" and "fewshot": each agent's draws of each pair in the whole run. The default is
        10,000, or more if gamma is near 1.
    corrections : int
        For "fewshot": each takes three exchanges. The default is 1, or more if the samples are few, gamma is
        near 1, or the agents' worlds differ.
    local_steps : int
        An agent's steps in a round: by default up to 1000 for "fedasynq", and for "linear" and "deep" 32 in
        each of its `copies` of the environment.
    behaviour : str, float or array
        For "fedasynq": a number ε for ε-greedy, by default 0.5; "uniform"; or probabilities, (S, A) or
        (agents, S, A).
    averaging : str
        For "fedasynq": "importance", the default, weighs agents by their visits to a pair; "equal" does not.
    pessimism : float
        For "offline": the weight of the penalty for pairs that the logs seldom hold. The default is 0.25.
    value_range : (float, float)
        For "offline": the least and the most that an episode can return. By default, from the rewards.
    epsilon : float
        For "offline": (ε, `delta`)-differential privacy for each episode. It needs `value_range`.
    features : str or callable
        For "linear": "tiles", the default, "fourier", or a function from an observation to a vector.
    network : str or callable
        For "deep": "perceptron", the default, or a function that makes a `torch.nn.Module`. The manual's
        page on vector observations has the other settings of "linear" and "deep", and those of "ppo".

    Returns
    -------
    Result
        It prints as a short summary.

    Raises
    ------
    DivergenceError
        If the run becomes non-finite. Its `.result` holds the run so far.
    RuntimeError
        If a Dask worker is lost and the run cannot recover.
    """
    if callback is not None:
        _check_callback(callback)
    watch = check_watch(metrics, metrics_every)
    given = {"threads": threads, "progress": progress, "checkpoint_every": checkpoint_every}
    options = Options(**check_settings(declared(Options), given))
    with ExitStack() as stack:
        saves = None
        if checkpoint is not None:
            path = check_destination("checkpoint", checkpoint)
            stack.enter_context(exclusive("checkpoint", path))
            saves = Checkpoint(path, options.checkpoint_every)
        keywords = {"algorithm": algorithm, "agents": agents, "gamma": gamma, "seed": seed, **settings}
        if saves:
            keywords = saves.keywords_for(keywords)
        callbacks = Callbacks(
            options.progress, callback, check_integer("callback_every", callback_every), saves, watch
        )

        if client is None:
            if workers is not None:
                raise ValueError("workers names the workers of a Dask cluster, so it needs client=")
            if is_builder(env) and not isinstance(env, type) and not is_learner_class(algorithm):
                raise TypeError(
                    "env is a function: call it first, or give client= and workers= to build it there"
                )
            return _run_here(make_plan(env, **keywords), q_star, options.threads, callbacks)

        require_extra("dask", "distributed")
        from cfrl.engines.dask import DaskEngine, Placement

        placement = stack.enter_context(closing(Placement(client, workers)))
        # Logs tell their range of values, which depends on γ, only if it is not given.
        range_gamma = None
        if keywords.get("value_range") is None:
            stated = keywords["gamma"]
            range_gamma = (
                USUAL_DISCOUNT if stated is None else declared(Shared)["gamma"].check("gamma", stated)
            )
        if is_learner_class(algorithm):
            problem = placement.given_problem(env)
        else:
            problem = placement.problem(env, range_gamma, private=keywords.get("epsilon") is not None)
        plan = make_plan(problem, **keywords | {"agents": placement.count(keywords["agents"])})
        check_fits(plan, LocalEngine.memory_needs(plan), agents_here=False)
        reference, q_star = _prepare(plan, q_star, saves)
        engine = DaskEngine(plan, reference, placement)
        result = drive(plan, engine, reference, q_star, callbacks)
        if not plan.setup.personal:
            return result
        return replace(result, _sections=(*result._sections, engine.personalise(shared_run(result))))


def _check_callback(callback: Callback) -> None:
    if not callable(callback):
        raise TypeError(f"callback must be a function of (round, q), got {callback!r:.60}")
    try:
        # A decorator may supply arguments of its own, so only the outermost signature counts.
        inspect.signature(callback, follow_wrapped=False).bind("round", "q")
    except TypeError as error:
        raise TypeError(f"callback must accept the two arguments (round, q): {error}") from None
    except ValueError:
        pass  # a compiled function need not have a signature


def _run_here(plan: Plan, q_star: ArrayLike | None, threads: int | None, callbacks: Callbacks) -> Result:
    fused = FusedEngine.applies_to(plan)
    check_fits(plan, FusedEngine.memory_needs(plan, threads) if fused else LocalEngine.memory_needs(plan))
    reference, q_star = _prepare(plan, q_star, callbacks.checkpoint)
    engine = FusedEngine(plan, reference, threads) if fused else LocalEngine(plan, reference, threads)
    result = drive(plan, engine, reference, q_star, callbacks)
    return with_personal(plan, with_score(plan, result), range(plan.setup.agents), threads)


def _prepare(
    plan: Plan, q_star: ArrayLike | None, checkpoint: Checkpoint | None
) -> tuple[Reference, NDArray[np.float64] | None]:
    plan.check_sites()
    if checkpoint:
        checkpoint.prepare(plan)  # before solving, which may take long
    return make_reference(plan, q_star)


def check_fits(plan: Plan, engine_needs: dict[str, int], agents_here: bool = True) -> None:
    """Refuse a run that is too large for this machine's memory."""
    rounds, size = plan.rounds, plan.setup.size
    check_memory(
        {
            f"the history of rounds={rounds}": rounds * BYTES_A_ROUND,
            f"the tables of env, with {size:,} pairs": size * _BYTES_A_PAIR,
            **(plan.method.memory_needs(plan.setup, plan.problem.worlds) if agents_here else {}),
            **engine_needs,
        }
    )


def make_reference(plan: Plan, q_star: ArrayLike | None) -> tuple[Reference, NDArray[np.float64] | None]:
    """Return the measure of a run's errors, and Q* in the user's form: theirs, or solved, or None."""
    setup = plan.setup
    if q_star is not None and setup.parameters:
        raise ValueError(f'q_star is a table, and algorithm="{plan.method.name}" learns none; leave it out')
    if q_star is None and (plan.problem.model is None or not plan.method.learns_q()):
        return Reference(setup.size, setup.pairs, None), None
    if q_star is None:
        table = np.nan_to_num(optimal_q(plan.problem.require_model(), setup.gamma), copy=False, neginf=0)
    else:
        table = check_table("q_star", q_star, setup.feasible, np.float64)
    if plan.reach:
        counted = np.where(plan.reach.states[:, None], table, np.nan)
        reference = Reference(setup.size, setup.pairs, counted, int(setup.feasible[plan.reach.states].sum()))
    else:
        reference = Reference(setup.size, setup.pairs, table)
    return reference, for_user(table, setup.feasible, copy=False)
