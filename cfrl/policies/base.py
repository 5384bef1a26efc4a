"""What a policy is."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Actions = NDArray[np.int64]
# From observations (agents, copies, size) and masks (agents, copies, actions) to actions (agents, copies).
Chooser = Callable[[Floats, Flags], Actions]


def greedy(values: Floats, masks: Flags) -> Actions:
    """Return the best allowed action, along the last axis."""
    actions: Actions = np.where(masks, values, -np.inf).argmax(axis=-1)
    return actions
