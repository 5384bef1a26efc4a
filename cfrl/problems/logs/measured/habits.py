"""The chance with which practice takes each action in a state.

The chances are a multinomial logistic regression on the features. It is fitted by L-BFGS, with one gradient
from the sites in each round.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arrays import Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question
from cfrl.problems.logs.measured.features import FEATURES
from cfrl.problems.logs.measured.moments import Moments
from cfrl.problems.logs.measured.site import MODELS, MeasuredSite, halves_of
from cfrl.problems.logs.measured.support import log_chances

STEPS = 18

WAVE_PENALTY = 0.03  # on the square of a wave's weight. The linear features are nearly free
LINEAR_PENALTY = 1e-4
_MEMORY = 10  # steps, from which L-BFGS takes the curvature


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


@dataclass(frozen=True, eq=False)
class Descent:
    """L-BFGS between two rounds: the best weights so far, and the `trial` that is to be asked about.

    `moves` and `changes` are the last steps of the weights and of the gradient, (steps, actions, FEATURES).
    """

    best: Numbers
    loss: float
    gradient: Numbers
    moves: Numbers
    changes: Numbers
    trial: Numbers

    @classmethod
    def start(cls, moments: Moments) -> Self:
        """Begin with each action's share of all the rows."""
        weights = np.zeros((len(moments.counts), FEATURES))
        weights[:, 0] = np.log((moments.counts + 0.01) / moments.rows)
        none = np.zeros((0, *weights.shape))
        return cls(weights, float(np.finfo(np.float64).max), np.zeros_like(weights), none, none, weights)

    def advance(self, loss: float, gradient: Numbers, moments: Moments, linear: int) -> "Descent":
        """Take the sites' totals at `trial`. After a step that went too far, try a third of it."""
        penalty = np.where(np.arange(FEATURES) < linear, LINEAR_PENALTY, WAVE_PENALTY)
        loss, gradient = loss + (penalty * self.trial**2).sum() / 2, gradient + penalty * self.trial
        move, change = self.trial - self.best, gradient - self.gradient
        if loss > self.loss:
            return Descent(
                self.best, self.loss, self.gradient, self.moves, self.changes, self.best + move / 3
            )
        moves, changes = self.moves, self.changes
        if np.vdot(move, change) > 1e-9:
            moves, changes = np.vstack([moves, [move]])[-_MEMORY:], np.vstack([changes, [change]])[-_MEMORY:]
        trial = self.trial - _newton_step(gradient, moves, changes, moments.inverses)
        return Descent(self.trial, loss, gradient, moves, changes, trial)


def _newton_step(gradient: Numbers, moves: Numbers, changes: Numbers, inverses: Numbers) -> Numbers:
    """The two loops of L-BFGS. Its first guess at the curvature is each action's Gram matrix, Σ μₐφφᵀ."""

    def guess(vector: Numbers) -> Numbers:
        scaled: Numbers = np.einsum("aij,aj->ai", inverses, vector)
        return scaled

    step, shares = gradient.copy(), []
    for move, change in zip(moves[::-1], changes[::-1], strict=True):
        shares.append(np.vdot(move, step) / np.vdot(move, change))
        step -= shares[-1] * change
    step = guess(step)
    if len(moves):
        step *= np.vdot(moves[-1], changes[-1]) / np.vdot(changes[-1], guess(changes[-1]))
    for move, change, share in zip(moves, changes, shares[::-1], strict=True):
        step += (share - np.vdot(change, step) / np.vdot(move, change)) * move
    return step


def find_habits(notes: Notes, moments: list[Moments], linear: int) -> Inquiry[Arrays]:
    """Return the "habits": the weights of each model's logits. So many features are `linear`."""
    if not notes.read("progress"):
        notes.write("progress", {"steps": 0})
        for model, own in enumerate(moments):
            notes.write(f"descent{model}", vars(Descent.start(own)))
    while True:
        steps = int(notes.read("progress")["steps"])
        descents = [Descent(**notes.read(f"descent{model}")) for model in range(MODELS)]  # type: ignore[arg-type]
        if steps == STEPS:
            return {"habits": np.array([descent.best for descent in descents], np.float32)}
        totals = yield AskChoices(np.array([descent.trial for descent in descents], np.float32))
        for model, (descent, own) in enumerate(zip(descents, moments, strict=True)):
            advanced = descent.advance(totals["loss"][model], totals["gradient"][model], own, linear)
            notes.write(f"descent{model}", vars(advanced))
        notes.write("progress", {"steps": steps + 1})
