from typing import Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

@disjoint_base
class Compression:
    def __new__(cls, family: str, size: int, entry_bits: int, k: int = 1) -> Self: ...
    @property
    def entry_bits(self) -> int: ...
    def apply(
        self, v: NDArray[np.float32], key: tuple[int, int]
    ) -> tuple[NDArray[np.float32], NDArray[np.int32]]: ...
