"""Judging any policy on logs with measurements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from cfrl.arrays import Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.io.column_names import name_key
from cfrl.problems.logs.candidate import Candidate, StateRecord, row_of
from cfrl.problems.logs.gain import Assessment, objection
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question, inquire
from cfrl.problems.logs.labels import Labels
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.measured import weighing
from cfrl.problems.logs.measured.conclusion import find_weighing
from cfrl.problems.logs.measured.function import Function
from cfrl.problems.logs.measured.groundwork import lay_groundwork
from cfrl.problems.logs.measured.policy import MeasuredPolicy
from cfrl.problems.logs.measured.site import WHOLE, MeasuredSite, shape_of
from cfrl.problems.logs.tabular.assessment import recognise

_SEED = 0  # of the features, where no run has one


@dataclass(frozen=True, eq=False)
class AskFunctionGain(weighing.AskWeighing):
    """The sums for a learnt function; if `cross_fitted`, for those of its halves."""

    name = "gain of a function"
    function: Arrays
    cross_fitted: bool

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*super().arguments(*shape), *Function.fields(*shape[:3]), ("cross_fitted", "u1", ())]

    def to_arrays(self) -> Arrays:
        own = {name: np.asarray(value) for name, value in vars(self).items() if name != "function"}
        return own | self.function

    @classmethod
    def from_arrays(cls, arguments: Mapping[str, Any]) -> "AskFunctionGain":
        own = {field.name: arguments[field.name][()] for field in fields(cls) if field.name != "function"}
        return cls(**own, function=Function.from_arrays(dict(arguments)).to_arrays())

    def chances(self, site: MeasuredSite, number: int) -> Numbers:
        half, function = site.halves[number], Function.from_arrays(self.function)
        actions = function.decide(
            half.states.take(slice(len(half))), 1 - number if self.cross_fitted else WHOLE
        )
        return weighing.as_chances(actions, site.log.actions)


@dataclass(frozen=True, eq=False)
class AskLabelsGain(weighing.AskWeighing):
    """The sums for a policy that goes by the labels alone."""

    name = "gain of a table"
    table: Floats

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*super().arguments(*shape), ("table", "<f4", (shape[3], shape[2]))]

    def chances(self, site: MeasuredSite, number: int) -> Numbers:
        return self.table[site.log.state[site.halves[number].rows]].T.astype(np.float64)


@dataclass(frozen=True, eq=False)
class _AskRuleGain(weighing.AskWeighing):
    """The same for a user's function of a record. No message can carry it."""

    name = "gain of a rule"
    of_log: Callable[[Log], Numbers]

    def chances(self, site: MeasuredSite, number: int) -> Numbers:
        return self.of_log(site.log)[site.halves[number].rows].T


class Judged:
    """A policy in any of the forms that users give, checked against the logs' labels."""

    def __init__(self, policy: Any, states: Labels, actions: Labels) -> None:
        self.function: Function | None = None
        self._marks = None
        self._question: Callable[..., Question]
        if isinstance(policy, MeasuredPolicy):
            self.function, self._marks = policy.numbered_like(states, actions), policy.marks
            self._question = partial(AskFunctionGain, function=self.function.to_arrays(), cross_fitted=False)
        elif callable(policy):
            self._question = partial(_AskRuleGain, of_log=_rule_chances(policy))
        else:
            self._question = partial(AskLabelsGain, table=_label_chances(policy, states, actions))

    def assess(self, notes: Notes, gamma: float, seed: int, taught: bool = False) -> Inquiry[Assessment]:
        """If the policy was learnt from these logs, assess it by its halves, or else mark the verdict.

        With `taught` it is known to have been. Otherwise its marks tell.
        """
        ground = yield from lay_groundwork(notes, gamma, seed)
        same, changed = (True, False) if taught else (yield from recognise(notes, self._marks))
        cross_fitted = same and not changed
        question = partial(self._question, cross_fitted=True) if cross_fitted else self._question
        weighed = yield from find_weighing(notes, ground, question, cross_fitted)
        found = weighed.assessment(objection(ground.survey.totals, gamma, cross_fitted))
        return found.as_flattered() if changed else found


def assess_measured(logs: Sequence[Log], policy: Any, gamma: float, taught: bool) -> Assessment:
    """Return what some logs in this process, which are in one numbering, say of a policy."""
    states, actions = logs[0]._state_labels, logs[0]._action_labels
    inquiry = Judged(policy, states, actions).assess(Notes(shape_of(states, actions)), gamma, _SEED, taught)
    return inquire(inquiry, [MeasuredSite(log, gamma) for log in logs])


def _label_chances(policy: Any, states: Labels, actions: Labels) -> Floats:
    if not states.columns and not isinstance(policy, Mapping):
        raise TypeError(
            "these logs' states are measurements, so policy must be a result that was learnt from such logs, "
            "its file, a function of a record, or a dict of each action's probability"
        )
    chances = Candidate.of(policy, states, actions).chances
    if chances[:, -1].any():
        raise ValueError(f"policy takes an action that is not among the logs', {actions.describe()}")
    return chances[:, :-1].astype(np.float32)


def _rule_chances(rule: Callable[[Any], Any]) -> Callable[[Log], Numbers]:
    """Return what calls the rule once for each of a log's rows, and gives the chances as (rows, actions)."""
    found: dict[Log, Numbers] = {}

    def of_log(log: Log) -> Numbers:
        if log not in found:
            rows = [row_of("policy", rule(record), log._action_labels)[:-1] for record in _records(log)]
            found[log] = np.array(rows)
        return found[log]

    return of_log


def _records(log: Log) -> list[Any]:
    """Return each row's state as a function is given it: its only cell, or a `StateRecord`."""
    assert log.measurements is not None
    labels = log._state_labels
    cells = labels.columns_of(log.state) | dict(zip(labels.measurements, log.measurements.T, strict=True))
    by_key = {name_key(name): column.tolist() for name, column in cells.items()}
    columns = [by_key[name_key(name)] for name in labels.all_columns]
    if len(columns) == 1:
        return list(columns[0])
    return [StateRecord.of(cells, labels.all_columns) for cells in zip(*columns, strict=True)]
