"""MDPs from the models that environments publish: NoisyGrid's outcomes, and toy-text `P`."""

import reprlib
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from cfrl.errors import warn_caller
from cfrl.problems.cloning import quiet_copy
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.outcomes import assemble, check_distribution, check_size, offsets_of
from cfrl.problems.resetting import reset
from cfrl.spaces import Encoding

RESETS = 1000  # to find the start distribution of an environment that does not state it
FORM = "a list of (probability, next state, reward, terminated)"


def from_grid(env: Any, **details: Any) -> FiniteMDP:
    """Return the model of a NoisyGrid, in little more memory than it then takes."""
    *columns, noisy = env.outcomes()
    states, actions, width = columns[0].shape
    possible = columns[0] != 0
    offsets = offsets_of(possible.sum(axis=2, dtype=np.min_scalar_type(width)))
    # One at a time, so that each original is freed before the next is copied.
    for i in range(len(columns)):
        columns[i] = columns[i][possible]
    del possible
    return assemble(
        actions,
        offsets,
        *columns,
        start=check_distribution("initial_state_distrib", env.initial_state_distrib, states),
        noisy=np.array(noisy, np.bool_),
        noise_std=float(env.noise_std),
        noise_clip=None if env.noise_clip is None else float(env.noise_clip),
        layout=tuple(env.layout),
        **details,
    )


def has_toy_text(env: Any) -> bool:
    """Tell whether `env.P` lists outcomes. Many environments keep a matrix, or a number, by that name."""
    entry = getattr(env, "P", None)
    for _ in ("state", "action", "outcome"):
        if not isinstance(entry, Mapping | Sequence | np.ndarray) or getattr(entry, "ndim", 1) == 0:
            return False
        entry = next((item for _, item in _items(entry) if not isinstance(item, Sized) or len(item)), None)
    return isinstance(entry, Sequence | np.ndarray) and not isinstance(entry, str)


def from_toy_text(
    env: Any, table: Any, encodings: tuple[Encoding, Encoding] | None, **details: Any
) -> FiniteMDP:
    """Return the model in `table[s][a]`, whose episodes start as those of `env`.

    An action that is absent, or has no outcomes, is infeasible. Without `encodings` of the environment's
    spaces, the table itself tells how many states and actions there are.
    """
    if encodings and not all(encoding.is_plain for encoding in encodings):
        table = _numbered(table, *encodings)
    try:
        if encodings:
            states, actions = (encoding.count or 0 for encoding in encodings)
        else:
            states, actions = len(table), 1 + max(a for _, row in _items(table) for a, _ in _items(row))
        rows = [dict(_items(table[state])) for state in range(states)]
    except (LookupError, TypeError, ValueError):
        raise ValueError(f"P[s][a] must be {FORM}, for every state s from 0 on") from None
    check_size(states, actions)
    if len(table) != states:
        raise ValueError(f"P has {len(table)} states, but observation_space has {states}")

    counts = np.zeros((states, actions), np.int64)
    outcomes: list[tuple[float, float, float, bool]] = []
    for state, row in enumerate(rows):
        for action in range(actions):
            listed = row.pop(action, ())
            try:
                outcomes.extend((float(p), float(to), float(r), bool(ends)) for p, to, r, ends in listed)
                counts[state, action] = len(listed)
            except (TypeError, ValueError, OverflowError):
                raise ValueError(f"P[{state}][{action}] must be {FORM}, got {reprlib.repr(listed)}") from None
        if row:
            raise ValueError(f"P[{state}] has the action {next(iter(row))!r}, outside 0 to {actions - 1}")
    columns = np.array(outcomes, np.float64).reshape(-1, 4).T
    # An outcome that cannot happen and pays -inf still marks its pair, if the pair has no other.
    possible = np.diff(offsets_of(columns[0] != 0)[offsets_of(counts)])
    columns[0, np.isneginf(columns[2]) & np.repeat(possible == 0, counts.ravel())] = 1
    columns = _loop_where_ended(columns, counts)
    start = start_distribution(
        env, encodings[0] if encodings else Encoding(gymnasium.spaces.Discrete(states))
    )
    return assemble(actions, offsets_of(counts), *columns, start=start, **details)


class UnnumberedError(ValueError):
    """A `P` does not speak of the elements of its environment's spaces."""


def _numbered(table: Any, observations: Encoding, actions: Encoding) -> list[dict[int, Any]]:
    """Return a table whose states and actions are an environment's own, by their numbers.

    A state that the table omits, such as a Tuple that cannot occur, ends the episode.
    """
    listed: dict[int, dict[int, Any]] = {}
    try:
        for state, row in _items(table):
            listed[observations.number(state)] = {
                actions.number(action): [(p, observations.number(to), r, ends) for p, to, r, ends in outcomes]
                for action, outcomes in _items(row)
            }
    except (TypeError, ValueError) as error:
        raise UnnumberedError(str(error)) from None
    onward = {
        to for row in listed.values() for outcomes in row.values() for _, to, _, ends in outcomes if not ends
    }
    if missing := onward - listed.keys():
        raise ValueError(
            f"P leads to the state {observations.element(min(missing))!r}, but has no entry for it"
        )
    return [
        listed.get(state) or {action: [(1, state, 0, True)] for action in range(actions.count or 0)}
        for state in range(observations.count or 0)
    ]


def _loop_where_ended(columns: NDArray[np.float64], counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Give a loop to each state without actions that is entered only as an episode ends; amend `counts`."""
    entered, ends = columns[1, columns[0] != 0], columns[3, columns[0] != 0] != 0
    bare = np.flatnonzero(~counts.any(axis=1))
    bare = bare[np.isin(bare, entered[ends]) & ~np.isin(bare, entered[~ends])]
    states = bare.repeat(counts.shape[1])
    places = offsets_of(counts.sum(axis=1))[states]
    counts[bare] = 1
    return np.insert(columns, places, np.array(np.broadcast_arrays(1, states, 0, 1)), axis=1)


def list_outcomes(table: Any) -> dict[Any, Any]:
    """Return a toy-text table in one form, so that two can be compared."""
    return {(s, a): list(map(tuple, listed)) for s, row in _items(table) for a, listed in _items(row)}


def _items(container: Any) -> Any:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def start_distribution(env: Any, observations: Encoding) -> NDArray[np.float64]:
    """Return the start distribution that `env` states; else that of its resets; else the uniform one."""
    states = observations.count or 0
    for attribute in ("initial_state_distrib", "isd"):
        if getattr(env, attribute, None) is not None:
            return check_distribution(attribute, getattr(env, attribute), states)
    uniform = np.full(states, 1 / states)
    if getattr(type(getattr(env, "unwrapped", env)), "reset", gymnasium.Env.reset) is gymnasium.Env.reset:
        return uniform
    try:
        # A copy, so that the user's episode and random stream go on undisturbed.
        twin = quiet_copy(env)
        firsts = [observations.number(reset(twin, None if i else 0)[0]) for i in range(RESETS)]
        return check_distribution("reset", np.bincount(firsts, minlength=states) / RESETS, states)
    except NotImplementedError:
        return uniform
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        warn_caller(
            f"episodes of {type(env).__name__} are taken to start in any state, since reset(seed=) on a copy "
            f"did not give (state, info): {error}; state where they start in initial_state_distrib"
        )
        return uniform
