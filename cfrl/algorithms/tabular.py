"""Settings that several algorithms on a Q-table have: where it starts, and how fast it moves."""

import numbers

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.schedule import BEARABLE_CUT, round_up, warn_of_limit
from cfrl.arguments import as_numbers, check_number
from cfrl.federation.setup import Setup
from cfrl.problems.tables import Table, check_table
from cfrl.settings import Array, Count, Declaration, Number

FirstTable = float | Table | None  # one number for all pairs, or None for zeros
LearningRate = float | NDArray[np.float64]

DERIVED = "from gamma, the table and the links"  # what help says of such a default
_USUAL_SAMPLES, _SAMPLES_A_SQUARED_HORIZON, _MOST_DRAWS = 10_000, 40, 5e10
_LARGEST = float(np.finfo(np.float32).max)
_LAST_SHARE = 1 / 32  # of the learning rate, after `decay_rounds`

Q0 = Declaration(
    Array(or_number=True),
    None,
    "Q",
    "an .npy table to start from, or one number for all",
    "zeros, unless an algorithm finds the level of the values",
)
LEARNING_RATE = Declaration(
    Array(or_number=True),
    None,
    "ETA",
    "in (0, 1]; for a table also an .npy file with one a round",
    DERIVED,
)
DECAY_ROUNDS = Declaration(
    Count(0, 10**12),
    None,
    "N",
    "the rounds over which learning_rate falls; 0 keeps it",
    "a whole default run, or 0 with a learning_rate",
)
SAMPLES = Declaration(
    Count(1, 10**12),
    None,
    "N",
    "each agent's draws of each pair, in all",
    "10000, or more if gamma is near 1",
)
SERVER_RATE = Declaration(Number(0, 1, "(]"), 0.8, "BETA", "the server's step")


def check_q0(q0: object, setup: Setup) -> FirstTable:
    """Return the user's one number, or the first table with 0 where infeasible."""
    if isinstance(q0, np.ndarray) and not q0.ndim:
        q0 = q0.item()
    if isinstance(q0, numbers.Real):
        return check_number("q0", q0, -_LARGEST, _LARGEST)
    return None if q0 is None else check_table("q0", q0, setup.feasible, np.float32)


def usual_q0(setup: Setup) -> float | None:
    """Return the value of earning the survey's lasting reward for ever; without one, None for zeros."""
    reward = setup.spec.survey and setup.spec.survey.lasting_reward
    return float(f"{reward / (1 - setup.gamma):.6g}") if reward else None


def first_table(q0: FirstTable, setup: Setup) -> Table:
    """Return the flat table before round 0."""
    if q0 is None:
        return np.zeros(setup.size, np.float32)
    return np.where(setup.feasible, q0, 0).astype(np.float32, copy=False).ravel()


def check_learning_rate(learning_rate: object, rounds: int | None) -> LearningRate:
    """Return one rate for all rounds, or one for each. Without `rounds`, there may be any number."""
    if callable(learning_rate):
        raise TypeError("learning_rate must be a number or one for each round, such as a list of f(t)")
    if not isinstance(learning_rate, list | tuple) and not np.ndim(learning_rate):  # type: ignore[arg-type]
        return check_number("learning_rate", learning_rate, 0, 1, "(]")
    rates = np.array(as_numbers("learning_rate", learning_rate), np.float64)
    rounds = rounds or max(rates.size, 1)
    if rates.shape != (rounds,):
        raise ValueError(
            f"learning_rate must be a number or one for each of {rounds} rounds, got {rates.shape}"
        )
    worst = int(np.argmin((rates > 0) & (rates <= 1)))
    check_number(f"learning_rate[{worst}]", rates[worst], 0, 1, "(]")
    return rates


def rates_of(learning_rate: LearningRate, decay_rounds: int, start: int, stop: int) -> NDArray[np.float32]:
    """Return η for the rounds start..stop.

    Over `decay_rounds` it falls linearly to 1/32 of itself. After them it falls as 1/round, so that a longer
    run goes on improving.
    """
    if isinstance(learning_rate, float):
        rates = np.full(stop - start, learning_rate)
    else:
        rates = learning_rate[start:stop]
    if decay_rounds:
        age = np.arange(start, stop) / decay_rounds
        rates = rates * np.where(age < 1, 1 - (1 - _LAST_SHARE) * age, _LAST_SHARE / np.maximum(age, 1))
    return rates.astype(np.float32)


def usual_samples(setup: Setup) -> int:
    """Return an agent's draws of each pair, for a method that ends with the error of pooling them.

    Noise of the rewards' own size must not make a loop look better than a goal that is H steps away, and
    that takes some tens of H² samples from all agents together.
    """
    wanted = _SAMPLES_A_SQUARED_HORIZON / (1 - setup.gamma) ** 2 / setup.agents
    samples = max(_USUAL_SAMPLES, round_up(min(wanted, _MOST_DRAWS / (setup.agents * setup.size))))
    if wanted > BEARABLE_CUT * samples:
        warn_of_limit(
            setup.gamma, setup.pairs, wanted / samples, f"samples={round_up(wanted)}", "A lower gamma"
        )
    return samples


def two_digits(rate: float) -> float:
    """Return a rate that is short to print, and the same on every machine."""
    return float(f"{min(rate, 1):.2g}")
