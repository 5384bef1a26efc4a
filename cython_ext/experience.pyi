from collections.abc import Callable
from typing import Any, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from cython_ext.model import Model

_Doubles: TypeAlias = NDArray[np.float64]

def tally(
    model: Model, key: tuple[int, int], samples: int, check: Callable[[], None]
) -> tuple[NDArray[Any], ...]: ...

@final
class Experience:
    def __new__(
        cls,
        first_pair: NDArray[np.int64],
        offsets: NDArray[np.int64],
        next_state: NDArray[np.int32],
        frequency: _Doubles,
        reward: _Doubles,
        scatter: _Doubles,
    ) -> Self: ...
    def targets(self, values: _Doubles, gamma: float, first: int, last: int) -> _Doubles: ...
    def futures(self, values: _Doubles, gamma: float, first: int, last: int) -> _Doubles: ...
    def deviations(self, values: _Doubles, gamma: float, first: int, last: int) -> _Doubles: ...
    def iterate(
        self, gains: _Doubles, gamma: float, accuracy: float, sweeps: int, check: Callable[[], None]
    ) -> _Doubles | None: ...
