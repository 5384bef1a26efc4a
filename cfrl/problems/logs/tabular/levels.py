"""Comparing actions within sites, so that a site's own level is not credited to the actions that it prefers.

In each state, a row's target y = r + γV(s′) is taken to be Q(s, a), plus its site's level there, plus noise.
The levels are random effects, whose variance is ρ times that of the noise. A site with n rows in a state then
puts its level at p · Σ (y − Q), with the pull p = ρ / (1 + ρn). With ρ = 0 the rows are simply pooled.

Generalised least squares gives Q from M·Q = b in each state, where M = Σ (diag(m) − p·m·mᵀ) over the sites,
and m holds a site's counts of the actions. Conjugate gradients solve that with one sum for each product by M,
in no more steps than there are actions or sites.

The levels are then put back, each with its site's share of the episodes. So all states are valued for one
mix of the sites, and an action gains nothing by leading to a state that a lucky site visits most.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.gain import FEW
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question
from cfrl.problems.logs.tabular.pooled import PART, PooledLog
from cfrl.problems.logs.tabular.site import Part, SiteLog

# ρ is overstated, which costs little, and leaves little of the levels' bias: it is so many times the
# estimate, plus so many standard errors.
OVERSTATEMENT, STANDARD_ERRORS = 20, 3
MOST_RATIO = 100.0
ACCURACY = 1e-3  # of a solution, relative to its right-hand side
MOST_STEPS = 12


def pull(part: Part, ratio: float) -> Numbers:
    """Return a site's pull in each state."""
    return ratio / (1 + ratio * part.state_counts)


def _residuals(site: SiteLog, part: Part, values: Numbers, q: Numbers, scale: float) -> Numbers:
    """Return Σ (y − Q) / scale for each of a site's pairs."""
    sums = part.tally.sums(values, site.gamma)[0]
    residuals: Numbers = (sums + part.counts * (values[part.state] - part.own(q))) / scale
    return residuals


@dataclass(frozen=True, eq=False)
class AskDisagreement(Question):
    """How far the sites' residuals lean to one side, and what chance alone would give."""

    name = "disagreement"
    part: int
    scale: float
    values: Numbers
    q: Numbers

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*PART, ("scale", "<f8", ()), ("values", "<f8", shape[:1]), ("q", "<f8", shape)]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("squares", "<f8", shape[:1]), ("sites", "<u4", shape[:1]), ("crowding", "<f8", shape)]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        residuals = part.by_state(_residuals(site, part, self.values, self.q, self.scale))
        return {
            "squares": residuals**2,
            "sites": part.state_counts > 0,
            "crowding": part.as_table(part.counts**2),
        }


@dataclass(frozen=True, eq=False)
class AskResiduals(Question):
    """For one or more V: b − M·Q, and the sites' levels. Also what they depend on, and M's diagonal."""

    name = "residuals"
    width: ClassVar[int] = 1
    part: int
    ratio: float
    scale: float
    all_starts: float
    values: Numbers
    q: Numbers

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        numbers: Fields = [(name, "<f8", ()) for name in ("ratio", "scale", "all_starts")]
        return [*PART, *numbers, ("values", "<f8", (cls.width, shape[0])), ("q", "<f8", (cls.width, *shape))]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [
            ("residuals", "<f4", (cls.width, *shape)),
            ("levels", "<f4", (cls.width, shape[0])),
            ("mix", "<f4", shape),
            ("information", "<f4", shape),
        ]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        share, pulls = part.starts.sum() / self.all_starts, pull(part, self.ratio)
        residuals, levels = [], []
        for values, q in zip(self.values, self.q, strict=True):
            own = _residuals(site, part, values, q, self.scale)
            level = pulls * part.by_state(own)
            residuals.append(part.as_table(own - part.counts * level[part.state]))
            levels.append(share * level)
        pulled = pulls[part.state] * part.counts
        return {
            "residuals": np.array(residuals),
            "levels": np.array(levels),
            "mix": part.as_table(share * pulled),
            "information": part.as_table(part.counts * (1 - pulled)),
        }


@dataclass(frozen=True, eq=False)
class AskProduct(Question):
    """M times one or more tables."""

    name = "product"
    width: ClassVar[int] = 1
    part: int
    ratio: float
    tables: NDArray[np.float32]

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*PART, ("ratio", "<f8", ()), ("tables", "<f4", (cls.width, *shape))]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("products", "<f4", (cls.width, *shape))]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        pulls, products = pull(part, self.ratio), []
        for table in self.tables:
            own = part.counts * part.own(table)
            products.append(part.as_table(own - part.counts * (pulls * part.by_state(own))[part.state]))
        return {"products": np.array(products)}


@dataclass(frozen=True, eq=False)
class AskTwoResiduals(AskResiduals):
    """`AskResiduals` for a policy and for practice."""

    name = "two residuals"
    width = 2


@dataclass(frozen=True, eq=False)
class AskFourProducts(AskProduct):
    """`AskProduct` for the values and the weights of a policy and of practice."""

    name = "four products"
    width = 4


@dataclass(frozen=True, eq=False)
class AskLinks(Question):
    """For each pair, how many sites took it in a state in which they also took one of some actions."""

    name = "links"
    part: int
    actions: NDArray[np.uint8]

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*PART, ("actions", "u1", shape)]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("sites", "<u4", shape)]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        took_one = part.by_state(part.own(self.actions)) > 0
        return {"sites": part.as_table(took_one[part.state].astype(np.float64))}


def scale_of(pooled: PooledLog, values: Numbers) -> float:
    """Return a bound on the size of y − V(s), in the survey's unit."""
    ends = [0.0] if pooled.endings.any() else []
    later = np.append(pooled.gamma * values, ends)
    return 1 + float(max(later.max() - values.min(), values.max() - later.min()))


def variance_ratio(pooled: PooledLog, values: Numbers, mean: Numbers, scatter: Numbers) -> Inquiry[float]:
    """Return ρ, by the method of moments. It is worked out once for each part, for the first V that asks."""

    def estimate(notes: Notes) -> Inquiry[Arrays]:
        scale, unit = scale_of(pooled, values), pooled.unit
        question = AskDisagreement(pooled.part, scale * unit, values * unit, mean * unit)
        totals = yield from notes.ask("disagreement", question)
        noise = scatter.sum(axis=1) / (pooled.counts - 1).clip(0).sum(axis=1).clip(1)
        # The degrees of freedom that the sites' sums of residuals keep, once each pair has its mean.
        freedom = (pooled.counts - pooled.mean(totals["crowding"])).sum(axis=1)
        telling = (noise > 0) & (freedom > 0.01)
        squares, freedom = scale**2 * totals["squares"][telling], freedom[telling]
        excess = (squares / noise[telling] - freedom).sum()
        precision = (freedom**2 / totals["sites"][telling].round().clip(1)).sum()
        if precision == 0:
            return {"ratio": np.array(MOST_RATIO)}
        ratio = (OVERSTATEMENT * max(excess, 0) + STANDARD_ERRORS * np.sqrt(2 * precision)) / precision
        return {"ratio": np.array(min(ratio, MOST_RATIO))}

    if pooled.sites == 1:
        return 0.0
    found = yield from pooled.notes.stage("ratio", estimate)
    return float(found["ratio"])


def within_sites(
    notes: Notes, pooled: PooledLog, ratio: float, values: Numbers, means: Numbers, uses: Numbers
) -> Inquiry[Arrays]:
    """Take the sites' levels out of the pairs' pooled means.

    Parameters
    ----------
    values, means : (k, S) and (k, S, A) arrays
        One or two V, and their means of y.
    uses : (0, S, A) array for one V, and (2, S, A) for two
        The coefficients u of some sums Σ u·Q whose dependence on the rows is wanted.

    Returns
    -------
    q : (k, S, A)
        The means for the sites' joint mix of levels.
    base : (k, S, A)
        The means without any level.
    weights : like `uses`
        h, such that a row counts in Σ u·Q with h(s, a) − p·Σ m·h + p·share·Σ u, for its site's p, m and
        share.
    information : (S, A)
        How many rows each pair's mean is worth within its sites.
    """
    if ratio == 0:
        return {"q": means, "base": means, "weights": pooled.mean(uses), "information": pooled.counts}
    scale, unit = max(scale_of(pooled, row) for row in values), pooled.unit
    ask_residuals, ask_product = (
        (AskTwoResiduals, AskFourProducts) if len(uses) else (AskResiduals, AskProduct)
    )
    question = ask_residuals(
        pooled.part, ratio, scale * unit, pooled.starts.sum(), values * unit, means * unit
    )
    totals = yield from notes.ask("residuals", question)
    mix, seen = totals["mix"], pooled.counts > 0
    right = np.concatenate([scale * totals["residuals"], uses - uses.sum(axis=2, keepdims=True) * mix])
    solved = yield from _solve(notes, pooled, ask_product, ratio, right * seen)
    change = solved[: len(values)]
    level = scale * totals["levels"] - (mix * change).sum(axis=2)
    return {
        "q": (means + change + level[:, :, None]) * seen,
        "base": means + change,
        "weights": solved[len(values) :],
        "information": totals["information"].clip(0),
    }


def _solve(
    notes: Notes, pooled: PooledLog, ask: type[AskProduct], ratio: float, right: Numbers
) -> Inquiry[Numbers]:
    """Return M⁻¹·right in every state, by conjugate gradients with the counts as the preconditioner."""

    def dot(first: Numbers, second: Numbers) -> Numbers:
        products: Numbers = (first * second).sum(axis=2, keepdims=True)
        return products

    def divided(top: Numbers, bottom: Numbers) -> Numbers:
        return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)

    solution, residual, direction = np.zeros_like(right), right, pooled.mean(right)
    size = dot(residual, direction)
    enough = ACCURACY**2 * size
    for step in range(min(pooled.counts.shape[1], pooled.sites + 1, MOST_STEPS)):
        if not (size > enough).any():
            break
        # Each state's direction travels at full size, and the step is along what the sites were really sent.
        sent = divided(direction * (size > enough), np.abs(direction).max(axis=2, keepdims=True))
        rounded = sent.astype(np.float32)
        totals = yield from notes.ask(f"product{step}", ask(pooled.part, ratio, rounded))
        sent, product = rounded.astype(np.float64), totals["products"] * (pooled.counts > 0)
        length = divided(dot(residual, sent), dot(sent, product))
        solution, residual = solution + length * sent, residual - length * product
        size, before = dot(residual, pooled.mean(residual)), size
        direction = pooled.mean(residual) + divided(size, before) * direction
    return solution


def unlinked_share(notes: Notes, pooled: PooledLog, policy: Numbers) -> Inquiry[Numbers]:
    """Return the share of each state's rows whose action cannot be compared with the policy's within sites.

    Two actions can be compared if one site took both, or if each can be compared with a third. A pair with
    few rows may be alone at its site by chance, and does not count.
    """
    common = pooled.counts >= FEW
    linked = np.zeros(policy.shape, np.bool_)
    linked[np.arange(len(policy)), policy.argmax(axis=1)] = True
    # Where the policy leaves the decision to practice, nothing is compared.
    linked |= (policy.sum(axis=1) == 0)[:, None] | (pooled.sites == 1)
    for step in range(min(policy.shape[1] - 1, pooled.sites, MOST_STEPS)):
        if not (common & ~linked).any():
            break
        totals = yield from notes.ask(f"links{step}", AskLinks(pooled.part, linked.view(np.uint8)))
        linked, before = linked | (totals["sites"] > 0.5), linked
        if (linked == before).all():
            break
    return pooled.under_practice((common & ~linked).astype(np.float64))
