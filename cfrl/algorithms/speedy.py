"""Federated Speedy Q-learning, after Azar, Munos, Ghavamzadeh and Kappen (2011).

    in each round, each agent:
        holds W, and held W′ in its round before                                  the downlink
        draws one batch of every pair, whose Bellman operator is T̂
        M ← (1 − a)(M + T̂W − T̂W′) + a T̂W                                          SpeedyEstimates
        sends C(M − G), which both ends add to G                                  Tracking
    Q ← the aggregate of all agents' G, old ones included                         Claims, Adopt

Here a is the batch's share of all that the agent has drawn: 1/(t + 1) in round t, if batches are equal.
M is the mean of all the agent's targets so far, each moved along with the table. So the run is value
iteration on the pooled samples, with no learning rate and no model.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cfrl.aggregators.claims import Adopt, standard_error
from cfrl.algorithms.links import Links
from cfrl.algorithms.round import RoundServer
from cfrl.algorithms.tabular import Tabular
from cfrl.arguments import check_integer
from cfrl.compressors import Compressor, Rounding
from cfrl.compressors.downlink import DampedDownlink, Downlink
from cfrl.compressors.uplink import Payloads
from cfrl.errors import warn_caller
from cfrl.learners.base import Worlds
from cfrl.learners.speedy import SpeedyEstimates
from cfrl.learners.threads import Threads
from cfrl.problems.setup import Setup
from cfrl.settings import Count, setting, with_default

_FEWEST_FOLDS = 6  # what is left of the first table's error is about e^−folds
# A settled table may still move by so many deviations in its last round. Robust rules are less steady.
_SIGMAS, _ROBUST_SIGMAS = 3, 8
_NEGLIGIBLE, _FLOAT32 = 1e-4, 1e-6  # of the table's size: an error, and a step that rounding can make


@dataclass(frozen=True, eq=False, kw_only=True)
class Speedy(Tabular):
    """Reaches the error of pooling every sample, in few bits both ways."""

    name = "speedy"
    claims_tables = True
    mean_only = None
    extensible = False  # the samples are shared out over the rounds

    compressor: Compressor = with_default(Links, "compressor", "rounding")
    downlink: Compressor = with_default(Links, "downlink", "rounding")
    rounds: int = with_default(Links, "rounds", None, usual="chosen from gamma")
    samples: int = setting(Count(1, 10**12), 10_000, "N", "each agent's draws of each pair, in all")

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        samples, presence = values["samples"], values["participation"] * (1 - values["dropout"])
        enough = math.ceil(_rounds_needed(setup.gamma, samples * setup.agents) / presence)
        rounds = values["rounds"] = values["rounds"] or min(enough, samples)
        check_integer("rounds", rounds, 1, samples, note="each takes one of the samples at least")
        values = super().complete(setup, values)
        if _too_few(rounds * presence, setup.gamma):
            warn_caller(
                f"rounds={rounds} is too few for gamma={setup.gamma:g}: the table may end far from Q*; take "
                f"about {enough}" + (", and at least as many samples" if samples < enough else "")
            )
        return values

    def batch(self, round: int) -> int:
        """Return a round's draws of each pair. They add up to `samples`, and are most in the middle rounds.

        Early draws meet a table that is still far off, and late ones have no time to spread through it.
        """
        rounds, spare = self.rounds, self.samples - self.rounds
        before, after = (spare * t * t * (3 * rounds - 2 * t) // rounds**3 for t in (round, round + 1))
        return 1 + after - before

    def make_downlink(self, setup: Setup) -> Downlink:
        link = self.link_down(setup)
        if not isinstance(link.built_in, Rounding):
            return super().make_downlink(setup)
        return DampedDownlink(link, self.start(setup), setup.infeasible, 1 - 0.5 / link.built_in.levels)

    def make_learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> SpeedyEstimates:
        return SpeedyEstimates(setup, worlds, threads, self.batch)

    def make_aggregator(self, setup: Setup) -> Adopt:
        return Adopt()

    def plain_server(self, setup: Setup) -> "SpeedyServer":
        return SpeedyServer(self, setup)

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.batch(round) * setup.pairs

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        estimates = 4 * (setup.size + len(setup.feasible)) * setup.agents
        return super().memory_needs(setup) | {f"the estimates of agents={setup.agents}": estimates}

    def remedy(self) -> str:
        return "compress less, as with more levels and downlink_levels, or raise samples"


class SpeedyServer(RoundServer):
    """Warns if the last round moves the table by more than its new samples explain. That needs no Q*."""

    _algorithm: Speedy

    def collect(self, round: int, exchange: int, payloads: Payloads) -> None:
        speedy, before = self._algorithm, self.q
        if round + 1 < speedy.rounds or _too_few(speedy.rounds * speedy.presence, self._setup.gamma):
            return super().collect(round, exchange, payloads)
        held = self._downlink.held(round, before)
        super().collect(round, exchange, payloads)
        if (residual := _rms(self.q.astype(float) - held)) > self._settled_residual():
            warn_caller(
                f"the table has not settled after rounds={speedy.rounds}: it still moves by {residual:.2g} a "
                "round, more than its samples explain. A compressor is too coarse for so few rounds: send "
                "more, as with a larger k or levels on both links, or raise rounds"
            )

    def _settled_residual(self) -> float:
        """Each batch moves the table by its share of the noise, and that step fades by γ in every round."""
        speedy, gamma = self._algorithm, self._setup.gamma
        ages = range(min(speedy.rounds, math.ceil(5 / (1 - gamma))))
        recent = sum(gamma ** (2 * age) * speedy.batch(speedy.rounds - 1 - age) for age in ages)
        noise = standard_error(self.state()) * math.sqrt(recent / speedy.samples)
        sigmas = _SIGMAS if speedy.aggregator == "mean" else _ROBUST_SIGMAS
        return sigmas * noise + (_NEGLIGIBLE * (1 - gamma) + _FLOAT32) * _rms(self.q)


def _rounds_needed(gamma: float, samples: int) -> float:
    """Return the rounds that bring the first table's error below the noise of all agents' `samples`."""
    gamma = max(gamma, 0.75)  # a round shrinks the error by γ, but no faster than the compressors follow
    # Values grow with the horizon, and past about 11 steps the noise does too. The constants are measured.
    folds = min(7.7 - 2 * math.log(1 - gamma), 12.5) + max(0, math.log(samples / 5e5) / 2)
    return folds / -math.log(gamma)


def _too_few(rounds: float, gamma: float) -> bool:
    return bool(gamma**rounds > math.exp(-_FEWEST_FOLDS))


def _rms(vector: ArrayLike) -> float:
    return math.sqrt(np.square(vector, dtype=float).mean())
