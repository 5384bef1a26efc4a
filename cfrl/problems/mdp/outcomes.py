"""The one place where outcomes, whatever form they came in, are checked and become an MDP."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import as_numbers
from cfrl.problems.mdp.model import FiniteMDP

MAX_STATES = 100_000_000
MAX_PAIRS = 2**31 - 1025  # the kernels index pairs, and their padding, with int32
MAX_REWARD = float(np.finfo(np.float32).max)
SUM_TOLERANCE = 1e-5  # well above what float32 rounding does to a row
BLOCK = 2**16  # pairs normalised at once, so that temporaries stay small


def check_size(states: int, actions: int) -> None:
    """Refuse a problem that is empty, or too large for a table."""
    if states < 1 or actions < 1:
        raise ValueError(f"a problem needs at least one state and one action, got {states} and {actions}")
    if states > MAX_STATES or states * actions > MAX_PAIRS:
        raise ValueError(
            f"a problem may have at most {MAX_STATES:,} states and {MAX_PAIRS:,} state-action pairs, "
            f"got {states:,} states and {actions:,} actions"
        )


def as_indices(name: str, value: object, limit: int) -> NDArray[np.int64]:
    """Return `value` as a vector of integers in 0..limit - 1."""
    array = as_numbers(name, value)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, got shape {array.shape}")
    wrong = ~((array >= 0) & (array < np.int64(limit)) & (array == np.floor(array)))
    if wrong.any():
        raise ValueError(f"{name} must hold integers from 0 to {limit - 1}, got {array[wrong.argmax()]}")
    return array.astype(np.int64)


def offsets_of(counts: NDArray[Any]) -> NDArray[np.int64]:
    """Return where each row starts, and where the last one ends, given the rows' lengths."""
    offsets = np.zeros(counts.size + 1, np.int64)
    offsets[1:] = counts.ravel()
    return np.cumsum(offsets, out=offsets)


def positions(starts: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.int64]:
    """Return the ranges starts[i]:starts[i] + counts[i], end to end."""
    offsets = offsets_of(counts)
    index: NDArray[np.int64] = np.repeat(starts - offsets[:-1], counts)
    index += np.arange(index.size)
    return index


def assemble(
    actions: int,
    offsets: NDArray[np.int64],
    probability: NDArray[Any],
    next_state: NDArray[Any],
    reward: NDArray[Any],
    terminated: NDArray[Any],
    *,
    start: NDArray[np.float64],
    noisy: NDArray[np.bool_] | None = None,
    **details: Any,
) -> FiniteMDP:
    """Check outcomes listed pair by pair, and return their MDP, which takes the arrays over.

    A pair without outcomes, or one that can pay -inf, is infeasible. Impossible outcomes are
    dropped, and rows are normalised. `details` are further fields of the MDP.
    """
    states = (offsets.size - 1) // actions

    def refuse(wrong: NDArray[np.bool_], what: str, values: NDArray[Any], rule: str) -> NoReturn:
        outcome = int(wrong.argmax())
        pair = divmod(int(offsets.searchsorted(outcome, side="right")) - 1, actions)
        raise ValueError(f"(s, a) = {pair} has the {what} {values[outcome]}, but {rule}")

    listed = offsets[1:] > offsets[:-1]
    if not (probability.min(initial=1) > 0 and reward.min(initial=0) > -np.inf):
        barred = offsets.searchsorted(np.flatnonzero(np.isneginf(reward) & (probability != 0)), "right") - 1
        listed[barred] = False
        keep = np.repeat(listed, np.diff(offsets)) & (probability != 0)
        offsets = offsets_of(keep)[offsets]
        probability, next_state = probability[keep], next_state[keep]
        reward, terminated = reward[keep], terminated[keep]

    if not probability.min(initial=1) > 0:
        refuse(~(probability > 0), "probability", probability, "probabilities must be between 0 and 1")
    if not -MAX_REWARD <= float(reward.min(initial=0)) <= float(reward.max(initial=0)) <= MAX_REWARD:
        rule = "rewards must be finite in float32, or -inf for an infeasible action"
        refuse(~(np.abs(reward.astype(np.float64)) <= MAX_REWARD), "reward", reward, rule)
    if next_state.dtype.kind == "f" or next_state.min(initial=0) < 0 or next_state.max(initial=0) >= states:
        wrong = ~((next_state >= 0) & (next_state < states) & (next_state == np.floor(next_state)))
        if wrong.any():
            refuse(wrong, "next state", next_state, f"states are the integers from 0 to {states - 1}")
    probability = np.require(probability, np.float64, ["C", "W"])
    _normalise(actions, offsets, probability, listed)
    stuck = ~listed.reshape(states, actions).any(axis=1)
    if stuck.any():
        raise ValueError(
            f"state {stuck.argmax()} has no feasible action; give it one, or mark the state as terminal"
        )
    return FiniteMDP(
        states=states,
        actions=actions,
        offsets=offsets,
        probability=probability,
        next_state=np.ascontiguousarray(next_state, np.int32),
        reward=np.ascontiguousarray(reward, np.float64),
        terminated=np.ascontiguousarray(terminated, np.bool_),
        start=start,
        noisy=np.zeros(states, np.bool_) if noisy is None else noisy,
        **details,
    )


def _normalise(
    actions: int, offsets: NDArray[np.int64], probability: NDArray[np.float64], listed: NDArray[np.bool_]
) -> None:
    """Make each listed row sum to 1, in place, if it nearly does."""
    for first in range(0, listed.size, BLOCK):
        bounds = offsets[first : first + BLOCK + 1]
        counts = np.diff(bounds)
        block = probability[bounds[0] : bounds[-1]]
        filled = counts > 0
        sums = np.where(listed[first : first + BLOCK], 0.0, 1.0)
        with np.errstate(over="ignore"):
            sums[filled] = np.add.reduceat(block, bounds[:-1][filled] - bounds[0])
        wrong = np.abs(sums - 1) > SUM_TOLERANCE
        if wrong.any():
            row = int(wrong.argmax())
            hint = "; a reward of -inf marks an infeasible action" if sums[row] == 0 else ""
            raise ValueError(
                f"the probabilities of (s, a) = {divmod(first + row, actions)} sum to {sums[row]:.7g}, "
                f"not 1{hint}"
            )
        if (sums != 1).any():
            block /= np.repeat(sums, counts)


def check_distribution(name: str, value: object, states: int) -> NDArray[np.float64]:
    """Return a normalised copy of a distribution over the states."""
    weights = as_numbers(name, value).astype(np.float64)
    if weights.shape != (states,):
        raise ValueError(f"{name} must have shape ({states},), got {weights.shape}")
    if not (weights.min() >= 0 and abs(weights.sum() - 1) <= SUM_TOLERANCE):
        raise ValueError(f"{name} must hold probabilities that sum to 1, got a sum of {weights.sum():.7g}")
    weights /= weights.sum()
    return weights
