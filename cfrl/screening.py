"""What a server does about absurdly large numbers from an agent on another host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.errors import warn_caller

Screen = Callable[[int, NDArray[Any]], None]

ABSURD = 1e9


def accept(agent: int, numbers: NDArray[Any]) -> None:
    """Trust the agent."""


def warn_if_absurd(agent: int, numbers: NDArray[Any]) -> None:
    """Name the agent in a warning."""
    if np.abs(numbers).max(initial=0) > ABSURD:
        warn_caller(
            f"agent {agent} has sent a number above {ABSURD:g}; give Server a max_update, to refuse such "
            "updates or to allow them"
        )


def refuse_above(bound: float) -> Screen:
    """Return a screen that refuses larger magnitudes."""

    def screen(agent: int, numbers: NDArray[Any]) -> None:
        if (largest := float(np.abs(numbers).max(initial=0))) > bound:
            raise ValueError(f"it holds a number of size {largest:.3g}, and max_update is {bound:g}")

    return screen
