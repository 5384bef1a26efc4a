"""What a run was asked to record of its policy as it went, as parts of a result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_text
from cfrl.arrays import Numbers
from cfrl.federation.findings import Section
from cfrl.federation.series import last_known
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy


@dataclass(frozen=True, eq=False)
class Metrics(Section):
    """The user's `metrics`: for each name, an entry for every round, which is NaN where it was not called."""

    kind = "metrics"
    by_name: Mapping[str, Numbers]

    @classmethod
    def of(cls, measured: Mapping[str, Mapping[int, float | None]], rounds: int) -> Self:
        """Return the series of so many rounds, from each metric's numbers by round."""
        return cls(
            {
                name: np.array([numbers.get(round) for round in range(rounds + 1)], np.float64)
                for name, numbers in measured.items()
            }
        )

    def series(self) -> dict[str, Numbers]:
        return dict(self.by_name)

    def figures(self, policy: Policy) -> dict[str, Any]:
        return {"metrics": {name: last_known(series) for name, series in self.by_name.items()}}

    def lines(self, policy: Policy) -> dict[str, str]:
        finals = self.figures(policy)["metrics"]
        words = [
            f"{name} {'unknown' if last is None else format(last, '.4g')}" for name, last in finals.items()
        ]
        return {"metrics": ", ".join(words)}

    def stored(self) -> tuple[Any, Arrays]:
        return list(self.by_name), {"metrics": np.array(list(self.by_name.values()))}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        names, table = [check_text("a metric's name", name) for name in entry], arrays["metrics"]
        if table.shape != (len(names), len(arrays["uplink_bits"])) or table.dtype.kind != "f":
            raise ValueError("metrics must hold a series for each name")
        return cls(dict(zip(names, table.astype(np.float64), strict=True)))


@dataclass(frozen=True, eq=False)
class PastPolicies(Section):
    """A table's greedy actions after some rounds, (rounds, S). A sweep values them only for a figure."""

    kind = "past policies"
    rounds: NDArray[np.int64]
    actions: NDArray[np.unsignedinteger[Any]]

    def stored(self) -> tuple[Any, Arrays]:
        return {}, {"past_rounds": self.rounds, "past_actions": self.actions}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        rounds, actions = arrays["past_rounds"], arrays["past_actions"]
        states, choices = arrays["q"].shape
        if (
            rounds.ndim != 1
            or rounds.dtype.kind != "i"
            or not np.isin(rounds, range(len(arrays["samples"]))).all()
        ):
            raise ValueError("past_rounds must list rounds of the run")
        if actions.shape != (len(rounds), states) or actions.dtype.kind != "u" or (actions >= choices).any():
            raise ValueError("past_actions must hold an action for each state, for each of past_rounds")
        return cls(rounds, actions)
