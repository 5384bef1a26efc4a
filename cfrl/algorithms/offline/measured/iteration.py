"""Cautious fitted Q iteration, from the values of practice.

In each round the sites regress y = r + γ·maxₐ cautious(s′, a) on the features, where

    cautious(s, a) = φ(s)·wₐ − caution · (noise · uncertainty(s, a) + spread · leverage(s, a))

`noise` is the standard deviation of the regression's residuals, and `spread` that of y. The maximum is over
the actions that practice has tried near s′. Each site first takes its own level out of its residuals, so that
the level is not credited to the actions that the site prefers.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arrays import Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question, Totals
from cfrl.problems.logs.measured.features import FEATURES
from cfrl.problems.logs.measured.groundwork import Groundwork
from cfrl.problems.logs.measured.moments import Moments
from cfrl.problems.logs.measured.site import MODELS, MeasuredSite, halves_of, value_fields

SWEEPS = 29
LEVEL_ROWS = 10  # a site with so many rows has half of its level taken out


@dataclass(frozen=True, eq=False)
class AskSweep(Question):
    """For each model: Σφ·e by action, with e the residual less the site's level; and Σe², Σy, Σy² and Σlevel.

    `penalties` are the caution times the noise and the spread. Values are in `unit`, and lie within `bounds`.
    """

    name = "sweep"
    weights: Floats
    penalties: Floats
    bounds: Numbers
    unit: float

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [
            *value_fields(shape[2]),
            ("bounds", "<f8", (2,)),
            ("unit", "<f8", ()),
        ]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("residuals", "<f4", (MODELS, shape[2], FEATURES)), ("sums", "<f8", (MODELS, 4))]

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        residuals, sums = np.zeros(self.weights.shape), np.zeros((MODELS, 4))
        for model in range(MODELS):
            backups = {number: self._backup(site, number, model) for number in halves_of(model)}
            targets, errors = map(np.concatenate, zip(*backups.values(), strict=True))
            level = errors.sum() / (len(errors) + LEVEL_ROWS)
            for number, (_, own) in backups.items():
                residuals[model] += site.sum_by_action(number, own - level)
            errors -= level
            sums[model] = errors @ errors, targets.sum(), targets @ targets, level * len(errors)
        return {"residuals": residuals, "sums": sums}

    def _backup(self, site: MeasuredSite, number: int, model: int) -> tuple[Numbers, Numbers]:
        """Return the targets of one half's rows, and by how much they exceed the fitted values."""
        half, fitted = site.halves[number], self.weights[model] @ site.features(number).T
        values = site.support(number, model).cautious(fitted, self.penalties[model]).max(axis=0)
        targets = half.reward / self.unit + half.discount * values[half.following].clip(*self.bounds)
        return targets, targets - fitted[half.action, np.arange(len(half))]


def iterate(notes: Notes, ground: Groundwork, caution: float) -> Inquiry[Arrays]:
    """Return each model's "weights" and "penalties". The notes' group "values" has those so far."""
    if not notes.read("values"):
        start = {"weights": ground.practice.action_values, "penalties": np.zeros((MODELS, 2), np.float32)}
        notes.write("values", start | {"sweeps": 0})
    bounds = np.array(ground.value_range) / ground.unit
    while True:
        values = notes.read("values")
        sweeps = int(values.pop("sweeps"))
        if sweeps >= SWEEPS:
            return values
        totals = yield AskSweep(values["weights"], values["penalties"], bounds, ground.unit)
        weights, penalties = _refit(values["weights"], totals, ground.moments)
        notes.write("values", {"weights": weights, "penalties": caution * penalties, "sweeps": sweeps + 1})


def _refit(weights: Floats, totals: Totals, moments: list[Moments]) -> tuple[Floats, Floats]:
    """Return each model's next weights, and its noise and spread."""
    refitted, variances = np.empty_like(weights), np.empty((MODELS, 2), np.float32)
    for model, own in enumerate(moments):
        squared_error, target, squared_target, level = totals["sums"][model] / own.rows
        start = weights[model] + level * (np.arange(FEATURES) == 0)  # the sites' mean level is the function's
        residuals = totals["residuals"][model]
        refitted[model] = own.refit(start, residuals)
        change = refitted[model] - start
        explained = np.vdot(change, 2 * residuals - np.einsum("aij,aj->ai", own.gram, change)) / own.rows
        variances[model] = squared_error - explained, squared_target - target**2
    return refitted, np.sqrt(variances.clip(0))
