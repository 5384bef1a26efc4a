"""Section 5's choices of I, T and β for a target accuracy ε, as printed. Both take K = 1 and η = 1.

The paper has r_max = 1, so ε enters its formulas in units of r_max.
"""

import math
from dataclasses import dataclass, replace

from cfrl.arguments import check_number
from cfrl.theory.bounds import Bound, biased_corollary, unbiased_corollary, union_log
from cfrl.theory.guarantees import MOST
from cfrl.theory.setting import Setting


@dataclass(frozen=True)
class Recipe:
    """What Section 5 prescribes for an accuracy.

    Attributes
    ----------
    agents, rounds : int
        I and T, rounded up.
    server_rate : float
        β.
    largest_gamma : float
        The paper's claim is for discounts up to this.
    applies : bool
        Whether the problem's discount is one of those.
    bound : Bound
        The corollary at these settings. It need not come to ε, even where the recipe applies.
    """

    agents: int
    rounds: int
    server_rate: float
    largest_gamma: float
    applies: bool
    bound: Bound


def unbiased_recipe(
    epsilon: float,
    *,
    pairs: int,
    gamma: float = 0.8,
    delta: float = 0.05,
    reward_bound: float = 1.0,
    initial_error: float | None = None,
    server_rate: float | None = None,
) -> Recipe:
    """Return the choices that follow Corollary 1, for a compressor close to the identity.

    The keywords are those of `Setting`. Without `server_rate`, β is the paper's, or 1 if that is larger.
    """
    s = Setting(pairs=pairs, gamma=gamma, delta=delta, reward_bound=reward_bound, initial_error=initial_error)
    s, accuracy = _schedule(s, epsilon, server_rate, 4)
    b2 = 4 * s.gamma / (1 - s.gamma) * 4 * math.sqrt(union_log(s, 4)) / accuracy
    s = replace(s, agents=_round_up("agents", max(b2 * b2, b2)))  # B₁ is the square of B₂
    return _recipe(s, accuracy / (8 + accuracy), unbiased_corollary(s, q2=0, q_inf=0))


def biased_recipe(
    epsilon: float,
    *,
    pairs: int,
    gamma: float = 0.8,
    delta: float = 0.05,
    reward_bound: float = 1.0,
    initial_error: float | None = None,
    server_rate: float | None = None,
) -> Recipe:
    """Return the choices that follow Corollary 2. The arguments are those of `unbiased_recipe`."""
    s = Setting(pairs=pairs, gamma=gamma, delta=delta, reward_bound=reward_bound, initial_error=initial_error)
    s, accuracy = _schedule(s, epsilon, server_rate, 3)
    s = replace(s, agents=_round_up("agents", 16 / (1 - s.gamma) ** 2 * union_log(s, 2)))
    return _recipe(s, accuracy / (6 + accuracy), biased_corollary(s))


def _schedule(s: Setting, epsilon: float, server_rate: float | None, parts: int) -> tuple[Setting, float]:
    """Return the setting in which the initial error falls to ε/parts, and ε/r_max."""
    epsilon = check_number("epsilon", epsilon, 0)
    accuracy = check_number("epsilon / reward_bound", epsilon / s.reward_bound, 1e-30, 1e30)
    log = math.log(max(parts * s._first_error / epsilon, 1))
    if server_rate is None:
        server_rate = min((1 - s.gamma) ** 4 * min(accuracy, accuracy**2) / log, 1) if log else 1
    s = replace(s, local_epochs=1, learning_rate=1, server_rate=server_rate)
    return replace(s, rounds=_round_up("rounds", log / s.server_rate)), accuracy


def _round_up(name: str, count: float) -> int:
    if count > MOST:
        raise ValueError(f"epsilon is too small: it would take more than {MOST:.0e} {name}")
    return max(math.ceil(count), 1)


def _recipe(s: Setting, largest_gamma: float, bound: Bound) -> Recipe:
    return Recipe(s.agents, s.rounds, s.server_rate, largest_gamma, s.gamma <= largest_gamma, bound)
