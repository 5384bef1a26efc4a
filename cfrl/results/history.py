"""What a run records after every round."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.federation.series import COSTS, DISTANCES, SERIES

BYTES_A_ROUND = 2 * 8 * len(SERIES)  # here, and again in the result


class History:
    """A row for round 0 and each finished round: the distances, then the round's costs for all agents."""

    def __init__(self, most_rounds: int) -> None:
        self._rows = np.zeros((most_rounds + 1, len(SERIES)))
        self.rounds = -1
        self.metrics: dict[str, dict[int, float | None]] = {}  # the user's, by name and round

    @property
    def rows(self) -> NDArray[np.float64]:
        """The rows so far."""
        return self._rows[: self.rounds + 1]

    def extend(self, rows: ArrayLike) -> None:
        """Add some rounds."""
        rows = np.asarray(rows)
        self._rows[self.rounds + 1 : self.rounds + 1 + len(rows)] = rows
        self.rounds += len(rows)

    def replace(self, rows: ArrayLike) -> None:
        """Forget all rounds, and take these from round 0."""
        self.rounds = -1
        self.extend(rows)

    def latest(self, name: str) -> float:
        """Return one of the distances after the last round."""
        return float(self._rows[self.rounds, SERIES.index(name)])

    def series(self, agents: int, last: int) -> dict[str, NDArray[np.float64]]:
        """Return the columns as a result has them: costs cumulative, and as a mean over the agents.

        The costs of any rounds after `last` are added to that one's.
        """
        rows = self.rows
        if self.rounds > last:
            rows = rows[: last + 1].copy()
            rows[last, len(DISTANCES) :] = self.rows[last:, len(DISTANCES) :].sum(axis=0)
        return {
            name: column.cumsum() / agents if name in COSTS else column.copy()
            for name, column in zip(SERIES, rows.T, strict=True)
        }
