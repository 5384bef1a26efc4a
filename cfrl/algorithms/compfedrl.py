"""CompFedRL: Algorithm 1 of Beikmohammadi, Khirirat and Magnússon (arXiv 2404.10635).

In each round every agent takes the server's table Q̄ through K epochs of

    Q ← (1 − η) Q + η (r + γ max_a' Q(s', a')),    with a fresh draw of (r, s') for every pair,

and sends its progress compressed. The server adds β times the mean. The server's lines are in
`averaging.py`, and the fast twin of the whole loop is `cython_ext/rounds.pyx`.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cfrl.algorithms.averaging import Averaging, AveragingAgent
from cfrl.algorithms.base import Setup
from cfrl.arguments import check_integer
from cfrl.compressors.payload import Payload
from cfrl.problems import Episodic, FiniteMDP, Simulator, World
from cfrl.problems.kernel_model import kernel_model
from cfrl.problems.tables import Table
from cfrl.streams import SAMPLING
from cython_ext.learning import bellman_max, local_progress

MOST_EPOCHS = 10**9


@dataclass(frozen=True, eq=False)
class CompFedRL(Averaging):
    """Compressed federated Q-learning with a generative model."""

    local_epochs: int
    name = "compfedrl"

    @classmethod
    def from_keywords(cls, setup: Setup, local_epochs: object = 10, **keywords: Any) -> Self:
        epochs = check_integer("local_epochs", local_epochs, 1, MOST_EPOCHS)
        return cls(local_epochs=epochs, **cls.check_keywords(setup, **keywords))

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.local_epochs * setup.pairs

    def remedy(self) -> str:
        return "lower learning_rate, server_rate or local_epochs, or compress less, or use more agents"

    def agent(self, setup: Setup, index: int, world: World) -> "CompFedRLAgent":
        assert not isinstance(world, Episodic)
        return CompFedRLAgent(self, setup, index, world)


class CompFedRLAgent(AveragingAgent):
    """One agent of Algorithm 1."""

    _settings: CompFedRL

    def __init__(self, settings: CompFedRL, setup: Setup, index: int, world: FiniteMDP | Simulator) -> None:
        super().__init__(settings, setup, index)
        self._world = world

    def respond(self, round: int, payload: Payload) -> Payload:
        q_bar = self._table(payload)  # line 8
        progress = self._learn(q_bar, round)  # lines 9 to 12
        return self._send(round, progress)  # lines 13 to 19

    def _learn(self, q_bar: Table, round: int) -> Table:
        """Return the table after the local epochs, minus `q_bar`."""
        gamma, streams = self._setup.gamma, self._setup.streams
        rate, epochs = self._settings.rates(round, round + 1)[0], self._settings.local_epochs
        if isinstance(self._world, FiniteMDP):
            key = streams.key(SAMPLING, self._index, round)
            return local_progress(kernel_model(self._world), q_bar, key, gamma, rate, epochs)

        rng, q = streams.generator(SAMPLING, self._index, round), q_bar.reshape(self._world.states, -1)
        for _ in range(epochs):
            next_state, reward, terminated = self._world.sample(rng)
            with np.errstate(over="ignore", invalid="ignore"):
                q = q + rate * (reward + gamma * np.where(terminated, 0, bellman_max(q)[next_state]) - q)
        with np.errstate(over="ignore", invalid="ignore"):
            return q.ravel() - q_bar
