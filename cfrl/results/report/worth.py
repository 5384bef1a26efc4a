"""What the policy of a run on an environment is worth."""

from typing import NamedTuple

from cfrl.results.record import Record


class Worth(NamedTuple):
    """A value that is exact, beside the `best` one; or a mean return with its `interval`, if it has one."""

    value: float
    best: float | None = None
    interval: tuple[float, float] | None = None


def worth_of(result: Record) -> Worth | None:
    """Return it, or None if the run has not measured it."""
    if result.value is not None:
        return Worth(result.value, best=result.optimal_value)
    return None if result.score is None else Worth(result.score.value, interval=result.score.interval)
