import numpy as np
from numpy.typing import NDArray

def tiles(
    points: NDArray[np.float32],
    coordinates: NDArray[np.int32],
    offsets: NDArray[np.float32],
    widths: NDArray[np.int32],
    strides: NDArray[np.int32],
    starts: NDArray[np.int32],
) -> NDArray[np.int32]: ...
def fourier(
    points: NDArray[np.float32], orders: NDArray[np.float32], gains: NDArray[np.float32]
) -> NDArray[np.float32]: ...
def values(
    weights: NDArray[np.float32], features: NDArray[np.int32] | NDArray[np.float32]
) -> NDArray[np.float32]: ...
def learn(
    weights: NDArray[np.float32],
    features: NDArray[np.int32] | NDArray[np.float32],
    masks: NDArray[np.bool_],
    actions: NDArray[np.int64],
    rewards: NDArray[np.float32],
    terminated: NDArray[np.bool_],
    valid: NDArray[np.bool_],
    gamma: float,
    trace_decay: float,
    rate: float,
    shared: float,
) -> None: ...
