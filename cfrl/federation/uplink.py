"""The two ends of the uplink: agents compress their updates, and the server reads them."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Compressed, Vector, check_vector
from cfrl.compressors.dense import Identity, as_floats
from cfrl.compressors.entries import write_entries
from cfrl.compressors.link import Link
from cfrl.compressors.payload import Payload
from cfrl.errors import NotFiniteError, blame
from cfrl.federation.blocks import BlockSums, blocks_of
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.screening import accept
from cython_ext.batches import first_not_finite
from cython_ext.messages import Sending, Total
from cython_ext.rounds import AGENT_GROUP, MANY_AGENTS

Rows = NDArray[np.float32]  # (n, d): a vector for each of some agents
Payloads = Mapping[int, Payload]

_BITS = itemgetter(1)


class Unpacked(Payloads):
    """Payloads that are packed only when they are asked for. A server in the same process reads `dense`."""

    def __init__(self, agents: Sequence[int], dense: Rows, bits: int, pack: Callable[[int], Payload]) -> None:
        self.agents, self.dense, self.bits, self._pack = agents, dense, bits, pack

    def __getitem__(self, agent: int) -> Payload:
        return self._pack(self._rows[agent])

    def __iter__(self) -> Iterator[int]:
        return iter(self.agents)

    def __len__(self) -> int:
        return len(self.agents)

    @cached_property
    def _rows(self) -> dict[int, int]:
        return {agent: row for row, agent in enumerate(self.agents)}


class Summed(Payloads):
    """In place of some agents' payloads under a secure sum: only their `total`, in float64."""

    def __init__(self, agents: Sequence[int], total: NDArray[np.float64]) -> None:
        self.agents, self.total = agents, total

    def __getitem__(self, agent: int) -> Payload:
        raise TypeError("under a secure sum the server has no single agent's update")

    def __iter__(self) -> Iterator[int]:
        return iter(self.agents)

    def __len__(self) -> int:
        return len(self.agents)


def bits_of(payloads: Payloads) -> int:
    """Return the bits of all these payloads. Those that are not packed yet know them."""
    return getattr(payloads, "bits", 0) or sum(map(_BITS, payloads.values()))


class Sender:
    """The end of some agents: lines 13 to 19 of Algorithm 1.

    With `feedback`, an agent's memory keeps what it has not sent yet. On a `lossy` link the agent also keeps
    the memory that it will have if its last answer turns out not to count: all that it had to say.
    """

    def __init__(self, link: Link, agents: Sequence[int], feedback: bool, lossy: bool = False) -> None:
        self._link, self._rows = link, {agent: row for row, agent in enumerate(agents)}
        self._kernel = link.built_in and Sending(link.built_in._kernel(link.size), len(agents), feedback)
        names = (("memory", "unsent") if lossy else ("memory",)) if feedback else ()
        self._tables = {name: np.zeros((len(agents), link.size), np.float32) for name in names}
        if self._kernel and self._kernel.memory is not None:
            self._tables["memory"] = self._kernel.memory

    def send(self, round: int, agents: Sequence[int], updates: Rows) -> Payloads:
        """Return the payloads for the updates of these agents, in rising order, or raise NotFiniteError."""
        link, compressor, kernel = self._link, self._link.built_in, self._kernel
        rows = [self._rows[agent] for agent in agents] if len(agents) < len(self._rows) else None
        if "unsent" in self._tables:
            memory, unsent = self._tables["memory"], self._tables["unsent"]
            with np.errstate(over="ignore", invalid="ignore"):
                if rows is None:
                    np.add(memory, updates, out=unsent)
                else:
                    unsent[rows] = memory[rows] + updates
        if not (compressor and kernel):
            check_finite(updates, agents)
            return {agent: self._send_one(round, agent, v) for agent, v in zip(agents, updates, strict=True)}
        if not self._tables and isinstance(compressor, Identity):
            check_finite(updates, agents)
            return Unpacked(agents, updates, 32 * updates.size, lambda row: as_floats(updates[row]))
        if kernel.is_listed:
            return self.send_lists(agents, updates)
        streams = link.streams.of_agents(link.purpose, agents, round) if compressor._random else None
        sent = kernel.tables(updates, rows, streams)
        check_finite(sent.dense, agents)
        return Unpacked(
            agents, sent.dense, sent.bits, lambda row: compressor._write(Compressed(*sent.message(row)))
        )

    def long_memories(self, agents: Sequence[int]) -> list[Vector] | None:
        """Return these agents' memories, padded, if it pays to add their updates as they are worked out."""
        kernel = self._kernel
        if not (kernel and kernel.is_listed) or kernel.padded_memory is None or "unsent" in self._tables:
            return None
        return [kernel.padded_memory[self._rows[agent]] for agent in agents]

    def send_lists(self, agents: Sequence[int], updates: Rows | None = None) -> Payloads:
        """Do `send` for Top-K on long tables. Without `updates`, they are in the `long_memories` already."""
        assert self._kernel
        indices, values = self._kernel.lists(updates, [self._rows[agent] for agent in agents])
        check_finite(values, agents)
        return {
            agent: write_entries(indices[i], values[i], self._link.size) for i, agent in enumerate(agents)
        }

    def _send_one(self, round: int, agent: int, update: Vector) -> Payload:
        memory = self._tables["memory"][self._rows[agent]] if self._tables else None
        with blame(agent), np.errstate(over="ignore", invalid="ignore"):
            v = update if memory is None else check_vector(update + memory)
            payload = self._link.encode(v, agent, round)
            sent = self._link.decode(payload, agent, round)
            if memory is not None:
                memory[:] = v - sent
        return payload

    def take_back(self, agents: Collection[int]) -> None:
        """Put these agents' last answers back into their memories. To do so twice changes nothing."""
        if self._tables:
            rows = self._rows_of(agents)
            self._tables["memory"][rows] = self._tables["unsent"][rows]

    def _rows_of(self, agents: Collection[int]) -> NDArray[np.intp]:
        return np.array([self._rows[agent] for agent in agents], np.intp)

    def state(self, agent: int) -> Arrays:
        """Return an agent's memory, not copied."""
        return {name: table[self._rows[agent]] for name, table in self._tables.items()}

    def restore(self, agent: int, state: Arrays) -> None:
        """Undo `state`."""
        for name, row in self.state(agent).items():
            row[:] = saved_array(state, name, row)


class Updates:
    """The server's end: what some of a round's payloads say, decoded when it is asked for."""

    def __init__(self, link: Link, round: int, payloads: Payloads, agents: Sequence[int]) -> None:
        self.agents = agents
        self._link, self._round, self._payloads = link, round, payloads

    def payload(self, agent: int) -> Payload:
        """Return an agent's message, for an aggregator with a format of its own."""
        return self._payloads[agent]

    def rows(self) -> Rows:
        """Return the updates, (n, d), in the order of `agents`; under a secure sum their mean, (1, d)."""
        if not isinstance(self._payloads, Unpacked):
            if isinstance(self._payloads, Summed):
                return (self._payloads.total[None] / len(self.agents)).astype(np.float32)
            return self._decode(self.agents)
        dense, senders = self._payloads.dense, self._payloads.agents
        if len(senders) == len(self.agents):
            return dense
        return dense[[bisect_left(senders, agent) for agent in self.agents]]

    def total(self) -> Vector:
        """Return their sum, as a new array. Float sums depend on their order; this is the fused kernel's."""
        if isinstance(self._payloads, Summed):
            return self._payloads.total.astype(np.float32)
        if len(self.agents) > MANY_AGENTS:
            carried = np.zeros(self._link.size)
            for first in range(0, len(self.agents), AGENT_GROUP):
                group = self.agents[first : first + AGENT_GROUP]
                carried += Updates(self._link, self._round, self._payloads, group).total()
            return carried.astype(np.float32)
        if isinstance(self._payloads, BlockSums):
            return self._total_of_blocks(self._payloads)
        link, total = self._link, Total(self._link.size)
        if isinstance(self._payloads, Unpacked):
            total.add_rows(self.rows())
            return total.result()
        if link.screen is not accept:  # it must see each agent's numbers
            for agent in self.agents:
                total.add_rows(self._decode([agent]))
            return total.result()
        for agent in self.agents:
            with self._refusing(agent):
                payload = self._payloads[agent]
                if not (link.built_in and link.built_in._add(payload.data, link.size, total)):
                    total.add_rows(np.ascontiguousarray(link.decode(payload, agent, self._round))[None])
        return total.result()

    def _total_of_blocks(self, payloads: BlockSums) -> Vector:
        total = np.zeros(self._link.size, np.float32)
        for block in blocks_of(self.agents):
            if (part := payloads.sum_of(block, total.size)) is None:
                singles = {agent: payloads[agent] for agent in block}
                part = Updates(self._link, self._round, singles, block).total()
            with np.errstate(over="ignore", invalid="ignore"):
                total += part
        return total

    def replaced(self, agents: Sequence[int], rows: Rows) -> "Updates":
        """Return other updates in place of these, which never travelled."""
        payloads = Unpacked(agents, rows, 0, lambda row: Identity().encode(rows[row]))
        return Updates(self._link, self._round, payloads, agents)

    def _decode(self, agents: Sequence[int]) -> Rows:
        rows = np.empty((len(agents), self._link.size), np.float32)
        for row, agent in zip(rows, agents, strict=True):
            with self._refusing(agent):
                row[:] = self._link.decode(self._payloads[agent], agent, self._round)
                self._link.screen(agent, row)
        return rows

    def _refusing(self, agent: int) -> AbstractContextManager[None]:
        return blame(agent, f"the update of agent {agent} in round {self._round} is refused")


def check_finite(rows: Rows, agents: Sequence[int]) -> None:
    """Raise a NotFiniteError for the first agent whose row is not finite."""
    if (row := first_not_finite(rows)) is not None:
        with blame(agents[row]):
            raise NotFiniteError("its update is not finite in float32")
