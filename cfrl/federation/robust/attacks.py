"""Agents that lie, for studies.

The server simulates them: it puts the lie in place of what they sent. So they know the honest claims of the
same round, no compressor blurs their lie, and every engine gives the same result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.compressors.base import Vector
from cfrl.errors import NotFiniteError
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.robust.rules import OfClaims, call_with_claims
from cfrl.federation.uplink import Rows, Updates
from cfrl.io.archive import Arrays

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
    """The agents 0 to `attackers` − 1 tell this lie."""

    lie: str | OfClaims
    attackers: int

    def corrupt(self, claims: Rows, agents: ArrayLike) -> Rows:
        """Return the claims of these agents, in rising order, with the attackers' replaced."""
        liars, size = int(np.searchsorted(agents, self.attackers)), claims.shape[1]
        if not liars:
            return claims
        honest = claims[liars:] if liars < len(claims) else np.zeros((1, size), np.float32)
        corrupted = claims.copy()
        if callable(self.lie):
            lies = call_with_claims("attack", self.lie, honest, (), (size,), (self.attackers, size))
            corrupted[:liars] = lies[np.asarray(agents)[:liars]] if lies.ndim == 2 else lies
            return corrupted
        with np.errstate(over="ignore"):
            corrupted[:liars] = ATTACKS[self.lie](honest.astype(np.float64))
        if not np.isfinite(corrupted[0]).all():
            raise NotFiniteError("the lie is not finite in float32")
        return corrupted


class Attacked(Aggregator):
    """An aggregator that has no defence, and gets the attackers' lies among a round's updates."""

    def __init__(self, attack: Attack, aggregator: Aggregator) -> None:
        self._attack, self._aggregator = attack, aggregator

    def combine(self, round: int, q: Vector, updates: Updates) -> Vector:
        corrupted = self._attack.corrupt(updates.rows(), updates.agents)
        return self._aggregator.combine(round, q, updates.replaced(updates.agents, corrupted))

    def state(self) -> Arrays:
        return self._aggregator.state()

    def restore(self, state: Arrays) -> None:
        self._aggregator.restore(state)
