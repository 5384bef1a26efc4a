"""The federated scale: the mean and the deviation of each observed number, and last of the discounted return.

In a survey each agent reports its own. From then on it reports two means for each number: of its standard
scores under the present scale, and of their squares. Those add up under masks, and are bounded in any unit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cfrl.arrays import Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_arrays
from cfrl.policies.scales import CLIP, Standardiser, usual_range

LARGEST_SCORE = 100  # of a return. A rare reward is no outlier, so it may lie further out than `CLIP`

_RESOLUTION = 1e-6  # of its mean: a smaller deviation is only float32's rounding
_SMALLEST_STD, _LARGEST = 1e-30, 1e37


@dataclass(frozen=True, eq=False)
class Scale:
    """What the agents are sent: the means and the standard deviations, (2, inputs + 1)."""

    array: Floats

    def __post_init__(self) -> None:
        if not (self.array[1] > 0).all():
            raise ValueError("the standard deviations of its scale must be positive")

    @classmethod
    def neutral(cls, inputs: int) -> Self:
        """Return the scale that changes nothing."""
        return cls(np.repeat(np.array([[0], [1]], np.float32), inputs + 1, axis=1))

    @property
    def standardiser(self) -> Standardiser:
        """That of the observations."""
        return Standardiser(self.array[0, :-1], self.array[1, :-1])

    @property
    def reward_unit(self) -> float:
        """What rewards are divided by, so that returns have a deviation of 1."""
        return float(self.array[1, -1])


def samples_for_scale(observations: Floats, discounted_returns: Numbers) -> Numbers:
    """Return each agent's numbers, (agents, samples, inputs + 1), with outliers moved to the usual range."""
    agents, inputs = len(observations), observations.shape[-1]
    observed = observations.reshape(agents, -1, inputs)
    return np.dstack([observed.clip(*usual_range(observed)), discounted_returns.reshape(agents, -1)])


def survey_report(samples: Numbers) -> Numbers:
    """Return each agent's means and standard deviations, (agents, 2, inputs + 1)."""
    return np.stack([samples.mean(axis=1), samples.std(axis=1)], axis=1)


def scores_report(samples: Numbers, scale: Scale) -> Numbers:
    """Return each agent's mean scores and mean squared scores, (agents, 2, inputs + 1)."""
    mean, std = scale.array
    limits = np.append(np.full(len(mean) - 1, CLIP), LARGEST_SCORE)
    scores = ((samples - mean) / std).clip(-limits, limits)
    return np.stack([scores.mean(axis=1), np.square(scores).mean(axis=1)], axis=1)


@dataclass(frozen=True, eq=False)
class Moments:
    """The server's running mean and variance, in which each of `rounds` has the same weight."""

    rounds: int
    mean: Numbers
    variance: Numbers

    @classmethod
    def unknown(cls, inputs: int) -> Self:
        """Return those before the survey."""
        return cls(0, np.zeros(inputs + 1), np.zeros(inputs + 1))

    @classmethod
    def from_survey(cls, reports: Numbers) -> Self:
        """Return those of all the samples behind some `survey_report`s."""
        means, stds = reports[:, 0], reports[:, 1]
        return cls(1, means.mean(axis=0), means.var(axis=0) + np.square(stds).mean(axis=0))

    @property
    def scale(self) -> Scale:
        """A number that has not moved so far keeps its unit."""
        std = np.sqrt(self.variance)
        moved = std > np.maximum(_RESOLUTION * np.abs(self.mean), _SMALLEST_STD)
        return Scale(np.clip([self.mean, np.where(moved, std, 1)], -_LARGEST, _LARGEST).astype(np.float32))

    def updated(self, report: Numbers) -> Self:
        """Return those after one more round, from the mean of the agents' `scores_report`s."""
        centre, unit = self.scale.array.astype(np.float64)
        mean_score = report[0].clip(-LARGEST_SCORE, LARGEST_SCORE)
        variance_of_scores = (report[1] - np.square(mean_score)).clip(0, LARGEST_SCORE**2)
        shift = centre + unit * mean_score - self.mean
        weight = 1 / (self.rounds + 1)
        variance = (1 - weight) * (self.variance + weight * shift**2) + weight * unit**2 * variance_of_scores
        return type(self)(self.rounds + 1, self.mean + weight * shift, variance)

    def state(self) -> Arrays:
        """Return them as a part of the server's state."""
        return {"scale_rounds": np.array(self.rounds, np.int64), "mean": self.mean, "variance": self.variance}

    def restored(self, state: Arrays) -> Self:
        """Undo `state`."""
        rounds, mean, variance = saved_arrays(state, self.state()).values()
        if rounds < 0 or variance.min() < 0:
            raise ValueError("scale_rounds and variance must not be negative")
        return type(self)(int(rounds), mean, variance)
