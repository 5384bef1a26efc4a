from collections.abc import Sequence
from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from cython_ext.batches import AgentStreams
from cython_ext.compression import Compression

@final
class Sent:
    @property
    def dense(self) -> NDArray[np.float32]: ...
    @property
    def bits(self) -> int: ...
    def message(self, row: int) -> tuple[NDArray[np.float32], NDArray[np.int32], float, float, int]: ...

@final
class Sending:
    def __new__(cls, compression: Compression, agents: int, feedback: bool) -> Self: ...
    @property
    def memory(self) -> NDArray[np.float32] | None: ...
    @property
    def is_listed(self) -> bool: ...
    def tables(
        self,
        updates: NDArray[np.float32],
        rows: Sequence[int] | None = None,
        streams: AgentStreams | None = None,
    ) -> Sent: ...
    def lists(
        self, updates: NDArray[np.float32], rows: Sequence[int] | None = None
    ) -> tuple[NDArray[np.uint32], NDArray[np.float32]]: ...

@final
class Total:
    def __new__(cls, size: int) -> Self: ...
    def add_rows(self, rows: NDArray[np.float32]) -> bool: ...
    def add_entries(self, indices: NDArray[np.uint32], values: NDArray[np.float32]) -> None: ...
    def result(self) -> NDArray[np.float32]: ...
