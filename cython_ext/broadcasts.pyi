from collections.abc import Callable
from typing import Self, TypeVar, final

import numpy as np
from numpy.typing import NDArray

from cython_ext.compression import Compression

_Packed = TypeVar("_Packed")

@final
class Broadcasts:
    def __new__(
        cls,
        compression: Compression,
        start: NDArray[np.float32],
        *,
        seed: tuple[int, int],
        purpose: int,
        factor: float,
        agents: int,
    ) -> Self: ...
    @property
    def held(self) -> NDArray[np.float32]: ...
    @property
    def heard(self) -> NDArray[np.int64]: ...
    @property
    def backlog(self) -> int: ...
    def missed(
        self, pack: Callable[[NDArray[np.float32], NDArray[np.int32], float, float, int], _Packed]
    ) -> list[_Packed]: ...
    def restore(self, framed_bits: NDArray[np.int64]) -> None: ...
