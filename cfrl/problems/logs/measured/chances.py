"""Practice's chances, as exactly as a gain needs them.

Practice is often a strict rule, with some actions taken at random. The smooth model of `habits.py` blurs such
a rule's thresholds. There it takes the usual action for a long shot, and a gain that is weighed by its
chances is far too high. So the model is fitted again as a mixture:

    chance(a) = (softmax(logits)ₐ + oddsₐ) / (1 + Σ odds)

The odds account for the random actions, which leaves the logits free to become as steep as the rule. If
practice really is smooth, the odds go to 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question, Totals
from cfrl.problems.logs.measured.descent import Descent
from cfrl.problems.logs.measured.features import FEATURES
from cfrl.problems.logs.measured.groundwork import Groundwork
from cfrl.problems.logs.measured.habits import penalties_of
from cfrl.problems.logs.measured.moments import Moments
from cfrl.problems.logs.measured.site import HALVES, MeasuredSite
from cfrl.problems.logs.measured.support import log_chances

STEPS = 29
NO_ODDS = -30.0  # as a logarithm

_FIRST_ODDS = 0.1  # of all the actions together
_WIDEST = 30.0  # no logarithm of the odds, and no offset of a logit, goes beyond this
_STEEPEST = 8.0  # the logarithm of the largest factor on the logits
_LOWEST_LOGIT = -1000
_VARIANCE_OF_CHOICES, _VARIANCE_OF_ODDS = 1 / 9, 1 / 30  # of a row's gradient
_SITE_PENALTY = 0.5  # on the square of each number by which a site's model differs from that of all


class Mixture(NamedTuple):
    """The `logits` of a rule, (actions, rows), and the logarithm of each action's odds of being random."""

    logits: Numbers
    log_odds: Numbers

    def parts(self) -> tuple[Numbers, Numbers]:
        """Return each action's chance by the rule, (actions, rows), and at random, (actions, 1)."""
        odds = np.exp(self.log_odds)[:, None]
        return np.exp(log_chances(self.logits)) / (1 + odds.sum()), odds / (1 + odds.sum())

    def chances(self) -> Numbers:
        """Return each action's whole chance, (actions, rows)."""
        by_rule, at_random = self.parts()
        return by_rule + at_random

    def blur(self) -> Numbers:
        """Return each row's chance of an action that is neither random nor the rule's likeliest."""
        by_rule, _ = self.parts()
        blur: Numbers = by_rule.sum(axis=0) - by_rule.max(axis=0)
        return blur

    def loss(self, action: NDArray[np.int32]) -> tuple[float, Numbers, Numbers]:
        """Return the log loss of the rows' actions, and its gradients in the logits and in `log_odds`."""
        by_rule, at_random = self.parts()
        taken = (action, np.arange(len(action)))
        chance = by_rule[taken] + at_random[action, 0]
        followed = by_rule[taken] / chance  # how likely it is that the row came of the rule
        of_logits = by_rule * (followed / (1 - at_random.sum()))
        of_logits[taken] -= followed
        of_odds = len(action) * at_random[:, 0] - np.bincount(action, 1 - followed, len(at_random))
        return float(-np.log(chance).sum()), of_logits, of_odds

    def at_site(self, action: NDArray[np.int32]) -> "Mixture":
        """Return a site's own mixture, from this one of all the sites.

        The site may favour some actions, so it fits an offset for each. It may also explore more or less, and
        keep more or less strictly to the rule. It fits odds and a factor on the logits only if they pay by
        Akaike's criterion: at a small site, a random action would raise its own chance and count too little.
        """
        from scipy.optimize import minimize

        logits = np.maximum(log_chances(self.logits), _LOWEST_LOGIT, dtype=np.float64)
        actions = len(logits)
        # The factor is the sinh of the last number, so that it can grow fast and still pass through 0.
        start = np.concatenate([np.zeros(actions), self.log_odds, [np.arcsinh(1)]])

        def mixture(fit: Numbers) -> Mixture:
            return Mixture(np.sinh(fit[-1]) * logits + fit[:actions, None], fit[actions:-1])

        def loss(fit: Numbers) -> tuple[float, Numbers]:
            total, of_logits, of_odds = mixture(fit).loss(action)
            of_factor = np.cosh(fit[-1]) * np.vdot(of_logits, logits)
            gradient, change = np.concatenate([of_logits.sum(axis=1), of_odds, [of_factor]]), fit - start
            return total + _SITE_PENALTY * (change @ change) / 2, gradient + _SITE_PENALTY * change

        free = [(-_WIDEST, _WIDEST)] * (2 * actions) + [(-_STEEPEST, _STEEPEST)]
        offsets_only = free[:actions] + [(number, number) for number in start[actions:]]
        full, plain = (
            minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
            for bounds in (free, offsets_only)
        )
        return mixture(full.x if plain.fun - full.fun > actions + 1 else plain.x)


def mixture_fields(actions: int) -> Fields:
    """Return the form of each half's model: the weights of its rule's logits, and its `log_odds`."""
    return [("rules", "<f4", (len(HALVES), actions, FEATURES)), ("log_odds", "<f4", (len(HALVES), actions))]


@dataclass(frozen=True, eq=False)
class AskMixture(Question):
    """For each half: the log loss of its rows' actions under its mixture, and the gradients."""

    name = "mixture"
    rules: Floats
    log_odds: Floats

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return mixture_fields(shape[2])

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("loss", "<f8", (len(HALVES),)), *mixture_fields(shape[2])]

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        sums = {
            "loss": np.zeros(len(HALVES)),
            "rules": np.zeros(self.rules.shape),
            "log_odds": np.zeros(self.log_odds.shape),
        }
        for number, half in enumerate(site.halves):
            features = site.features(number)[: len(half)]
            logits = (self.rules[number] @ features.T).astype(np.float64)
            loss, of_logits, of_odds = Mixture(logits, self.log_odds[number].astype(float)).loss(half.action)
            sums["loss"][number], sums["log_odds"][number] = loss, of_odds
            sums["rules"][number] = of_logits.astype(np.float32) @ features
        return sums


class _Point(NamedTuple):
    """What is fitted. The rule is the weights times e to the `steepness`, which thus grows in few steps."""

    weights: Numbers
    log_odds: Numbers
    steepness: float

    @classmethod
    def of(cls, flat: Numbers) -> "_Point":
        actions = len(flat) // (FEATURES + 1)
        weights, log_odds, steepness = np.split(flat, [actions * FEATURES, len(flat) - 1])
        return cls(weights.reshape(actions, FEATURES), log_odds, float(steepness[0]))

    def flat(self) -> Numbers:
        return np.concatenate([self.weights.ravel(), self.log_odds, [self.steepness]])

    @property
    def factor(self) -> float:
        return float(np.exp(np.clip(self.steepness, -_STEEPEST, _STEEPEST)))


def _advanced(descent: Descent, half: int, totals: Totals, ground: Groundwork) -> Descent:
    point, penalty = _Point.of(descent.trial), penalties_of(ground.features.linear)
    of_weights = point.factor * totals["rules"][half]
    of_steepness = float(np.vdot(of_weights, point.weights)) + point.steepness
    gradient = _Point(of_weights + penalty * point.weights, totals["log_odds"][half], of_steepness)
    loss = totals["loss"][half] + ((penalty * point.weights**2).sum() + point.steepness**2) / 2
    return descent.advance(loss, gradient.flat(), partial(_guess, ground.moments[half]))


def _guess(moments: Moments, flat: Numbers) -> Numbers:
    """Divide by a first guess at the curvature: that of a regression on all rows, times a usual variance."""
    vector, rows = _Point.of(flat), _VARIANCE_OF_ODDS * moments.rows
    weights = vector.weights @ moments.joint_inverse / _VARIANCE_OF_CHOICES
    return _Point(weights, vector.log_odds / rows, vector.steepness / rows).flat()


def _as_arguments(points: list[Numbers]) -> Arrays:
    halves = [_Point.of(flat) for flat in points]
    return {
        "rules": np.array([point.factor * point.weights for point in halves], np.float32),
        "log_odds": np.array([point.log_odds.clip(-_WIDEST, _WIDEST) for point in halves], np.float32),
    }


def find_mixtures(notes: Notes, ground: Groundwork) -> Inquiry[Arrays]:
    """Return the `mixture_fields`, fitted from the smooth model on."""

    def work(draft: Notes) -> Inquiry[Arrays]:
        if not draft.read("progress"):
            draft.write("progress", {"steps": 0})
            for half in HALVES:
                habits = ground.practice.habits[half].astype(np.float64)
                log_odds = np.full(len(habits), np.log(_FIRST_ODDS / len(habits)))
                draft.write(f"descent{half}", vars(Descent.start(_Point(habits, log_odds, 0).flat())))
        while True:
            steps = int(draft.read("progress")["steps"])
            descents = [Descent(**draft.read(f"descent{half}")) for half in HALVES]  # type: ignore[arg-type]
            if steps == STEPS:
                return _as_arguments([descent.best for descent in descents])
            totals = yield AskMixture(**_as_arguments([descent.trial for descent in descents]))
            for half, descent in enumerate(descents):
                draft.write(f"descent{half}", vars(_advanced(descent, half, totals, ground)))
            draft.write("progress", {"steps": steps + 1})

    return notes.stage("mixtures", work)
