"""The numbers of a sweep's curves: means over the seeds, and the margins of their confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.confidence import mean_and_margin
from cfrl.experiments.groups import Group
from cfrl.experiments.job import FINISHED, Job, Outcome
from cfrl.federation.series import PLAY_SERIES
from cfrl.problems import evaluate
from cfrl.results.metrics import PastPolicies
from cfrl.results.plots.curves import series
from cfrl.results.result import Result

_MOST_POINTS = 600
_MOST_RETURNS = 100  # they are noisy, and absent from some rounds, so neighbouring rounds are averaged
_FINAL_COSTS = {"round": "rounds_run", "samples": "samples_drawn"}  # the columns in which these series end


@dataclass(frozen=True, eq=False)
class Curve:
    """Points, in their order along the axis. With `xs` None it is a level: one point, drawn right across."""

    label: str
    xs: Sequence[Any] | Numbers | None
    means: Numbers
    margins: Numbers
    statuses: Sequence[str] = ()


def shown_results(outcomes: Sequence[Outcome]) -> list[Result]:
    """Return the finished runs or, failing those, the diverged ones."""
    finished = [outcome.result for outcome in outcomes if outcome.result and outcome.status == FINISHED]
    return finished or [outcome.result for outcome in outcomes if outcome.result]


def level(label: str, group: Group, column: str) -> Curve:
    """Return a group's final figure."""
    mean, margin = mean_and_margin(group.by_seed(column))
    return Curve(label, None, np.array([mean]), np.array([margin]), group.statuses)


def finals(label: str, groups: Sequence[Group], x: str, column: str, is_setting: bool) -> Curve:
    """Return a point for each group: its final figure, against one of its settings or final costs."""
    points = []
    for group in groups:
        place = (
            group.cells.get(x) if is_setting else mean_and_margin(group.by_seed(_FINAL_COSTS.get(x, x)))[0]
        )
        mean, margin = mean_and_margin(group.by_seed(column))
        if place is not None and np.isfinite(mean):
            points.append((place, mean, margin))
    if all(is_number(place) for place, _, _ in points):
        points.sort(key=lambda point: point[0])
    means, margins = np.array([point[1:] for point in points], np.float64).reshape(-1, 2).T
    statuses = [status for group in groups for status in group.statuses]
    return Curve(label, [point[0] for point in points], means, margins, statuses)


def is_number(value: object) -> bool:
    """Return whether a setting's value has a place on a numeric axis."""
    return isinstance(value, int | float) and not isinstance(value, bool) and bool(np.isfinite(value))


def course_of(label: str, group: Group, x: str, y: str, logarithmic: bool) -> Curve:
    """Return a group's series `y` against the rounds or a cost."""
    results = shown_results(group.outcomes)
    jobs = {id(outcome.result): job for job, outcome in zip(group.jobs, group.outcomes, strict=True)}
    ys = [series(result, y) for result in results]
    if y == "value":
        ys = [past_values(jobs[id(r)], r) if own is None else own for r, own in zip(results, ys, strict=True)]
    seeds = [jobs[id(result)].seed for result in results]
    xs = [series(result, x) for result in results]
    return course(label, xs, ys, seeds, y, logarithmic, group.statuses)


def past_values(job: Job, result: Result) -> Numbers:
    """Return the greedy policy's mean value in the agents' own worlds; NaN for a round that kept none."""
    problem, values = job.combination.plan.problem, np.full(result.rounds + 1, np.nan)
    if past := result._section(PastPolicies):

        @cache
        def value(actions: bytes) -> float:
            by_agent = evaluate(
                problem, np.frombuffer(actions, past.actions.dtype), result.config.gamma
            ).by_agent
            assert by_agent is not None
            return float(by_agent.mean())

        values[past.rounds] = [value(actions.tobytes()) for actions in past.actions]
    return values


def course(
    label: str,
    xs: Sequence[Numbers],
    ys: Sequence[Numbers],
    seeds: Sequence[int],
    y: str,
    logarithmic: bool,
    statuses: Sequence[str],
) -> Curve:
    """Return the mean of some runs' series, over the rounds that all have, thinned to what a page shows."""
    length = min(map(len, ys), default=0)
    first = int(logarithmic or y in ("update_size", *PLAY_SERIES))  # round 0 has no cost and no update
    if length <= first:
        return Curve(label, [], np.empty(0), np.empty(0), statuses)
    places, heights = (np.array([each[:length] for each in runs], np.float64) for runs in (xs, ys))
    rounds = np.arange(first, length)
    if y in PLAY_SERIES:
        rounds = _thinned(rounds, _MOST_RETURNS, logarithmic)
        heights = np.array([mean_and_margin(part.T)[0] for part in np.split(heights, rounds[:-1] + 1, 1)]).T
    else:
        rounds = _thinned(rounds[~np.isnan(heights[:, rounds]).any(axis=0)], _MOST_POINTS, logarithmic)
        heights = heights[:, rounds]
    by_seed = [mean_and_margin(heights[np.equal(seeds, seed)])[0] for seed in dict.fromkeys(seeds)]
    means, margins = mean_and_margin(by_seed)
    known = ~np.isnan(means)
    return Curve(label, places[:, rounds].mean(axis=0)[known], means[known], margins[known], statuses)


def _thinned(rounds: NDArray[np.int64], most: int, logarithmic: bool) -> NDArray[np.int64]:
    if len(rounds) <= most:
        return rounds
    first, last = rounds[0], rounds[-1]
    spaced = np.geomspace(first, last, most) if logarithmic else np.linspace(first, last, most)
    thinned: NDArray[np.int64] = rounds[np.unique(rounds.searchsorted(spaced.round()))]
    return thinned
