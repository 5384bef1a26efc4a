"""Finding each point's best constant and best decaying learning rate."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Key = TypeVar("Key", bound=Hashable)

_LONGEST_DECAY = 2**14


@dataclass(frozen=True)
class Constant:
    """The same η in every round."""

    rate: float
    kind = "constant"

    def __str__(self) -> str:
        return f"{self.rate:g}"

    def learning_rate(self, rounds: int, epochs: int) -> Any:
        """Return the keyword's value."""
        return self.rate

    def neighbours(self) -> list["Schedule"]:
        """Return the schedules one step away, the more careful first."""
        return [Constant(rate) for rate in (self.rate / 2, self.rate * 2) if 1e-5 < rate <= 1]


@dataclass(frozen=True)
class Decaying:
    """η = min(ceiling, scale / (scale + e)), where e counts the epochs up to the middle of the round."""

    scale: float
    ceiling: float = 1.0
    kind = "decaying"

    def __str__(self) -> str:
        return f"min({self.ceiling:g}, {self.scale:g}/({self.scale:g}+e))"

    def learning_rate(self, rounds: int, epochs: int) -> Any:
        """Return the keyword's value."""
        middles = np.arange(rounds) * epochs + (epochs - 1) / 2
        return np.minimum(self.ceiling, self.scale / (self.scale + middles))

    def neighbours(self) -> list["Schedule"]:
        """Return the schedules one step away, the more careful first."""
        # Long rounds feel only a low ceiling, and it goes with a shorter scale: hence the one leap.
        factors = [(1 / 2, 1 / 64)] * (self.ceiling == 1) + [(1, 1 / 8), (1, 8), (1 / 2, 1), (2, 1)]
        near = [Decaying(self.scale * scale, self.ceiling * ceiling) for scale, ceiling in factors]
        return [s for s in near if 1e-3 < s.ceiling <= 1 and 0.1 < s.scale <= _LONGEST_DECAY]


Schedule = Constant | Decaying


def first_guesses(gamma: float, samples: int) -> list[Schedule]:
    """Return schedules to start from: both forget Q = 0, by the factor exp(−(1 − γ)·Ση), just in time."""
    return [Constant(min(1.0, round(6.4 / (1 - gamma)) / samples)), Decaying(round(1.6 / (1 - gamma)))]


def climb(
    starts: Mapping[Key, Schedule], errors: Callable[[Sequence[tuple[Key, Schedule]]], Sequence[float]]
) -> dict[Key, Schedule]:
    """Move every schedule to its best neighbour, until none is better. All share each call of `errors`.

    An infinite error means that the run diverged. From there, any neighbour not yet visited will do.
    """
    best, known = dict(starts), dict[tuple[Key, Schedule], float]()
    visited = set(best.items())
    while True:
        around = {key: [schedule, *schedule.neighbours()] for key, schedule in best.items()}
        if new := [(key, s) for key, schedules in around.items() for s in schedules if (key, s) not in known]:
            known.update(zip(new, errors(new), strict=True))
        moves = {}
        for key, (here, *others) in around.items():
            there = min(
                (s for s in others if (key, s) not in visited), key=lambda s: known[key, s], default=None
            )
            if there and (known[key, there] < known[key, here] or known[key, here] == np.inf):
                moves[key] = there
        if not moves:
            return best
        best |= moves
        visited |= moves.items()
