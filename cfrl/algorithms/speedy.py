"""Federated Speedy Q-learning, after Azar, Munos, Ghavamzadeh and Kappen (2011).

    in its t-th round, from 0, each agent:
        holds W, and held W′ in its round before                                  the downlink
        draws one batch of every pair, whose Bellman operator is T̂
        M ← (1 − a)(M + T̂W − T̂W′) + a T̂W,    with a = 1/(t + 1)                   SpeedyEstimates
        sends C(M − G), which both ends add to G                                  Tracking
    Q ← the aggregate of all agents' G, old ones included                         Claims, Adopt

M is the mean of all the agent's targets so far, each moved along with the table. So the run is value
iteration on the pooled samples, with no learning rate and no model.
"""

import math
from dataclasses import dataclass
from typing import Any

from cfrl.aggregators.claims import Adopt
from cfrl.algorithms.links import Links
from cfrl.algorithms.tabular import Tabular
from cfrl.arguments import check_integer
from cfrl.compressors import Compressor
from cfrl.errors import warn_caller
from cfrl.learners.base import Worlds
from cfrl.learners.speedy import SpeedyEstimates
from cfrl.learners.threads import Threads
from cfrl.problems.setup import Setup
from cfrl.settings import Count, setting, with_default

# What is left of the first table's error is about e^−folds.
_FOLDS, _FEWEST_FOLDS = 12, 6
_SAMPLES_FOR_FOLDS = 5e5  # of all agents. With more, the floor is lower, and takes more rounds to reach


@dataclass(frozen=True, eq=False, kw_only=True)
class Speedy(Tabular):
    """Reaches the error of pooling every sample, in few bits both ways."""

    name = "speedy"
    claims_tables = True
    mean_only = None

    compressor: Compressor = with_default(Links, "compressor", "rounding")
    downlink: Compressor = with_default(Links, "downlink", "rounding")
    rounds: int = with_default(Links, "rounds", None, usual="chosen from gamma")
    samples: int = setting(Count(1, 10**12), 10_000, "N", "each agent's draws of each pair, in all")

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        samples, presence = values["samples"], values["participation"] * (1 - values["dropout"])
        folds = _FOLDS + max(0, math.log(samples * setup.agents / _SAMPLES_FOR_FOLDS) / 2)
        # A round shrinks the error by γ, where agents are present and the compressors keep up.
        pace = presence * -math.log(max(setup.gamma, 0.5))
        enough = math.ceil(folds / pace)
        rounds = values["rounds"] = values["rounds"] or min(enough, samples)
        check_integer("rounds", rounds, 1, samples, note="each takes one of the samples at least")
        values = super().complete(setup, values)
        if rounds * presence * -math.log(setup.gamma or 1e-300) < _FEWEST_FOLDS:
            warn_caller(
                f"rounds={rounds} is too few for gamma={setup.gamma:g}: the table may end far from Q*; take "
                f"about {enough}" + (", and at least as many samples" if samples < enough else "")
            )
        return values

    def batch(self, round: int) -> int:
        """Return a round's draws of each pair. They add up to `samples`."""
        return (round + 1) * self.samples // self.rounds - round * self.samples // self.rounds

    def make_learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> SpeedyEstimates:
        return SpeedyEstimates(setup, worlds, threads, self.batch)

    def make_aggregator(self, setup: Setup) -> Adopt:
        return Adopt()

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.batch(round) * setup.pairs

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        estimates = 4 * (setup.size + len(setup.feasible)) * setup.agents
        return super().memory_needs(setup) | {f"the estimates of agents={setup.agents}": estimates}

    def remedy(self) -> str:
        return "compress less, as with more levels and downlink_levels, or raise samples"
