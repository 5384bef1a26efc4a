from typing import Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Compression:
    def __new__(
        cls,
        family: str,
        size: int,
        entry_bits: int,
        k: int = 1,
        *,
        levels: int = 1,
        norm: float = 2,
        header_bits: int = 0,
        most_bits: int = ...,
    ) -> Self: ...
    def apply(
        self, v: NDArray[np.float32], key: tuple[int, int]
    ) -> tuple[NDArray[np.float32], NDArray[np.int32], float, float, int]: ...
