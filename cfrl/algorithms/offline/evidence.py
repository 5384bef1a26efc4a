"""The part of a result that says whether its policy is better than practice."""

from dataclasses import dataclass
from typing import Any, Self

from cfrl.arguments import check_integer, check_number
from cfrl.federation.findings import Section
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.problems.logs.gain import Gain, Verdict

UNFINISHED = Verdict(reason="the run ended before the gain was estimated")


@dataclass(frozen=True)
class Evidence(Section):
    """What the logs of a run say of its policy.

    Attributes
    ----------
    learning_rounds : the rounds that went into the policy. The later ones only judged it.
    value, interval : the policy's own discounted return, and its 95% interval, if they were estimated.
    own : the verdict from one site's rows alone. Only that site's copy of the result has it.
    """

    kind = "evidence"
    verdict: Verdict
    learning_rounds: int
    value: float | None = None
    interval: tuple[float, float] | None = None
    own: Verdict | None = None

    def gains(self) -> dict[str, Gain]:
        """Return the gains that were estimated, by the rows that they rest on."""
        gains = {"all sites": self.verdict.gain, "this site": self.own.gain if self.own else None}
        return {name: gain for name, gain in gains.items() if gain}

    def opening(self) -> dict[str, str]:
        lines = {"verdict": str(self.verdict)}
        if self.own is not None:
            lines["here"] = f"on this site's rows alone, {self.own}"
        return lines

    def figures(self, policy: Policy) -> dict[str, Any]:
        return self.verdict.to_json() | {
            "learning_rounds": self.learning_rounds,
            "own": self.own and self.own.to_json(),
        }

    def stored(self) -> tuple[Any, Arrays]:
        entry = {
            "verdict": self.verdict.to_json(),
            "learning_rounds": self.learning_rounds,
            "value": self.value,
            "interval": self.interval,
            "own": self.own and self.own.to_json(),
        }
        return entry, {}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        value, interval = None, None
        if entry["value"] is not None:
            low, high = (check_number("interval", end) for end in entry["interval"])
            value, interval = check_number("value", entry["value"]), (low, high)
        return cls(
            Verdict.from_json(entry["verdict"]),
            check_integer("learning_rounds", entry["learning_rounds"], 0),
            value,
            interval,
            None if entry["own"] is None else Verdict.from_json(entry["own"]),
        )
