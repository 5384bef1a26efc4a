"""From a table's rows to transitions: putting episodes in order, and finding each step's next state."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.errors import warn_caller
from cfrl.problems.logs.cells import Cells, Coded, is_number
from cfrl.problems.logs.labels import Label, Labels, is_id
from cfrl.problems.logs.log import Log

Flags = NDArray[np.bool_]

# Among numbers: a missing one, a spreadsheet's error, or one with thousands marks.
_NO_NUMBER = re.compile(r"n/?a|none|[-–?.]+|#[a-z/0]+[!?]|-?inf|\d{1,3}([\s.,'’]\d{3})+", re.IGNORECASE)


def build_log(name: str, cells: Cells, states: object, actions: object) -> Log:
    """Return the transitions in a table. `states` and `actions` are the user's, or None."""
    if not len(cells.table):
        raise ValueError(f"{cells.table.name} has no rows below its header")
    cells = cells.with_blanks()
    given_states, given_actions = (
        None if labels is None else Labels.given(f"{role}s", labels, cells.names(role))
        for role, labels in (("state", states), ("action", actions))
    )
    chosen = cells.labels("action", _parts(given_actions))
    closing = chosen.where(lambda label: label is None)  # such a row holds an episode's last state
    reward = cells.rewards(closing)
    terminated, truncated = cells.flags("terminated", closing), cells.flags("truncated", closing)
    action_labels, (action,) = _number(cells, "actions", given_actions, [(chosen, ~closing)])
    visited = [(cells.labels("state", _parts(given_states)), ~closing)]
    if "next_state" in cells.found:
        visited.append((cells.labels("next_state", _parts(given_states)), ~(closing | terminated)))
    order, episode, first = _arrange(cells, terminated | truncated, closing)
    if closing.any():
        _close_episodes(cells, order, first, closing, reward, terminated)
        if len(visited) == 1:
            reached = closing.copy()
            reached[order] &= ~first & ~np.roll(terminated[order], 1)
            visited = [(visited[0][0], ~closing | reached)]
    state_labels, numbered = _number(cells, "states", given_states, visited)

    state, action, reward, terminated = (a[order] for a in (numbered[0], action, reward, terminated))
    kept = ~closing[order]
    if len(numbered) == 2:
        next_state, dropped = numbered[1][order], 0
        if episode is None and "step" not in cells.found:
            first[1:] |= state[1:] != next_state[:-1]
    else:
        next_state = np.where(np.roll(first, -1), np.int32(-1), np.roll(state, -1))
        _warn_of_crossings(cells, first)
        broken = (next_state < 0) & ~terminated & kept
        kept, dropped = kept & ~broken, int(np.count_nonzero(broken))
    if not kept.any():
        raise ValueError(f"{cells.table.name} has no transition: no step terminates or has a next state")
    if dropped:
        warn_caller(
            f"{cells.table.name}: dropped the last step of {dropped:,} of its episodes, which neither "
            "terminates nor has a next state; to keep it, add a row with only the last state"
        )
    rows: Any = slice(None) if kept.all() else kept
    return Log(
        name=name,
        _state_labels=state_labels,
        _action_labels=action_labels,
        state=state[rows],
        action=action[rows],
        reward=np.array(reward[rows]),  # never a view of the user's frame
        next_state=next_state[rows],
        terminated=terminated[rows],
        _first=first[rows],
        _episode=None if episode is None else episode[rows],
        dropped=dropped,
    )


def _parts(given: Labels | None) -> set[object]:
    labels = () if given is None or isinstance(given.values, range) else given.values
    return {part for label in labels for part in (label if isinstance(label, tuple) else [label])}


def _warn_of_crossings(cells: Cells, first: Flags) -> None:
    for column in cells.possible_episodes:
        codes = cells.table.distinct(column)[0]
        crossing = (codes[1:] != codes[:-1]) & ~first[1:]
        if crossing.any() and np.bincount(codes).max() > 1:  # else it only numbers the rows
            name = str(cells.header[column])
            return warn_caller(
                f"{cells.table.place(int(crossing.argmax()) + 1)} is taken for the next state of the row "
                f"above, but has another {name!r:.60}; pass columns={{'episode': {name!r:.60}}} if that "
                "says whose row it is, or else {'episode': None}"
            )


def _arrange(cells: Cells, ends: Flags, closing: Flags) -> tuple[Any, NDArray[np.int32] | None, Flags]:
    """Return the rows' order; and in that order, each one's episode and whether it begins a trajectory."""
    episode, step = cells.episodes(), cells.steps()
    order: Any = slice(None)
    first = np.zeros(len(ends), np.bool_)
    if episode is not None:
        first[1:] = episode[1:] != episode[:-1]
        late = episode[1:] < episode[:-1]
        if late.any() or (step is not None and ((step[1:] <= step[:-1]) & ~first[1:]).any()):
            order = np.lexsort([episode] if step is None else [step, episode])
            first[1:] = np.diff(episode[order]) != 0
            if step is not None and (twice := (np.diff(step[order]) == 0) & ~first[1:]).any():
                cells.refuse(order[twice.argmax() + 1], "step", "its episode already has this step")
        episode = first.cumsum(dtype=np.int32)
    elif step is not None:
        first[1:] = step[1:] <= step[:-1]
    first[0] = True
    closing = closing[order]
    first[1:] |= ends[order][:-1] & ~closing[1:]
    if episode is None:
        first[1:] |= closing[:-1]
    else:
        first[1:] |= (closing & ~first & np.roll(ends[order], 1))[:-1]
    return order, episode, first


def _close_episodes(
    cells: Cells, order: Any, first: Flags, closing: Flags, reward: NDArray[np.float64], terminated: Flags
) -> None:
    """Check the rows without an action. One that is marked as terminated marks the step that led to it."""
    rows = np.arange(len(closing))[order]
    wrong = closing[order] & (~np.roll(first, -1) | (np.abs(reward[order]) > 0))
    if wrong.any():
        rule = "only an episode's last row may lack an action, and then it has no reward"
        cells.refuse(rows[wrong.argmax()], "action", f"the action is blank, but {rule}")
    terminated[rows[np.flatnonzero((closing & terminated)[order] & ~first) - 1]] = True


def _number(
    cells: Cells, name: str, given: Labels | None, columns: list[tuple[Coded, Flags]]
) -> tuple[Labels, list[NDArray[np.int32]]]:
    """Number some columns' labels. Outside the rows that come with a column, an unknown label becomes -1."""
    names = cells.names(columns[0][0].role)
    if given is None:
        seen = set().union(*(coded.used(needed) for coded, needed in columns))
        _refuse_measurements(cells, name, seen, columns)
        if all(map(is_id, seen)):  # the states in which episodes end keep their ids too
            seen |= set(filter(is_id, columns[-1][0].used(~columns[-1][1])))
        labels = Labels.inferred(seen, names)
    else:
        labels = given
    numbered = []
    for coded, needed in columns:
        numbers = labels.numbers("" if label is None else label for label in coded.labels)
        own = np.array_equal(numbers, np.arange(len(numbers)))
        numbered.append(coded.codes.astype(np.int32) if own else numbers.take(coded.codes))
        if numbers.min() < 0 and (wrong := (numbered[-1] < 0) & needed).any():
            label = coded.labels[coded.codes[wrong.argmax()]]
            problem = f"{label!r:.60} is not among the {name}, which are {labels.describe()}"
            blank = "it is blank" + (", but the step is not terminal" if coded.role == "next_state" else "")
            cells.refuse(wrong.argmax(), coded.role, blank if label is None else problem)
    return labels, numbered


def _refuse_measurements(
    cells: Cells, name: str, seen: set[Label], columns: list[tuple[Coded, Flags]]
) -> None:
    """Among numbers, a fraction, a negative one or an n/a is more likely a mistake than a label."""
    if any(map(is_number, seen)) and all(is_number(x) or _NO_NUMBER.fullmatch(str(x)) for x in seen):
        odd = {label for label in seen if not is_id(label)}
    else:
        odd = {label for label in seen if isinstance(label, tuple) and float in map(type, label)}
    for coded, needed in columns if odd else []:
        if (wrong := coded.where(odd.__contains__) & needed).any():
            cells.refuse(
                wrong.argmax(),
                coded.role,
                f"{coded.labels[coded.codes[wrong.argmax()]]!r:.60} is not a whole number from 0; bin "
                f"measurements first, or if it is a label, list them all in {name}=",
            )
