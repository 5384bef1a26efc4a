"""Each episode's influence on an estimate, and the check that the state is enough.

The estimate of a policy's value is close to a weighted sum of the rows' residuals. So each episode has an
influence on it, and the scatter of those gives the variance.

The logs' model is right only if the state holds all that matters of the past. To check that, each episode's
residuals are weighted by how likely the policy was to come that way, compared with the site's own practice.
Their sum has the mean 0 if the model is right, and otherwise the mean of its error.

That check is blind if few episodes follow the policy for long. So the commonest omission, the time, has one
of its own. A residual must not depend on its episode's age. If it does, and the policy's actions were taken
at other ages than the rest, they get the credit for their age: a study that ends after 24 weeks would seem to
be prolonged by whatever was done in its first weeks.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.gain import FEW
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question
from cfrl.problems.logs.tabular import levels
from cfrl.problems.logs.tabular.pooled import PART, PooledLog
from cfrl.problems.logs.tabular.site import ALL_EPISODES, SiteLog, Steps
from cfrl.problems.logs.tabular.values import POLICY, PRACTICE

MOST_IMPORTANCE = 20.0
# The first ages have a group each, and the later ones four for each doubling.
_AGE_GROUPS = np.append(np.arange(1, 24), np.ceil(24 * 2 ** (np.arange(40) / 4)))
_MANY = 0.1  # of the trajectories


@dataclass(frozen=True, eq=False)
class AskInfluence(Question):
    """The sums of the episodes' influences on the value and on the gain, and the check on the state.

    The arrays' first axis is for `POLICY` and `PRACTICE`. `levels.within_sites` describes `q`, `base` and
    `weights`. `pulled` is the weight of a site's pull, `choices` that of practice's own choice of an action,
    and `start_weight` that of a first state. `contrast` is how much more a row counts for the policy than it
    would if its state's action did not matter.
    """

    name = "influence"
    part: int
    ratio: float
    scale: float
    start_weight: float
    start_values: Numbers
    policy: Numbers
    values: Numbers
    q: Numbers
    base: Numbers
    weights: Numbers
    pulled: Numbers
    choices: Numbers
    contrast: Numbers

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [
            *PART,
            *((name, "<f8", ()) for name in ("ratio", "scale", "start_weight")),
            ("start_values", "<f8", (2,)),
            ("policy", "<f4", shape),
            ("values", "<f8", (2, shape[0])),
            ("q", "<f8", (2, *shape)),
            ("base", "<f8", shape),
            ("weights", "<f4", (2, *shape)),
            ("pulled", "<f4", (2, shape[0])),
            ("choices", "<f4", shape),
            ("contrast", "<f4", shape),
        ]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [
            ("episodes", "<f8", ()),
            ("influences", "<f8", (2, 2)),
            ("check", "<f8", (2,)),
            ("ages", "<f4", (5, len(_AGE_GROUPS) + 1)),
            ("moments", "<f8", (2, shape[0])),
            ("stays", "<u4", shape),
        ]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        steps, pulls = part.steps(), levels.pull(part, self.ratio)
        pair = steps.state.astype(np.int64) * part.shape[1] + steps.action
        begins = np.flatnonzero(steps.begins_episode)
        targets, residuals, influences = [], [], []
        for who in (POLICY, PRACTICE):
            values, weights = self.values[who], self.weights[who]
            targets.append(
                steps.reward + site.gamma * np.where(steps.terminated, 0, values[steps.next_state])
            )
            residuals.append((targets[who] - self.q[who].ravel()[pair]) / self.scale)
            shift = pulls * (
                part.starts.sum() * self.pulled[who] - part.by_state(part.counts * part.own(weights))
            )
            from_start = self.start_weight * (values[steps.state] - self.start_values[who]) / self.scale
            rows = (weights.ravel()[pair] + shift[steps.state]) * residuals[who]
            influences.append(rows + from_start * steps.begins_trajectory)
        from_practice = influences[PRACTICE] + self.choices.ravel()[pair]
        by_episode = np.add.reduceat([influences[POLICY], influences[POLICY] - from_practice], begins, axis=1)

        errors = (targets[POLICY] - self.base.ravel()[pair]) / self.scale
        errors -= (pulls * np.bincount(steps.state, errors, part.shape[0]))[steps.state]
        check = np.add.reduceat(self._importance(site, steps, pair) * errors, begins) / MOST_IMPORTANCE
        groups = _AGE_GROUPS.searchsorted(_ages(steps), side="right")
        by_age = (None, steps.terminated, errors, errors**2, self.contrast.ravel()[pair])
        squares = residuals[POLICY] ** 2
        stays = pair[(steps.next_state == steps.state) & ~steps.terminated]
        return {
            "episodes": len(begins),
            "influences": np.array([by_episode.sum(axis=1), np.square(by_episode).sum(axis=1)]),
            "check": np.array([check.sum(), check @ check]),
            "ages": np.array([np.bincount(groups, terms, len(_AGE_GROUPS) + 1) for terms in by_age]),
            "moments": np.array(
                [np.bincount(steps.state, terms, part.shape[0]) for terms in (squares, squares**2)]
            ),
            "stays": np.bincount(stays, minlength=self.policy.size).reshape(part.shape),
        }

    def _importance(self, site: SiteLog, steps: Steps, pair: NDArray[np.int64]) -> Numbers:
        """Return γᵗ · min(20, Π π(a|s) / μ(a|s)) for each row, where μ is the site's own habit."""
        whole = site.part(ALL_EPISODES)
        habit = whole.counts / whole.state_counts[whole.state]
        left_to_practice = (1 - self.policy.sum(axis=1, dtype=np.float64)).clip(0)
        ratios = whole.as_table(whole.own(self.policy) / habit + left_to_practice[whole.state]).ravel()[pair]
        begins = np.flatnonzero(steps.begins_trajectory)
        lengths = np.diff(begins, append=len(pair))

        def so_far(terms: Numbers) -> Numbers:
            sums = terms.cumsum()
            within: Numbers = sums - (sums - terms)[begins].repeat(lengths)
            return within

        followed = so_far((ratios <= 0).astype(np.float64)) == 0
        logarithm = so_far(np.log(np.where(ratios > 0, ratios, 1))).clip(max=math.log(MOST_IMPORTANCE))
        importance: Numbers = followed * np.exp(logarithm) * float(site.gamma) ** _ages(steps)
        return importance


def _ages(steps: Steps) -> NDArray[np.intp]:
    """Return how many steps of its trajectory came before each row."""
    rows = np.arange(len(steps.state))
    ages: NDArray[np.intp] = rows - np.maximum.accumulate(rows * steps.begins_trajectory)
    return ages


def ask_influence(
    notes: Notes, pooled: PooledLog, model: Arrays, covered: Numbers, start_values: Numbers, uses: Numbers
) -> Inquiry[Arrays]:
    """Return totals of `AskInfluence` in the survey's unit, with the "variance" of the value and gain."""
    values, visits, q, unit = model["values"], model["visits"], model["q"], pooled.unit
    scale, starts = max(levels.scale_of(pooled, row) for row in values), pooled.starts.sum()
    # With this factor the influences' squares sum to about 1, however many rows there are.
    factor = 1 / math.sqrt(pooled.mean(uses**2).sum() + 1 / starts)
    advantages = q[PRACTICE] - pooled.under_practice(q[PRACTICE])[:, None]
    choices = (visits[PRACTICE] / pooled.state_counts.clip(1))[:, None] * advantages * (pooled.counts > 0)
    per_row = pooled.mean(uses[POLICY]) - (visits[POLICY] / pooled.state_counts.clip(1))[:, None]
    question = AskInfluence(
        pooled.part,
        ratio=float(model["ratio"]),
        scale=scale * unit,
        start_weight=factor / starts,
        start_values=start_values * unit,
        policy=covered,
        values=values * unit,
        q=q * unit,
        base=model["base"][POLICY] * unit,
        weights=factor * model["weights"],
        pulled=factor * visits * pooled.logged / starts,
        choices=factor * choices / scale,
        contrast=factor * per_row * (pooled.counts > 0),
    )
    totals = yield from notes.ask("influence", question)
    episodes = max(float(totals["episodes"]), 1)
    (sums, squares), (check, check_squares) = totals["influences"], totals["check"]
    check_unit = MOST_IMPORTANCE * scale / starts
    rows, endings, errors, error_squares, contrasts = totals["ages"]
    age_weights = scale / factor * contrasts / rows.clip(1)
    return {
        "episodes": np.array(episodes),
        "time_limit": np.array(_time_limit(rows, endings)),
        "credit_for_age": np.array([age_weights @ errors, age_weights**2 @ error_squares.clip(0)]),
        "variance": (squares - sums**2 / episodes).clip(0) * (scale / factor) ** 2,
        "check": np.array([check * check_unit, max(check_squares, 0) * check_unit**2]),
        "moments": totals["moments"].clip(0) * np.array([[scale**2], [scale**4]]),
        "stays": totals["stays"].clip(0, pooled.counts),
    }


def _time_limit(rows: Numbers, endings: Numbers) -> float:
    """Return about the length at which many trajectories terminate, and that none outlasts; or inf."""
    last = np.flatnonzero(rows > 0.5).max(initial=0)
    is_limit = last < len(_AGE_GROUPS) and endings[last] >= max(FEW, _MANY * rows[0])
    return float(_AGE_GROUPS[last]) if is_limit else math.inf
