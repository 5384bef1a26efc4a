"""The names of the kinds of array that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]  # what is learnt, observed and sent
Numbers = NDArray[np.float64]  # what is worked out exactly: sums, values and series
Flags = NDArray[np.bool_]


def from_tensor(value: Any) -> Any:
    """Return a PyTorch tensor as an array, and anything else as it is. PyTorch is not imported for that."""
    return value.numpy(force=True) if hasattr(value, "detach") else value
