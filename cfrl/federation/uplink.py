"""The agents' end of the uplink, which compresses their updates. `updates.py` has the server's."""

from collections.abc import Collection, Sequence

import numpy as np

from cfrl.compressors.base import Compressed, Vector, check_vector
from cfrl.compressors.dense import Identity, as_floats
from cfrl.compressors.entries import write_entries
from cfrl.compressors.link import Link
from cfrl.compressors.payload import Payload
from cfrl.errors import NotFiniteError, blame
from cfrl.federation.batches import DenseBatch, Payloads, Rows
from cfrl.io.state import StatefulAgents
from cython_ext.batches import first_not_finite
from cython_ext.messages import Sending


class Sender(StatefulAgents):
    """The end of some agents: lines 13 to 19 of Algorithm 1.

    With `feedback`, an agent's "memory" keeps what it has not sent yet. On a `lossy` link the agent also
    keeps as "unsent" the memory that it will have if its last answer turns out not to count.
    """

    # The array that an answer changes, and the one that holds its value in case the answer is lost.
    _changed, _if_lost = "memory", "unsent"

    def __init__(self, link: Link, agents: Sequence[int], feedback: bool, lossy: bool = False) -> None:
        super().__init__(agents)
        self._link = link
        compressor = link.built_in
        self._kernel = Sending(compressor._kernel(link.size), len(agents), feedback) if compressor else None
        if self._kernel and self._kernel.memory is not None:
            self.arrays["memory"] = self._kernel.memory
        elif feedback:
            self.arrays["memory"] = np.zeros((len(agents), link.size), np.float32)
        if feedback and lossy:
            self.arrays["unsent"] = np.zeros((len(agents), link.size), np.float32)

    def send(self, round: int, agents: Sequence[int], updates: Rows) -> Payloads:
        """Return the payloads for the updates of these agents, in rising order, or raise NotFiniteError."""
        link, compressor, kernel = self._link, self._link.built_in, self._kernel
        rows = [self.row_of[agent] for agent in agents] if len(agents) < len(self.row_of) else None
        if "unsent" in self.arrays:
            memory, unsent = self.arrays["memory"], self.arrays["unsent"]
            with np.errstate(over="ignore", invalid="ignore"):
                if rows is None:
                    np.add(memory, updates, out=unsent)
                else:
                    unsent[rows] = memory[rows] + updates
        if compressor is None or kernel is None:
            check_finite(updates, agents)
            return {agent: self._send_one(round, agent, v) for agent, v in zip(agents, updates, strict=True)}
        if not self.arrays and isinstance(compressor, Identity):
            check_finite(updates, agents)
            return DenseBatch(agents, updates, 32 * updates.size, lambda place: as_floats(updates[place]))
        if kernel.is_listed:
            return self.send_lists(agents, updates)
        streams = link.streams.of_agents(link.purpose, agents, round) if compressor._random else None
        sent = kernel.tables(updates, rows, streams)
        check_finite(sent.dense, agents)
        return DenseBatch(
            agents, sent.dense, sent.bits, lambda place: compressor._write(Compressed(*sent.message(place)))
        )

    def long_memories(self, agents: Sequence[int]) -> list[Vector] | None:
        """Return these agents' memories, padded, if it pays to add their updates as they are worked out."""
        kernel = self._kernel
        if kernel is None or not kernel.is_listed or kernel.padded_memory is None or "unsent" in self.arrays:
            return None
        return [kernel.padded_memory[self.row_of[agent]] for agent in agents]

    def send_lists(self, agents: Sequence[int], updates: Rows | None = None) -> Payloads:
        """Do `send` for Top-K on long tables. Without `updates`, they are in the `long_memories` already."""
        assert self._kernel
        indices, values = self._kernel.lists(updates, [self.row_of[agent] for agent in agents])
        check_finite(values, agents)
        return {
            agent: write_entries(indices[i], values[i], self._link.size) for i, agent in enumerate(agents)
        }

    def _send_one(self, round: int, agent: int, update: Vector) -> Payload:
        memory = self.arrays["memory"][self.row_of[agent]] if self.arrays else None
        with blame(agent), np.errstate(over="ignore", invalid="ignore"):
            v = update if memory is None else check_vector(update + memory)
            payload = self._link.encode(v, agent, round)
            sent = self._link.decode(payload, agent, round)
            if memory is not None:
                memory[:] = v - sent
        return payload

    def take_back(self, agents: Collection[int]) -> None:
        """Hear that these agents' last answers did not count. To do so twice changes nothing."""
        self._copy_rows(agents, self._if_lost, self._changed)

    def send_nothing(self, agents: Collection[int]) -> None:
        """Hear that these agents have answered with no update, so that there is nothing to take back."""
        self._copy_rows(agents, self._changed, self._if_lost)

    def _copy_rows(self, agents: Collection[int], source: str, target: str) -> None:
        if self._if_lost in self.arrays:
            rows = np.array([self.row_of[agent] for agent in agents], np.intp)
            self.arrays[target][rows] = self.arrays[source][rows]


def check_finite(rows: Rows, agents: Sequence[int]) -> None:
    """Raise a NotFiniteError for the first agent whose row is not finite."""
    if (row := first_not_finite(rows)) is not None:
        with blame(agents[row]):
            raise NotFiniteError("its update is not finite in float32")
