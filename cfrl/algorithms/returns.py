"""The returns of agents that play episodes, as a part of a result."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.federation.findings import Section
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy

PLAY_SERIES = ("returns", "evaluations")

Series = NDArray[np.float64]


def best_round(evaluations: Series) -> int | None:
    """Return the round of the best evaluation, and of equal ones the last; None if there was none."""
    if np.isnan(evaluations).all():
        return None
    return len(evaluations) - 1 - int(np.nanargmax(evaluations[::-1]))


@dataclass(frozen=True, eq=False)
class Returns(Section):
    """For each round, the mean return while exploring and that of the greedy policy; NaN if there is none."""

    kind = "returns"
    returns: Series
    evaluations: Series

    def series(self) -> dict[str, Series]:
        return {"returns": self.returns, "evaluations": self.evaluations}

    def figures(self, policy: Policy) -> dict[str, Any]:
        best, known = best_round(self.evaluations), self.returns[~np.isnan(self.returns)]
        return {
            "best_return": None if best is None else float(self.evaluations[best]),
            "best_round": best,
            "last_return": float(known[-1]) if known.size else None,
        }

    def lines(self, policy: Policy) -> dict[str, str]:
        figures, tried = self.figures(policy), self.evaluations[~np.isnan(self.evaluations)]
        last = figures["last_return"]
        lines = {
            "return": "no episode has ended" if last is None else f"{last:.4g} while exploring, at the end"
        }
        if not tried.size:
            return lines | {"policy": "the last one, since the run ended before its first evaluation"}
        lines["policy"] = (
            f"that of round {figures['best_round']:,}, with a mean return of {figures['best_return']:.4g}"
        )
        if tried.size > 1:
            lines["policy"] += (
                f": the best of {tried.size} evaluations, of which the last gave {tried[-1]:.4g}"
            )
        if last is not None and np.ptp([*self.returns[~np.isnan(self.returns)], *tried]) == 0:
            lines["note"] = (
                "no policy beat random play, so the agents may never have found a goal; "
                "raise exploration_steps"
            )
        return lines

    def stored(self) -> tuple[Any, Arrays]:
        return {}, self.series()

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        for name in PLAY_SERIES:
            series = arrays[name]
            if (
                series.shape != arrays["uplink_bits"].shape
                or series.dtype.kind != "f"
                or np.isinf(series).any()
            ):
                raise ValueError(f"{name} is not a series with a number or NaN for each round")
        return cls(*(arrays[name].astype(np.float64) for name in PLAY_SERIES))
