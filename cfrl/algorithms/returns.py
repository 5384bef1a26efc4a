"""The returns of agents that play episodes, as a part of a result."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from cfrl.arguments import check_flag, check_integer, check_number
from cfrl.arrays import Numbers
from cfrl.confidence import with_interval
from cfrl.federation.findings import Section
from cfrl.federation.series import PLAY_SERIES, last_known
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy


def best_round(evaluations: Numbers) -> int | None:
    """Return the round of the best evaluation, and of equal ones the last; None if there was none."""
    if np.isnan(evaluations).all():
        return None
    return len(evaluations) - 1 - int(np.nanargmax(evaluations[::-1]))


@dataclass(frozen=True, eq=False)
class Score:
    """What a result's policy earned in fresh episodes, which had no part in learning or choosing it.

    Attributes
    ----------
    value : float
        The undiscounted return, as a mean over the agents' own worlds. `float(score)` gives it too.
    interval : (float, float)
        A 95% confidence interval.
    episodes, cut : int
        How many were played, and how many of those had to be broken off.
    by_agent : array or None
        Each agent's own mean, and NaN for one that was absent. None under a secure sum.
    differs : bool
        Whether those means lie further apart than chance explains.
    """

    value: float
    interval: tuple[float, float]
    episodes: int
    cut: int = field(default=0, repr=False)
    by_agent: Numbers | None = field(default=None, repr=False)
    differs: bool = field(default=False, repr=False)

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        broken_off = f", of which {self.cut:,} were broken off" if self.cut else ""
        text = with_interval(self.value, self.interval, f"from {self.episodes:,} fresh episodes{broken_off}")
        if self.differs and self.by_agent is not None:
            worst = int(np.nanargmin(self.by_agent))
            text += f"; the worst is agent {worst}'s, {self.by_agent[worst]:.4g}"
        return text

    def to_json(self) -> dict[str, Any]:
        """Return plain values."""
        by_agent = None
        if self.by_agent is not None:
            by_agent = [None if np.isnan(value) else value for value in self.by_agent.tolist()]
        return vars(self) | {"by_agent": by_agent}

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `to_json`, with checks."""
        low, high = (check_number("the score's interval", end) for end in plain["interval"])
        by_agent = None if plain["by_agent"] is None else np.array(plain["by_agent"], np.float64)
        if by_agent is not None and (by_agent.ndim != 1 or not np.isfinite(by_agent).any()):
            raise ValueError("the score's by_agent is not a list of numbers")
        return cls(
            check_number("the score", plain["value"]),
            (low, high),
            check_integer("the score's episodes", plain["episodes"]),
            check_integer("the score's cut", plain["cut"], 0),
            by_agent,
            check_flag("the score's differs", plain["differs"]),
        )


@dataclass(frozen=True, eq=False)
class TableScore(Section):
    """The score of a table that was learnt in live environments."""

    kind = "table_score"
    score: Score

    def figures(self, policy: Policy) -> dict[str, Any]:
        return {"best_return": self.score.value, "return_interval": list(self.score.interval)}

    def lines(self, policy: Policy) -> dict[str, str]:
        return {"return": str(self.score)}

    def stored(self) -> tuple[Any, Arrays]:
        return self.score.to_json(), {}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        return cls(Score.from_json(entry))


@dataclass(frozen=True, eq=False)
class Returns(Section):
    """For each round, the mean return while exploring and that of the greedy policy; NaN if there is none.

    Where a method keeps the weights with the best evaluation, that figure flatters them. `score` does not.
    """

    kind = "returns"
    returns: Numbers
    evaluations: Numbers
    score: Score | None = None

    def series(self) -> dict[str, Numbers]:
        return {"returns": self.returns, "evaluations": self.evaluations}

    def figures(self, policy: Policy) -> dict[str, Any]:
        best = best_round(self.evaluations)
        best_return = None if best is None else float(self.evaluations[best])
        return {
            "best_return": self.score.value if self.score else best_return,
            "return_interval": list(self.score.interval) if self.score else None,
            "best_round": best,
            "last_return": last_known(self.returns),
        }

    def lines(self, policy: Policy) -> dict[str, str]:
        last, tried = last_known(self.returns), self.evaluations[~np.isnan(self.evaluations)]
        if self.score:
            lines = {"return": str(self.score)}
        elif last is None:
            lines = {"return": "no episode has ended"}
        else:
            lines = {
                "return": f"{last:.4g} while exploring, at the end; cfrl.evaluate gives the policy's own"
            }
        if tried.size > 1:
            best = best_round(self.evaluations)
            lines["policy"] = f"that of round {best:,}, which did best in {tried.size} evaluations"
        if last is not None and tried.size and np.ptp([*self.returns[~np.isnan(self.returns)], *tried]) == 0:
            lines["note"] = "every episode earned the same, so the agents may never have found a goal"
        return lines

    def stored(self) -> tuple[Any, Arrays]:
        return ({"score": self.score.to_json()} if self.score else {}), self.series()

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        returns, evaluations = (stored_series(arrays, name) for name in PLAY_SERIES)
        return cls(returns, evaluations, Score.from_json(entry["score"]) if "score" in entry else None)


def stored_series(arrays: Arrays, name: str) -> Numbers:
    """Return a series of a result's file, checked."""
    series = arrays[name]
    if series.shape != arrays["uplink_bits"].shape or series.dtype.kind != "f" or np.isinf(series).any():
        raise ValueError(f"{name} is not a series with a number or NaN for each round")
    return series.astype(np.float64)
