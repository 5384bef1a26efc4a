"""Asking the agents for a few numbers.

A method declares its queries, and in each round its aggregator picks one. The query's arguments go down in
front of the broadcast. Each agent's statistics come up in front of its update, uncompressed, and are summed:
under masks, if the run has them. A query with no update is a survey or an evaluation.

A broadcast begins with one byte: twice the query's place in the method's list, plus 1 if arguments follow.
A method whose only query has no arguments sends no such byte. Numbers are little-endian.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.compressors.base import Vector
from cfrl.compressors.payload import Payload
from cfrl.errors import NotFiniteError, blame
from cfrl.federation.batches import DenseBatch, Payloads
from cfrl.federation.sparse import pack_sparse, read_sparse
from cfrl.privacy.ring import Grid
from cfrl.screening import Screen

# Named numbers, such as np.dtype([("episodes", "<f4"), ("moments", "<f8", (2, 4))]).
Layout = np.dtype[np.void]
Records = NDArray[np.void]  # a record of one layout for each of some agents
Arguments = Mapping[str, NDArray[Any]]

NOTHING: Layout = np.dtype([])
# The field of a method whose samples only the agents can count. It is bookkeeping for the result, and like a
# message's envelope it does not count as bits.
SAMPLES = ("samples", "<f8")

FLOAT32_GRID = Grid(2.0**-149, 2.0**128)  # has every float32
_FLOAT64_GRID = Grid(2.0**-200, 2.0**200)  # has enough of float64 for squares, in any unit


@dataclass(frozen=True)
class Query:
    """What the agents are sent beside the parameters, and what they answer with.

    Under masks a statistic travels as an integer that is wide enough for its type, which for a float is some
    hundred bits. A long one should have a narrower grid in `grids`, under its name: a fixed one, or a
    function of the arguments. The `update_grid` serves the same end in a method whose updates must be exact.

    If the query is `sparse`, its arguments and any unmasked statistics travel without their zeros, as in
    `sparse.py`.
    """

    name: str
    statistics: Layout = NOTHING
    arguments: Layout = NOTHING
    update: bool = True
    grids: Mapping[str, Grid | Callable[[Arguments], Grid]] = field(default_factory=dict, hash=False)
    update_grid: Grid = FLOAT32_GRID
    sparse: bool = False

    @cached_property
    def counts_samples(self) -> bool:
        """Whether the statistics have the field `SAMPLES`."""
        return SAMPLES[0] in (self.statistics.names or ())

    @cached_property
    def measured(self) -> list[str]:
        """The names of the other statistics."""
        return [name for name in self.statistics.names or () if name != SAMPLES[0]]

    @cached_property
    def bits(self) -> int:
        """What one agent's statistics cost, unless they are sparse."""
        return self.bits_of(self.statistics.itemsize)

    def bits_of(self, length: int) -> int:
        """Return what statistics of so many bytes cost."""
        return 8 * length - (64 if self.counts_samples else 0)


LEARN = Query("learn")


class Request(NamedTuple):
    """One round's query. Its arguments are None if it has none, or if the agents know them already."""

    query: Query
    arguments: Arguments | None = None

    def grid_of(self, name: str) -> Grid:
        """Return the numbers that a secure sum takes for a statistic."""
        kind, grid = self.query.statistics[name].base, self.query.grids.get(name)
        if isinstance(grid, Grid):
            return grid
        if grid is not None:
            if self.arguments is None:
                raise ValueError(f"the query {self.query.name!r} must come with its arguments")
            return grid(self.arguments)
        if name == SAMPLES[0]:
            return Grid(1, 2.0**64)
        if kind.kind in "iub":
            return Grid(1, 2.0 ** (8 * kind.itemsize))
        return FLOAT32_GRID if kind.itemsize <= 4 else _FLOAT64_GRID


class Statistics(NamedTuple):
    """What some agents answered to a query about `params`, the parameters that they held.

    `records` has one for each agent. Under masks it has a single one in float64, which holds the sums.
    """

    query: Query
    agents: Sequence[int]
    params: Vector
    records: Records

    def total(self, name: str) -> NDArray[np.float64]:
        """Return the sum over the agents."""
        total: NDArray[np.float64] = self.records[name].sum(axis=0, dtype=np.float64)
        return total

    def rows(self, name: str) -> NDArray[np.float64]:
        """Return a row for each agent; under masks, a single row with their mean."""
        rows: NDArray[np.float64] = self.records[name].astype(np.float64)
        return rows if len(rows) == len(self.agents) else rows / len(self.agents)


def as_total(query: Query, numbers: NDArray[np.float64]) -> Records:
    """Return the sums of all statistics, one after the other, as a single record."""
    fields = [(name, np.float64, query.statistics[name].shape) for name in query.statistics.names or ()]
    return np.frombuffer(numbers.tobytes(), fields) if numbers.size else np.zeros(1, fields)


def make_records(query: Query, agents: Sequence[int], statistics: Mapping[str, ArrayLike]) -> Records:
    """Return what a learner has measured in the query's layout, or raise NotFiniteError."""
    records = np.empty(len(agents), query.statistics)
    if query.counts_samples:
        records[SAMPLES[0]] = statistics[SAMPLES[0]]
    for name in query.measured:
        with np.errstate(over="ignore"):
            records[name] = statistics[name]
        if not (finite := np.isfinite(records[name])).all():
            with blame(agents[np.argwhere(~finite)[0, 0]]):
                raise NotFiniteError(f"its {name} is not finite")
    return records


def attach_request(queries: Sequence[Query], request: Request, messages: Payloads) -> Payloads:
    """Return the broadcast with the request in front."""
    if _goes_without_saying(queries):
        return messages
    header = bytes([2 * queries.index(request.query) + int(request.arguments is not None)])
    if request.arguments is not None:
        record = np.zeros(1, request.query.arguments)
        for name, values in request.arguments.items():
            record[name] = values
        header += pack_sparse(record[0]) if request.query.sparse else record.tobytes()
    # Most agents get one and the same message, which is then joined only once.
    joined = cache(lambda message: Payload(header + message.data, 8 * len(header) + message.bits))
    if not isinstance(messages, DenseBatch):
        return {agent: joined(message) for agent, message in messages.items()}
    bits = messages.bits + 8 * len(header) * len(messages)
    return DenseBatch(
        messages.agents, messages.rows, bits, lambda place: joined(messages.pack(place)), header
    )


def detach_request(queries: Sequence[Query], messages: Payloads) -> tuple[Request, Payloads]:
    """Undo `attach_request`. Of a packed batch, only the first agent's message is kept: it serves all."""
    if _goes_without_saying(queries):
        return Request(queries[0]), messages
    if isinstance(messages, DenseBatch):
        return _read_request(queries, messages.header)[0], messages
    agent, message = next(iter(messages.items()))
    request, length = _read_request(queries, message.data)
    return request, {agent: Payload(message.data[length:], message.bits - 8 * length)}


def attach_statistics(query: Query, records: Records, updates: Payloads) -> Payloads:
    """Return the agents' answers: their statistics in front of their updates."""
    if not query.statistics.itemsize:
        return updates

    def joined(place: int, update: Payload) -> Payload:
        packed = pack_sparse(records[place]) if query.sparse else records[place].tobytes()
        return Payload(packed + update.data, query.bits_of(len(packed)) + update.bits)

    if not isinstance(updates, DenseBatch):
        return {agent: joined(place, update) for place, (agent, update) in enumerate(updates.items())}
    if query.sparse:
        bits = updates.bits + sum(joined(place, Payload(b"", 0)).bits for place in range(len(updates)))
    else:
        bits = updates.bits + query.bits * len(updates)
    return DenseBatch(
        updates.agents, updates.rows, bits, lambda place: joined(place, updates.pack(place)), records
    )


def detach_statistics(
    query: Query, round: int, answers: Payloads, screen: Screen
) -> tuple[Records, Payloads]:
    """Undo `attach_statistics`, with checks. The records are in the order of the agents' numbers."""
    if not query.statistics.itemsize:
        return np.empty(len(answers), NOTHING), answers
    if isinstance(answers, DenseBatch):
        return answers.header, answers
    records, updates = np.empty(len(answers), query.statistics), {}
    for place, agent in enumerate(sorted(answers)):
        data, bits = answers[agent]
        with blame(agent, f"the report of agent {agent} in round {round} is refused"):
            records[place], length = _read_record(data, query.statistics, query.sparse)
            if bits < query.bits_of(length):
                raise ValueError(f"it must begin with {length} bytes, and is too short")
            for name in query.measured:
                screen(agent, records[name][place, ...])
        updates[agent] = Payload(data[length:], bits - query.bits_of(length))
    return records, updates


def _goes_without_saying(queries: Sequence[Query]) -> bool:
    return len(queries) == 1 and not queries[0].arguments.itemsize


def _read_request(queries: Sequence[Query], data: bytes) -> tuple[Request, int]:
    """Return the request with which a broadcast begins, and its length in bytes."""
    if not data or data[0] >= 2 * len(queries):
        raise ValueError("it does not begin with one of the algorithm's queries")
    place, has_arguments = divmod(data[0], 2)
    query = queries[place]
    if not has_arguments:
        return Request(query), 1
    if not query.arguments.itemsize:
        raise ValueError(f"it has arguments, and the query {query.name!r} takes none")
    record, length = _read_record(memoryview(data)[1:], query.arguments, query.sparse)
    arguments = {name: np.array(record[name]) for name in query.arguments.names or ()}
    return Request(query, arguments), 1 + length


def _read_record(data: bytes | memoryview, layout: Layout, sparse: bool = False) -> tuple[np.void, int]:
    """Return the record with which some data begins, and its length in bytes."""
    if sparse:
        records = np.zeros(1, layout)
        length = read_sparse(memoryview(data), records[0])
    elif len(data) < layout.itemsize:
        raise ValueError(f"it must begin with {layout.itemsize} bytes, and is too short")
    else:
        records, length = np.frombuffer(data, layout, 1), layout.itemsize
    if not all(np.isfinite(records[name]).all() for name in layout.names or ()):
        raise ValueError("one of its numbers is not finite")
    return records[0], length
