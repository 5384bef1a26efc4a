"""The distribution of each measurement, from counts alone.

A quantile is no sum. So the sites first count their values by order of magnitude, and then a few times
between edges that split the pooled values more and more evenly.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question
from cfrl.problems.logs.measured.inputs import Inputs, Levels
from cfrl.problems.logs.measured.scales import Histogram, Scales
from cfrl.problems.logs.measured.site import MeasuredSite

REFINEMENTS = 4

_POWERS = 4.0 ** np.arange(-50, 51)  # up to the largest measurement that a log may have
_MAGNITUDES = np.concatenate([-_POWERS[::-1], _POWERS])
_TAIL = np.array([0.001, 0.0025, 0.01])
_SHARES = np.concatenate([_TAIL, np.arange(1, 48) / 48, 1 - _TAIL[::-1]])


@dataclass(frozen=True, eq=False)
class AskMagnitudes(Question):
    """How many rows there are, how many values lie below each power of 4, and how often each level occurs."""

    name = "magnitudes"
    uses_kept = False

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return []

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        measurements, levels = shape[:2]
        return [
            ("rows", "<u4", ()),
            ("below", "<u4", (measurements, len(_MAGNITUDES))),
            ("levels", "<u4", (levels,)),
        ]

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        log = site.log
        levels = Levels(log._state_labels)
        counts = np.zeros(len(levels), np.int64)
        np.add.at(counts, levels.of_labels(), np.bincount(log.state, minlength=log.states)[:, None])
        edges = np.broadcast_to(_MAGNITUDES, (len(log._state_labels.measurements), len(_MAGNITUDES)))
        return {"rows": len(log), "below": _count_below(site, edges), "levels": counts}


@dataclass(frozen=True, eq=False)
class AskCounts(Question):
    """How many of each measurement's values lie below each of its `edges`."""

    name = "counts below"
    uses_kept = False
    edges: Numbers

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [("edges", "<f8", (shape[0], len(_SHARES)))]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("below", "<u4", (shape[0], len(_SHARES)))]

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        return {"below": _count_below(site, self.edges)}


def _count_below(site: MeasuredSite, edges: Numbers) -> NDArray[np.intp]:
    assert site.log.measurements is not None
    columns = zip(site.log.measurements.T, edges, strict=True)
    return np.array([np.sort(values).searchsorted(own) for values, own in columns])  # blanks sort last


def find_inputs(notes: Notes) -> Inquiry[Arrays]:
    """Return the arrays of the `Inputs` that suit all the sites' logs."""
    first = yield from notes.ask("magnitudes", AskMagnitudes())
    rows, below = first["rows"].round(), first["below"].round()
    present = below[:, -1]
    edges = np.broadcast_to(_MAGNITUDES, below.shape)
    for refinement in range(REFINEMENTS):
        finer = np.array([histogram.quantiles(_SHARES) for histogram in _histograms(edges, below, present)])
        counted = yield from notes.ask(f"refinement{refinement}", AskCounts(finer))
        edges, below = np.hstack([edges, finer]), np.hstack([below, counted["below"].round()])
    shares = np.append(rows - present, first["levels"].round()) / rows
    return Inputs(Scales.of(_histograms(edges, below, present)), shares).to_arrays()


def _histograms(edges: Numbers, below: Numbers, present: Numbers) -> list[Histogram]:
    """A column that is always blank gets the histogram of one that is always 0."""
    return [
        Histogram(np.sort(own), np.sort(counts / total if total else 1.0 * (own > _POWERS[0] / 2)))
        for own, counts, total in zip(edges, below, present, strict=True)
    ]
