"""A function of measurements as a policy, which takes records in the logs' own columns and labels."""

import reprlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray

from cfrl.arrays import Flags, Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.io.column_names import name_key
from cfrl.io.state import saved_array
from cfrl.policies.base import Actions, Policy, check_mask
from cfrl.policies.records import Records, as_records
from cfrl.problems.logs.cells import FLAG_WORDS, NO_MEASUREMENT
from cfrl.problems.logs.labels import Labels, as_number, as_part, match_columns
from cfrl.problems.logs.marks import MARKS_SHAPE, Marks
from cfrl.problems.logs.measured.function import Function
from cfrl.problems.logs.measured.inputs import Levels, States
from cfrl.problems.logs.measured.site import WHOLE


@dataclass(frozen=True, eq=False)
class MeasuredPolicy(Policy):
    """`marks` are those of the logs that it was learnt from, once it is final."""

    kind = "function of measurements"
    function: Function
    state_labels: Labels
    action_labels: Labels
    marks: Marks | None = None

    @property
    def params(self) -> Floats:  # type: ignore[override]
        """The weights of each action's value, in a row."""
        weights: Floats = self.function.weights[WHOLE].ravel()
        return weights

    @property
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        return Box(-np.inf, np.inf, (len(self.state_labels.all_columns),)), Discrete(len(self.action_labels))

    @cached_property
    def _levels(self) -> Levels:
        return Levels(self.state_labels)

    def choose(self, observations: NDArray[Any], masks: Flags) -> Actions:
        records = Records(list(observations.reshape(-1, observations.shape[-1]).T))
        actions = self.function.choose(self._states_of(records), masks.reshape(-1, masks.shape[-1]))
        return actions.reshape(observations.shape[:-1])

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        return self.act_on(observation, action_mask)

    def act_on(self, records: Any, action_mask: Any = None, default: Any = None) -> Any:
        labels = self.action_labels
        mask = None if action_mask is None else check_mask(action_mask, len(labels))
        given = as_records(records, self.state_labels.all_columns)
        actions = self.function.decide(self._states_of(given), mask=mask)
        return given.answer(actions, labels.values, default, ", ".join(labels.columns))

    def _states_of(self, records: Records) -> States:
        labels = self.state_labels
        cells = dict(zip(map(name_key, labels.all_columns), records.cells, strict=True))
        measurements = np.empty((len(records), len(labels.measurements)))
        for column, name in enumerate(labels.measurements):
            measurements[:, column] = _quantities(name, cells[name_key(name)])
        levels = np.empty((len(records), len(labels.columns)), np.int32)
        for column, name in enumerate(labels.columns):
            codes, values = _distinct(cells[name_key(name)])
            levels[:, column] = self._levels.number(column, list(map(as_part, values)))[codes]
        return States(measurements, levels)

    def numbered_like(self, states: Labels, actions: Labels) -> Function:
        """Return the function for other logs, whose states must have the same columns."""
        own = self.state_labels
        for kind, mine, theirs in (
            ("measurements", own.measurements, states.measurements),
            ("label columns", own.columns, states.columns),
        ):
            if sorted(map(name_key, mine)) != sorted(map(name_key, theirs)):
                raise ValueError(
                    f"policy is for states with the {kind} {reprlib.repr(list(mine))}, and those of the logs "
                    f"have {reprlib.repr(list(theirs))}; read them with the same columns= and measurements="
                )
        known = self.action_labels.arranged_like(actions)
        if (lacking := actions.numbers(known.values) < 0).any():
            raise ValueError(
                f"policy has the action {known.values[int(lacking.argmax())]!r:.60}, and the logs have only "
                f"{actions.describe()}; if nobody has taken it there, list it in actions="
            )
        columns = zip(match_columns(own.columns, states.columns), Levels(states).columns, strict=True)
        levels = [level for own, theirs in columns for level in self._levels.number(own, theirs.values)]
        return self.function.renumbered(
            match_columns(own.measurements, states.measurements),
            np.array(levels, np.int32),
            known.numbers(actions.values),
        )

    def stored(self) -> tuple[Any, Arrays]:
        labels = {"states": self.state_labels.to_json(), "actions": self.action_labels.to_json()}
        return labels, self.function.to_arrays() | ({} if self.marks is None else {"marks": self.marks})

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        states, actions = (Labels.from_json(name, entry[name]) for name in ("states", "actions"))
        if not states.measurements:
            raise ValueError("its states must have measurements")
        form = Function.fields(len(states.measurements), len(Levels(states)), len(actions))
        function = {name: saved_array(arrays, name, np.empty(shape, kind)) for name, kind, shape in form}
        marks = saved_array(arrays, "marks", np.empty(MARKS_SHAPE, np.bool_)) if "marks" in arrays else None
        return cls(Function.from_arrays(function), states, actions, marks)


def _distinct(cells: Any) -> tuple[NDArray[np.intp], list[object]]:
    """Return codes and the values that they stand for."""
    if len(cells) == 1:
        return np.zeros(1, np.intp), list(cells)
    import pandas as pd

    codes, values = pd.factorize(cells, use_na_sentinel=False)
    return codes, list(values)


def _quantities(name: str, cells: Any) -> Numbers:
    """Return a column of measurements, with NaN for a blank. Text is read as it is in a log."""
    if cells.dtype.kind in "biuf":
        numbers: Numbers = cells if isinstance(cells, np.ndarray) else cells.to_numpy(float, na_value=np.nan)
        return numbers
    codes, values = _distinct(cells)
    return np.array([_quantity(name, value) for value in values], np.float64)[codes]


def _quantity(name: str, cell: object) -> float:
    if isinstance(cell, int | float | np.number | np.bool_):
        return float(cell)
    part = as_number(as_part(cell))
    if isinstance(part, str):
        if not part or part.lower() in NO_MEASUREMENT:
            return np.nan
        if part in ("True", "False"):
            return float(FLAG_WORDS[part.lower()])
        raise ValueError(f"the measurement {name!r:.60} must be a number or a blank, got {cell!r:.60}")
    return float(part)
