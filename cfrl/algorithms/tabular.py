"""The settings that algorithms on a Q-table share: where it starts, and how fast it moves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import as_numbers, check_number
from cfrl.federation.round import RoundAlgorithm
from cfrl.federation.setup import Setup
from cfrl.problems.tables import Table, check_table
from cfrl.settings import Array, Number, setting


@dataclass(frozen=True, eq=False, kw_only=True)
class Tabular(RoundAlgorithm):
    """An algorithm whose first table the user may give."""

    q0: Table | None = setting(Array(), None, "FILE", "an .npy table to start from", usual="zeros")

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        if values["q0"] is not None:
            values["q0"] = check_table("q0", values["q0"], setup.feasible, np.float32)
        return super().complete(setup, values)

    def start(self, setup: Setup) -> Table:
        return super().start(setup) if self.q0 is None else self.q0.flatten()


@dataclass(frozen=True, eq=False, kw_only=True)
class QAveraging(Tabular):
    """Agents do Q-learning at the rate η, and the server moves by β times their mean progress."""

    learning_rate: float | NDArray[np.float64] = setting(
        Array(or_number=True), 0.01, "ETA", "in (0, 1]; for a table also an .npy file with one a round"
    )
    server_rate: float = setting(Number(0, 1, "(]"), 0.8, "BETA", "the server's step")

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        values["learning_rate"] = _check_schedule(values["learning_rate"], values["rounds"])
        return super().complete(setup, values)

    def rates(self, start: int, stop: int) -> NDArray[np.float32]:
        """Return η for the rounds start..stop."""
        if isinstance(self.learning_rate, float):
            return np.full(stop - start, self.learning_rate, np.float32)
        return self.learning_rate[start:stop].astype(np.float32)

    def last_step(self) -> float:
        return self.rate(self.rounds - 1) * self.server_rate

    def rate(self, round: int) -> float:
        """Return η for one round."""
        return float(self.rates(round, round + 1)[0])


def _check_schedule(learning_rate: object, rounds: int) -> float | NDArray[np.float64]:
    if not isinstance(learning_rate, list | tuple) and not np.ndim(learning_rate):  # type: ignore[arg-type]
        if callable(learning_rate):
            raise TypeError("learning_rate must be a number or one for each round, such as a list of f(t)")
        return check_number("learning_rate", learning_rate, 0, 1, "(]")
    rates = np.array(as_numbers("learning_rate", learning_rate), np.float64)
    if rates.shape != (rounds,):
        raise ValueError(
            f"learning_rate must be a number or one for each of {rounds} rounds, got {rates.shape}"
        )
    worst = int(np.argmin((rates > 0) & (rates <= 1)))
    check_number(f"learning_rate[{worst}]", rates[worst], 0, 1, "(]")
    return rates
