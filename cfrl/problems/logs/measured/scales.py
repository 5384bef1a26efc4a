"""A scale for each measurement, on which neither its unit nor its skew matters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers

LARGEST_SCORE = 6.0
BANDS = 8  # into which a report cuts a measurement, each half a standard score wide

_QUANTILES = (np.arange(200) + 0.5) / 200
_WIDTHS = 2.0 ** np.arange(2, -25, -1)  # times the range. At the first, arcsinh is as good as linear
_WORTH_A_BEND = 0.03  # in the correlation with a normal distribution's quantiles
_MARGIN = 0.25  # in scores: a value so far beyond the logs' highest or lowest still lies within them
_ROUNDING = 1e-6  # two values that differ by this share may be one, stored once as float32


@dataclass(frozen=True, eq=False)
class Histogram:
    """The share of one column's values that lie below each of some rising `edges`."""

    edges: Numbers
    below: Numbers

    def quantiles(self, shares: Numbers) -> Numbers:
        """Return the values below which these shares lie, as if each bin were filled evenly."""
        upper = self.below.searchsorted(shares).clip(1, len(self.edges) - 1)
        lower = upper - 1
        within = (shares - self.below[lower]) / np.maximum(self.below[upper] - self.below[lower], 1e-300)
        values: Numbers = self.edges[lower] + within.clip(0, 1) * (self.edges[upper] - self.edges[lower])
        return values

    @property
    def range(self) -> tuple[float, float]:
        """The outer edges of the first and the last bin that hold a value."""
        filled = np.flatnonzero(np.diff(self.below) > 0)
        return float(self.edges[filled[0]]), float(self.edges[filled[-1] + 1])


@dataclass(frozen=True, eq=False)
class Scales:
    """Johnson's transform of each column: x becomes (arcsinh((x − centre) / width) − mean) / std.

    With a large width that is a standard score. With a small one, it is that of the logarithm if the centre
    is at one end, and it draws in both tails if the centre is the median. The logs lie from `low` to `high`.
    """

    centre: Numbers
    width: Numbers
    mean: Numbers
    std: Numbers
    low: Numbers
    high: Numbers

    @classmethod
    def of(cls, histograms: list[Histogram]) -> Self:
        """Return the scales on which these columns look most like a normal distribution."""
        return cls(*np.array([(*_transform(histogram), *histogram.range) for histogram in histograms]).T)

    def to_array(self) -> Numbers:
        """Return a row for each field. `Scales(*rows)` undoes it."""
        return np.array([self.centre, self.width, self.mean, self.std, self.low, self.high])

    def scores(self, measurements: Numbers) -> Numbers:
        """Return the scores of (records, columns) measurements, with far ones drawn in. NaN stays NaN."""
        scores: Numbers = (2 * np.arcsinh(self._standard(measurements) / 2)).clip(
            -LARGEST_SCORE, LARGEST_SCORE
        )
        return scores

    def are_beyond(self, measurements: Numbers) -> NDArray[np.bool_]:
        """Return which records have a measurement that lies clearly beyond all those in the logs."""
        lowest, highest = self._standard(self.low) - _MARGIN, self._standard(self.high) + _MARGIN
        scores = self._standard(measurements)
        return np.asarray(((scores < lowest) | (scores > highest)).any(axis=1))

    def bands(self) -> Numbers:
        """Return round values at which to cut each column into `BANDS`, (columns, BANDS − 1)."""
        scores = (np.arange(1, BANDS)[:, None] - BANDS / 2) / 2
        edges = self.centre + self.width * np.sinh(self.mean + self.std * scores)
        step = 10 ** np.floor(np.log10(np.maximum(np.gradient(edges, axis=0) / 2, 1e-300)))
        rounded: Numbers = np.maximum.accumulate((edges / step).round() * step).T + 0.0
        return rounded

    def _standard(self, measurements: Numbers) -> Numbers:
        standard: Numbers = (np.arcsinh((measurements - self.centre) / self.width) - self.mean) / self.std
        return standard


def _transform(histogram: Histogram) -> tuple[float, float, float, float]:
    """Return one column's centre, width, mean and std. It is bent only where that clearly helps."""
    from scipy.special import ndtri

    values = histogram.quantiles(_QUANTILES)
    median, spread = float(np.median(values)), values[-1] - values[0]
    if spread <= _ROUNDING * abs(median) + 1e-30:  # nearly always the same
        return median, max(float(np.ptp(histogram.range)), 10 * _ROUNDING * abs(median), 1e-30), 0.0, 0.25

    centres, widths = (
        grid.ravel() for grid in np.meshgrid([median, values[0], values[-1]], spread * _WIDTHS, indexing="ij")
    )
    bent = np.arcsinh((values - centres[:, None]) / widths[:, None])
    likeness = np.corrcoef(ndtri(_QUANTILES), bent)[0, 1:]
    best = likeness.argmax() if likeness.max() > likeness[0] + _WORTH_A_BEND else 0
    return centres[best], widths[best], bent[best].mean(), bent[best].std()
