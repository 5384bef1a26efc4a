"""The facts of a finished run, from which its text, its file and its picture are made."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.tables import Table
from cfrl.results.config import Config

Series = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record:
    """The data of a `Result`, which describes each field."""

    q: Table
    q_star: NDArray[np.float64] | None
    config: Config
    rmse: Series | None
    max_error: Series | None
    update_size: Series
    uplink_bits: Series
    downlink_bits: Series
    samples: Series
    name: str
    layout: tuple[str, ...] | None
    engine: str

    @property
    def rounds(self) -> int:
        """The number of rounds that were run."""
        return len(self.uplink_bits) - 1

    @property
    def policy(self) -> NDArray[np.intp]:
        """The greedy action in each state; of equal ones, the lowest."""
        actions: NDArray[np.intp] = self.q.argmax(axis=1)
        return actions
