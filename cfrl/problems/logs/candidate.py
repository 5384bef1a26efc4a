"""A policy that logs are to judge, in any of the forms that users give, and in the logs' own numbering."""

import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import suggestion
from cfrl.arrays import Numbers
from cfrl.errors import warn_caller
from cfrl.policies.base import Policy
from cfrl.policies.table import TablePolicy
from cfrl.problems.logs.labels import Label, Labels, as_label
from cfrl.problems.logs.marks import Marks
from cfrl.problems.logs.policy import LabelledPolicy
from cfrl.problems.logs.policy_table import read_policy_table
from cfrl.problems.mdp.outcomes import SUM_TOLERANCE
from cfrl.problems.policies import action_probabilities

UNKNOWN_COUNT = -1


@dataclass(frozen=True, eq=False)
class Candidate:
    """A policy's probabilities, and what is known of the logs that it was learnt from.

    Attributes
    ----------
    chances : (S, A + 1) array
        The last column is for actions that the logs do not know. A row of zeros leaves its state to practice.
    halves : (2, S, A + 1) array, or None
        The same for the policies of the two halves of its own logs.
    marks : array, or None
        By which its own logs are known.
    counts : (S,) array, or None
        The rows that its own logs have of each state with its action, or `UNKNOWN_COUNT`.
    """

    chances: Numbers
    halves: Numbers | None = None
    marks: Marks | None = None
    counts: Numbers | None = None

    @classmethod
    def of(cls, policy: Any, states: Labels, actions: Labels) -> Self:
        """Check a result's policy, a table or its file, a dict, a function or an array."""
        pandas = sys.modules.get("pandas")
        if isinstance(policy, LabelledPolicy):
            return cls._of_learnt(policy, states, actions)
        if isinstance(policy, Path) or (pandas and isinstance(policy, pandas.DataFrame)):
            return cls._of_table(policy, states, actions)
        if pandas and isinstance(policy, pandas.Series):
            policy = policy.to_dict()
        if isinstance(policy, Mapping):
            return cls(_from_dict(policy, states, actions))
        if callable(policy):
            return cls(_from_function(policy, states, actions))
        if isinstance(policy, TablePolicy):
            policy = policy.actions
        if policy is None or isinstance(policy, Policy):
            kind = "None" if policy is None else "one for measurements, and these logs have none"
            raise TypeError(f"policy must be a result, a file, a dict, a function or an array, got {kind}")
        return cls(_from_array(np.asarray(policy), states, actions))

    @classmethod
    def _of_learnt(cls, policy: LabelledPolicy, states: Labels, actions: Labels) -> Self:
        rows = policy.state_labels.arranged_like(states).numbers(states.values)
        if rows.max() < 0:
            raise _no_common_state(policy.state_labels.describe(), states)
        columns = actions.numbers(policy.action_labels.arranged_like(actions).values)

        def chances_of(decisions: NDArray[Any]) -> Numbers:
            chosen = np.where(rows < 0, -1, decisions[rows])
            chances = np.zeros((len(states), len(actions) + 1))
            chances[np.arange(len(states)), columns[chosen]] = chosen >= 0
            return chances

        halves = None if policy.halves is None else np.array([chances_of(half) for half in policy.halves])
        if policy.holds_chances:
            chances = np.zeros((len(states), len(actions) + 1))
            np.add.at(chances.T, columns, (policy.params.clip(0)[rows] * (rows >= 0)[:, None]).T)
            return cls(chances, halves, policy.learnt_from)
        behind = policy.counts[np.arange(len(policy.counts)), policy.actions]
        counts = np.where((rows < 0) | (behind[rows] == 0), UNKNOWN_COUNT, behind[rows])
        return cls(chances_of(policy.decisions), halves, policy.learnt_from, counts)

    @classmethod
    def _of_table(cls, source: Any, states: Labels, actions: Labels) -> Self:
        rows, marks = read_policy_table(source, states, actions)
        chances = _from_choices([(row.place, row.state, row.action) for row in rows], states, actions)
        counts = np.full(len(states), float(UNKNOWN_COUNT))
        for number, row in zip(states.numbers(row.state for row in rows), rows, strict=True):
            if number >= 0 and isinstance(row.behind, int) and 0 < row.behind < 2**53:
                counts[number] = row.behind
        return cls(chances, marks=marks, counts=counts)


class StateRecord(tuple[Any, ...]):
    """A state of several columns, as a function is given it: a tuple that also answers to their names."""

    _columns: Sequence[str] = ()

    @classmethod
    def of(cls, cells: Sequence[Any], columns: Sequence[str]) -> Self:
        """Return the record of these cells."""
        record = cls(cells)
        record._columns = columns
        return record

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return dict(zip(self._columns, self, strict=True))[key]
        return super().__getitem__(key)


def _from_function(function: Callable[[Any], Any], states: Labels, actions: Labels) -> Numbers:
    choices = []
    for state in states.values:
        given = StateRecord.of(state, states.columns) if isinstance(state, tuple) else state
        try:
            choices.append(("policy", state, function(given)))
        except LookupError:
            # Ids and combinations of labels may not occur at all, so a function need not know them.
            if states.seen is None or state in states.seen:
                raise
    return _from_choices(choices, states, actions)


def _from_dict(policy: Mapping[Any, Any], states: Labels, actions: Labels) -> Numbers:
    keys = list(map(as_label, policy))
    are_chances = all(isinstance(value, float) and 0 <= value <= 1 for value in policy.values())
    are_decisions = are_chances and actions.numbers(map(as_label, policy.values())).min(initial=0) >= 0
    if keys and are_chances and (states.numbers(keys).max(initial=-1) < 0 or not are_decisions):
        return np.tile(row_of("policy", policy, actions), (len(states), 1))
    choices = [("policy", key, choice) for key, choice in zip(keys, policy.values(), strict=True)]
    return _from_choices(choices, states, actions)


def _from_choices(choices: Sequence[tuple[str, Label, Any]], states: Labels, actions: Labels) -> Numbers:
    """Return the chances for some places' states and choices. Any other state is left to practice."""
    rows = states.numbers(state for _, state, _ in choices)
    if rows.max(initial=-1) < 0:
        raise _no_common_state(f"{[state for _, state, _ in choices[:4]]!r:.200}", states)
    chances, listed = np.zeros((len(states), len(actions) + 1)), np.zeros(len(states), np.bool_)
    for row, (place, state, choice) in zip(rows, choices, strict=True):
        if row < 0:
            continue
        own = row_of(f"{place}, in the state {state!r:.60},", choice, actions)
        if listed[row] and (own != chances[row]).any():
            raise ValueError(f"{place} gives the state {state!r:.60} a second, different action")
        chances[row], listed[row] = own, True
    if rows.min() < 0 and not listed[states.numbers(states.occurring)].all():
        place, state, _ = choices[int(rows.argmin())]
        warn_caller(
            f"{place} has the state {state!r:.60}, which the logs lack, and leaves some of theirs to "
            "practice; if it is misspelt, put it right"
        )
    return chances


def row_of(place: str, choice: Any, actions: Labels) -> Numbers:
    """Return one state's chances, given None, an action, or probabilities as a dict or a list."""
    row = np.zeros(len(actions) + 1)
    if choice is None:
        return row
    is_listed = isinstance(choice, list | tuple | np.ndarray) and len(actions.columns) == 1
    if is_listed and np.shape(choice) == (len(actions),):
        choice = dict(zip(actions.values, choice, strict=True))
    weights = choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)]
    for action, chance in weights:
        if not isinstance(chance, numbers.Real) or not 0 <= float(chance) <= 1:
            raise ValueError(f"{place} gives {action!r:.60} the probability {chance!r:.60}")
        row[_action_number(place, as_label(action), actions)] += float(chance)
    if abs(row.sum() - 1) > SUM_TOLERANCE:
        raise ValueError(f"{place} has probabilities that sum to {row.sum():.7g}, and not to 1")
    chances: Numbers = row / row.sum()
    return chances


def _action_number(place: str, action: Label, actions: Labels) -> int:
    (number,) = actions.numbers([action])
    if number < 0:
        hint = suggestion(str(action), [str(label) for label in actions.values[:1000]])
        raise ValueError(
            f"{place} takes the action {action!r:.60}, and the logs have only {actions.describe()}"
            + (hint or "; if nobody has taken it yet, list it in actions=")
        )
    return int(number)


def _from_array(given: NDArray[Any], states: Labels, actions: Labels) -> Numbers:
    shape = [len(states), len(actions)]
    # Ids that were not given may go on beyond the highest in the logs.
    if states.open_ended and given.ndim:
        shape[0] = max(shape[0], len(given))
    if actions.open_ended and given.size and given.dtype.kind in "iuf":
        highest = int(given.clip(0, 2**16).max(initial=0, where=given >= 0))
        shape[1] = max(shape[1], given.shape[1] if given.ndim == 2 else highest + 1)
    wide = action_probabilities(given, np.ones(shape, np.bool_))[: len(states)]
    return np.column_stack([wide[:, : len(actions)], wide[:, len(actions) :].sum(axis=1)])


def _no_common_state(own: str, states: Labels) -> ValueError:
    return ValueError(
        f"policy is for the states {own}, and the logs have none of them: theirs are {states.describe()}"
    )
