from typing import Self, final

import numpy as np
from numpy.typing import NDArray

def trimmed_mean(
    rows: NDArray[np.float32], cut: int, tallied: int
) -> tuple[NDArray[np.float32], NDArray[np.float64]]: ...

@final
class Estimates:
    def __new__(
        cls,
        agents: int,
        size: int,
        *,
        cut: int,
        tallied: int,
        patience: int,
        fewest: int,
        factor: float,
        whole: bool,
        threads: int,
    ) -> Self: ...
    @property
    def momentum(self) -> NDArray[np.float32]: ...
    @property
    def tracked(self) -> NDArray[np.float32]: ...
    @property
    def last_heard(self) -> NDArray[np.int64]: ...
    @property
    def tally(self) -> NDArray[np.float64]: ...
