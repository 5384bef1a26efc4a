"""Federated Speedy Q-learning, after Azar, Munos, Ghavamzadeh and Kappen (2011).

    in each round, each agent:
        holds W, and held W′ in its round before                                  the downlink
        draws one batch of every pair, whose Bellman operator is T̂
        M ← (1 − a)(M + T̂W − T̂W′) + a T̂W                                          SpeedyEstimates
        sends C(M − G), which both ends add to G                                  Tracking
    Q ← the aggregate of all agents' G, old ones included                         Estimates, IdentityStep

Here a is the batch's share of all that the agent has drawn: 1/(t + 1) in round t, if batches are equal.
M is the mean of all the agent's targets so far, each moved along with the table. So the run is value
iteration on the pooled samples, with no learning rate and no model.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Self

from cfrl.algorithms.personal_tables import personal_tables
from cfrl.algorithms.speedy.aggregator import IdentityStep, rms
from cfrl.algorithms.speedy.learner import SpeedyEstimates
from cfrl.algorithms.tabular import (
    DERIVED,
    Q0,
    SAMPLES,
    FirstTable,
    check_q0,
    first_table,
    usual_q0,
    usual_samples,
)
from cfrl.arguments import check_integer
from cfrl.compressors import Compressor, Rounding, Sign
from cfrl.compressors.base import Vector
from cfrl.errors import Notice, warn_caller
from cfrl.federation.coarseness import loss_of
from cfrl.federation.downlink import DampedDownlink, Downlink
from cfrl.federation.findings import UNSETTLED, Findings
from cfrl.federation.learner import Worlds
from cfrl.federation.method import GENERATIVE, Needs
from cfrl.federation.robust.estimates import standard_error
from cfrl.federation.round_method import ROUNDS, RoundMethod
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.problems import FiniteMDP, Problem, World
from cfrl.problems.spec import RewardSurvey, Spec
from cfrl.settings import shared_setting

_CHEAP_WORK, _MOST_WORK = 1.2e8, 4e9  # in rounds of one pair at one agent
_FOLDS_IF_UNBIASED, _FOLDS_IF_BIASED = 1.5, 5  # for a good policy. The slowness of the first is a worst case
_FEWEST_FOLDS = 6  # what is left of the first table's error is about e^−folds
# A settled table may still move by so many deviations in its last round. Robust rules are less steady.
_SIGMAS, _ROBUST_SIGMAS = 3, 8
_NEGLIGIBLE, _FLOAT32 = 1e-4, 1e-6  # of the table's size: an error, and a step that rounding can make


@dataclass(frozen=True, eq=False, kw_only=True)
class Speedy(RoundMethod):
    """Reaches the error of pooling every sample, in few bits both ways."""

    name = "speedy"
    needs = Needs(GENERATIVE, estimates=True)
    personalise = staticmethod(personal_tables)
    link_defaults = MappingProxyType({"compressor": "rounding", "downlink": "rounding"})
    extensible = False  # the samples are shared out over the rounds

    rounds: int = shared_setting(ROUNDS, default=None, usual=DERIVED)
    samples: int = shared_setting(SAMPLES)
    q0: FirstTable = shared_setting(Q0)

    @classmethod
    def surveyed(cls, problem: Problem, values: Mapping[str, Any]) -> Spec:
        offset = None if problem.spec.survey else _offset(problem.worlds)
        return replace(problem.spec, survey=RewardSurvey(lasting_reward=offset)) if offset else problem.spec

    @classmethod
    def defaults(cls, setup: Setup, values: Mapping[str, Any]) -> dict[str, Any]:
        samples = values["samples"] or usual_samples(setup)
        rounds = values["rounds"] or _usual_rounds(setup, samples)
        if values["samples"] is None:
            return {"rounds": rounds, "samples": max(samples, rounds), "q0": usual_q0(setup)}
        # A stored run and a hub give both, and their sites must not each derive a first table of their own.
        return {"rounds": min(rounds, samples), "q0": None if values["rounds"] else usual_q0(setup)}

    def checked(self, setup: Setup) -> Self:
        check_integer("rounds", self.rounds, 1, self.samples, note="each takes one of the samples at least")
        if too_few := self._too_few(setup):
            warn_caller(too_few)
        return replace(self, q0=check_q0(self.q0, setup))

    def start(self, setup: Setup) -> Vector:
        return first_table(self.q0, setup)

    def batch(self, round: int) -> int:
        """Return a round's draws of each pair. They add up to `samples`, and are most in the middle rounds.

        Early draws meet a table that is still far off, and late ones have no time to spread through it.
        """
        rounds, spare = self.rounds, self.samples - self.rounds
        before, after = (spare * t * t * (3 * rounds - 2 * t) // rounds**3 for t in (round, round + 1))
        return 1 + after - before

    def downlink(self, setup: Setup) -> Downlink:
        link = setup.link_down()
        if not isinstance(link.built_in, Rounding):
            return super().downlink(setup)
        return DampedDownlink(link, self.start(setup), setup.infeasible, 1 - 0.5 / link.built_in.levels)

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> SpeedyEstimates:
        return SpeedyEstimates(setup, worlds, threads, self.batch)

    def aggregator(self, setup: Setup) -> IdentityStep:
        return IdentityStep(self.start(setup))

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.batch(round) * setup.pairs

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        estimates = 4 * (2 * setup.size + len(setup.feasible)) * setup.agents
        return super().memory_needs(setup, worlds) | {f"the targets of agents={setup.agents}": estimates}

    def divergence_hint(self) -> str:
        return "compress less, as with more levels and downlink_levels, or raise samples"

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        warning = (self._too_few(setup) or self._unsettled(setup, state)) if rounds == self.rounds else None
        return Findings(warnings=(Notice(warning, UNSETTLED),) if warning else ())

    def _too_few(self, setup: Setup) -> str | None:
        if setup.gamma ** (self.rounds * setup.links.presence) <= math.exp(-_FEWEST_FOLDS):
            return None
        enough = _rounds_needed(setup, self.samples)
        return (
            f"rounds={self.rounds} is too few for gamma={setup.gamma:g}: the table may end far from Q*; take "
            f"about {enough}" + (", and at least as many samples" if self.samples < enough else "")
        )

    def _unsettled(self, setup: Setup, server: Arrays) -> str | None:
        """Each batch moves the table by its share of the noise, and that step fades by γ in every round."""
        gamma = setup.gamma
        ages = range(min(self.rounds, math.ceil(5 / (1 - gamma))))
        recent = sum(gamma ** (2 * age) * self.batch(self.rounds - 1 - age) for age in ages)
        # Without estimates that agree, the noise is still bounded: the first table held that of one batch.
        error = min(
            standard_error(server), float(server["largest"]) * math.sqrt(self.batch(0) / self.samples)
        )
        noise = error * math.sqrt(recent / self.samples)
        sigmas = _ROBUST_SIGMAS if setup.rule.is_robust else _SIGMAS
        q = server["q"].astype(float)
        residual = rms(q - server.get("held", server["replaced"]))
        if residual <= sigmas * noise + (_NEGLIGIBLE * (1 - gamma) + _FLOAT32) * rms(q):
            return None
        return (
            f"the table has not settled after rounds={self.rounds}: it still moves by {residual:.2g} a "
            "round, more than its samples explain. A compressor is too coarse for so few rounds: send more, "
            "as with a larger k or levels on both links, or raise rounds"
        )


def _offset(worlds: Sequence[World]) -> float | None:
    """Return the models' middle reward, if no episode ends and all rewards are far from 0.

    From zeros, the table would spend its rounds and its bits on a number that all entries share.
    """
    models = [world for world in worlds if isinstance(world, FiniteMDP) and not world.terminated.any()]
    if not models or len(models) < len(worlds):
        return None
    least, most = min(model.reward.min() for model in models), max(model.reward.max() for model in models)
    return float(least + most) / 2 if max(least, -most) > most - least else None


def _usual_rounds(setup: Setup, samples: int) -> int:
    """Return the rounds that also allow for the compressors, as far as that is not too much work.

    A compressor that delays an entry by some rounds makes each step of value iteration take that long.
    """
    plain, links = _rounds_needed(setup, samples), setup.links
    up, down = (_slowness(link, setup.size) for link in (links.compressor, links.downlink))
    slowness, work_a_round = up + down - 1, setup.size * setup.agents
    folds = _FOLDS_IF_UNBIASED if links.compressor.unbiased else _FOLDS_IF_BIASED
    for_good_policy = min(folds * slowness / (1 - setup.gamma), _MOST_WORK / work_a_round)
    affordable = max(_CHEAP_WORK / work_a_round, for_good_policy)
    return max(plain, math.ceil(min(plain * slowness, affordable)))


def _slowness(compressor: Compressor, size: int) -> float:
    """One that picks the largest entries, or rounds them all, loses far less time than it might."""
    loss = loss_of(compressor, size)
    return loss if compressor.unbiased or isinstance(compressor, Sign) else math.sqrt(loss)


def _rounds_needed(setup: Setup, samples: int) -> int:
    """Return the rounds that bring the first table's error below the noise of all agents' samples."""
    gamma = max(setup.gamma, 0.75)  # a round shrinks the error by γ, but no faster than compressors follow
    # Values grow with the horizon, and past about 11 steps the noise does too. The constants are measured.
    folds = min(7.7 - 2 * math.log(1 - gamma), 12.5) + max(0, math.log(samples * setup.agents / 5e5) / 2)
    return math.ceil(folds / -math.log(gamma) / setup.links.presence)
