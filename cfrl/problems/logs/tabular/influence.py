"""Each episode's influence on an estimate, and the check that the state is enough.

The estimate of a policy's value is close to a weighted sum of the rows' residuals. So each episode has an
influence on it, and the scatter of those gives the variance.

The logs' model is right only if the state holds all that matters of the past. To check that, each episode's
residuals are weighted by how likely the policy was to come that way, compared with the site's own practice.
Their sum has the mean 0 if the model is right, and otherwise the mean of its error.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Numbers, Question
from cfrl.problems.logs.tabular import levels
from cfrl.problems.logs.tabular.pooled import PART, PooledLog
from cfrl.problems.logs.tabular.site import ALL_EPISODES, SiteLog, Steps
from cfrl.problems.logs.tabular.values import POLICY, PRACTICE

MOST_IMPORTANCE = 20.0


@dataclass(frozen=True, eq=False)
class AskInfluence(Question):
    """The sums of the episodes' influences on the value and on the gain, and the check on the state.

    The arrays' first axis is for `POLICY` and `PRACTICE`. `levels.within_sites` describes `q`, `base` and
    `weights`. `pulled` is the weight of a site's pull, `choices` that of practice's own choice of an action,
    and `start_weight` that of a first state.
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
        ]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [
            ("episodes", "<f8", ()),
            ("influences", "<f8", (2, 2)),
            ("check", "<f8", (2,)),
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
        squares = residuals[POLICY] ** 2
        stays = pair[(steps.next_state == steps.state) & ~steps.terminated]
        return {
            "episodes": len(begins),
            "influences": np.array([by_episode.sum(axis=1), np.square(by_episode).sum(axis=1)]),
            "check": np.array([check.sum(), check @ check]),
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
        age = so_far(np.ones(len(pair))) - 1
        importance: Numbers = followed * np.exp(logarithm) * site.gamma**age
        return importance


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
    )
    totals = yield from notes.ask("influence", question)
    episodes = max(float(totals["episodes"]), 1)
    (sums, squares), (check, check_squares) = totals["influences"], totals["check"]
    check_unit = MOST_IMPORTANCE * scale / starts
    return {
        "episodes": np.array(episodes),
        "variance": (squares - sums**2 / episodes).clip(0) * (scale / factor) ** 2,
        "check": np.array([check * check_unit, max(check_squares, 0) * check_unit**2]),
        "moments": totals["moments"].clip(0) * np.array([[scale**2], [scale**4]]),
        "stays": totals["stays"].clip(0, pooled.counts),
    }
