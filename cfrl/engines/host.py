"""The Dask actor that holds a worker's agents.

A request and its answer are each one MessagePack message of plain values. What the driver sends at the start
is pickled, as all code for a Dask worker is. Nothing that comes back is: not updates, states or errors.
"""

import io
import json
import pickle
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgpack
import numpy as np
from distributed import get_worker, secede

from cfrl.compressors.payload import Payload
from cfrl.engines.pinned import AgentFiles
from cfrl.errors import NotFiniteError, WorkerLostError, culprit
from cfrl.federation.combinations import check_needs
from cfrl.federation.personal import Personal
from cfrl.federation.sides import AgentSide, ExchangeName
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.machine import check_memory
from cfrl.problems import Problem, as_problem
from cfrl.problems.logs.agreement import Agreement

BATCH_BYTES = 4 * 2**20  # in one message: far larger ones are slowed by fresh memory for each copy
# The errors that keep their kind on the way to the driver. Any other arrives as the last.
ERRORS = (NotFiniteError, WorkerLostError, ValueError, TypeError, OSError, RuntimeError)


def hold(key: bytes) -> None:
    """Be a running task, in no thread of the worker's own, for as long as the host with this key lives.

    Calls of an actor are no tasks. Without one, Dask would close the scheduler or retire the worker as idle.
    The key is in bytes, since Dask would replace text by the value that it names.
    """
    actors = get_worker().state.actors
    secede()  # type: ignore[no-untyped-call]
    while key.decode() in actors:
        time.sleep(0.025)


class Host:
    """Some of a run's agents, by their numbers. It starts empty."""

    _agents: AgentSide

    def __init__(self) -> None:
        self._problems: dict[int, Problem] = {}
        self._files: dict[int, AgentFiles] = {}
        self._busy_with: int | None = None
        self._waiting: Iterator[tuple[Any, int]] = iter(())  # the rest of an answer: values, and their bytes

    def handle(self, request: bytes) -> bytes:
        """Call the method that a request names.

        Answer [None, value], or [kind of error, [agent, text, trace]].
        """
        self._busy_with = None
        try:
            method, *arguments = msgpack.unpackb(request)
            if not self._problems and method != "build":
                # Dask makes a lost actor again, without a word and without what it held.
                raise WorkerLostError("it was restarted")
            return bytes(msgpack.packb([None, getattr(self, method)(*arguments)]))
        except Exception as error:
            kind = next((kind for kind in ERRORS if isinstance(error, kind)), None)
            text = str(error) if kind else f"{type(error).__name__}: {error}"
            if kind is not NotFiniteError:
                traceback.print_exc()  # into the worker's log
            agent = self._busy_with if culprit(error) is None else culprit(error)
            fault = [agent, text, traceback.format_exc()]
            return bytes(msgpack.packb([ERRORS.index(kind or RuntimeError), fault]))

    def build(self, pickled: bytes) -> None:
        """Take each agent's world, or the function that makes its environment."""
        built: dict[int, Problem] = {}
        for agent, source in self._each(pickle.loads(pickled).items()):
            if id(source) not in built:
                built[id(source)] = as_problem(source() if callable(source) else source)
            if built[id(source)].agents is not None:
                raise ValueError("its function must return one environment, not a list")
            self._problems[agent] = built[id(source)]

    def propose(self, gamma: float | None, private: bool) -> list[str | None]:
        """Return each agent's proposal for an `Agreement`, as JSON; None for one without a log."""
        problems = list(self._problems.values())
        if len({*problems}) < len(problems) and any(problem.logs for problem in problems):
            raise ValueError("two of its agents have the same log, whose rows would count twice")
        return [
            json.dumps(Agreement.of(problem.logs[0], gamma, private).to_json()) if problem.logs else None
            for _, problem in self._each(self._problems.items())
        ]

    def agree(self, joint: str) -> None:
        """Number the agents' logs as all the sites do."""
        agreement = Agreement.from_json(json.loads(joint))
        self._problems = {
            agent: as_problem(agreement.apply(problem.logs[0]))
            for agent, problem in self._each(self._problems.items())
        }

    def specs(self) -> list[tuple[int, dict[str, Any], str, float | None]]:
        """Return all that the server has to know of the environments, with the first agent of each."""
        firsts = {problem: agent for agent, problem in reversed(self._problems.items())}
        specs = {agent: problem.spec for problem, agent in firsts.items()}
        return [(agent, spec.to_json(), str(spec.access), spec.discount) for agent, spec in specs.items()]

    def at_first_agent(self, pickled: bytes) -> dict[str, bytes]:
        """Return the arrays that a function finds in agent 0's world."""
        self._busy_with = 0
        return pack_state(pickle.loads(pickled)(self._problems[0].worlds[0]))

    def begin(self, pickled: bytes, pinned: bool, memory_limit: int | None = None) -> None:
        """Make the agents, before round 0."""
        method, setup = pickle.loads(pickled)
        worlds = [problem.worlds[0] for problem in self._problems.values()]
        needs = method.memory_needs(setup, worlds)
        own = {what: size * len(worlds) // setup.agents for what, size in needs.items()}
        check_memory(own, memory_limit)
        for agent, problem in self._each(self._problems.items()):
            check_needs(method.needs, method.name, problem)
            if problem.spec.to_json() != setup.spec.to_json():
                raise ValueError("its environment no longer has the states and actions that it had")
            method.check_world(problem.worlds[0])
            if pinned:
                self._files[agent] = AgentFiles(agent, problem)
        self._busy_with = None
        self._agents = method.agents(setup, dict(zip(self._problems, worlds, strict=True)), Threads())

    def respond(
        self, round: int, exchange: str, messages: Sequence[tuple[bytes, int, list[int] | None]]
    ) -> list[Any]:
        """Return the first batch of the answers. Each message is for some agents, or for all."""
        heard = {
            agent: Payload(data, bits)
            for data, bits, agents in messages
            for agent in agents or self._problems
        }
        answers = self._agents.respond(round, ExchangeName(exchange), dict(sorted(heard.items())))
        self._waiting = ((answer, len(answer.data)) for answer in answers.values())
        return self.more()

    def states(self) -> list[dict[str, bytes]]:
        """Return the first batch of the agents' states."""
        own = ((agent, self._agents.state(agent)) for agent, _ in self._each(self._problems.items()))
        states = (
            pack_state(self._files[agent].write(state) if self._files else state) for agent, state in own
        )
        self._waiting = ((state, sum(map(len, state.values()))) for state in states)
        return self.more()

    def more(self) -> list[Any]:
        """Work out the next batch of updates or states."""
        batch, total = [], 0
        for value, size in self._waiting:
            batch.append(value)
            if (total := total + size) >= BATCH_BYTES:
                break
        return batch

    def personalise(self, pickled: bytes) -> tuple[str, dict[str, bytes]]:
        """Return the agents' own policies, as a result's file holds them."""
        method, setup, shared = pickle.loads(pickled)
        worlds = {agent: problem.worlds[0] for agent, problem in self._problems.items()}
        entry, arrays = Personal(tuple(method.personalise(setup, worlds, Threads(), shared))).stored()
        return json.dumps(entry), pack_state(arrays)

    def saved(self) -> None:
        """Hear that the driver's checkpoint now holds the last states."""
        for files in self._files.values():
            files.remove_others()

    def restore(self, states: Sequence[tuple[int, dict[str, bytes]]]) -> None:
        """Give some agents their states."""
        for agent, packed in self._each(states):
            state = unpack_state(packed)
            try:
                self._agents.restore(agent, self._files[agent].read(state) if self._files else state)
            except KeyError as error:
                raise ValueError(f"its state has no {error}") from None

    def _each(self, pairs: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        """Yield (agent, something), and remember the agent, so that an error can name it."""
        for agent, value in pairs:
            self._busy_with = agent
            yield agent, value


def pack_state(state: Arrays) -> dict[str, bytes]:
    """Return each array in the `.npy` format."""
    files = {name: io.BytesIO() for name in state}
    for name, file in files.items():
        np.lib.format.write_array(file, np.asarray(state[name]), allow_pickle=False)
    return {name: file.getvalue() for name, file in files.items()}


def unpack_state(packed: Any) -> Arrays:
    """Undo `pack_state`."""
    return {
        name: np.lib.format.read_array(io.BytesIO(data), allow_pickle=False) for name, data in packed.items()
    }
