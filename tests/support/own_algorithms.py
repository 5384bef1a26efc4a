"""Algorithms as a user would write them."""

from dataclasses import dataclass

import cfrl


@dataclass(frozen=True)
class AlgorithmOne(cfrl.Algorithm):
    rate: float = 0.1

    def local(self, q, agents):
        return self.rate * (agents.sample().bellman(q) - q)


@dataclass(frozen=True)
class TwoMomenta(cfrl.Algorithm):
    """It uses all that there is: memory on both sides, the round, and several batches."""

    rate: float = 0.1
    size: int = 3

    def local(self, q, agents):
        mean = agents.memory("mean")
        mean += (agents.sample(self.size).bellman(q + mean) - q - mean) / 2
        if agents.round % 3 == 2:
            mean += (agents.sample().bellman(q) - q - mean) / 2
        return self.rate * mean

    def combine(self, q, updates, server):
        velocity = server.memory("velocity")
        velocity[:] = server.gamma / 2 * velocity + updates.mean(axis=0)
        return q + velocity
