"""Theorems 5.1 and 5.2 and their corollaries, as printed: bounds on ‖Q̄_T − Q*‖∞, term by term.

They share m = 1 − (1 − η)^K, ρ = 1 − βm and C = (1 − γ)m. With compression they can fail; see
docs/theory.md.
"""

import math
from dataclasses import astuple, dataclass

from cfrl.arguments import check_number
from cfrl.theory.guarantees import closed_share, value_bound
from cfrl.theory.setting import Setting


@dataclass(frozen=True)
class Bound:
    """A bound on the largest error, as the sum of four terms. It prints as a short table.

    Attributes
    ----------
    initial : float
        ρ^T ‖Q₀ − Q*‖∞, the only term that more rounds shrink.
    sampling : float
        The term with e₁, which more agents shrink.
    discount : float
        2γ/C.
    compression : float
        The term with e₂, or with α.
    trivial : float
        r_max/(1 − γ), which a table of zeros achieves without a single sample.
    """

    initial: float
    sampling: float
    discount: float
    compression: float
    trivial: float

    @property
    def total(self) -> float:
        """The bound."""
        return self.initial + self.sampling + self.discount + self.compression

    @property
    def vacuous(self) -> bool:
        """Whether it is no better than the trivial bound."""
        return self.total >= self.trivial

    def __str__(self) -> str:
        *terms, trivial = astuple(self)
        names = ("initial", "sampling", "discount", "compression")
        verdict = f"{'no better' if self.vacuous else 'better'} than the trivial bound, {trivial:.4g}"
        rows = [f"{name:<12}{term:.4g}" for name, term in zip(names, terms, strict=True)]
        return "\n".join([*rows, f"{'total':<12}{self.total:.4g}: {verdict}"])


def unbiased_bound(setting: Setting, *, q2: float, q_inf: float) -> Bound:
    """Return Theorem 5.1, for a compressor that meets Definition 1. Without compression both are 0."""
    s = _check(setting)
    q2, q_inf = check_number("q2", q2, 0, ends="[)"), check_number("q_inf", q_inf, 0, ends="[)")
    log = math.log(4 * s.rounds) - math.log(s.delta)
    # (1 − γ) m e₂
    e2 = math.sqrt(16 * 4 * q2 * s.pairs * log) + 4 / 3 * 2 * q_inf * math.sqrt(s.agents) * log
    return _assemble(s, s.gamma * _sampling(s, union_log(s, 4)), e2 / math.sqrt(s.agents))


def biased_bound(setting: Setting, *, alpha: float) -> Bound:
    """Return Theorem 5.2, for a compressor that meets Definition 2, with error feedback.

    Without compression α is 1. Where Lemma 2 gives α = 0 the bound is infinite.
    """
    s, alpha = _check(setting), check_number("alpha", alpha, 0, 1, "[]")
    # D = 1 + (2 − m)/m = 2/m, so the last term is 4β(1 − α)/(αC).
    compression = 4 * s.server_rate * (1 - alpha) / alpha if alpha else math.inf
    return _assemble(s, _sampling(s, union_log(s, 2)), compression)


def unbiased_corollary(setting: Setting, *, q2: float, q_inf: float) -> Bound:
    """Return Corollary 1, which is Theorem 5.1 at K = 1."""
    return unbiased_bound(_check_one_epoch(setting), q2=q2, q_inf=q_inf)


def biased_corollary(setting: Setting) -> Bound:
    """Return Corollary 2, which is Theorem 5.2 at K = 1 without its compression term."""
    return biased_bound(_check_one_epoch(setting), alpha=1)


def union_log(s: Setting, factor: int) -> float:
    """Return log(factor · |S||A|TK / δ)."""
    return math.log(factor * s.pairs * s.rounds * s.local_epochs) - math.log(s.delta)


def _sampling(s: Setting, log: float) -> float:
    """Return 4 √(η log / I) (1 + √(log / (ηI))), multiplied out so that a tiny η cannot overflow."""
    return 4 * (math.sqrt(s.learning_rate * log / s.agents) + log / s.agents)


def _assemble(s: Setting, sampling: float, compression: float) -> Bound:
    """Return the bound whose residual terms are r_max/C times these."""
    m, trivial = closed_share(s.learning_rate, s.local_epochs), value_bound(s.reward_bound, s.gamma)
    decay = 0.0 if s.server_rate * m == 1 else math.exp(s.rounds * math.log1p(-s.server_rate * m))
    sampling, discount, compression = (term * trivial / m for term in (sampling, 2 * s.gamma, compression))
    return Bound(decay * s._first_error, sampling, discount, compression, trivial)


def _check(setting: object) -> Setting:
    if not isinstance(setting, Setting):
        raise TypeError(f"setting must be a cfrl.theory.Setting, got {type(setting).__name__}")
    return setting


def _check_one_epoch(setting: Setting) -> Setting:
    if _check(setting).local_epochs != 1:
        raise ValueError(f"the corollaries need local_epochs=1, got {setting.local_epochs}")
    return setting
