"""Where a sweep's runs are done: on this machine's cores, or on the user's executor."""

import itertools
import multiprocessing
import os
import queue
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from cfrl import version
from cfrl.engines.fused import FusedEngine
from cfrl.errors import RunWarning
from cfrl.experiments.job import Job, Outcome, memory, perform, perform_serialised, stoppable
from cfrl.experiments.serialised import Arguments, CannotLoadError, SerialisedJob, copied, serialise
from cfrl.machine import free_memory, usable_cores

Submit = Callable[[Job], Future[Outcome]]

_MOST_IN_FLIGHT = 4096
_BYTES_IN_FLIGHT = 2**29
_BYTES_A_PAIR = 50  # of a serialised problem, roughly


def carry_out(
    jobs: Sequence[Job], executor: Executor | None, threads: int | None, done: Callable[[Job, Outcome], None]
) -> None:
    """Do the jobs, and call `done` in this thread as each one ends."""
    if not jobs:
        return
    size = max(job.combination.plan.setup.size for job in jobs)
    window = max(2 * usable_cores(), min(_MOST_IN_FLIGHT, _BYTES_IN_FLIGHT // (size * _BYTES_A_PAIR)))
    waiting, flying = iter(jobs), dict[Future[Outcome], Job]()
    ended = queue.SimpleQueue[Future[Outcome]]()
    with warnings.catch_warnings(), _submitter(executor, threads, jobs) as submit:
        _ignore_run_warnings()
        try:
            while True:
                for job in itertools.islice(waiting, window - len(flying)):
                    flying[future := submit(job)] = job
                    future.add_done_callback(ended.put)
                    if not ended.empty():
                        break
                if not flying:
                    return
                future = ended.get()
                done(flying.pop(future), _outcome(future))
        finally:
            for future in flying:
                future.cancel()


def _ignore_run_warnings() -> None:
    """A sweep keeps them in each result, and counts them in its text."""
    warnings.simplefilter("ignore", RunWarning)


def _outcome(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except CancelledError:
        return Outcome.of_error(CancelledError("the executor gave the run up, as when its scheduler is lost"))
    except Exception as error:
        return Outcome.of_error(error)


@contextmanager
def _submitter(executor: Executor | None, threads: int | None, jobs: Sequence[Job]) -> Iterator[Submit]:
    cores = threads or usable_cores()
    largest = max(memory(combination.plan) for combination in {job.combination for job in jobs})
    workers = max(1, min(cores, len(jobs), free_memory() // largest))
    local, release = _Cores(workers, cores // workers), version.RELEASE

    def submit(job: Job) -> Future[Outcome]:
        if executor is None:
            return local.submit(job)
        if (serialised := local.serialise(job.combination)) is None:
            warnings.warn(
                "runs that hold objects which cannot be pickled are done here, not by the executor",
                RuntimeWarning,
                stacklevel=4,
            )
            return local.submit(job)
        try:
            return executor.submit(
                perform_serialised, serialised, job.seed, threads or 1, release, job.then_pooled
            )
        except BrokenExecutor as error:
            refused = Future[Outcome]()
            refused.set_exception(error)
            return refused

    try:
        yield submit
    finally:
        local.close()


class _Cores:
    """A thread for each core.

    The fused kernel releases the GIL, so a thread does such a run itself, with nothing to start or copy.
    It hands any other run to a process of its own, whose crash then costs that one run. These are loky's
    processes, which neither fork nor import the main script again.
    """

    def __init__(self, workers: int, threads: int) -> None:
        self._threads = threads
        # A daemon, such as a worker of the user's own pool, may have no children.
        self._no_processes = workers == 1 or multiprocessing.current_process().daemon
        self._pool = ThreadPoolExecutor(workers, "cfrl-sweep")
        self._processes: dict[int, Any] = {}
        self._stop, self._starting, self._users_turn = threading.Event(), threading.Lock(), threading.Lock()
        self.serialise = lru_cache(maxsize=workers)(serialise)

    def submit(self, job: Job) -> Future[Outcome]:
        return self._pool.submit(self._perform, job)

    def close(self) -> None:
        with self._starting:
            self._stop.set()
            for process in self._processes.values():
                process.shutdown(kill_workers=True)
        self._pool.shutdown(cancel_futures=True)

    def _perform(self, job: Job) -> Outcome:
        combination, plan = job.combination, job.combination.plan

        def here(arguments: Arguments) -> Outcome:
            problem, keywords = arguments
            return perform(
                problem, stoppable(plan, keywords, self._stop), job.seed, self._threads, job.then_pooled
            )

        if not combination.users_code and (self._no_processes or FusedEngine.applies_to(plan)):
            return here((plan.problem, combination.keywords))
        if not self._no_processes and (serialised := self.serialise(combination)) is not None:
            with suppress(CannotLoadError):
                return self._in_process(serialised, job)
        with self._users_turn:  # copies still share their functions and globals
            try:
                arguments = copied(combination)
            except Exception:  # such as a simulator with an open connection
                arguments = plan.problem, combination.keywords
            return here(arguments)

    def _in_process(self, serialised: SerialisedJob, job: Job) -> Outcome:
        from loky import ProcessPoolExecutor

        thread = threading.get_ident()
        with self._starting:
            if self._stop.is_set():
                raise CancelledError
            if thread not in self._processes:
                self._processes[thread] = ProcessPoolExecutor(
                    1, initializer=_serve, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
                )
            future: Future[Outcome] = self._processes[thread].submit(
                perform_serialised, serialised, job.seed, self._threads, version.RELEASE, job.then_pooled
            )
        try:
            return future.result()
        except BrokenExecutor:
            with self._starting:
                self._processes.pop(thread).shutdown()
            raise


def _serve(parent: int) -> None:
    """Prepare a worker process: it leaves Ctrl-C to the sweep, and does not outlive a killed one."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _ignore_run_warnings()
    threading.Thread(target=watch, daemon=True).start()
