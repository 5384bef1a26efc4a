"""The baseline of all samples in one place: value iteration on their model, with nothing compressed.

Each agent draws its samples once, and keeps them. The mean of the agents' Bellman operators is that of the
pooled samples, so the rounds converge to the table that pooling them would give.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cfrl.algorithms.empirical import EmpiricalModel, draw_tally, model_bytes
from cfrl.algorithms.personal_tables import personal_tables
from cfrl.algorithms.tabular import SAMPLES, usual_samples
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator, Mean
from cfrl.federation.downlink import state_values
from cfrl.federation.learner import BatchLearner, Learnt, Worlds
from cfrl.federation.method import GENERATIVE, Needs
from cfrl.federation.query import Request
from cfrl.federation.round_method import ROUNDS, RoundMethod
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.problems import FiniteMDP, Simulator, World
from cfrl.problems.mdp.kernel_model import kernel_model
from cfrl.settings import shared_setting

_ACCURACY = 1e-6  # what is left of the first table's error


@dataclass(frozen=True, eq=False, kw_only=True)
class Pooled(RoundMethod):
    """Solves the model of all agents' samples, whatever that costs in bits."""

    name = "pooled"
    needs = Needs(GENERATIVE, exact_updates=True)
    personalise = staticmethod(personal_tables)

    rounds: int = shared_setting(ROUNDS, default=None, usual="chosen from gamma")
    samples: int = shared_setting(SAMPLES)

    @classmethod
    def defaults(cls, setup: Setup, values: Mapping[str, Any]) -> dict[str, Any]:
        sweeps = math.log(_ACCURACY) / math.log(max(setup.gamma, _ACCURACY))
        return {
            "rounds": math.ceil(sweeps / setup.links.presence),
            "samples": values["samples"] or usual_samples(setup),
        }

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> BatchLearner:
        return Residuals(setup, worlds, threads, self.samples)

    def aggregator(self, setup: Setup) -> Aggregator:
        return Mean()

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.samples * setup.pairs if round == 0 else 0

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        sizes = [model_bytes(w, self.samples) for w in worlds if isinstance(w, FiniteMDP | Simulator)]
        models = sum(sizes) * setup.agents // max(len(sizes), 1)
        return super().memory_needs(setup, worlds) | {f"the models of agents={setup.agents}": models}

    def divergence_hint(self) -> str:
        return "scale the rewards down"


class Residuals(BatchLearner):
    """Each agent sends T̂Q − Q. It has no state, since its stream gives the same samples again."""

    def __init__(self, setup: Setup, worlds: Worlds, threads: Threads, samples: int) -> None:
        super().__init__(worlds)
        self._setup, self._worlds, self._threads, self._samples = setup, worlds, threads, samples
        self._models: dict[int, EmpiricalModel] = {}

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        setup, feasible = self._setup, self._setup.feasible.ravel()
        if fresh := [agent for agent in agents if agent not in self._models]:
            known = all(isinstance(self._worlds[agent], FiniteMDP) for agent in fresh)
            self._models |= self._threads.map(self._draw, fresh, in_kernels=known)
        values = np.append(state_values(params, setup.feasible), 0).astype(np.float64)
        targets = np.array([self._models[agent].targets(values, slice(0, setup.pairs)) for agent in agents])
        updates = np.zeros((len(agents), setup.size), np.float32)
        updates[:, feasible] = targets - params[feasible]
        return Learnt(updates)

    def _draw(self, agent: int) -> EmpiricalModel:
        world = self._worlds[agent]
        assert isinstance(world, FiniteMDP | Simulator)
        source = kernel_model(world) if isinstance(world, FiniteMDP) else world
        tally = draw_tally(source, self._setup, agent, self._samples, self._threads.check_cancelled)
        return EmpiricalModel(self._setup, tally)
