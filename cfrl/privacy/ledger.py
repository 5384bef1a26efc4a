"""What a site has spent of its privacy, over all the runs that it has taken part in."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from cfrl.arguments import check_number
from cfrl.privacy.accounting import DEFAULT_DELTA, MAX_EPSILON, MIN_DELTA, Privacy, epsilon_of


@dataclass
class Ledger:
    """A site's limit and its spending. Store `to_json()` after `charge`, before anything is sent.

    The limit is `max_epsilon` at the site's own `delta`, so a run cannot hide its cost in a large δ.
    """

    max_epsilon: float | None = None
    delta: float = DEFAULT_DELTA
    runs: dict[str, float] = field(default_factory=dict)  # each private run's μ

    def __post_init__(self) -> None:
        if self.max_epsilon is not None:
            self.max_epsilon = check_number("max_epsilon", self.max_epsilon, 0, MAX_EPSILON, "(]")
        self.delta = check_number("delta", self.delta, MIN_DELTA, 1, "[)")

    @property
    def spent(self) -> float:
        """The ε of all the private runs together."""
        return epsilon_of(math.hypot(*self.runs.values()), self.delta)

    def charge(self, run: str, privacy: Privacy | None) -> None:
        """Enter a whole run, or refuse it with a ValueError. To enter the same run again costs nothing.

        The site must choose `run` itself, afresh whenever its agent starts without a saved state: such an
        agent draws new noise, whatever the server calls the run.
        """
        if privacy is None:
            if self.max_epsilon is not None:
                raise ValueError(
                    f"this site accepts at most epsilon={self.max_epsilon:g}, and the run has no "
                    "differential privacy"
                )
            return
        runs = self.runs | {run: max(privacy.mu, self.runs.get(run, 0))}
        total = epsilon_of(math.hypot(*runs.values()), self.delta)
        if self.max_epsilon is not None and total > self.max_epsilon * (1 + 1e-9):
            raise ValueError(
                f"this site accepts at most epsilon={self.max_epsilon:g} at delta={self.delta:g}. It has "
                f"spent {self.spent:.3g}, and the run (epsilon={privacy.epsilon:g}, delta={privacy.delta:g}) "
                f"would bring that to {total:.3g}"
            )
        self.runs = runs

    def to_json(self) -> dict[str, Any]:
        """Return the limit and the spending as plain values."""
        return {"max_epsilon": self.max_epsilon, "delta": self.delta, "runs": dict(self.runs)}

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `to_json`, with checks."""
        runs = {str(run): check_number("a run's mu", mu, 0) for run, mu in dict(plain["runs"]).items()}
        return cls(plain["max_epsilon"], plain["delta"], runs)
