from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from cython_ext.broadcasts import Broadcasts
from cython_ext.compression import Compression
from cython_ext.distances import Reference
from cython_ext.model import Model

AGENT_BLOCK: int
AGENT_GROUP: int
MANY_AGENTS: int
MOST_THREADS: int

@final
class Rounds:
    def __new__(
        cls,
        models: list[Model],
        compression: Compression,
        reference: Reference,
        *,
        seed: tuple[int, int],
        agents: int,
        active: int,
        epochs: int,
        gamma: float,
        server_rate: float,
        feedback: bool,
        threads: int,
        downlink: Broadcasts | None = None,
    ) -> Self: ...
    @property
    def q(self) -> NDArray[np.float32]: ...
    @property
    def memory(self) -> NDArray[np.float32] | None: ...
    def advance(
        self, start: int, rates: NDArray[np.float32], out: NDArray[np.float64], threads: int
    ) -> int: ...
