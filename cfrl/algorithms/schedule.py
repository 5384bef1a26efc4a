"""CompFedRL's default rates and length, from γ, the table's size, the agents and the compressors.

With the horizon H = 1/(1 − γ), a round moves the table by the step α = βηK of its Bellman error. The error
of the first table shrinks e-fold while the steps add up to H, and such a stretch is called a fold here.
Three things limit the steps:

- Noise. The max over noisy values is too high, and a policy collects that bias for H steps. Where rewards
  are as noisy as they are large, a fold therefore takes H³/2 samples of each pair, from all agents together.
- Local epochs. Within a round an agent takes the max over its own table, which is noisier than the mean.
- Delay. An entry that arrives more than 1/α rounds late overshoots.

The constants are measured, on maps whose goal is H steps away.
"""

import math
from typing import NamedTuple

from cfrl.errors import warn_caller
from cfrl.federation.coarseness import Coarseness

# Work is counted in draws of one pair by one agent. A core makes about a billion in a second.
_CHEAP_WORK, _MOST_WORK = 4e9, 9e10
_CHEAP_ROUNDS, _MOST_ROUNDS = 20_000, 500_000
_FEWEST_FOLDS, _MOST_FOLDS = 3, 10  # for a good policy, and for a table that is accurate too
_FOLDS_TO_REACH_A_GOAL = 1.3  # in which a reward spreads back over H steps
_SAMPLES_A_FOLD = 0.55  # times H³
_PAPERS_SAMPLES, _PAPERS_EPOCHS, _PAPERS_ROUNDS = 10_000, 10, 1000  # of each pair and agent
_AMPLE, _MOST_AMPLE_SAMPLES = 30, 60_000  # times the needed samples, and in all
_LARGEST_STEP = 0.3
_STEP_FOR_ONE_AGENT = 3.0  # that the local epochs allow, if no samples are to spare
BEARABLE_CUT = 3.5  # the samples allow for the worst noise, so a somewhat smaller run is likely to do


class Schedule(NamedTuple):
    """The step falls linearly over the rounds. The `wanted` figures ignore the limit on work."""

    first_step: float
    local_epochs: int
    rounds: int
    wanted_epochs: int
    wanted_rounds: int

    @property
    def falls_short(self) -> bool:
        """Whether the limit on work has taken so much that the policy may be poor."""
        return self.wanted_epochs > BEARABLE_CUT * self.local_epochs or self.rounds < self.wanted_rounds


def falling_schedule(
    gamma: float, size: int, agents: float, links: Coarseness, local_epochs: int | None = None
) -> Schedule:
    """Return the schedule for `agents` that answer in a round, around the user's `local_epochs` if given."""
    horizon, work_an_epoch = 1 / (1 - gamma), size * agents
    cheap_samples, most_samples = _CHEAP_WORK / work_an_epoch, _MOST_WORK / work_an_epoch
    samples_a_fold = _SAMPLES_A_FOLD * horizon**3 * links.variance / agents
    ample_samples = min(_PAPERS_SAMPLES * links.variance, cheap_samples)

    spare = max(1.0, ample_samples / (_MOST_FOLDS * samples_a_fold))
    step = min(largest_step(links, agents), _STEP_FOR_ONE_AGENT / agents * spare * links.variance)
    rounds_a_fold = 2 * horizon / step  # the mean step is half the first
    cheap_folds = min(cheap_samples / max(samples_a_fold, rounds_a_fold), _CHEAP_ROUNDS / rounds_a_fold)
    # Where the limit on work cuts the samples, a few calm folds give a better policy than more noisy ones.
    affordable_folds = min(max(most_samples / samples_a_fold, _FOLDS_TO_REACH_A_GOAL), _FEWEST_FOLDS)
    folds = min(max(cheap_folds, affordable_folds), _MOST_FOLDS)
    rounds = folds * rounds_a_fold

    # Only the last folds need be calm, and under a falling step they take this share of the rounds.
    calm_share = math.sqrt(min(_FEWEST_FOLDS / folds, 1))
    needed_samples = _FEWEST_FOLDS * samples_a_fold / calm_share
    if local_epochs and needed_samples > local_epochs * rounds:  # then more rounds must bring them
        step, rounds = step * local_epochs * rounds / needed_samples, needed_samples / local_epochs
    wanted_rounds = round_up(rounds)
    wanted_epochs = local_epochs or math.ceil(needed_samples / wanted_rounds)
    # Where they are cheap, more samples also settle the near ties that a small best value turns on.
    ample_samples = max(ample_samples, min(_AMPLE * needed_samples, _MOST_AMPLE_SAMPLES, cheap_samples))
    epochs = local_epochs or max(wanted_epochs, round(ample_samples / wanted_rounds))
    epochs = local_epochs or max(1, min(epochs, int(most_samples / wanted_rounds)))
    rounds = max(1, min(wanted_rounds, _MOST_ROUNDS, int(most_samples / epochs)))
    return Schedule(step, epochs, rounds, wanted_epochs, wanted_rounds)


def warn_of_limit(gamma: float, pairs: int, factor: float, enough: str, cheaper: str) -> None:
    """Say that a default run is cut by this `factor`, which settings are `enough`, and what is `cheaper`."""
    warn_caller(
        f"at gamma={gamma:g}, {pairs:,} pairs can call for {factor:,.1f} times the work that a default run "
        f"is limited to, so the policy may be poor; {enough} would do. {cheaper} needs less"
    )


def largest_step(links: Coarseness, agents: float) -> float:
    """Return the step with which the table stays stable behind these links."""
    return min(_LARGEST_STEP, 1 / links.delay, agents / (4 * links.variance) if links.variance > 1 else 1)


def epochs_at(epoch_step: float, links: Coarseness, agents: float) -> int:
    """Return the local epochs for a step βη that the user has set: the paper's, if the links bear them."""
    if links == (1, 1):
        return _PAPERS_EPOCHS
    return min(max(int(largest_step(links, agents) / epoch_step), 1), _PAPERS_EPOCHS)


def rounds_at(step: float, gamma: float, work_a_round: float) -> int:
    """Return the rounds for a constant step that the user has set: the paper's, or more if those are few."""
    wanted = min(_FEWEST_FOLDS / ((1 - gamma) * step), _MOST_ROUNDS, _MOST_WORK / work_a_round)
    return max(_PAPERS_ROUNDS, round_up(wanted))


def round_up(number: float) -> int:
    """Return the next whole number of two significant digits."""
    whole = max(1, math.ceil(round(number, 6)))
    unit: int = 10 ** max(0, len(str(whole)) - 2)
    return -(-whole // unit) * unit
