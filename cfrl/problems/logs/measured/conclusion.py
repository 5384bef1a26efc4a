"""From the sums of `weighing.py` to a policy's value, and the verdict on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cfrl.arrays import Numbers
from cfrl.problems.logs.gain import UNDECIDED, Assessment, Estimate, Gain, Verdict
from cfrl.problems.logs.inquiry import Inquiry, Notes, Question, Totals
from cfrl.problems.logs.measured.chances import find_mixtures
from cfrl.problems.logs.measured.groundwork import Groundwork
from cfrl.problems.logs.measured.weighing import RETURN_EDGES, Term

LOW_LIMIT = 5  # on W
MOSTLY_FOLLOWED = 0.5  # of the episodes, discounted
SURPRISE = 1.5  # rows with an outcome that the logs never had, in the standard error: 3 in the interval
FAILED_CHECK = 3.5  # standard errors
LEAST_MISFIT = 0.1  # of the weight of the policy's steps
LEAST_WITHIN_SITES = 0.02  # of the variety in the pooled choices
BLUR_LEFT = 1.5  # see `Weighing._error_from_blur`
DOUBTFUL_TO_SURE = (1.5, 3)  # standard errors of a misfit
SHARE_FOUND = 0.2  # of the bias, by `shared_error`. It was a third to a fifth for rules on 4 to 12 columns
WORSE_STILL = 0.5  # of the range of the logs' returns


@dataclass(frozen=True, eq=False)
class Weighing:
    """The totals of `AskWeighing`, with values in `unit`. No return can lie outside `value_range`."""

    totals: Totals
    unit: float
    value_range: tuple[float, float]
    cross_fitted: bool

    @property
    def explores(self) -> bool:
        """Whether practice varies its actions within the sites, and not only from one site to the next."""
        own, pooled = (self.totals[name].sum() for name in ("own_variety", "pooled_variety"))
        return bool(own >= LEAST_WITHIN_SITES * pooled)

    @property
    def coverage(self) -> float:
        """The share of the episodes, discounted, through which the policy could be followed to the end."""
        # Where the weights die out, the few episodes that are left say little of how many were lost.
        return float(
            np.clip(min(1 - self._mean({Term.LOST: 1}).value, self._mean({Term.FINISHED: 1}).value), 0, 1)
        )

    @property
    def loses(self) -> bool:
        """Whether the gain's interval lies below 0, if the `error_of_chances` is taken to flatter it.

        It mostly does flatter a policy that was learnt on the same features. But where most of the episodes
        are lost, it tells nothing of the rest of them.
        """
        error = self.error_of_chances if self.coverage >= MOSTLY_FOLLOWED else 0
        return self._bounded(of_gain=True).interval[1] < 2 * error

    def assessment(self, objection: str) -> Assessment:
        """Return the value and the verdict. `objection` is the survey's reason against any gain."""
        value, gain = self._bounded(of_gain=False), self._bounded(of_gain=True)
        if reason := objection or self._objection():
            verdict = Verdict(reason=reason)
        else:
            practice = value.value - gain.value
            verdict = Verdict(Gain(gain.value, gain.interval, practice, gain.episodes, self.cross_fitted))
        middle, low, high = np.clip([value.value, *value.interval], *self.value_range).tolist()
        thin = ""
        if self.coverage < MOSTLY_FOLLOWED:
            thin = f"only {self.coverage:.0%} of its episodes, discounted, can be followed through them"
        return Assessment(
            middle, (low, high), verdict, value.episodes, self.coverage, thin, self.cross_fitted
        )

    def _objection(self) -> str:
        if not self.explores:
            return "each site keeps to its own actions, whose effects cannot be told from the site's own"
        if self.totals["decided"].sum() < 0.5:
            return UNDECIDED
        misfit = self._mean({Term.MISFIT: 1})
        steps = self.totals["steps"].sum() / self.totals["totals"][:, Term.TRAJECTORIES].sum()
        if abs(misfit.value) > max(FAILED_CHECK * math.sqrt(misfit.variance), LEAST_MISFIT * steps):
            return (
                "practice's chances do not fit the actions that it took; add to the state what it goes by, "
                "or record its true chances in a column 'propensity'"
            )
        return ""

    def _bounded(self, of_gain: bool) -> Estimate:
        """Return the gain or the value, with room for the rest of the episodes and an outcome never seen."""
        least, most = self._returns_seen()
        width = most - least or max(abs(most), self.unit)
        worst = max(least - WORSE_STILL * width, self.value_range[0])
        best = min(most + WORSE_STILL * width, self.value_range[1])
        weight = max(self.totals["squared_weight"].sum() / max(self.totals["weight"].sum(), 1e-9), 1)
        surprise = (SURPRISE * weight * width / self.totals["episodes"].sum()) ** 2
        factors: dict[Term, float] = {Term.GAIN: self.unit, Term.RETURN: 0 if of_gain else self.unit}

        def estimate(rest: float | None) -> Estimate:
            """With `rest` as the return from where an episode is lost; by default, practice's."""
            mean = self._mean(
                factors if rest is None else factors | {Term.LOST: rest, Term.LOST_RETURN: -self.unit}
            )
            return replace(mean, variance=mean.variance + surprise)

        middle, error = estimate(None), self.error_of_chances
        low, high = estimate(worst).interval[0] - error, estimate(best).interval[1] + error
        # Weight that is neither lost nor finished has died out by chance, and might have returned anything.
        missing = max(self._mean({Term.TRAJECTORIES: 1, Term.LOST: -1, Term.FINISHED: -1}).value, 0)
        if missing > MOSTLY_FOLLOWED:
            low, high = -math.inf, math.inf
        practice = self._mean({Term.RETURN: self.unit}).interval if of_gain else (0, 0)
        low, high = max(low, worst - practice[1]), min(high, best - practice[0])
        return replace(
            middle, below=max(middle.interval[0] - low, 0), above=max(high - middle.interval[1], 0)
        )

    @property
    def error_of_chances(self) -> float:
        """By how much the gain may be off, since the features cannot follow practice's rule."""
        trajectories = max(self.totals["totals"][:, Term.TRAJECTORIES].sum(), 1)
        return float(self.unit * (self._error_from_blur() + self._error_from_misfit()) / trajectories)

    def _error_from_blur(self) -> float:
        """Return a share of the largest error that the smooth model's blur would cause for an action.

        On rules with corners, the share that the mixture leaves was measured to grow as the root of its blur.
        """
        blur = self.totals["blur"].sum() / max(self.totals["own_variety"].sum(), 1e-9)
        share = min(BLUR_LEFT * math.sqrt(max(blur, 0)), 1)
        return float(share * np.abs(self.totals["smooth_excess"].sum(axis=0)).max())

    def _error_from_misfit(self) -> float:
        """Return the error that both models' misfit causes, from the part that `shared_error.py` finds."""
        found, variance = self.totals["shared_error"].tolist()
        belief = np.interp(abs(found) / math.sqrt(max(variance, 1e-18)), DOUBTFUL_TO_SURE, (0, 1))
        return float(belief * abs(found) / SHARE_FOUND)

    def _returns_seen(self) -> tuple[float, float]:
        used = np.flatnonzero(self.totals["returns"] > 0.5)
        least, most = self.unit * RETURN_EDGES[[used[0], used[-1] + 1]]
        return float(np.clip(least, *self.value_range)), float(np.clip(most, *self.value_range))

    def _mean(self, factors: dict[Term, float]) -> Estimate:
        """Return the mean over the trajectories of a weighted sum of the terms."""
        weights = np.zeros(len(Term))
        weights[list(factors)] = list(factors.values())
        totals, products, episodes = (self.totals[name] for name in ("totals", "products", "episodes"))
        if self.cross_fitted and episodes.min() > 0.5:
            halves = zip(totals, products, episodes, strict=True)
            return Estimate.of_halves([_ratio_estimate(weights, *half) for half in halves])
        return _ratio_estimate(weights, totals.sum(axis=0), products.sum(axis=0), episodes.sum())


def find_weighing(
    notes: Notes, ground: Groundwork, question: Callable[..., Question], cross_fitted: bool
) -> Inquiry[Weighing]:
    """Ask the `AskWeighing` that `question` makes from their common arguments.

    The limit on W is twice the root of the episodes' number. If even that leaves most episodes unfinished,
    large weights add only noise, and the question is asked again with a low limit.
    """
    practice, mixtures = ground.practice, (yield from find_mixtures(notes, ground))
    ask = partial(question, practice.values, practice.action_values, mixtures["rules"], mixtures["log_odds"])
    high = 2 * math.sqrt(ground.episodes / (2 if cross_fitted else 1))
    for name, limit in (("high limit", max(high, LOW_LIMIT)), ("low limit", LOW_LIMIT)):
        totals = yield from notes.ask(name, ask(ground.unit, limit))
        weighing = Weighing(totals, ground.unit, ground.value_range, cross_fitted)
        if weighing.coverage >= MOSTLY_FOLLOWED:
            break
    return weighing


def _ratio_estimate(weights: Numbers, totals: Numbers, products: Numbers, episodes: float) -> Estimate:
    trajectories = max(totals[Term.TRAJECTORIES], 1)
    mean = float(weights @ totals / trajectories)
    centred = weights - mean * (np.arange(len(Term)) == Term.TRAJECTORIES)
    squares = max(float(centred @ products @ centred), 0) * episodes / max(episodes - 1, 1)
    return Estimate(mean, float(squares / trajectories**2), round(episodes))
