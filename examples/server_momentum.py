"""An algorithm of your own: Q-learning with momentum at the server, beside the same without."""

from dataclasses import dataclass

import cfrl


@dataclass(frozen=True)
class Momentum(cfrl.Algorithm):
    rate: float = 0.1
    momentum: float = 0.5

    def local(self, q, agents):
        return self.rate * (agents.sample().bellman(q) - q)

    def combine(self, q, updates, server):
        velocity = server.memory("velocity")
        velocity[:] = self.momentum * velocity + updates.mean(axis=0)
        return q + velocity


plain, fast = (cfrl.run("NoisyGrid-11x11-v0", Momentum(momentum=m), rounds=60, seed=0) for m in (0, 0.5))
print(f"RMSE after 60 rounds: {plain.rmse[-1]:.3f} without momentum, {fast.rmse[-1]:.3f} with it")
