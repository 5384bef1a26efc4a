from typing import Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

@disjoint_base
class Reference:
    def __new__(
        cls, size: int, feasible: int, q_star: NDArray[np.float64] | None, judged: int = 0
    ) -> Self: ...
    @property
    def size(self) -> int: ...
    def measure(self, q: NDArray[np.float32], before: NDArray[np.float32]) -> tuple[float, float, float]: ...
