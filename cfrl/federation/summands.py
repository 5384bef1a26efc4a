"""Updates as the integers of a secure sum. Those add up only if all agents use one step.

The server announces a scale for each round, which it takes from the sums of the rounds before. So nobody has
to know the rewards' unit. A scale of 0 says that there is none yet. What an agent cannot send on the
announced step, it sends later.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.compressors.base import Vector
from cfrl.compressors.rounding import Rounding
from cfrl.federation.query import FLOAT32_GRID, Query
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.io.state import StatefulAgents
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.ring import Grid, Ring

_FLOAT32 = np.finfo(np.float32)


class Coded(NamedTuple):
    """An update on the shared step."""

    vectors: list[Numbers]  # one for each of the code's rings
    sent: Numbers  # what they stand for
    clipped: Numbers  # the part of the update that lay beyond the ring's bounds


class Code(ABC):
    """How updates of `size` entries become summands, and their sums a total and the next scale."""

    clips = True  # whether an update may go out in parts

    def __init__(self, setup: Setup, size: int) -> None:
        self.size, self._terms = size, setup.links.asked
        self._bits_of_a_term = 63 - self._terms.bit_length()  # in a ring of 64

    @abstractmethod
    def rings(self, query: Query, scale: float) -> list[Ring]:
        """Return the rings of an update's vectors."""

    def encode(self, update: Numbers, rings: Sequence[Ring]) -> Coded:
        """Return an agent's summands."""
        largest = rings[0].grid.largest
        sent = update.clip(-largest, largest) if self.clips else update
        return Coded([sent], sent, update - sent)

    def total(self, sums: Sequence[Numbers]) -> Numbers:
        """Return the sum of the updates."""
        return sums[0]

    def next_scale(self, sums: Sequence[Numbers], terms: int, scale: float) -> float:
        """Return the scale after a round in which so many terms were added."""
        return scale

    def _ring_of_64_bits(self, largest: float) -> Ring:
        return Ring(self.size, Grid.holding(largest, self._bits_of_a_term), self._terms)


class FixedCode(Code):
    """One grid for the whole run: that of `secure_limit`, or else the query's. A larger entry is refused."""

    clips = False

    def __init__(self, setup: Setup, size: int) -> None:
        super().__init__(setup, size)
        self._limit = setup.links.secure_limit

    def rings(self, query: Query, scale: float) -> list[Ring]:
        if self._limit is None:
            return [Ring(self.size, query.update_grid, self._terms)]
        return [self._ring_of_64_bits(self._limit)]


class FineCode(Code):
    """Updates that are not compressed, in 64 bits. The scale is the largest entry of any total so far."""

    _HEADROOM = 2.0**16

    def rings(self, query: Query, scale: float) -> list[Ring]:
        if scale == 0:
            return [Ring(self.size, FLOAT32_GRID, self._terms)]
        return [self._ring_of_64_bits(self._HEADROOM * scale)]

    def next_scale(self, sums: Sequence[Numbers], terms: int, scale: float) -> float:
        return max(scale, float(np.abs(sums[0]).max()))


class NarrowCode(Code):
    """The compressor "rounding": an update's median, and each entry's distance from it in a few steps.

    A third summand gives the next scale. It is the fourth power of the agent's largest distance, so that a
    few agents with much to say are not drowned out by many with little. The step is the scale over `levels`.
    """

    _FIRST_STEP = 2.0**-32

    def __init__(self, setup: Setup, levels: int) -> None:
        super().__init__(setup, setup.size)
        self._levels, self._unused = levels, setup.infeasible
        # The ring that holds `levels` steps from every agent often has room for more, so less is clipped.
        bits = Ring(self.size, Grid(1, levels), self._terms).bits
        self._most = (2 ** (bits - 1) - 1) // self._terms

    def rings(self, query: Query, scale: float) -> list[Ring]:
        if scale == 0:
            step, most = self._FIRST_STEP, 2**self._bits_of_a_term
            median, fourth_power = FLOAT32_GRID, Grid(2.0**-480, 2.0**520)
        else:
            step, most = scale / self._levels, self._most
            median = Grid(step * 2**-12, step * 2**24)
            fourth_power = Grid((step * 2**-6) ** 4, (step * 2**20) ** 4)
        distances = Ring(self.size, Grid(step, step * most), self._terms)
        return [distances, Ring(1, median, self._terms), Ring(1, fourth_power, self._terms)]

    def encode(self, update: Numbers, rings: Sequence[Ring]) -> Coded:
        distances_grid, median_grid, power_grid = (ring.grid for ring in rings)
        used = np.delete(update, self._unused) if self._unused.size else update
        median = median_grid.nearest(np.partition(used, len(used) // 2)[len(used) // 2, None])
        distances = update - median
        distances[self._unused] = 0

        # Rounded up, so that the sum is 0 only if nobody has anything to send.
        power = np.abs(distances).max(keepdims=True) ** 4
        power = power_grid.nearest(np.ceil(power / power_grid.step) * power_grid.step)
        rounded = distances_grid.nearest(distances)
        clipped = distances - distances.clip(-distances_grid.largest, distances_grid.largest)
        return Coded([rounded, median, power], self.total([rounded, median]), clipped)

    def total(self, sums: Sequence[Numbers]) -> Numbers:
        total = sums[0] + sums[1]
        total[self._unused] = 0
        return total

    def next_scale(self, sums: Sequence[Numbers], terms: int, scale: float) -> float:
        mean_power = float(sums[2][0]) / terms
        return mean_power**0.25 if mean_power > 0 else scale


def code_for(setup: Setup, size: int, exact: bool) -> Code:
    """Return the code of a run's updates. Those that must be `exact` are never sent in parts."""
    if isinstance(setup.links.compressor, Rounding):
        return NarrowCode(setup, setup.links.compressor.levels)
    if exact or setup.links.secure_limit is not None:
        return FixedCode(setup, size)
    return FineCode(setup, size)


def as_scale(scale: float) -> float:
    """Return the nearest scale that can be announced: 0, or a normal float32."""
    return scale and float(np.clip(scale, _FLOAT32.tiny, _FLOAT32.max).astype(np.float32))


class Summands(StatefulAgents, ABC):
    """Some agents' end of a masked uplink. Any answer can be taken back, since a round may be abandoned."""

    _if_lost: dict[str, str]  # for each array that an answer changes, the one to take if it is lost

    def __init__(
        self, setup: Setup, code: Code, agents: Collection[int], **arrays: NDArray[np.number]
    ) -> None:
        super().__init__(agents, masked_in=np.full(len(agents), -1, np.int64), **arrays)
        self.code, self._limit = code, setup.links.secure_limit

    def send(
        self, round: int, agent: int, update: Vector, rings: Sequence[Ring], params: Vector, epoch: int
    ) -> list[Numbers]:
        """Return the summands for what an agent has learnt from `params`."""
        own = self.state(agent)
        vectors = self._send(own, update, rings, params, epoch)
        own["masked_in"][...] = round
        return vectors

    @abstractmethod
    def _send(
        self, own: Arrays, update: Vector, rings: Sequence[Ring], params: Vector, epoch: int
    ) -> list[Numbers]:
        """Do `send`, and write into the agent's `own` arrays."""

    def take_back(self, round: int, agent: int) -> None:
        """Hear that an agent's update of this round, if it has sent one, did not count."""
        own = self.state(agent)
        if own["masked_in"] == round:
            for name, if_lost in self._if_lost.items():
                own[name][...] = own[if_lost]

    def _encode(self, update: Numbers | Vector, rings: Sequence[Ring]) -> Coded:
        if self._limit is not None and (largest := np.abs(update).max()) > np.float32(self._limit):
            raise ProtocolError(
                f"overflow: the update reaches {largest:.3g}, and the sum allows ±{self._limit:g}; raise "
                "secure_limit or leave it out, unless the run is diverging"
            )
        return self.code.encode(np.asarray(update), rings)


class Steps(Summands):
    """For updates that are steps. An agent's memory keeps what was clipped.

    With error feedback it also keeps what was rounded away, and the whole of an answer that was lost.
    """

    def __init__(self, setup: Setup, code: Code, agents: Collection[int]) -> None:
        self._feedback = setup.links.error_feedback
        self._if_lost = {"memory": "unsent"} if code.clips or self._feedback else {}
        names = [*self._if_lost, *self._if_lost.values()]
        memories = {name: np.zeros((len(agents), code.size), np.float32) for name in names}
        super().__init__(setup, code, agents, **memories)

    def _send(
        self, own: Arrays, update: Vector, rings: Sequence[Ring], params: Vector, epoch: int
    ) -> list[Numbers]:
        if not self._if_lost:
            return self._encode(update.astype(np.float64), rings).vectors
        with np.errstate(over="ignore"):
            to_send = (update + own["memory"]).clip(_FLOAT32.min, _FLOAT32.max)
        coded = self._encode(to_send.astype(np.float64), rings)
        own["unsent"][...] = to_send if self._feedback else own["memory"]
        kept = to_send - coded.sent if self._feedback else coded.clipped
        own["memory"][...] = kept.clip(_FLOAT32.min, _FLOAT32.max)
        return coded.vectors


class EstimateChanges(Summands):
    """For updates that are estimates: an agent sends the change of its G, as in `tracking.py`.

    The server knows only the sum of all G. To take one out, it begins a new epoch, in which every G starts
    again. G is float64 here, as that sum is, or the two would drift apart.
    """

    def __init__(self, setup: Setup, code: Code, agents: Collection[int], start: Vector) -> None:
        self._if_lost = {"tracked": "tracked_before", "epoch": "epoch_before"}
        self._start = start
        tracked = np.tile(start.astype(np.float64), (len(agents), 1))
        epoch = np.full(len(agents), -1, np.int64)
        before = {"tracked_before": tracked.copy(), "epoch_before": epoch.copy()}
        super().__init__(setup, code, agents, tracked=tracked, epoch=epoch, **before)

    def _send(
        self, own: Arrays, update: Vector, rings: Sequence[Ring], params: Vector, epoch: int
    ) -> list[Numbers]:
        tracked = own["tracked"]
        if own["epoch"] != epoch:
            tracked = first_estimate(self.code, self._start, params)
        coded = self._encode(update - tracked, rings)
        moved = tracked + coded.sent
        own["tracked_before"][...], own["epoch_before"][...] = own["tracked"], own["epoch"]
        own["tracked"][...], own["epoch"][...] = moved, epoch
        return coded.vectors


def first_estimate(code: Code, start: Vector, params: Vector) -> Numbers:
    """Return an agent's G before its first answer of an epoch, in a round whose parameters are `params`.

    A few steps cannot take a late agent's G all the way from the start, so there it begins at the parameters.
    """
    return (params if isinstance(code, NarrowCode) else start).astype(np.float64)
