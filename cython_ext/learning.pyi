import numpy as np
from numpy.typing import NDArray

from cython_ext.model import Model

def bellman_max(q: NDArray[np.float32]) -> NDArray[np.float32]: ...
def sample(
    model: Model, key: tuple[int, int], epochs: int
) -> tuple[NDArray[np.int32], NDArray[np.float32]]: ...
