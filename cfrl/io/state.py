"""Reading back what a part of a run saved between two rounds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.io.archive import Arrays


def saved_array(state: Arrays, name: str, like: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of one of a state's arrays, which must have the shape and the type of `like`."""
    array = np.asarray(state[name])
    if array.shape != like.shape or array.dtype.newbyteorder("=") != like.dtype:
        raise ValueError(
            f"{name} must be {like.dtype} of shape {like.shape}, but is {array.dtype} of shape {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array.astype(like.dtype)
