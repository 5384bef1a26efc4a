"""The sums of products of the features, from which every regression here follows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from cfrl.arrays import Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question
from cfrl.problems.logs.measured.features import FEATURES, Features, packed, packed_size, products, unpacked
from cfrl.problems.logs.measured.histograms import find_inputs
from cfrl.problems.logs.measured.inputs import Inputs
from cfrl.problems.logs.measured.relevance import find_relevant
from cfrl.problems.logs.measured.site import HALVES, MODELS, MeasuredSite, halves_of

RIDGE = 0.1
_RIDGE_PER_ROW = 5e-7  # the sums travel in float32, and the ridge must outweigh their rounding


@dataclass(frozen=True, eq=False)
class AskMoments(Question):
    """For each half: Σφφᵀ by action, Σφ·γφ′ᵀ and Σφr, with rewards in `unit`. The sites keep the features."""

    name = "moments"
    uses_kept = False
    scales: Numbers
    shares: Numbers
    directions: Floats
    phases: Floats
    linear: int
    unit: float

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*Features.fields(*shape[:2]), ("unit", "<f8", ())]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [
            ("gram", "<f4", (len(HALVES), shape[2], packed_size(FEATURES))),
            ("onward", "<f4", (len(HALVES), FEATURES, FEATURES)),
            ("rewards", "<f4", (len(HALVES), FEATURES)),
        ]

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        site.keep_features(Features.from_arrays(self.to_arrays()).to_arrays())
        sums: dict[str, list[ArrayLike]] = {"gram": [], "onward": [], "rewards": []}
        for number, half in enumerate(site.halves):
            features = site.features(number)
            now, then = features[: len(half)], features[half.following]
            then[half.terminated] = 0
            by_action = (now[half.action == action] for action in range(site.log.actions))
            sums["gram"].append([packed(products(taken, taken)) for taken in by_action])
            sums["onward"].append(site.gamma * products(now, then))
            sums["rewards"].append(products(now, half.reward[:, None] / self.unit)[:, 0])
        return {name: np.array(halves) for name, halves in sums.items()}


@dataclass(frozen=True, eq=False)
class Moments:
    """The totals of `AskMoments` over the rows of one model. `gram` is (actions, FEATURES, FEATURES)."""

    gram: Numbers
    onward: Numbers
    rewards: Numbers

    @property
    def counts(self) -> Numbers:
        """How often each action was taken."""
        return self.gram[:, 0, 0].round()

    @property
    def rows(self) -> float:
        """How many rows there are; 1 if there are none, so that it can divide."""
        return max(float(self.counts.sum()), 1)

    @property
    def ridge(self) -> float:
        """λ, the penalty on the square of the weights."""
        return max(RIDGE, _RIDGE_PER_ROW * self.rows)

    @cached_property
    def inverses(self) -> Numbers:
        """(Gₐ + λ)⁻¹ for each action."""
        return np.linalg.inv(self.gram + self.ridge * np.eye(FEATURES)).astype(np.float64)

    def roots(self) -> Floats:
        """Return the packed upper triangle U for each action, with UᵀU = (Gₐ + λ)⁻¹."""
        return packed(np.linalg.cholesky(self.inverses).swapaxes(1, 2)).astype(np.float32)

    def practice_value(self) -> Numbers:
        """Return the weights of a state's value under practice, by least-squares temporal differences."""
        system = self.gram.sum(axis=0) - self.onward + self.ridge * np.eye(FEATURES)
        return np.asarray(np.linalg.solve(system, self.rewards), np.float64)

    def refit(self, weights: Numbers, residuals: Numbers) -> Numbers:
        """Return each action's ridge regression, from Σφ·(target − φ·weights). All are (actions, FEATURES).

        The ridge draws each towards the regression on all rows, so a rare action leans on the others.
        """
        targets = residuals + np.einsum("aij,aj->ai", self.gram, weights)
        shared = self.joint_inverse @ targets.sum(axis=0)
        refitted: Numbers = np.einsum("aij,aj->ai", self.inverses, targets + self.ridge * shared)
        return refitted

    @cached_property
    def joint_inverse(self) -> Numbers:
        """(G + λ)⁻¹ for the rows of all actions."""
        return np.linalg.inv(self.gram.sum(axis=0) + self.ridge * np.eye(FEATURES)).astype(np.float64)


def find_features(notes: Notes, unit: float, seed: int) -> Inquiry[Features]:
    """Return features that suit all the sites' logs."""

    def work(draft: Notes) -> Inquiry[Arrays]:
        inputs = Inputs.from_arrays((yield from draft.stage("inputs", find_inputs)))
        relevant = yield from find_relevant(draft, inputs, unit)
        return Features.draw(inputs, relevant, np.random.default_rng(seed)).to_arrays()

    return Features.from_arrays((yield from notes.stage("features", work)))


def find_moments(notes: Notes, features: Features, unit: float) -> Inquiry[list[Moments]]:
    """Return the moments of each of the models."""
    question = AskMoments.from_arrays(features.to_arrays() | {"unit": np.array(unit)})
    totals = yield from notes.ask("moments", question)
    parts = unpacked(totals["gram"], FEATURES), totals["onward"], totals["rewards"]
    return [Moments(*(part[list(halves_of(model))].sum(axis=0) for part in parts)) for model in range(MODELS)]
