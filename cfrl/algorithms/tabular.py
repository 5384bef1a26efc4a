"""Settings that several algorithms on a Q-table have: where it starts, and how fast it moves."""

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import as_numbers, check_number
from cfrl.federation.setup import Setup
from cfrl.problems.tables import Table, check_table
from cfrl.settings import Array, Declaration, Number

LearningRate = float | NDArray[np.float64]

Q0 = Declaration(Array(), None, "FILE", "an .npy table to start from", "zeros")
LEARNING_RATE = Declaration(
    Array(or_number=True), 0.01, "ETA", "in (0, 1]; for a table also an .npy file with one a round"
)
SERVER_RATE = Declaration(Number(0, 1, "(]"), 0.8, "BETA", "the server's step")


def check_q0(q0: object, setup: Setup) -> Table | None:
    """Return the user's first table, with 0 where infeasible."""
    return None if q0 is None else check_table("q0", q0, setup.feasible, np.float32)


def first_table(q0: Table | None, setup: Setup) -> Table:
    """Return the flat table before round 0."""
    return np.zeros(setup.size, np.float32) if q0 is None else q0.flatten()


def check_learning_rate(learning_rate: object, rounds: int) -> LearningRate:
    """Return one rate for all rounds, or one for each."""
    if callable(learning_rate):
        raise TypeError("learning_rate must be a number or one for each round, such as a list of f(t)")
    if not isinstance(learning_rate, list | tuple) and not np.ndim(learning_rate):  # type: ignore[arg-type]
        return check_number("learning_rate", learning_rate, 0, 1, "(]")
    rates = np.array(as_numbers("learning_rate", learning_rate), np.float64)
    if rates.shape != (rounds,):
        raise ValueError(
            f"learning_rate must be a number or one for each of {rounds} rounds, got {rates.shape}"
        )
    worst = int(np.argmin((rates > 0) & (rates <= 1)))
    check_number(f"learning_rate[{worst}]", rates[worst], 0, 1, "(]")
    return rates


def rates_of(learning_rate: LearningRate, start: int, stop: int) -> NDArray[np.float32]:
    """Return η for the rounds start..stop."""
    if isinstance(learning_rate, float):
        return np.full(stop - start, learning_rate, np.float32)
    return learning_rate[start:stop].astype(np.float32)
