from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Tally:
    def __new__(
        cls,
        states: int,
        actions: int,
        state: NDArray[np.int32],
        action: NDArray[np.int32],
        reward: NDArray[np.float64],
        next_state: NDArray[np.int32],
        terminated: NDArray[np.uint8],
    ) -> Self: ...
    @property
    def states(self) -> int: ...
    @property
    def actions(self) -> int: ...
    @property
    def pairs(self) -> NDArray[np.int64]: ...
    @property
    def counts(self) -> NDArray[np.int64]: ...
    @property
    def offsets(self) -> NDArray[np.int64]: ...
    @property
    def next_state(self) -> NDArray[np.int32]: ...
    @property
    def visits(self) -> NDArray[np.float64]: ...
    @property
    def reward(self) -> NDArray[np.float64]: ...
    @property
    def scatter(self) -> NDArray[np.float64]: ...
    def sums(self, values: NDArray[np.float64], gamma: float) -> NDArray[np.float64]: ...

@final
class Player:
    def __new__(cls, mdp: Any, policy: NDArray[np.float64], max_steps: int) -> Self: ...
    def play(
        self, uniforms: NDArray[np.float64], episodes: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]: ...

def reward_ranges(
    reward: NDArray[np.float64], terminated: NDArray[np.uint8]
) -> tuple[tuple[float, float], tuple[float, float]]: ...
