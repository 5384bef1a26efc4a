"""CompFedRL: Algorithm 1 of Beikmohammadi, Khirirat and Magnússon (arXiv 2404.10635).

    line 2    Q̄ ← Q₀                                                              Tabular.start
              in each round, each agent i:
    line 8        Q ← Q̄                                                           the downlink
    9 to 12       K times, with a fresh draw of (r, s') for every pair:           LocalEpochs
                      Q ← (1 − η) Q + η (r + γ max_a' Q(s', a'))
    13 to 19      send h_i = C(Q − Q̄);  or, with error feedback,                  the uplink
                  send h_i = C(Q − Q̄ + e_i), and keep e_i ← Q − Q̄ + e_i − h_i
    line 21   Q̄ ← Q̄ + β mean_i h_i                                                Mean

`round.py` puts the parts together. The fast twin of exactly this combination is `cython_ext/rounds.pyx`.
"""

from dataclasses import dataclass

from cfrl.algorithms.generative import LocalEpochs
from cfrl.algorithms.tabular import QAveraging
from cfrl.compressors.dense import Identity
from cfrl.federation.aggregator import Mean
from cfrl.federation.learner import Learner, Worlds
from cfrl.federation.robust.momentum import Momentum
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.settings import Count, setting

_LONG_TABLE = 2**14  # entries. On a shorter one, a call for each block costs more than it saves


@dataclass(frozen=True, eq=False, kw_only=True)
class CompFedRL(QAveraging):
    """Compressed federated Q-learning with a generative model."""

    name = "compfedrl"
    mean_only = None
    local_epochs: int = setting(Count(1, 10**9), 10, "K", "an agent's sweeps over all pairs in each round")

    def make_learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> Learner:
        epochs = LocalEpochs(setup, worlds, self.local_epochs, self.rate)
        return Momentum(epochs, setup.size, worlds, self._newest_share) if self.tracks else epochs

    def _newest_share(self, round: int) -> float:
        """Under a robust rule agents send a running mean. Below twice a round's step it could swing."""
        step = self.server_rate * (1 - (1 - self.rate(round)) ** self.local_epochs)
        return min(1.0, 3 * step / self.participation)

    def make_aggregator(self, setup: Setup) -> Mean:
        return Mean(self.server_rate)

    def sums_blocks(self, setup: Setup) -> bool:
        return (
            setup.size >= _LONG_TABLE
            and type(self) is CompFedRL  # a subclass may look at single updates
            and type(self.compressor) is Identity
            and not (self.error_feedback or self.lossy or self.secure or self.tracks or self.lie)
        )

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.local_epochs * setup.pairs

    def remedy(self) -> str:
        return "lower learning_rate, server_rate or local_epochs, or compress less, or use more agents"
