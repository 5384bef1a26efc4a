"""A table from logs, which acts in the logs' own labels and leaves the rest to practice."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_flag
from cfrl.arrays import Flags
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import check_mask, greedy
from cfrl.policies.records import LEFT_TO_PRACTICE, Records, as_records
from cfrl.policies.table import TablePolicy, stored_table
from cfrl.problems.logs.gain import FEW, hide_few
from cfrl.problems.logs.labels import Labels, as_label
from cfrl.problems.logs.marks import MARKS_SHAPE, Marks


@dataclass(frozen=True, eq=False)
class LabelledPolicy(TablePolicy):
    """The labels are those of the table's rows and columns.

    Attributes
    ----------
    counts : (S, A) array
        Each pair's rows in the logs.
    acted : (S,) bool array
        The states in which somebody acted.
    halves : (2, S) int array, or None
        The actions that each half of the episodes gives, with `LEFT_TO_PRACTICE`. They let a site judge the
        policy on the log that it was learnt from.
    marks : array, or None
        By which those logs are known.
    holds_chances : bool
        Whether `params` holds the actions' probabilities, as after a run that has only judged a policy.
    """

    kind = "labelled table"
    state_labels: Labels
    action_labels: Labels
    counts: NDArray[np.float64]
    acted: Flags
    halves: NDArray[np.int64] | None = None
    marks: Marks | None = None
    holds_chances: bool = False

    @cached_property
    def decisions(self) -> NDArray[np.intp]:
        """The action in each state, or `LEFT_TO_PRACTICE`."""
        return np.where(self.acted, self.actions, LEFT_TO_PRACTICE)

    @property
    def learnt_from(self) -> Marks | None:
        """The marks of its logs, in which no place is set if they left none; None if it was not learnt."""
        if self.marks is None and not self.holds_chances:
            return np.zeros(MARKS_SHAPE, np.bool_)
        return self.marks

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        return self.act_on(observation, action_mask)

    def act_on(self, records: Any, action_mask: Any = None, default: Any = None) -> Any:
        given = as_records(records, self.state_labels.columns)
        decisions = self.decisions if action_mask is None else self._allowed_by(action_mask)
        actions = np.append(decisions, LEFT_TO_PRACTICE)[state_numbers(given, self.state_labels)]
        return given.answer(
            actions, self.action_labels.values, default, ", ".join(self.action_labels.columns)
        )

    def _allowed_by(self, action_mask: Any) -> NDArray[np.int64]:
        """Return each state's best action of those that are allowed and that the logs hold."""
        allowed = self._tried() & check_mask(action_mask, len(self.action_labels))
        return np.where(allowed.any(axis=1), greedy(self.params, allowed), LEFT_TO_PRACTICE)

    def _tried(self) -> Flags:
        tried: Flags = (self.counts > 0) | (self.decisions[:, None] == np.arange(len(self.action_labels)))
        return tried

    def numbered_like(self, feasible: Flags) -> TablePolicy:
        """Return the table for an environment whose states and actions the logs name by their numbers.

        A state that the logs lack takes their most common action.
        """
        states, actions = feasible.shape
        rows, columns = self.state_labels.numbers(range(states)), self.action_labels.numbers(range(actions))
        if rows.max() < 0 or columns.max() < 0:
            if self.params.shape == feasible.shape:
                return self
            raise ValueError(
                f"policy is for the states {self.state_labels.describe()} and the actions "
                f"{self.action_labels.describe()}, but env has {states:,} and {actions:,}, numbered from 0"
            )
        for name, known, used in (
            ("states", rows, self.acted),
            ("actions", columns, self.counts.any(axis=0)),
        ):
            if np.setdiff1d(np.flatnonzero(used), known).size:
                raise ValueError(f"policy has {name} that env lacks, which has {len(known):,}")
        lowest = np.finfo(np.float32).min
        table = np.vstack([self.params.clip(lowest), self.counts.sum(axis=0)]).astype(np.float32)
        table = np.pad(table, [(0, 0), (0, 1)], constant_values=lowest)[rows][:, columns]
        return TablePolicy(np.where(feasible, table, np.float32(-np.inf)))

    def for_members(self) -> Self:
        """Hide the counts below `FEW`, and the values of those pairs. Every state keeps its action.

        In place of a hidden value stands one that follows from those that are shown.
        """
        hidden = replace(self, counts=hide_few(self.counts))
        if self.holds_chances:
            return hidden
        feasible = self.params > -np.inf
        shown = feasible & (self.counts >= FEW)
        least = self.params[shown].min() if shown.any() else np.float32(0)
        params = np.where(shown | ~feasible, self.params, _next_to(least, -1))
        (thin,) = np.nonzero(~shown[np.arange(len(shown)), self.actions])
        params[thin, self.actions[thin]] = _next_to(params[thin].max(axis=1), +1)
        return replace(hidden, params=params)

    def stored(self) -> tuple[Any, Arrays]:
        labels = {"states": self.state_labels.to_json(), "actions": self.action_labels.to_json()}
        arrays: Arrays = {"q": self.params, "counts": self.counts, "acted": self.acted}
        optional = {"halves": self.halves, "marks": self.marks}
        entry = labels | {"holds_chances": self.holds_chances}
        return entry, arrays | {name: array for name, array in optional.items() if array is not None}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        q = stored_table(arrays, "q", np.dtype(np.float32))
        halves = marks = None
        if "halves" in arrays:
            halves = saved_array(arrays, "halves", np.zeros((2, len(q)), np.int64))
            if halves.min() < LEFT_TO_PRACTICE or halves.max() >= q.shape[1]:
                raise ValueError("halves holds an action that the table lacks")
        if "marks" in arrays:
            marks = saved_array(arrays, "marks", np.zeros(MARKS_SHAPE, np.bool_))
        counts = saved_array(arrays, "counts", np.zeros(q.shape))
        acted = saved_array(arrays, "acted", np.zeros(len(q), np.bool_))
        holds_chances = check_flag("holds_chances", entry["holds_chances"])
        return cls(q, *stored_labels(entry, arrays), counts, acted, halves, marks, holds_chances)


def _next_to(values: Any, direction: int) -> Any:
    """Return the next float32 numbers above or below, but none so near 0 that a processor may flush it."""
    step = np.maximum(np.abs(np.spacing(values)), np.finfo(np.float32).tiny)
    return (values + direction * step).astype(np.float32)


def state_numbers(records: Records, labels: Labels) -> NDArray[np.int32]:
    """Return each record's state, or -1. Only the distinct records are looked up."""
    if records.index is None:
        return labels.numbers([as_label([column[0] for column in records.cells])])
    import pandas as pd

    kinds, columns = np.zeros(len(records), np.int64), []
    for cells in records.cells:
        codes, values = pd.factorize(cells, use_na_sentinel=False)
        columns.append((codes, np.asarray(values, object)))
        kinds = pd.factorize(kinds * len(values) + codes)[0] if len(columns) > 1 else codes
    examples = np.zeros(kinds.max(initial=-1) + 1, np.intp)  # a row of each kind
    examples[kinds] = np.arange(len(kinds))
    distinct = zip(*(values[codes[examples]] for codes, values in columns), strict=True)
    numbers: NDArray[np.int32] = labels.numbers(map(as_label, distinct))[kinds]
    return numbers


def stored_labels(entry: Any, arrays: Arrays) -> tuple[Labels, Labels]:
    """Return the labels of the states and the actions in a file's entry, which must fit its table."""
    states, actions = (Labels.from_json(name, entry[name]) for name in ("states", "actions"))
    if (len(states), len(actions)) != arrays["q"].shape:
        raise ValueError("its labels do not fit its table")
    return states, actions
