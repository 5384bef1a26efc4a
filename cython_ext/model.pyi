from typing import Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

@disjoint_base
class Model:
    def __new__(
        cls,
        actions: int,
        offsets: NDArray[np.int64],
        probability: NDArray[np.float64],
        next_state: NDArray[np.int32],
        reward: NDArray[np.float64],
        terminated: NDArray[np.uint8],
        noisy: NDArray[np.uint8],
        noise_std: float,
        noise_clip: float,
    ) -> Self: ...
    @property
    def slots(self) -> int: ...
