"""FedAsynQ (Woo, Joshi and Chi, 2023), with compressed updates: federated Q-learning from plain trajectories.

In each round every agent takes the server's table Q̄ through `local_steps` steps of its own trajectory,

    Q(s, a) ← (1 − η) Q(s, a) + η (r + γ max_a' Q(s', a')),    without the max if the step terminated,

and the server adds β Σ_i α_i (Q_i − Q̄), with α_i = 1/n for each of n agents, or as in `importance.py`.
An agent compresses n α_i (Q_i − Q̄), of which the server takes the plain mean. So whatever error feedback
holds back already has its weight, and nothing is lost when the weights change.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cfrl.algorithms.fedasynq.behaviour import Behaviour, check_behaviour
from cfrl.algorithms.fedasynq.importance import ImportanceMean
from cfrl.algorithms.fedasynq.learner import LocalSteps, WeightedLocalSteps
from cfrl.algorithms.fedasynq.samplers import check_playable
from cfrl.algorithms.tabular import QAveraging
from cfrl.federation.aggregator import Mean
from cfrl.federation.baseline import BaselineBits
from cfrl.federation.combinations import refuse_secure
from cfrl.federation.learner import Worlds
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.problems import World
from cfrl.settings import Array, Choice, Count, setting


@dataclass(frozen=True, eq=False, kw_only=True)
class FedAsynQ(QAveraging):
    """Federated asynchronous Q-learning."""

    name = "fedasynq"
    local_steps: int = setting(Count(1, 10**9), 1000, "N", "steps in each environment in each round")
    behaviour: Behaviour = setting(
        Array(or_number=True, or_words=("uniform",)),
        "uniform",
        "POLICY",
        "uniform, an epsilon for epsilon-greedy, or an .npy file of probabilities",
    )
    averaging: str = setting(Choice(("importance", "equal")), "importance", "NAME", "how agents are weighed")

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        if values["secure"] and values["averaging"] == "importance":
            refuse_secure(
                "importance averaging", "the largest of the agents' visit counts", "set averaging='equal'"
            )
        return super().complete(setup, values | {"behaviour": check_behaviour(values["behaviour"], setup)})

    @property
    def plain_exchanges(self) -> int:
        return 2 if self.averaging == "importance" else 1

    def make_learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> LocalSteps:
        kind = LocalSteps if self.averaging == "equal" else WeightedLocalSteps
        return kind(setup, worlds, threads, self.local_steps, self.rate, self.behaviour, self.active(setup))

    def make_aggregator(self, setup: Setup) -> Mean:
        if self.averaging == "equal":
            return Mean(self.server_rate)
        return ImportanceMean(self.server_rate, setup.size, self.local_steps, self.rate, self.active(setup))

    def check_world(self, world: World) -> None:
        check_playable(world)

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.local_steps

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        needs = super().memory_needs(setup)
        if isinstance(self.behaviour, np.ndarray):
            needs["the policies in behaviour"] = self.behaviour.nbytes
        if self.averaging == "importance":
            what = f"the visit counts of agents={setup.agents}; use fewer, or averaging='equal'"
            needs[what] = 80 * setup.agents * min(self.local_steps, setup.size)
        return needs

    def remedy(self) -> str:
        return "lower learning_rate, server_rate or local_steps, or compress less"

    def facts(self, setup: Setup, rounds: int, server: Mapping[str, Any]) -> dict[str, Any]:
        """Without compression, the visit counts and their normalisers would travel all the same."""
        tables = 32 * setup.size * rounds * self.active(setup)
        up, down = (tables + server.get("weighing_bits", np.zeros(2))) / setup.agents
        return {"_baseline": BaselineBits(float(up), float(down))}
