"""The messages of one exchange, to or from some agents. There are two kinds of batch.

A packed batch is a dict of payloads. A dense one holds arrays, which the other side reads as they are if it
is in the same process, and packs a payload only when one is asked for.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.payload import Payload

Rows = NDArray[np.float32]  # (n, d): a vector for each of some agents
Payloads = Mapping[int, Payload]


@dataclass(eq=False)
class DenseBatch(Payloads):
    """Payloads that are not packed yet.

    Attributes
    ----------
    rows : what they decode to: a row for each of `agents`, or one row for all.
    bits : of all the payloads together.
    pack : makes the payload of the agent in this place.
    header : what `pack` puts in front of the vector: a query, or the agents' statistics.
    """

    agents: Sequence[int]
    rows: Rows
    bits: int
    pack: Callable[[int], Payload]
    header: Any = None

    def __getitem__(self, agent: int) -> Payload:
        return self.pack(self._places[agent])

    def __iter__(self) -> Iterator[int]:
        return iter(self.agents)

    def __len__(self) -> int:
        return len(self.agents)

    @cached_property
    def _places(self) -> dict[int, int]:
        return {agent: place for place, agent in enumerate(self.agents)}


def bits_of(payloads: Payloads) -> int:
    """Return the bits of all these payloads."""
    if isinstance(payloads, DenseBatch):
        return payloads.bits
    return sum(payload.bits for payload in payloads.values())
