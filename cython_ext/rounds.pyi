from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from cython_ext.agents import Agents
from cython_ext.broadcasts import Broadcasts
from cython_ext.distances import Reference

AGENT_BLOCK: int
AGENT_GROUP: int
MANY_AGENTS: int
MOST_THREADS: int

@final
class Rounds:
    def __new__(
        cls,
        agents: Agents,
        reference: Reference,
        *,
        asked: int,
        gamma: float,
        server_rate: float,
        threads: int,
        dropout: float = 0,
        quorum: int = 1,
        downlink: Broadcasts | None = None,
    ) -> Self: ...
    @property
    def q(self) -> NDArray[np.float32]: ...
    @property
    def contributed(self) -> NDArray[np.bool_] | None: ...
    def advance(
        self,
        start: int,
        rates: NDArray[np.float32],
        out: NDArray[np.float64],
        threads: int,
        newest_shares: NDArray[np.float32] | None = None,
    ) -> int: ...
