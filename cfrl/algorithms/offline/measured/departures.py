"""Where a function of measurements departs from practice, and the part of a result that tells of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arguments import check_integer
from cfrl.arrays import Floats, Numbers
from cfrl.federation.findings import Section
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Policy
from cfrl.problems.logs.gain import hide_few
from cfrl.problems.logs.inquiry import Fields, Question
from cfrl.problems.logs.measured.inputs import Levels
from cfrl.problems.logs.measured.policy import MeasuredPolicy
from cfrl.problems.logs.measured.scales import BANDS, Scales
from cfrl.problems.logs.measured.site import WHOLE, MeasuredSite, value_fields
from cfrl.words import listed

NAMED = 8  # columns in a line of the summary


def _fields(measurements: int, levels: int, actions: int) -> Fields:
    """A group is a band of one measurement or its blanks, or a level. The policy's last choice is none."""
    groups = measurements * (BANDS + 1) + levels
    return [
        ("switches", "<u4", (actions, actions + 1)),
        ("practice", "<u4", (groups, actions)),
        ("policy", "<u4", (groups, actions + 1)),
    ]


@dataclass(frozen=True, eq=False)
class AskDepartures(Question):
    """The rows by practice's action and the policy's; and in each group, by the one and by the other."""

    name = "departures"
    weights: Floats
    penalties: Floats
    decides: bool

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*value_fields(shape[2]), ("decides", "u1", ())]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return _fields(*shape[:3])

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        edges = Scales(*site.told("scales")["scales"]).bands()
        form = _fields(len(edges), len(Levels(site.log._state_labels)), site.log.actions)
        counts = {name: np.zeros(shape, np.int64) for name, _, shape in form}
        for number, half in enumerate(site.halves):
            chosen = site.decisions(number, WHOLE, self.weights, self.penalties)
            if not self.decides:
                chosen[:] = -1
            measurements, levels = half.states.take(slice(len(half)))
            bands = [
                np.where(np.isnan(values), BANDS, own.searchsorted(values, "right")) + column * (BANDS + 1)
                for column, (values, own) in enumerate(zip(measurements.T, edges, strict=True))
            ]
            np.add.at(counts["switches"], (half.action, chosen), 1)
            for groups in (*bands, *(levels.T + len(edges) * (BANDS + 1))):
                np.add.at(counts["practice"], (groups, half.action), 1)
                np.add.at(counts["policy"], (groups, chosen), 1)
        return counts


@dataclass(frozen=True, eq=False)
class Departures(Section):
    """The totals of `AskDepartures`, and the steps that the sites `dropped`.

    `switches[a, b]` counts the rows in which practice took a and the policy takes b. In its last column, the
    policy leaves the decision to practice.
    """

    kind = "departures"
    switches: Numbers
    practice: Numbers
    policy: Numbers
    dropped: int = 0

    @property
    def left(self) -> float:
        """The share of the logs' rows that are left to practice."""
        return float(self.switches[:, -1].sum() / max(self.switches.sum(), 1))

    @property
    def changed(self) -> float:
        """The share of the logs' rows in which the policy takes another action than practice did."""
        return float((self.switches[:, :-1].sum() - np.trace(self.switches)) / max(self.switches.sum(), 1))

    @staticmethod
    def groups(policy: MeasuredPolicy) -> list[tuple[str, str]]:
        """Return the column of each group, and words for its values."""
        labels, scales = policy.state_labels, policy.function.features.inputs.scales
        groups = [
            (name, band)
            for name, *bounds in zip(
                labels.measurements, scales.bands(), scales.low, scales.high, strict=True
            )
            for band in _band_names(*bounds)
        ]
        return groups + [
            (own.columns[0], str(value)) for own in Levels(labels).columns for value in own.values
        ]

    def lines(self, policy: Policy) -> dict[str, str]:
        assert isinstance(policy, MeasuredPolicy)
        used, columns = used_columns(policy), policy.state_labels.all_columns
        dropped = f" ({self.dropped:,} more have no next state)" if self.dropped else ""
        passed_over = [name for name in columns if name not in used]
        inputs = _listed(used) if used else "none"
        return {
            "logs": f"{self.switches.sum():,.0f} steps{dropped}",
            "inputs": inputs
            + (f"; passed over, as they add nothing: {_listed(passed_over)}" if passed_over else ""),
            "policy": f"changes {self.changed:.1%} of the logs' actions; leaves {self.left:.1%} to practice",
        }

    def figures(self, policy: Policy) -> dict[str, Any]:
        assert isinstance(policy, MeasuredPolicy)
        return {"inputs": used_columns(policy), "changed": self.changed, "left_to_practice": self.left}

    def for_members(self) -> Self:
        hidden = {name: hide_few(counts) for name, counts in self._counts().items()}
        return replace(self, **hidden, dropped=hide_few(self.dropped))

    def _counts(self) -> Arrays:
        return {"switches": self.switches, "practice": self.practice, "policy": self.policy}

    def stored(self) -> tuple[Any, Arrays]:
        return {"dropped": self.dropped}, {
            f"departures.{name}": counts for name, counts in self._counts().items()
        }

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        measurements = arrays["scales"].shape[1]
        form = _fields(measurements, len(arrays["shares"]) - measurements, arrays["floors"].shape[1])
        counts = {name: saved_array(arrays, f"departures.{name}", np.empty(shape)) for name, _, shape in form}
        return cls(**counts, dropped=check_integer("dropped", entry["dropped"], 0))


def used_columns(policy: MeasuredPolicy) -> list[str]:
    """Return the columns of the state that the policy's choice of an action depends on."""
    labels = policy.state_labels
    names = [*labels.measurements, *labels.measurements]
    names += [own.columns[0] for own in Levels(labels).columns for _ in own.values]
    relevant = zip(names, policy.function.features.relevant, strict=True)
    return list(dict.fromkeys(name for name, matters in relevant if matters))


def _band_names(edges: Numbers, lowest: float, highest: float) -> list[str]:
    """An edge beyond all the logs' values, such as a negative age, is not named."""
    names = []
    for low, high in pairwise([-np.inf, *edges, np.inf]):
        if low < lowest and high < np.inf:
            names.append(f"under {high:,.12g}")
        elif high > highest:
            names.append(f"{low:,.12g} and over")
        else:
            names.append(f"{low:,.12g} to {high:,.12g}")
    return [*names, "blank"]


def _listed(names: list[str]) -> str:
    return listed([f"{name!r:.40}" for name in names], NAMED)
