"""The signs, at the end of a run, that its table is not to be trusted. They cost one pass over the table."""

import math

import numpy as np
from numpy.typing import NDArray

from cfrl.engines.plan import Plan
from cfrl.errors import Notice
from cfrl.results.advice import DIVERGING, STALLED, diagnose_attackers
from cfrl.results.reach import Reach
from cfrl.results.record import library_settings
from cfrl.results.result import Result
from cfrl.runs.divergence import is_far_outside, largest, value_bound

_LARGE_ERROR = 0.25  # of the size of Q*: a smaller one is no divergence, whatever the error was before
_WORSE_THAN_FIRST, _WORSE_THAN_BEST = 1.25, 4
_FAR_TOO_FEW = 8  # times below the horizon, where it is the rounds that set the samples
_GROWTH = 3  # of the updates
_PARTS, _FEWEST_ROUNDS = 10, 30  # updates are judged by tenths of the run
_ROUNDING = 2.0**-24  # of a float32
_STALLED_ERROR, _SMALL_ERROR = 1e-3, 1e-2  # of the size of the values


def final_warnings(plan: Plan, result: Result) -> tuple[Notice, ...]:
    """Return what to warn of. Weights and pessimistic tables do not aim at Q*, and have other checks."""
    if plan.setup.parameters or not plan.method.learns_q() or not result.rounds:
        return ()
    if result.coverage:
        cut_off = result.coverage.floor is not None and _cut_off(result)
        return (Notice(cut_off, "cut off"),) if cut_off else ()
    far_outside = _far_outside(plan, result)
    if not far_outside and (few := _few_samples(plan, result)):
        return (Notice(few, "few samples"),)
    if sign := far_outside or _worse(plan, result) or _growing(result):
        attackers = diagnose_attackers(library_settings(result))
        hint = attackers[0] if attackers else plan.method.divergence_hint()
        return (Notice(f"the run is diverging{sign}; {hint}", DIVERGING),)
    stalled = _stalled(plan, result)
    return (Notice(stalled, STALLED),) if stalled else ()


def _cut_off(result: Result) -> str | None:
    """A penalty keeps every value below the top of a range that holds the returns."""
    assert result.coverage
    low, high = result.config["value_range"]
    states = np.count_nonzero(result.q.max(axis=1) >= np.float32(high))
    # With so many rows the penalty may be lost in rounding. Noise, too, can lift a value to the top.
    lost = result.config["pessimism"] * (high - low) < _ROUNDING * abs(high) * result.coverage.counts.max()
    if not states or low == high or lost or not result.config["pessimism"] or result.privacy:
        return None
    return (
        f"value_range cuts off the values of {states:,} of the states at {high:g}, which makes the policy "
        "short-sighted; it must hold a whole episode's discounted return, and not only one reward"
    )


def _far_outside(plan: Plan, result: Result) -> str | None:
    if not is_far_outside(plan.problem, result):
        return None
    bound = value_bound(plan.problem, result)
    return f": it ends with |Q| = {largest(result.q):.3g}, far outside r_max/(1-gamma) = {bound:.3g}"


def _worse(plan: Plan, result: Result) -> str | None:
    """In its first few steps any run may be all noise. One that has drawn all its `samples` is over."""
    over = _has_budget(result) and result.rounds == plan.rounds
    if result.rmse is None or result.q_star is None or (result.rounds < _PARTS and not over):
        return None
    first, best, last = result.rmse[0], result.rmse.min(), result.rmse[-1]
    if last > _WORSE_THAN_FIRST * first:
        before = f"it began at {first:.3g}"
    elif last > _WORSE_THAN_BEST * best:
        before = f"it was {best:.3g} in {result._round_name} {result.rmse.argmin():,}"
    else:
        return None
    if last <= _LARGE_ERROR * (_size(_judged(result, result.q_star)) or math.inf):
        return None
    return f", or lost in noise: its RMSE ends at {last:.3g}, and {before}"


def _growing(result: Result) -> str | None:
    """Updates also grow while a rare reward spreads, but then they do not undo one another."""
    if result.rmse is not None or result.rounds < _FEWEST_ROUNDS:
        return None
    parts = np.array_split(result.update_size[1:], _PARTS)
    *earlier, last = (part.mean() for part in parts)
    least = min(earlier)
    if not (
        0 < _GROWTH * least < last
        and last > max(earlier[: _PARTS // 2])
        and parts[-1].sum() > _size(result.q)
    ):
        return None
    return f": its updates have grown from {least:.3g} to {last:.3g}"


def _stalled(plan: Plan, result: Result) -> str | None:
    """A step below half a unit in the last place is lost, and the step is η(1 − γ) times the error."""
    share = _ROUNDING / (plan.method.last_step() * (1 - plan.setup.gamma))
    if share < _STALLED_ERROR:
        return None
    size = largest(result.q)
    last = result.update_size[-min(_FEWEST_ROUNDS, math.ceil(result.rounds / _PARTS)) :]
    error = share * size if result.max_error is None else result.max_error[-1]
    if not size or last.max() > _ROUNDING * size / 2 or error < _STALLED_ERROR * size:
        return None
    away = f"up to {error:.3g}" if result.max_error is None else f"{error:.3g}"
    cure = (
        "raise learning_rate, or lower gamma"
        if "learning_rate" in library_settings(result)
        else "lower gamma"
    )
    return (
        f"the table has stalled {away} from Q*, since its steps are below float32's resolution at "
        f"{size:.4g}; {cure}"
    )


def _few_samples(plan: Plan, result: Result) -> str | None:
    """Return a warning if a whole run drew too little. One that its callback ended early gets none."""
    horizon, drawn = 1 / (1 - plan.setup.gamma), result.samples[-1] / plan.setup.pairs
    least = horizon * (1 - 1e-9) if _has_budget(result) else int(horizon) // _FAR_TOO_FEW
    if not 0 < drawn < least or result.rounds < plan.rounds:
        return None
    error, q_star = result.rmse, result.q_star
    if (
        error is not None
        and q_star is not None
        and error[-1] <= _SMALL_ERROR * _size(_judged(result, q_star))
    ):
        return None
    more = "samples" if _has_budget(result) else "rounds"
    return (
        f"the run has far too few samples for gamma={plan.setup.gamma:g}: an agent drew {drawn:.3g} for each "
        f"pair, and 1/(1-gamma) is {horizon:,.0f}; raise {more}, or lower gamma"
    )


def _has_budget(result: Result) -> bool:
    """Return whether `samples` sets the draws in all, and not the rounds."""
    return "samples" in library_settings(result)


def _judged(result: Result, q_star: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the rows that the result's errors count."""
    reach = result._section(Reach)
    return q_star[reach.states] if reach else q_star


def _size(table: NDArray[np.floating]) -> float:
    """Return the root mean square over the feasible pairs."""
    feasible = table[table > -np.inf].astype(np.float64, copy=False)
    return math.sqrt(feasible @ feasible / feasible.size)
