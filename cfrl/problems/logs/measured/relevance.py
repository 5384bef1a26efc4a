"""Which inputs matter, so that the features spend nothing on the others.

An input matters if it helps to predict the reward, the end of an episode, the action that practice takes, or
the next value of an input that matters. Inputs are chosen one at a time, by forward selection among a few
simple terms of each, with a regression for each action. So of two columns that say the same, one is chosen.
Columns that matter only through a small difference, such as two prices, predict nothing one at a time. So
before the search ends, each input is also tried in the presence of all the others.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Numbers
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question, Totals
from cfrl.problems.logs.measured.features import BLOCK, MOST_RELEVANT, packed, packed_size, unpacked
from cfrl.problems.logs.measured.inputs import Inputs
from cfrl.problems.logs.measured.site import MeasuredSite

FALSE_ALARM = 1e-4  # the chance that a term which predicts nothing seems to help with one target
PAIR_SCORE = 6  # standard errors, beyond which two inputs count as acting on the reward together

_TERMS = 3  # of a measurement
_REWARD, _END, _OUTCOMES = range(3)  # the first targets; the inputs' next values follow
_LEAST_NOISE = 1e-3  # of a target's variance: a term need not explain what is only the others' rough shape


@dataclass(frozen=True, eq=False)
class AskRelevance(Question):
    """For each action, the sums of products among the terms and the targets. Rewards are in `unit`."""

    name = "relevance"
    uses_kept = False
    scales: Numbers
    shares: Numbers
    unit: float

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*Inputs.fields(*shape[:2]), ("unit", "<f8", ())]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        measurements, levels, actions = shape[:3]
        terms, targets = 1 + (_TERMS + 1) * measurements + levels, _OUTCOMES + measurements + levels
        return [
            ("gram", "<f4", (actions, packed_size(terms))),
            ("cross", "<f4", (actions, terms, targets)),
            ("squares", "<f4", (actions, targets)),
            ("pairs", "<f4", (actions, packed_size(measurements + levels))),
        ]

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        inputs = Inputs.from_arrays(self.to_arrays())
        count = inputs.measurements
        fields = self.statistics(count, len(self.shares) - count, site.log.actions)
        sums = {name: np.zeros(shape) for name, _, shape in fields}
        for half in site.halves:
            for action in np.unique(half.action):
                taken = np.flatnonzero(half.action == action)
                for rows in np.split(taken, range(BLOCK, len(taken), BLOCK)):
                    now, then = inputs(half.states.take(rows)), inputs(half.states.take(half.following[rows]))
                    ended, reward = half.terminated[rows], half.reward[rows] / self.unit
                    then[ended] = now[ended]
                    terms, plain = _terms(now, count), now[:, _unblank(inputs)]
                    targets = np.column_stack([reward, ended, then[:, _unblank(inputs)]])
                    sums["gram"][action] += packed(terms.T @ terms)
                    sums["cross"][action] += terms.T @ targets
                    sums["squares"][action] += (targets**2).sum(axis=0)
                    sums["pairs"][action] += packed((plain.T * reward) @ plain)
        return sums


def _unblank(inputs: Inputs) -> NDArray[np.intp]:
    """Return the inputs that are scores or levels."""
    return np.delete(np.arange(len(inputs.variances)), slice(inputs.measurements, 2 * inputs.measurements))


def _terms(inputs: Numbers, measurements: int) -> Numbers:
    """Return a constant, the inputs, and two bends of each score."""
    scores = inputs[:, :measurements]
    return np.column_stack([np.ones(len(inputs)), inputs, np.abs(scores), scores.clip(-0.6, 0.6)])


def find_relevant(notes: Notes, inputs: Inputs, unit: float) -> Inquiry[NDArray[np.intp]]:
    """Return the inputs that matter, in rising order. A measurement brings its flag, if it has blanks."""
    totals = yield from notes.ask("relevance", AskRelevance(inputs.scales.to_array(), inputs.shares, unit))
    count, total = inputs.measurements, len(inputs.variances)
    input_of_term = np.concatenate([[-1], np.arange(total), *[np.arange(count)] * (_TERMS - 1)])
    input_of_target = _unblank(inputs)
    gram = unpacked(totals["gram"], len(input_of_term))

    outcomes = _Regressions(gram, totals["cross"], totals["squares"])
    taken = gram[:, 0]  # with the constant first, these are also the terms' products with each action's flag
    choices = _Regressions(gram.sum(axis=0)[None], taken.T[None], taken[None, :, 0])
    plain = 1 + np.arange(total)  # the terms that are the inputs themselves
    chosen = _paired(totals, gram, _unblank(inputs))
    while len(chosen) < MOST_RELEVANT // 2:
        wanted = np.append(np.ones(_OUTCOMES, np.bool_), np.isin(input_of_target, chosen))
        evidence = np.hstack([outcomes.evidence()[:, wanted], choices.evidence()]).max(axis=1)
        term = int(evidence.argmax())
        if evidence.max() < 1:
            jointly = [outcomes.joint_evidence(plain)[:, wanted], choices.joint_evidence(plain)]
            evidence = np.where(np.isin(np.arange(total), chosen), 0, np.hstack(jointly).max(axis=1))
            term = int(plain[evidence.argmax()])
        if evidence.max() < 1:
            break
        outcomes.add(term)
        choices.add(term)
        chosen = list(dict.fromkeys([*chosen, input_of_term[term]]))
    blanks = [count + column for column in chosen if column < count and inputs.shares[column] > 0]
    return np.unique(np.array([*chosen, *blanks], np.intp))


class _Regressions:
    """Least squares of some targets in each of some groups of rows, to which terms are added one at a time.

    The arrays hold products of what the added terms leave unexplained: `gram` is (groups, terms, terms),
    `cross` (groups, terms, targets) and `squares` (groups, targets). The first term is the constant.
    """

    def __init__(self, gram: Numbers, cross: Numbers, squares: Numbers) -> None:
        self._gram, self._cross, self._squares = gram.copy(), cross.copy(), squares.copy()
        # Sums travel in float32. What is left of one below this share is rounding.
        self._tiny = 1e-5 * np.einsum("gtt->gt", gram) + 1e-6
        rounding = 1e-6 * squares.sum(axis=0) + 1e-9
        self._degrees = gram[:, 0, 0].sum()
        self._groups = max(int(np.count_nonzero(gram[:, 0, 0] > 0.5)), 1)
        self.add(0)
        self._least = _LEAST_NOISE * np.maximum(self._squares.sum(axis=0), 0) + rounding

    def add(self, term: int) -> None:
        """Take what this term explains out of everything else."""
        along = self._gram[:, :, term] * self._inverse_sizes()[:, [term]]
        self._squares -= self._cross[:, term] ** 2 * self._inverse_sizes()[:, [term]]
        self._cross -= along[:, :, None] * self._cross[:, [term]]
        self._gram -= along[:, :, None] * self._gram[:, [term]]
        self._degrees -= self._groups

    def evidence(self) -> Numbers:
        """Return the F statistic of each term for each target, over the one that `FALSE_ALARM` asks for."""
        explained = np.einsum("gty,gt->ty", self._cross**2, self._inverse_sizes())
        return self._evidence(explained, self._squares.sum(axis=0) - explained, 1)

    def joint_evidence(self, terms: NDArray[np.intp]) -> Numbers:
        """Return the same for what each of these terms adds to all the rest of them."""
        gram, cross = self._gram[:, terms][:, :, terms], self._cross[:, terms]
        inverse = np.linalg.inv(gram + self._tiny[:, terms, None] * np.eye(len(terms)))
        slopes = inverse @ cross
        explained = np.einsum("gty,gt->ty", slopes**2, 1 / np.einsum("gtt->gt", inverse))
        left = self._squares.sum(axis=0) - np.einsum("gty,gty->y", slopes, cross)
        return self._evidence(explained, left, len(terms))

    def _evidence(self, explained: Numbers, left: Numbers, terms: int) -> Numbers:
        from scipy.special import fdtri

        degrees = max(float(self._degrees - terms * self._groups), 1.0)
        statistic = (explained / self._groups) / (np.maximum(left, self._least) / degrees)
        evidence: Numbers = statistic / fdtri(self._groups, degrees, 1 - FALSE_ALARM)
        return evidence

    def _inverse_sizes(self) -> Numbers:
        sizes = np.einsum("gtt->gt", self._gram)
        inverses: Numbers = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > self._tiny)
        return inverses


def _paired(totals: Totals, gram: Numbers, among: NDArray[np.intp]) -> list[int]:
    """Return the inputs whose product with another goes with an action's reward."""
    rows = np.maximum(gram[:, 0, 0], 1)[:, None, None]
    mean = totals["cross"][:, 0, _REWARD, None, None] / rows
    variance = np.maximum(totals["squares"][:, _REWARD, None, None] / rows - mean**2, 1e-6 * mean**2 + 1e-12)
    count, plain = len(among), gram[:, 1 + among][:, :, 1 + among]
    sizes = np.einsum("aii->ai", plain)
    noise = np.sqrt(variance * (sizes[:, :, None] * sizes[:, None] + 1) / rows)
    score = np.triu(np.abs(unpacked(totals["pairs"], count) - mean * plain) / noise, 1).max(axis=0)
    strongest = np.argsort(-score, axis=None, kind="stable")[: MOST_RELEVANT // 8]
    pairs = [divmod(int(place), count) for place in strongest if score.flat[place] > PAIR_SCORE]
    return list(dict.fromkeys(int(among[column]) for pair in pairs for column in pair))
