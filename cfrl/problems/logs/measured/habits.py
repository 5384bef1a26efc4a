"""The chance with which practice takes each action in a state.

The chances are a multinomial logistic regression on the features. It is fitted by L-BFGS, with one gradient
from the sites in each round.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arrays import Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question
from cfrl.problems.logs.measured.descent import Descent
from cfrl.problems.logs.measured.features import FEATURES
from cfrl.problems.logs.measured.moments import Moments
from cfrl.problems.logs.measured.site import MODELS, MeasuredSite, halves_of
from cfrl.problems.logs.measured.support import log_chances

STEPS = 18

WAVE_PENALTY = 0.03  # on the square of a wave's weight. The linear features are nearly free
LINEAR_PENALTY = 1e-4


@dataclass(frozen=True, eq=False)
class AskChoices(Question):
    """For each model: the log loss of the rows' actions under the weights `habits`, and its gradient."""

    name = "choices"
    habits: Floats

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [("habits", "<f4", (MODELS, shape[2], FEATURES))]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("loss", "<f8", (MODELS,)), ("gradient", "<f4", (MODELS, shape[2], FEATURES))]

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        loss, gradient = np.zeros(MODELS), np.zeros(self.habits.shape)
        for model, habits in enumerate(self.habits):
            for number in halves_of(model):
                half = site.halves[number]
                features, taken = site.features(number)[: len(half)], (half.action, np.arange(len(half)))
                logarithms = log_chances(habits @ features.T)
                errors = np.exp(logarithms)
                errors[taken] -= 1
                loss[model] -= logarithms[taken].sum(dtype=np.float64)
                gradient[model] += errors @ features
        return {"loss": loss, "gradient": gradient}


def penalties_of(linear: int) -> Numbers:
    """Return the penalty on the square of each feature's weight. So many features are `linear`."""
    return np.where(np.arange(FEATURES) < linear, LINEAR_PENALTY, WAVE_PENALTY)


def _first_weights(moments: Moments) -> Numbers:
    """Begin with each action's share of all the rows."""
    weights = np.zeros((len(moments.counts), FEATURES))
    weights[:, 0] = np.log((moments.counts + 0.01) / moments.rows)
    return weights


def _advanced(descent: Descent, loss: float, gradient: Numbers, moments: Moments, linear: int) -> Descent:
    """Take the sites' totals. The first guess at the curvature is each action's Gram matrix, Σ μₐφφᵀ."""
    penalty, weights = penalties_of(linear), descent.trial
    return descent.advance(
        loss + (penalty * weights**2).sum() / 2,
        gradient + penalty * weights,
        partial(np.einsum, "aij,aj->ai", moments.inverses),
    )


def find_habits(notes: Notes, moments: list[Moments], linear: int) -> Inquiry[Arrays]:
    """Return the "habits": the weights of each model's logits. So many features are `linear`."""
    if not notes.read("progress"):
        notes.write("progress", {"steps": 0})
        for model, own in enumerate(moments):
            notes.write(f"descent{model}", vars(Descent.start(_first_weights(own))))
    while True:
        steps = int(notes.read("progress")["steps"])
        descents = [Descent(**notes.read(f"descent{model}")) for model in range(MODELS)]  # type: ignore[arg-type]
        if steps == STEPS:
            return {"habits": np.array([descent.best for descent in descents], np.float32)}
        totals = yield AskChoices(np.array([descent.trial for descent in descents], np.float32))
        for model, (descent, own) in enumerate(zip(descents, moments, strict=True)):
            advanced = _advanced(descent, totals["loss"][model], totals["gradient"][model], own, linear)
            notes.write(f"descent{model}", vars(advanced))
        notes.write("progress", {"steps": steps + 1})
