"""MDPs from arrays, dense or sparse. Every form becomes one sparse matrix with a row for each pair."""

import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cfrl.arguments import as_numbers, check_flag
from cfrl.errors import warn_caller
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.outcomes import (
    as_indices,
    assemble,
    check_distribution,
    check_size,
    offsets_of,
    positions,
)


def from_arrays(
    P: Any, R: Any, action_first: bool = False, terminal: object = None, start: object = None
) -> FiniteMDP:
    """See `MDP.from_arrays`."""
    action_first = check_flag("action_first", action_first)
    given, shape = _read("P", P)
    states, actions = _dimensions(shape, action_first)
    check_size(states, actions)
    matrix = _compress("P", given)
    ends = _terminal_mask(terminal, states)
    row_of_pair = np.arange(states * actions)
    if action_first:
        row_of_pair = row_of_pair.reshape(actions, states).T.ravel()

    rewards, shape = _read("R", R)
    by_transition = (actions, states, states) if action_first else (states, actions, states)
    if shape in ((states,), (states, actions)):
        table = _dense(rewards).reshape(states, -1)
        _warn_if_unpaid(table[ends])
        table = np.broadcast_to(table, (states, actions))
        rewards = (table.T if action_first else table).ravel()
    elif shape != by_transition:
        hint = "; a 2-D R is (S, A) even with action_first" if shape == (actions, states) else ""
        raise ValueError(
            f"R must have shape {(states,)}, {(states, actions)} or {by_transition}, got {shape}{hint}"
        )
    return _from_rows(actions, row_of_pair, matrix, rewards, ends, start)


def from_pairs(
    states: object, actions: object, P: Any, R: Any, terminal: object = None, start: object = None
) -> FiniteMDP:
    """See `MDP.from_pairs`."""
    given, shape = _read("P", P)
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"P must have a row for each pair and a column for each state, got shape {shape}")
    rows, state_count = shape
    state, action = as_indices("states", states, state_count), as_indices("actions", actions, 2**31)
    if not state.size == action.size == rows:
        raise ValueError(
            f"states and actions must have an entry for each of the {rows} rows of P, "
            f"got {state.size} and {action.size}"
        )
    action_count = int(action.max()) + 1
    check_size(state_count, action_count)
    pair = state * action_count + action
    row_of_pair = np.full(state_count * action_count, -1)
    row_of_pair[pair] = np.arange(rows)
    repeated = row_of_pair[pair] != np.arange(rows)
    if repeated.any():
        raise ValueError(f"(s, a) = {divmod(int(pair[repeated.argmax()]), action_count)} is listed twice")

    rewards, reward_shape = _read("R", R)
    if reward_shape not in ((rows,), shape):
        raise ValueError(f"R must have shape {(rows,)} or {shape}, got {reward_shape}")
    ends = _terminal_mask(terminal, state_count)
    if len(reward_shape) == 1:
        rewards = _dense(rewards)
        _warn_if_unpaid(rewards[ends[state]])
    return _from_rows(action_count, row_of_pair, _compress("P", given), rewards, ends, start)


def _warn_if_unpaid(terminal_rewards: NDArray[Any]) -> None:
    if terminal_rewards[np.isfinite(terminal_rewards)].any():
        warn_caller(
            "R gives a terminal state a reward that is never paid, since the episode ends on entering it; "
            "give rewards by transition to pay on entry",
            UserWarning,
        )


def _from_rows(
    actions: int,
    row_of_pair: NDArray[np.int64],
    matrix: Any,
    rewards: Any,
    terminal: NDArray[np.bool_],
    start: object,
) -> FiniteMDP:
    """Build the MDP whose pair j is row `row_of_pair[j]` of `matrix`, or infeasible if that is -1.

    `rewards` has an entry for each row, or is a matrix of the same shape.
    """
    looping = np.repeat(terminal, actions)
    counts = np.where((row_of_pair < 0) | looping, 0, np.diff(matrix.indptr)[row_of_pair])
    index = positions(matrix.indptr[row_of_pair], counts)
    probability, next_state = matrix.data[index], matrix.indices[index]
    del index
    if rewards.ndim == 1:
        reward = np.repeat(rewards[row_of_pair], counts)
        barred = np.isneginf(rewards)
    else:
        if sparse.issparse(rewards):
            rewards = _compress("R", rewards)
            barred = (rewards == -np.inf).sum(axis=1) > 0
        else:
            barred = np.isneginf(rewards).any(axis=1)
        reward = rewards[np.repeat(row_of_pair, counts), next_state] if next_state.size else np.zeros(0)

    # A terminal state gets a loop. An empty row that should be feasible gets an impossible
    # outcome, so that it is refused like any other row that does not sum to 1.
    added = np.flatnonzero(looping | ((counts == 0) & (row_of_pair >= 0) & ~barred[row_of_pair]))
    if added.size:
        places = offsets_of(counts)[added]
        probability = np.insert(probability, places, looping[added])
        next_state = np.insert(next_state, places, added // actions)
        reward = np.insert(reward, places, 0)
        counts[added] = 1
    return assemble(
        actions,
        offsets_of(counts),
        probability,
        next_state,
        reward,
        terminal[next_state],
        start=_start(start, terminal),
    )


def _read(name: str, value: Any) -> tuple[Any, tuple[int, ...]]:
    """Return an array or a sparse matrix, with the first two of three axes merged, and the shape as given."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple) and any(sparse.issparse(item) for item in value):
        blocks: list[Any] = [item if sparse.issparse(item) else as_numbers(name, item) for item in value]
        shapes = sorted({block.shape for block in blocks})
        if len(shapes) > 1 or len(shapes[0]) != 2:
            raise ValueError(f"{name} must list matrices of one shape, got shapes {shapes[:4]}")
        stacked = sparse.vstack([_compress(name, block) for block in blocks], format="csr")
        return stacked, (len(blocks), *shapes[0])
    array: Any = value if sparse.issparse(value) else as_numbers(name, value)
    shape = array.shape
    return (array.reshape((shape[0] * shape[1], shape[2])) if len(shape) == 3 else array), shape


def _dense(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else as_numbers("R", array.toarray())


def _compress(name: str, matrix: Any) -> Any:
    """Return a sound float64 CSR matrix with sorted columns, and leave the caller's as it was."""
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {matrix.dtype}")
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        return sparse.csr_array((matrix[rows, columns].astype(np.float64), (rows, columns)), matrix.shape)
    matrix = matrix.copy()
    try:
        # SciPy builds compressed matrices from any indices, and then reads out of bounds.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    matrix = sparse.csr_array(matrix, dtype=np.float64)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _dimensions(shape: tuple[int, ...], action_first: bool) -> tuple[int, int]:
    """Return S and A for a P of this shape."""
    if len(shape) == 2 and shape[1] and shape[0] % shape[1] == 0:
        return shape[1], shape[0] // shape[1]
    hint = ""
    if len(shape) == 3:
        actions, states = shape[:2] if action_first else shape[1::-1]
        if states == shape[2]:
            return states, actions
        if actions == shape[2]:
            hint = f"; did you mean action_first={not action_first}?"
    wanted = "(A, S, S) or (A·S, S)" if action_first else "(S, A, S) or (S·A, S)"
    raise ValueError(f"P must have shape {wanted}, got {shape}{hint}")


def _start(start: object, terminal: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the start distribution, given one, a state, or None for every state that is not terminal."""
    states = terminal.size
    if start is None:
        weights = np.ones(states) if terminal.all() else 1.0 - terminal
        return np.asarray(weights / weights.sum())
    array = as_numbers("start", start)
    if array.shape == (states,) and array.any():
        return check_distribution("start", array, states)
    if array.size != 1 or array.dtype == np.bool_:
        got = reprlib.repr(array.ravel()[:10].tolist())
        raise ValueError(f"start must be a state, or {states} probabilities that sum to 1, got {got}")
    return np.bincount(as_indices("start", array.ravel(), states), minlength=states).astype(np.float64)


def _terminal_mask(terminal: object, states: int) -> NDArray[np.bool_]:
    """Return the terminal states as a mask, given one or a list of states."""
    mask = np.zeros(states, np.bool_)
    if terminal is None:
        return mask
    array = np.atleast_1d(as_numbers("terminal", list(terminal) if isinstance(terminal, set) else terminal))
    # Read as states, S zeros and ones would repeat themselves or end everything: they are a mask.
    if array.shape == (states,) and np.isin(array, (0, 1)).all():
        return array.astype(np.bool_)
    if array.dtype == np.bool_:
        raise ValueError(
            f"terminal must be a mask of shape ({states},) or a list of states, got {array.shape}"
        )
    mask[as_indices("terminal", array, states)] = True
    return mask
