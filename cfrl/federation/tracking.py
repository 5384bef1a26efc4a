"""An uplink that tracks each agent's estimate: EF21 (Richtárik, Sokolov and Fatkhullin, 2021).

Both ends hold G for each agent. The agent sends C(estimate − G), and both add that to G. So the server has a
dense vector from every agent, however sparse the messages are, and also from one that is absent.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Vector
from cfrl.compressors.link import Link
from cfrl.compressors.rounding import Rounding, blend_in
from cfrl.federation.batches import Payloads, Rows
from cfrl.federation.downlink import shrinkage
from cfrl.federation.updates import read_updates
from cfrl.federation.uplink import Sender

_LARGEST = np.finfo(np.float32).max  # G stays finite, whatever an attacker sends


class Tracking:
    """The arithmetic that both ends share. If estimates travel `whole`, a message replaces G."""

    def __init__(self, link: Link, start: Vector, whole: bool, infeasible: NDArray[np.intp]) -> None:
        self.link, self.start, self.whole, self._infeasible = link, start, whole, infeasible
        self.factor = np.float32(shrinkage(link.compressor, link.size, "compressor"))

    def change(self, tracked: Rows, estimates: Rows) -> Rows:
        """Return what some agents compress."""
        with np.errstate(over="ignore"):
            change = estimates - tracked
        if isinstance(self.link.built_in, Rounding):
            blend_in(change, self._infeasible)
        return change

    def moved(self, tracked: Rows, sent: Rows) -> Rows:
        """Return some agents' G after their messages."""
        if self.whole:
            return sent
        with np.errstate(over="ignore"):
            moved: Rows = tracked + (sent if self.factor == 1 else self.factor * sent)
        moved[:, self._infeasible] = 0
        return moved.clip(-_LARGEST, _LARGEST, out=moved)

    def sender(self, agents: Sequence[int], lossy: bool) -> Sender:
        """Return the end of these agents."""
        return Sender(self.link, agents, feedback=False) if self.whole else Tracker(self, agents, lossy)


class Tracker(Sender):
    """The end of some agents. On a `lossy` link each keeps its G from before its last answer too.

    To subtract a lost message would not do: in floats, G + m − m need not be the server's G.
    """

    _changed, _if_lost = "tracked", "tracked_before"

    def __init__(self, tracking: Tracking, agents: Sequence[int], lossy: bool) -> None:
        super().__init__(tracking.link, agents, feedback=False)
        self._tracking, self._plain = tracking, Sender(tracking.link, agents, feedback=False)
        names = ("tracked", "tracked_before") if lossy else ("tracked",)
        self.arrays = {name: np.tile(tracking.start, (len(agents), 1)) for name in names}

    def send(self, round: int, agents: Sequence[int], updates: Rows) -> Payloads:
        rows = [self.row_of[agent] for agent in agents]
        before = self.arrays["tracked"][rows]
        payloads = self._plain.send(round, agents, self._tracking.change(before, updates))
        sent = read_updates(self._link, round, payloads, agents).rows()
        self.arrays["tracked"][rows] = self._tracking.moved(before, sent)
        if "tracked_before" in self.arrays:
            self.arrays["tracked_before"][rows] = before
        return payloads
