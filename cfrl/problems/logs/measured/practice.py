"""A model of practice: its chances, where it explores, and the return that follows each action.

A smooth model of the chances blurs a strict rule, so that near the rule's thresholds both actions seem to
have been tried. Real exploration also shows where the model is sure. So an action counts as tried only down
to the chances at which it was really taken, and not at all if practice looks like a strict rule.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arrays import Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question
from cfrl.problems.logs.measured.features import FEATURES
from cfrl.problems.logs.measured.habits import find_habits
from cfrl.problems.logs.measured.moments import Moments
from cfrl.problems.logs.measured.site import MODELS, MeasuredSite, halves_of, support_fields
from cfrl.problems.logs.measured.support import NEVER, log_chances

# Of the rows in which an action was not the likeliest, so many, and this share, lie below its floor.
ROWS_BELOW_FLOOR, SHARE_BELOW_FLOOR = 2, 0.05
# Practice explores if this share of its actions is not the likeliest; or if a part of those were long shots.
MANY_UNUSUAL = 0.08
LONG_SHOT, MANY_LONG_SHOTS, FEWEST_LONG_SHOTS = 1 / 16, 0.15, 5

_CHANCES = 2.0 ** (np.arange(-20, -1) / 2)  # the floors that there may be, from 0.001 to 0.5


@dataclass(frozen=True, eq=False)
class AskUnusual(Question):
    """For each model and action: how often it was taken though another was likelier, by its chance."""

    name = "unusual choices"
    habits: Floats

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [("habits", "<f4", (MODELS, shape[2], FEATURES))]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("unusual", "<u4", (MODELS, shape[2], len(_CHANCES)))]

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        counts = np.zeros((MODELS, site.log.actions, len(_CHANCES)), np.int64)
        for model, habits in enumerate(self.habits):
            for number in halves_of(model):
                half = site.halves[number]
                logarithms = log_chances(habits @ site.features(number)[: len(half)].T)
                own = logarithms[half.action, np.arange(len(half))]
                unusual = own < logarithms.max(axis=0)
                bins = np.log(_CHANCES[1:]).searchsorted(own[unusual])
                np.add.at(counts[model], (half.action[unusual], bins), 1)
        return {"unusual": counts}


def _floors(unusual: Numbers, rows: float) -> Numbers:
    """Return the least chance at which each action counts as tried, from one model's unusual choices."""
    long_shots = unusual[:, _CHANCES < LONG_SHOT].sum()
    if unusual.sum() < MANY_UNUSUAL * rows and long_shots < max(
        MANY_LONG_SHOTS * unusual.sum(), FEWEST_LONG_SHOTS
    ):
        return np.full(len(unusual), float(NEVER))
    up_to = unusual.cumsum(axis=1)
    passed = up_to > np.maximum(ROWS_BELOW_FLOOR, SHARE_BELOW_FLOOR * up_to[:, -1:])
    floors: Numbers = np.where(passed.any(axis=1), _CHANCES[passed.argmax(axis=1)], _CHANCES[-1])
    return floors


@dataclass(frozen=True, eq=False)
class AskPractice(Question):
    """For each model and action, Σφ·(r + γV(s′) − V(s)), in `unit`. The sites keep the first three."""

    name = "practice"
    roots: Floats
    habits: Floats
    floors: Floats
    values: Floats
    unit: float

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [
            *support_fields(shape[2]),
            ("values", "<f4", (MODELS, FEATURES)),
            ("unit", "<f8", ()),
        ]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("residuals", "<f4", (MODELS, shape[2], FEATURES))]

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        site.keep_practice(self.roots, self.habits, self.floors)
        sums = np.zeros(self.habits.shape)
        for model, weights in enumerate(self.values):
            for number in halves_of(model):
                half, values = site.halves[number], site.features(number) @ weights
                errors = (
                    half.reward / self.unit + half.discount * values[half.following] - values[: len(half)]
                )
                sums[model] += site.sum_by_action(number, errors)
        return {"residuals": sums}


@dataclass(frozen=True, eq=False)
class Practice:
    """For each model: what `Support.at` takes, and the weights of a state's value and of each action's.

    Values are in the unit that they were asked in.
    """

    roots: Floats
    habits: Floats
    floors: Floats
    values: Floats
    action_values: Floats


def find_practice(notes: Notes, moments: list[Moments], linear: int, unit: float) -> Inquiry[Practice]:
    """Return the model of practice, and let the sites keep what they need of it."""

    def work(draft: Notes) -> Inquiry[Arrays]:
        habits = (yield from draft.stage("habits", lambda own: find_habits(own, moments, linear)))["habits"]
        unusual = (yield from draft.ask("unusual", AskUnusual(habits)))["unusual"].round()
        floors = np.array(list(map(_floors, unusual, (own.rows for own in moments))), np.float32)
        values = np.array([own.practice_value() for own in moments], np.float32)
        roots = np.array([own.roots() for own in moments])
        totals = yield AskPractice(roots, habits, floors, values, unit)
        action_values = [
            own.refit(np.broadcast_to(weights, residuals.shape), residuals)
            for own, weights, residuals in zip(moments, values, totals["residuals"], strict=True)
        ]
        return vars(Practice(roots, habits, floors, values, np.array(action_values, np.float32)))

    return Practice(**(yield from notes.stage("practice", work)))
