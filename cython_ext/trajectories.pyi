from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Transitions:
    def __new__(cls, mdp: Any) -> Self: ...

@final
class QLearning:
    def __new__(
        cls,
        q: NDArray[np.float32],
        cumulative: NDArray[np.float64],
        exploration: float,
        gamma: float,
        rate: float,
        key: tuple[int, int],
    ) -> Self: ...
    @property
    def visits(self) -> NDArray[np.uint32]: ...
    def act(self, state: int, allowed: NDArray[np.bool_] | None = None) -> int: ...
    def learn(
        self,
        state: int,
        action: int,
        reward: float,
        next_state: int,
        terminated: bool,
        allowed: NDArray[np.bool_] | None = None,
    ) -> None: ...
    def walk(
        self,
        transitions: Transitions,
        state: int,
        age: int,
        steps: int,
        log: NDArray[np.float64] | None = None,
    ) -> tuple[int, int]: ...
