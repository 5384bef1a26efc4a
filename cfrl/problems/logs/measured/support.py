"""What the logs hold near a state: how often practice takes each action there, and on how many rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags, Floats
from cfrl.problems.logs.measured.features import FEATURES, upper_triangles

MOST_LEVERAGE = 0.5  # of an action that counts as tried: two rows nearby
STANDARD_ERRORS = 2.0  # of a fitted value, in its uncertainty
RARITY = 0.5  # the uncertainty for each factor of e by which an action is rarer than the usual one
NEVER = 2  # a floor that no chance reaches
RAREST = 0.01  # a chance below this adds no more uncertainty


def log_chances(logits: NDArray[Any]) -> NDArray[Any]:
    """Return the logarithm of a softmax over the first axis."""
    shifted = logits - logits.max(axis=0)
    logarithms: NDArray[Any] = shifted - np.log(np.exp(shifted).sum(axis=0))
    return logarithms


@dataclass(frozen=True, eq=False)
class Support:
    """For each action and state: the logarithm of practice's chance, and the leverage φᵀ(Gₐ + λ)⁻¹φ.

    The leverage is about 1 over the number of nearby rows that have the action. `floors` has each action's
    least chance at which it counts as tried.
    """

    log_chance: Floats
    leverage: Floats
    floors: Floats

    @classmethod
    def at(cls, features: Floats, roots: Floats, habits: Floats, floors: Floats) -> Self:
        """Return the support at these features, from `Moments.roots` and the weights of practice's logits."""
        leverage = np.empty((len(roots), len(features)), np.float32)
        for action, root in enumerate(upper_triangles(roots, FEATURES)):
            whitened = features @ root.T
            leverage[action] = np.einsum("ij,ij->i", whitened, whitened)
        return cls(log_chances(habits @ features.T), leverage, floors)

    @cached_property
    def tried(self) -> Flags:
        """The actions that practice has tried near each state."""
        return (self.log_chance >= np.log(np.maximum(self.floors[:, None], 1e-30))) & (
            self.leverage <= MOST_LEVERAGE
        )

    @cached_property
    def explored(self) -> Flags:
        """The states near which practice has tried two actions or more."""
        explored: Flags = self.tried.sum(axis=0) > 1
        return explored

    @cached_property
    def allowed(self) -> Flags:
        """The actions that were tried, in an explored state; in any other, only the usual one."""
        usual = self.log_chance == self.log_chance.max(axis=0)
        return np.where(self.explored, self.tried, usual)

    @cached_property
    def uncertainty(self) -> Floats:
        """In units of the noise: how far to distrust a value, for the few rows and for its rarity."""
        rarity = np.maximum(self.log_chance, np.float32(np.log(RAREST)))
        uncertainty: Floats = STANDARD_ERRORS * np.sqrt(self.leverage) + RARITY * (
            rarity.max(axis=0) - rarity
        )
        return uncertainty

    def cautious(self, fitted: Floats, penalties: Floats) -> Floats:
        """Return fitted values less the penalties for uncertainty and leverage; -inf where not allowed."""
        return np.where(
            self.allowed, fitted - penalties[0] * self.uncertainty - penalties[1] * self.leverage, -np.inf
        )
