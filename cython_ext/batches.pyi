from collections.abc import Iterable
from typing import Self, final

import numpy as np
from _typeshed import MaybeNone
from numpy.typing import NDArray

from cython_ext.model import Model

@final
class AgentStreams:
    def __new__(cls, seed: tuple[int, int], purpose: int, agents: Iterable[int], round: int) -> Self: ...
    def uniform(self) -> NDArray[np.float64]: ...

@final
class Start:
    def __new__(cls, model: Model, q: NDArray[np.float32], gamma: float, rate: float) -> Self: ...
    def move(self, q: NDArray[np.float32], gamma: float, rate: float) -> None: ...

def local_progress(
    models: list[Model],
    start: Start,
    streams: AgentStreams,
    epochs: int,
    onto: list[NDArray[np.float32]] | None = None,
) -> NDArray[np.float32] | MaybeNone: ...
def mean_targets(
    models: list[Model], q: NDArray[np.float32], streams: AgentStreams, gamma: float, draws: int
) -> NDArray[np.float32]: ...
def first_not_finite(rows: NDArray[np.float32]) -> int | None: ...
