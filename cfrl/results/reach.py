"""The states that a result's errors count, where agents learn only of those that their episodes come to."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.federation.findings import Section
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array


@dataclass(frozen=True, eq=False)
class Reach(Section):
    """For each state, whether some agent's episode can act in it."""

    kind = "reach"
    states: NDArray[np.bool_]

    def stored(self) -> tuple[Any, Arrays]:
        return {}, {"reach": self.states}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        return cls(saved_array(arrays, "reach", np.empty(len(arrays["q"]), np.bool_)))
