"""Actors on a Dask cluster: finding workers, calling them, and never waiting for one that is gone."""

import asyncio
import contextlib
import pkgutil
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import dask.config
import msgpack
from dask.utils import parse_timedelta
from distributed import Actor, Client

from cfrl.arguments import check_number
from cfrl.engines.host import ERRORS, Host, hold
from cfrl.errors import NotFiniteError, WorkerLostError

T = TypeVar("T")
Job = Callable[[str], Awaitable[Any]]  # given a worker's name

# A key of our own in Dask's configuration. Dask's TCP timeout cannot be less than 11 s.
_TIMEOUT_KEY, _USUAL_TIMEOUT = "cfrl.worker-timeout", 30
_LOOK_EVERY = 0.5  # seconds between questions to the scheduler, while waiting
_TAKES_NO_WORK = ("paused", "closing", "closing_gracefully")  # Dask pauses a worker that is short of memory
_VERSIONS = ("cfrl:__version__", "cfrl.streams:VERSION")


class Cluster:
    """A client, and one `Host` on each worker in use. Workers are known by their names, as text."""

    def __init__(self, client: object) -> None:
        if not isinstance(client, Client):
            raise TypeError(
                f"client must be a distributed.Client, such as Client(address), got {client!r:.60}"
            )
        self._client: Any = client
        if client.asynchronous or client.status != "running":
            raise ValueError("client must be connected, and not asynchronous")
        _timeout()  # a bad one is refused now
        self._addresses: dict[str, str] = {}
        self._futures: dict[str, Any] = {}
        self._actors: dict[str, Any] = {}
        self._tasks: list[Any] = []  # which only show the scheduler that there is work
        self.memory_limits: dict[str, int | None] = {}
        self._heard: dict[str, tuple[float, float]] = {}  # by address: its last heartbeat, and when we saw it
        self._suspects: dict[str, float | None] = {}  # by address: its last heartbeat when it was lost
        self._homes: dict[str, str] = {}  # by address: the worker's folder, which is new after a restart
        self._last_lost: str | None = None

    def start(self, names: Sequence[str] | None, most: int) -> list[str]:
        """Put an empty host on each of these workers, or on up to `most` of any, and return their names."""
        self.close()
        if names is None:  # an adaptive cluster starts its first worker only for a task
            self._tasks.append(self._client.submit(int, pure=False))
        self._addresses = self._run(lambda: self._find(names, most))
        self._check_versions()
        for name, address in self._addresses.items():
            self._futures[name] = self._client.submit(Host, actor=True, workers=[address], pure=False)
        self._on_each(self._futures, self._created)
        # The handle that the future holds would attach itself to the default client, which may be another.
        with self._client.as_current():
            for name, future in self._futures.items():
                self._actors[name] = Actor(Host, self._addresses[name], future.key)  # type: ignore[no-untyped-call]
        for name, future in self._futures.items():
            self._tasks.append(
                self._client.submit(hold, future.key.encode(), workers=[self._addresses[name]], pure=False)
            )
        return list(self._addresses)

    def close(self) -> None:
        """Let the workers forget the hosts."""
        futures, tasks = list(self._futures.values()), self._tasks
        self._futures, self._actors, self._addresses, self._tasks = {}, {}, {}, []
        if (futures or tasks) and self._client.status == "running":
            self._client.cancel(futures)
            deadline = time.monotonic() + 0.5  # a worker that is shut down during a task complains
            while not all(task.done() for task in tasks) and time.monotonic() < deadline:
                time.sleep(0.005)
            self._client.cancel(tasks)

    def call(self, method: str, arguments: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        """Call a method of several hosts at once, each with its own arguments, and return their values."""
        requests = {name: msgpack.packb([method, *values]) for name, values in arguments.items()}
        answers = self._on_each(requests, lambda name: self._ask(name, requests[name]))
        return {name: self._value(name, answer) for name, answer in answers.items()}

    def _value(self, name: str, answer: bytes) -> Any:
        try:
            fault, value = msgpack.unpackb(answer)
            if fault is None:
                return value
            kind, (agent, text, trace) = ERRORS[fault], value
        except (IndexError, TypeError, ValueError):
            raise ValueError(f"the answer of worker {name!r} is malformed") from None
        if kind is WorkerLostError:
            raise self._lost(name, text)
        where = f"worker {name!r}" if agent is None else f"agent {agent} on worker {name!r}"
        error = NotFiniteError(text, where) if kind is NotFiniteError else kind(f"{where}: {text}")
        raise error from RuntimeError(f"on {where}:\n{trace}")

    def _check_versions(self) -> None:
        def ask(what: str, name: str) -> Awaitable[Any]:
            # With a function of the standard library, since ours may be missing or different there.
            workers = [self._addresses[name]]
            return self._client.run(pkgutil.resolve_name, what, workers=workers, on_error="return")  # type: ignore[no-any-return]

        for what in _VERSIONS:
            ours = pkgutil.resolve_name(what)
            for name, answer in self._on_each(self._addresses, partial(ask, what)).items():
                (theirs,) = answer.values()
                if isinstance(theirs, OSError):
                    raise self._lost(name, "it cannot be reached")
                if theirs != ours:
                    found = f"no usable CompFedRL ({theirs})" if isinstance(theirs, Exception) else theirs
                    raise ValueError(
                        f"worker {name!r} must have the same version of CompFedRL as this process: "
                        f"{what.replace(':', '.')} is {ours} here, but it has {found}"
                    )

    def _on_each(self, names: Iterable[str], job: Job) -> dict[str, Any]:
        return self._run(lambda: self._watch(names, job))

    def _run(self, job: Callable[[], Awaitable[T]]) -> T:
        """Do a job in the client's event loop, all of it in one visit, since each visit costs time."""

        async def awaited() -> T:
            return await job()

        if self._client.status != "running":
            raise _no_scheduler()
        outcome = asyncio.run_coroutine_threadsafe(awaited(), self._client.loop.asyncio_loop)
        try:
            while self._client.status == "running":
                with contextlib.suppress(TimeoutError):
                    return outcome.result(0.1)
            raise _no_scheduler()
        finally:
            outcome.cancel()

    # What follows runs in the client's event loop.

    async def _watch(self, names: Iterable[str], job: Job) -> dict[str, Any]:
        """Wait for a job on each worker, for as long as those workers live."""
        tasks = {name: asyncio.ensure_future(job(name)) for name in names}
        self._heard.clear()
        try:
            while (await asyncio.wait(tasks.values(), timeout=_LOOK_EVERY, return_when="FIRST_EXCEPTION"))[1]:
                for task in tasks.values():
                    if task.done():
                        task.result()
                await self._check_pulses()
            return {name: task.result() for name, task in tasks.items()}
        except OSError:
            raise _no_scheduler() from None
        except WorkerLostError:
            await self._workers()  # a lost scheduler looks the same, and is told apart here
            raise
        finally:
            for task in tasks.values():
                if not task.cancel():
                    task.exception()

    async def _ask(self, name: str, request: bytes) -> Any:
        try:
            return await self._actors[name].handle(request)
        except (OSError, RuntimeError, ValueError):  # Dask's own: a host reports its errors as values
            raise self._lost(name, "it cannot be reached") from None

    async def _created(self, name: str) -> None:
        while not (future := self._futures[name]).done():
            await asyncio.sleep(0.005)
        if future.status == "error":
            raise RuntimeError(f"worker {name!r} cannot hold agents: {await future.exception()}")

    async def _check_pulses(self) -> None:
        workers, now = await self._workers(), time.monotonic()
        for name, address in self._addresses.items():
            if address not in workers or (name in self._actors and self._futures[name].status != "finished"):
                raise self._lost(name, "it has left the cluster")
            if workers[address]["local_directory"] != self._homes[address]:
                raise self._lost(name, "it was restarted")
            if name not in self._actors and workers[address]["status"] in _TAKES_NO_WORK:
                raise self._lost(name, f"it is {workers[address]['status']}")
            heartbeat = workers[address]["last_seen"]
            if address not in self._heard or self._heard[address][0] != heartbeat:
                self._heard[address] = heartbeat, now
            elif now - self._heard[address][1] > _timeout():
                raise self._lost(name, f"it has been silent for {_timeout():g} s")

    async def _find(self, names: Sequence[str] | None, most: int) -> dict[str, str]:
        """Return addresses by name. A worker that was lost counts again only after a new heartbeat."""
        deadline = time.monotonic() + _timeout()
        while True:
            found, idle = {}, {}
            for address, worker in (await self._workers()).items():
                if address in self._suspects and self._suspects[address] is None:
                    self._suspects[address] = worker["last_seen"]
                if worker["status"] in _TAKES_NO_WORK:
                    idle[str(worker["name"])] = worker["status"]
                elif worker["last_seen"] != self._suspects.get(address):
                    found[str(worker["name"])], self._homes[address] = address, worker["local_directory"]
                    self.memory_limits[str(worker["name"])] = worker["memory_limit"]
            missing = [name for name in names or () if name not in found]
            if found and not missing:
                return {name: found[name] for name in names or sorted(found)[:most]}
            if not self._suspects and (unknown := [name for name in missing if name not in idle]):
                known = sorted(found | idle)
                raise ValueError(f"workers: there is no worker {unknown[0]!r}; the names are {known!s:.300}")
            if time.monotonic() > deadline:
                raise _gave_up(missing[0] if missing else min(idle, default=self._last_lost), idle)
            await asyncio.sleep(0.1)

    async def _workers(self) -> dict[str, Any]:
        try:
            async with asyncio.timeout(_timeout()):
                return dict((await self._client.scheduler.identity(n_workers=-1))["workers"])
        except (AttributeError, OSError, RuntimeError):  # a client that is closing has no scheduler
            raise _no_scheduler() from None

    def _lost(self, name: str, how: str) -> WorkerLostError:
        self._suspects[self._addresses[name]], self._last_lost = None, name
        return WorkerLostError(f"worker {name!r} was lost: {how}")


def _gave_up(name: str | None, idle: Mapping[str, str]) -> RuntimeError:
    within = f"within {_timeout():g} s"
    if name is None:
        return RuntimeError(f"no worker joined the cluster {within}")
    if name in idle:
        return RuntimeError(f"worker {name!r} is {idle[name]}, and took no work {within}; see its log")
    return RuntimeError(f"worker {name!r} did not come back {within}; start it, and call again to resume")


def _no_scheduler() -> RuntimeError:
    return RuntimeError("the Dask scheduler was lost; a run that has a checkpoint resumes when called again")


def _timeout() -> float:
    """Return the seconds for which a worker, or the scheduler, may be silent or away."""
    value = dask.config.get(_TIMEOUT_KEY, _USUAL_TIMEOUT)
    with contextlib.suppress(KeyError, ValueError):  # what is not a duration is refused below
        value = parse_timedelta(value) if isinstance(value, str) and value else value
    return check_number(f"{_TIMEOUT_KEY} in Dask's configuration, in seconds,", value, 1, ends="[)")
