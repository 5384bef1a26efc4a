"""The gain of a policy over practice, which is the policy that made the logs, and the verdict in plain words.

Nothing here depends on what a state is: it serves tables and functions of measurements alike.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_flag, check_integer, check_number
from cfrl.arrays import Numbers
from cfrl.confidence import student_factor
from cfrl.problems.logs.inquiry import Fields, Totals
from cfrl.problems.logs.log import Log
from cfrl.words import counted

FEW = 10  # a pair seen less often gives no normal mean, and hides its rarer outcomes
FEWEST_EPISODES = 10
# A gain is not claimed if most truncated episodes end while the discount is still above this, unless
# truncated episodes are rare.
MOST_DISCOUNT_AT_A_CUT = 0.5
RARELY_CUT = 0.1
# Each half of the episodes judges what the other chose, so luck that both have counts twice.
CORRELATION_OF_HALVES = 0.3
_SEED_ROWS = 1000


def hide_few(counts: Any) -> Any:
    """Return a count, or an array of them, with 0 in place of those below `FEW`."""
    return counts * (counts >= FEW)


@dataclass(frozen=True)
class Gain:
    """How much more discounted return an episode has under a policy than under practice.

    Attributes
    ----------
    value : float
        The estimate. `float(gain)` gives it too.
    interval : (float, float)
        Its 95% confidence interval.
    practice : float
        The discounted return under practice, from the logs' first states.
    episodes : int
        The episodes that the estimate rests on.
    cross_fitted : bool
        Whether the policy was learnt from these same episodes. Each half of them has then judged the policy
        that the other half gives.
    """

    value: float
    interval: tuple[float, float]
    practice: float
    episodes: int
    cross_fitted: bool = False

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:+.3g} (95% interval {low:+.3g} to {high:+.3g}) on practice's {self.practice:.4g}"

    def to_json(self) -> dict[str, Any]:
        """Return plain values."""
        return vars(self) | {"interval": list(self.interval)}

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `to_json`, with checks."""
        low, high = (check_number("interval", end) for end in plain["interval"])
        return cls(
            check_number("value", plain["value"]),
            (low, high),
            check_number("practice", plain["practice"]),
            check_integer("episodes", plain["episodes"]),
            check_flag("cross_fitted", plain["cross_fitted"]),
        )


@dataclass(frozen=True)
class Verdict:
    """Whether a policy is better than practice: a `gain`, or else the `reason` why the logs support none.

    It has both where the gain flatters, since the policy was learnt from the episodes that judge it.
    """

    gain: Gain | None = None
    reason: str = ""

    @property
    def better(self) -> bool:
        """Whether the gain can be trusted, and its whole interval lies above 0."""
        return self.gain is not None and not self.reason and self.gain.interval[0] > 0

    @property
    def seems_worse(self) -> bool:
        """Whether the gain can be trusted, and its whole interval lies below 0."""
        return self.gain is not None and not self.reason and self.gain.interval[1] < 0

    @property
    def headline(self) -> str:
        """One of the three verdicts."""
        if self.gain is None or self.reason:
            return "cannot be judged"
        return "better than practice" if self.better else "not shown to be better than practice"

    def __str__(self) -> str:
        if self.gain is None:
            return f"{self.headline}: {self.reason}"
        if self.reason:
            return f"{self.headline}: {self.reason}; they show a gain of {self.gain}"
        text = f"{self.headline}: a gain of {self.gain}"
        if self.seems_worse:
            return f"{text}, so it seems to be worse"
        if self.better and not self.gain.cross_fitted:
            return f"{text}, if these rows had no part in making the policy"
        return text

    def to_json(self) -> dict[str, Any]:
        """Return plain values."""
        gain = None if self.gain is None else self.gain.to_json()
        return {"verdict": self.headline, "gain": gain, "reason": self.reason}

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `to_json`, with checks."""
        if not isinstance(plain["reason"], str):
            raise ValueError("the reason for a verdict must be text")
        return cls(None if plain["gain"] is None else Gain.from_json(plain["gain"]), plain["reason"])


UNDECIDED = "the policy leaves every decision to practice"
FLATTERED = "the policy was learnt from rows of these logs, which flatter it"
UNTRACED = "the policy keeps no marks of the logs that it was learnt from, and only other logs can judge it"


@dataclass(frozen=True)
class Assessment:
    """A policy's discounted return with its 95% interval, and whether it is better than practice.

    `coverage` is the share of the policy's steps that the logs cover. If that is too thin, `thin` says how.
    """

    value: float
    interval: tuple[float, float]
    verdict: Verdict
    episodes: int
    coverage: float
    thin: str = ""
    cross_fitted: bool = False
    flattered: bool = False

    def as_flattered(self) -> Self:
        """Return this, marked as the assessment of a policy by episodes that had taught it."""
        verdict = replace(self.verdict, reason=self.verdict.reason or FLATTERED)
        return replace(self, verdict=verdict, flattered=True)

    def as_untraced(self) -> Self:
        """Return this, marked as the assessment of a policy by episodes that may have taught it."""
        return replace(self, verdict=replace(self.verdict, reason=self.verdict.reason or UNTRACED))


@dataclass(frozen=True)
class Estimate:
    """A number from some episodes, its variance, and how far what the logs lack could move it either way."""

    value: float
    variance: float
    episodes: int
    below: float = 0.0
    above: float = 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        margin = float(student_factor(max(self.episodes - 1, 1))) * math.sqrt(self.variance)
        return self.value - margin - self.below, self.value + margin + self.above

    @classmethod
    def of_halves(cls, halves: Sequence["Estimate"]) -> Self:
        """Return the mean of two estimates, each of the policy that the other's episodes gave."""
        first, second = halves
        covariance = CORRELATION_OF_HALVES * math.sqrt(first.variance * second.variance)
        return cls(
            (first.value + second.value) / 2,
            (first.variance + second.variance + 2 * covariance) / 4,
            first.episodes + second.episodes,
            (first.below + second.below) / 2,
            (first.above + second.above) / 2,
        )


def episode_starts(log: Log) -> NDArray[np.bool_]:
    """Return which rows begin an episode. An episode that the log names may hold several trajectories."""
    if log._episode is None:
        return log._first
    starts: NDArray[np.bool_] = np.diff(log._episode, prepend=-1) != 0
    return starts


def in_first_half(log: Log) -> NDArray[np.bool_]:
    """Return which rows belong to one half of a log's episodes.

    A coin parts each two neighbours, so the halves are alike even where practice drifts or alternates. The
    coins depend on the log alone, and not on how its labels are numbered or on the unit of its rewards.
    """
    episode = episode_starts(log).cumsum() - 1
    seed = [len(log)]
    for column in (episode, log.state, log.action):
        _, first, inverse = np.unique(column[:_SEED_ROWS], return_index=True, return_inverse=True)
        seed.append(zlib.crc32(first[inverse].astype("<i8").tobytes()))
    coins = np.random.default_rng(seed).random(episode[-1] // 2 + 1) < 0.5
    first_half: NDArray[np.bool_] = np.column_stack([coins, ~coins]).ravel()[episode]
    return first_half


EPISODE_FIELDS: Fields = [
    (name, "<f8", ())
    for name in ("episodes", "first_half", "trajectories", "cut", "cut_early", "cut_steps", "unordered")
]


def episode_sums(log: Log, gamma: float) -> dict[str, Numbers]:
    """Return a site's `EPISODE_FIELDS`, from whose totals `objection` decides."""
    begins = np.flatnonzero(log._first)
    lengths = np.diff(begins, append=len(log))
    cut = lengths[~log.terminated[begins + lengths - 1]]
    starts = episode_starts(log)
    sums = {
        "episodes": np.count_nonzero(starts),
        "first_half": np.count_nonzero(starts & in_first_half(log)),
        "trajectories": len(begins),
        "cut": len(cut),
        "cut_early": np.count_nonzero(float(gamma) ** cut > MOST_DISCOUNT_AT_A_CUT),
        "cut_steps": cut.sum(),
        "unordered": not log.starts_known,
    }
    return {name: np.array(number, np.float64) for name, number in sums.items()}


UNKNOWN_STARTS = "the logs do not say where their episodes start; give them the columns 'episode' and 'step'"


def objection(totals: Totals, gamma: float, cross_fitted: bool) -> str:
    """Return why logs with these totals of `episode_sums` can show no gain of any policy, or ""."""
    episodes, first_half, trajectories, cut, cut_early, cut_steps, unordered = (
        round(float(totals[name])) for name, _, _ in EPISODE_FIELDS
    )
    if unordered:
        return UNKNOWN_STARTS
    if episodes < FEWEST_EPISODES:
        return f"it takes at least {FEWEST_EPISODES} episodes, and the logs have {episodes}"
    if cross_fitted and min(first_half, episodes - first_half) < 2:
        return "the logs have too few episodes that differ"
    if cut >= RARELY_CUT * trajectories and 2 * cut_early > cut:
        steps = cut_steps / cut
        advice = math.floor(1000 * MOST_DISCOUNT_AT_A_CUT ** (1 / steps)) / 1000
        lower = f"lower gamma to about {advice:g}" if advice < gamma else "lower gamma"
        return (
            f"gamma={gamma} looks further ahead than the logs do, whose episodes are cut off after about "
            f"{counted(round(steps), 'step')}; {lower}, or log longer episodes"
        )
    return ""


def check_undiscounted(log: Log, gamma: float) -> None:
    """Refuse a discount of 1 unless all of a log's episodes end."""
    if gamma < 1:
        return
    is_last = np.roll(log._first, -1)
    if not log.starts_known or (is_last & ~log.terminated).any():
        why = "some are cut off" if log.starts_known else "its rows have no known order"
        raise ValueError(
            f"gamma=1 needs episodes that all end, and in {log.name} {why}; give a gamma below 1"
        )
