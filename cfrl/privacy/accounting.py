"""What Gaussian releases cost in privacy, exactly.

R releases of sensitivity 1 with noise of deviation z, each chosen in the light of those before, are together
μ-GDP with μ = √R / z (Dong, Roth and Su, 2022). That is (ε, δ)-differential privacy for every ε with
δ = Φ(μ/2 − ε/μ) − e^ε Φ(−μ/2 − ε/μ) (Balle and Wang, 2018).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from cfrl.arguments import check_integer, check_number

DEFAULT_DELTA = 1e-6
MAX_EPSILON = 10**6
MIN_EPSILON = 1e-4
MIN_DELTA = 1e-30


@dataclass(frozen=True)
class Privacy:
    """A guarantee for the presence of any one episode in any site's log.

    Attributes
    ----------
    epsilon, delta : float
        The run is (ε, δ)-differentially private, if it goes on to its last round.
    releases : int
        The noisy vectors that each site sends.
    noise_multiplier : float
        The deviation of the noise in each release, over its sensitivity.
    """

    epsilon: float
    delta: float
    releases: int
    noise_multiplier: float

    @classmethod
    def calibrated(cls, epsilon: float, delta: float, releases: int) -> Self:
        """Return the guarantee with the least noise that gives it."""
        mu = _bracket(lambda mu: delta_of(mu, epsilon) > delta)[0]
        return cls(epsilon, delta, releases, math.sqrt(releases) / mu)

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `dataclasses.asdict`, with checks."""
        return cls(
            check_number("epsilon", plain["epsilon"], 0),
            check_number("delta", plain["delta"], 0, 1),
            check_integer("releases", plain["releases"]),
            check_number("noise_multiplier", plain["noise_multiplier"], 0),
        )

    @property
    def mu(self) -> float:
        """μ, whose squares add up over runs."""
        return math.sqrt(self.releases) / self.noise_multiplier

    def __str__(self) -> str:
        return (
            f"epsilon={self.epsilon:g}, delta={self.delta:g} for one episode: {self.releases:,} releases "
            f"with noise multiplier {self.noise_multiplier:.3g}"
        )


def delta_of(mu: float, epsilon: float) -> float:
    """Return the least δ for which μ-GDP is (ε, δ)-private."""
    from scipy.special import log_ndtr

    above, below = float(log_ndtr(mu / 2 - epsilon / mu)), float(log_ndtr(-mu / 2 - epsilon / mu))
    return -math.exp(above) * math.expm1(min(epsilon + below - above, 0))


def epsilon_of(mu: float, delta: float) -> float:
    """Return the least ε for which μ-GDP is (ε, δ)-private."""
    if mu == 0 or delta_of(mu, 0) <= delta:
        return 0.0
    return _bracket(lambda epsilon: delta_of(mu, epsilon) <= delta)[1]


def _bracket(is_beyond: Callable[[float], bool]) -> tuple[float, float]:
    """Return close numbers below and beyond a threshold, so that each caller can take the safe one."""
    low, high = 1e-12, 1e12
    for _ in range(60):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_beyond(middle) else (middle, high)
    return low, high
