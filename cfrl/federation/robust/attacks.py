"""Byzantine attacks, for studies.

The server simulates them: it puts forged vectors in place of what the attackers sent. So they know the honest
estimates of the same round, no compressor blurs the attack, and every engine gives the same result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.compressors.base import Vector
from cfrl.errors import NotFiniteError
from cfrl.federation.aggregator import Aggregator, AggregatorWrapper
from cfrl.federation.batches import Rows
from cfrl.federation.query import Statistics
from cfrl.federation.robust.rules import OfEstimates, call_with_estimates
from cfrl.federation.updates import DenseUpdates, Updates

ATTACKS: dict[str, Callable[[NDArray[np.float64]], ArrayLike]] = {
    "flip": lambda honest: -honest.mean(axis=0),
    # "A little is enough" (Baruch, Baruch and Goldberg, 2019)
    "alie": lambda honest: honest.mean(axis=0) + 1.5 * honest.std(axis=0),
    # Inner product manipulation (Xie, Koyejo and Gupta, 2020)
    "ipm": lambda honest: -2 * honest.mean(axis=0),
    "huge": lambda honest: 1e6,
}


@dataclass(frozen=True)
class Attack:
    """The agents 0 to `attackers` − 1 follow this `strategy`: one of `ATTACKS`, or a function."""

    strategy: str | OfEstimates
    attackers: int

    def corrupt(self, estimates: Rows, agents: ArrayLike) -> Rows:
        """Return the estimates of these agents, in rising order, with the attackers' replaced."""
        present, size = int(np.searchsorted(agents, self.attackers)), estimates.shape[1]
        if not present:
            return estimates
        honest = estimates[present:] if present < len(estimates) else np.zeros((1, size), np.float32)
        corrupted = estimates.copy()
        if callable(self.strategy):
            forged = call_with_estimates("attack", self.strategy, honest, (), (size,), (self.attackers, size))
            corrupted[:present] = forged[np.asarray(agents)[:present]] if forged.ndim == 2 else forged
            return corrupted
        with np.errstate(over="ignore"):
            corrupted[:present] = ATTACKS[self.strategy](honest.astype(np.float64))
        if not np.isfinite(corrupted[0]).all():
            raise NotFiniteError("the attack is not finite in float32")
        return corrupted


class Attacked(AggregatorWrapper):
    """An aggregator that is not robust, and gets the attackers' vectors among a round's updates."""

    def __init__(self, attack: Attack, inner: Aggregator) -> None:
        super().__init__(inner)
        self._attack = attack

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        corrupted = self._attack.corrupt(updates.rows(), updates.agents)
        return self.inner.combine(round, params, DenseUpdates(updates.agents, corrupted), statistics)
