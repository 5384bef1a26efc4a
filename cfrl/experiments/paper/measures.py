"""What a claim can measure of some runs. Each measure gives a number for every seed."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cfrl.arrays import Numbers
from cfrl.experiments.groups import first_round_within
from cfrl.experiments.job import FINISHED, Outcome
from cfrl.experiments.paper.settings import Configuration
from cfrl.results.result import Result
from cfrl.results.summary import summary

Runs = Mapping[Configuration, Sequence[Outcome]]

_TAIL = 10  # the residual error is the mean over the last tenth of the rounds
_NEAR = 1.5  # a run has arrived when it is within this factor of the residual error


def residual(runs: Sequence[Outcome]) -> Numbers:
    """Return the RMSE that the runs settle at; infinite for one that diverged."""
    tails = [_rmse(run)[-max(1, _result(run).rounds // _TAIL) :].mean() for run in runs]
    return np.where([run.status == FINISHED for run in runs], tails, np.inf)


def bits(runs: Sequence[Outcome]) -> Numbers:
    """Return the uplink bits per agent of the whole runs."""
    return np.array([_result(run).uplink_bits[-1] for run in runs])


def rounds_to_halve(runs: Sequence[Outcome]) -> Numbers:
    """Return the rounds until the RMSE is half of what it was at the start."""
    return _cost_to_reach(runs, [_rmse(run)[0] / 2 for run in runs], lambda _, round: round)


def optimal_share(runs: Sequence[Outcome]) -> Numbers:
    """Return the share of the states with a choice whose greedy action is optimal."""
    return np.array([summary(_result(run))["optimal_share"] for run in runs])


def rounds_saved(before: Sequence[Outcome], after: Sequence[Outcome]) -> Numbers:
    """Return how many times sooner `after` nears the larger of the two residual errors."""
    return _saving(before, after, lambda _, round: round)


def bits_saved(before: Sequence[Outcome], after: Sequence[Outcome]) -> Numbers:
    """Return with how many times fewer bits `after` nears the larger of the two residual errors."""
    return _saving(before, after, lambda result, round: result.uplink_bits[round])


def _saving(
    before: Sequence[Outcome], after: Sequence[Outcome], cost: Callable[[Result, int], float]
) -> Numbers:
    residuals = residual(before), residual(after)
    # An error that is no better than the start's is reached by doing nothing, so only the other run counts.
    useful = [np.where(_NEAR * errors < _rmse(before[0])[0], errors, 0) for errors in residuals]
    targets = _NEAR * np.maximum(*useful)
    costs = [_cost_to_reach(runs, targets.tolist(), cost) for runs in (before, after)]
    return np.where(useful[0] > 0, costs[0], np.inf) / np.where(useful[1] > 0, costs[1], np.inf)


def _cost_to_reach(
    runs: Sequence[Outcome], targets: Sequence[float], cost: Callable[[Result, int], float]
) -> Numbers:
    rounds = [first_round_within(_rmse(run), target) for run, target in zip(runs, targets, strict=True)]
    return np.array(
        [np.inf if t is None else cost(_result(run), t) for run, t in zip(runs, rounds, strict=True)], float
    )


def _result(run: Outcome) -> Result:
    assert run.result is not None
    return run.result


def _rmse(run: Outcome) -> Numbers:
    errors = _result(run).rmse
    assert errors is not None
    return errors
