from collections.abc import Iterable
from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from cython_ext.compression import Compression
from cython_ext.model import Model

@final
class AgentStreams:
    def __new__(cls, seed: tuple[int, int], purpose: int, agents: Iterable[int], round: int) -> Self: ...
    def uniform(self) -> NDArray[np.float64]: ...

def local_progress(
    models: list[Model], q: NDArray[np.float32], streams: AgentStreams, gamma: float, rate: float, epochs: int
) -> NDArray[np.float32]: ...
def mean_targets(
    models: list[Model], q: NDArray[np.float32], streams: AgentStreams, gamma: float, draws: int
) -> NDArray[np.float32]: ...
def compress(
    compression: Compression,
    updates: NDArray[np.float32],
    streams: AgentStreams,
    memory: NDArray[np.float32] | None = None,
    rows: NDArray[np.int64] | None = None,
) -> tuple[NDArray[np.float32], NDArray[np.int32], NDArray[np.float64]]: ...
def first_not_finite(rows: NDArray[np.float32]) -> int | None: ...
def add_rows(rows: NDArray[np.float32], total: NDArray[np.float32]) -> None: ...
