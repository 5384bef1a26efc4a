"""What the server can tell without Q*: whether a correction has helped, and whether the last was enough."""

import math
import sys
from dataclasses import dataclass

import numpy as np

from cfrl.arrays import Numbers

_LEAST_TRUST = 1e-3
_STALLED = 1e-2  # the trust after four failures in a row
_FAR = 3  # standard errors of the pooled samples
_PRECISION = 2.0**-20  # of the values, where chance plays no part


@dataclass
class Safeguard:
    """A solver whose model is far from the pooled one can overshoot, so the server watches the residual.

    Attributes
    ----------
    trust : the share of a correction that is taken. With none, a correction is a step of value iteration,
        which shrinks the residual by γ. So the corrections cannot run away.
    least : the least residual so far.
    on_trial : whether the residual has grown, and the next correction may still make up for it.
    heterogeneity : how far an agent's P̂ is from the pooled one, at most 1.
    left : the residual that the next correction should leave, in standard errors of the pooled samples.
    """

    trust: float = 1.0
    least: float = sys.float_info.max
    on_trial: bool = False
    heterogeneity: float = 0.0
    left: float = 0.0

    def improved(self, residual: float) -> bool:
        """Return whether this is the best table so far. If not, go back to that one, unless `on_trial`.

        At a long horizon a correction can remove most of the error and yet raise the residual, as a step of
        policy iteration can. So a whole one gets a second chance.
        """
        if residual <= self.least or self.trust <= _LEAST_TRUST:
            self.trust, self.least, self.on_trial = min(2 * self.trust, 1), residual, False
            return True
        self.on_trial = self.trust == 1 and not self.on_trial
        if not self.on_trial:
            self.trust /= 4
        return False

    def compare_agents(self, variances: Numbers, steps: Numbers, samples: int) -> None:
        """Take the variance of y over the agents. In one world it is a step², and P̂ is 1/√samples off."""
        if samples > 1:  # one sample shows no standard error, and so nothing to measure by
            self.heterogeneity = min(math.sqrt(variances.sum() / np.square(steps).sum() / samples), 1)

    def foresee(self, residuals: Numbers, errors: Numbers, values: Numbers, gamma: float) -> None:
        """Take the residuals that the next correction starts from, and their standard errors."""
        scale = np.linalg.norm(np.maximum(errors, _PRECISION * np.abs(values)))
        self.left = gamma * self.heterogeneity * float(np.linalg.norm(residuals) / scale)

    def warning(self) -> str | None:
        """Return why a run that ends here may be far from the pooled table, if there is a sign of it."""
        if self.trust < _STALLED:
            return "its corrections have stalled; raise samples, or lower gamma"
        return "its corrections have not settled; raise corrections" if self.left > _FAR else None

    def state(self) -> Numbers:
        """Return the numbers that `restored` takes."""
        return np.array([self.trust, self.least, self.on_trial, self.heterogeneity, self.left], np.float64)

    @classmethod
    def restored(cls, state: Numbers) -> "Safeguard":
        """Undo `state`."""
        trust, least, on_trial, heterogeneity, left = state.tolist()
        return cls(trust, least, bool(on_trial), heterogeneity, left)
