"""What the policy of a run on an environment is worth."""

from typing import NamedTuple

from cfrl.results.record import Record


class ReportedValue(NamedTuple):
    """A value that is exact, beside the `best` one; or a mean return with its `interval`, if it has one."""

    value: float
    best: float | None = None
    interval: tuple[float, float] | None = None


def reported_value(result: Record) -> ReportedValue | None:
    """Return it, or None if the run has not measured it."""
    if result.value is not None:
        return ReportedValue(result.value, best=result.optimal_value)
    return None if result.score is None else ReportedValue(result.score.value, interval=result.score.interval)
