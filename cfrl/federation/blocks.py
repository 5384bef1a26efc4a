"""Uncompressed updates of which the server needs only the sum, added up where they are worked out.

The server adds agents in order within blocks, and then block by block. So a process that holds a whole block
may send its sum in place of the updates, and no bit of the table changes. The block's first agent carries the
sum, and the others carry no data. Each is counted with the bits of its own update, as the fused loop counts.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from cfrl.compressors.base import Vector
from cfrl.compressors.payload import Payload
from cython_ext.rounds import AGENT_BLOCK


def blocks_of(agents: Sequence[int]) -> list[Sequence[int]]:
    """Return a round's agents in the blocks in which they are added."""
    return [agents[first : first + AGENT_BLOCK] for first in range(0, len(agents), AGENT_BLOCK)]


class BlockSums(dict[int, Payload]):
    """A round's payloads, among which may be sums. Only an engine that trusts its agents makes one."""

    def put(self, block: Sequence[int], total: Vector) -> None:
        """Let a sum stand for these agents' updates. It is not copied."""
        data = cast("bytes", total.astype("<f4", copy=False).data.cast("B"))
        self.update(dict.fromkeys(block, Payload(b"", 32 * total.size)))
        self[block[0]] = Payload(data, 32 * total.size)

    def sum_of(self, block: Sequence[int], size: int) -> Vector | None:
        """Return what was `put` for a block; None if its payloads are anything else."""
        first, *others = (self[agent].data for agent in block)
        is_sum = others and not any(others) and len(first) == 4 * size
        return np.frombuffer(first, "<f4").astype(np.float32, copy=False) if is_sum else None
