"""Means over seeds or episodes, and their confidence intervals."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

CONFIDENCE = 0.95


def with_interval(value: float, interval: tuple[float, float], remark: str) -> str:
    """Return a mean and its interval in words, with enough digits to tell the interval's ends apart."""
    low, high = interval
    digits = 4
    if 0 < high - low < math.inf and value:
        digits = int(np.clip(math.ceil(math.log10(abs(value) / (high - low))) + 1, digits, 9))
    return f"{value:.{digits}g} (95% interval {low:.{digits}g} to {high:.{digits}g}, {remark})"


def student_factor(degrees: Any) -> Any:
    """Return the standard errors in half of a confidence interval, at these degrees of freedom."""
    from scipy.special import stdtrit

    return stdtrit(degrees, (1 + CONFIDENCE) / 2)


def mean_and_margin(values: ArrayLike) -> tuple[Any, Any]:
    """Return the mean over the first axis, and half the width of its confidence interval, by Student's t.

    A NaN is no value. The mean of none is NaN, and so is the margin of fewer than two.
    """
    values = np.asarray(values, float)
    count = np.sum(~np.isnan(values), axis=0)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        mean = np.nansum(values, axis=0) / count
        variance = np.nansum((values - mean) ** 2, axis=0) / (count - 1)
        return mean, student_factor(count - 1) * np.sqrt(variance / count)
