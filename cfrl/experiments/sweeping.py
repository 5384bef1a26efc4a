"""`cfrl.sweep`: check every combination, find what is already done, and do the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from cfrl.arguments import check_flag, check_integer
from cfrl.experiments.baselines import OPTIMUM, check_baselines
from cfrl.experiments.folder import Folder, check_folder
from cfrl.experiments.grid import MOST_RUNS, check_seeds, combinations
from cfrl.experiments.groups import make_groups, with_outcomes
from cfrl.experiments.job import FINISHED, Job, Outcome, work
from cfrl.experiments.pools import carry_out
from cfrl.experiments.table import Sweep
from cfrl.federation.series import SERIES
from cfrl.io.files import PathLike
from cfrl.io.progress import Progress
from cfrl.machine import check_memory

Grid = Mapping[str, Any]

_BYTES_A_PAIR = 4 + 8  # a result's q and q_star
_BYTES_A_STATE = 150  # its past policies


def sweep(
    env: Any,
    grid: Grid | Sequence[Grid],
    seeds: int | Sequence[int] = 3,
    out: PathLike | None = None,
    executor: Executor | None = None,
    *,
    baselines: Sequence[str] = (),
    threads: int | None = None,
    progress: bool | None = None,
    **fixed: Any,
) -> Sweep:
    """Run every combination of some settings over some seeds, on all cores.

    A run that diverges or fails is recorded as such, and the others go on.

    Parameters
    ----------
    env : whatever `cfrl.run` takes, or None if every grid names `env`
    grid : dict, or list of dicts
        Maps keywords of `cfrl.run`, `env` and `env_kwargs` to lists of values. A single value stands for
        a list of one. A list of grids covers settings that do not combine.
    seeds : int or list of int
        n stands for 0..n−1.
    out : path, optional
        A folder in which each run is saved as it ends. Runs found there are not done again.
    executor : concurrent.futures.Executor, optional
        Where the runs are done. It needs no access to `out`, and is left open.
    baselines : list of str
        "alone" adds the runs in which each agent learns by itself, and "pooled" those with all the data in
        one place. "optimum" adds the best policy's value to figures, as a line.
    threads : int, optional
        The cores to use (default: all); with an executor, the threads of each run (default: 1).
    progress : bool, optional
        Whether to show a bar. By default, for long sweeps on a terminal or in a notebook.
    **fixed
        Keywords of `cfrl.run`, and `env_kwargs`, for the runs whose grid does not name them.
    """
    seed_list, baselines = check_seeds(seeds), check_baselines(baselines)
    path = None if out is None else check_folder("out", out)
    if executor is not None and not isinstance(executor, Executor):
        hint = "; give client.get_executor(pure=False)" if hasattr(executor, "get_executor") else ""
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r:.60}{hint}")
    threads = None if threads is None else check_integer("threads", threads)
    progress = None if progress is None else check_flag("progress", progress)

    groups = make_groups(combinations(env, grid, fixed, len(seed_list)), seed_list, baselines)
    distinct = {job.key: job for group in groups for job in group.jobs}
    if len(distinct) > MOST_RUNS:
        raise ValueError(
            f"baselines make {len(distinct):,} runs in all, and a sweep takes at most {MOST_RUNS:,}"
        )
    check_memory({f"the results of {len(distinct):,} runs": sum(map(_result_bytes, distinct.values()))})

    folder = None if path is None else Folder(path)
    outcomes = {
        key: found.ready_to_act(job.combination.plan)
        for key, job in distinct.items()
        if folder and (found := folder.find(key))
    }
    reused = len(outcomes)
    # The longest first, so that no core is left with one of them at the end.
    missing = [job for key, job in distinct.items() if key not in outcomes]
    missing.sort(key=lambda job: -work(job.combination.plan))
    statuses = Counter(outcome.status for outcome in outcomes.values())
    with Progress(len(distinct), "run", progress, done=reused) as bar:

        def done(job: Job, outcome: Outcome) -> None:
            if folder:
                folder.keep(job.key, outcome)
            outcomes[job.key] = outcome
            statuses[outcome.status] += 1
            bar.update(len(outcomes), ", ".join(f"{n} {s}" for s, n in statuses.items() if s != FINISHED))

        carry_out(missing, executor, threads, done)
    return Sweep(with_outcomes(groups, outcomes), reused, OPTIMUM in baselines)


def _result_bytes(job: Job) -> int:
    plan = job.combination.plan
    past = _BYTES_A_STATE * plan.problem.states if plan.problem.model else 0
    return 8 * len(SERIES) * (plan.rounds + 1) + _BYTES_A_PAIR * plan.setup.size + past
