"""Variance reduction (Wainwright, 2019): measure the noisy target well once, and then only its changes."""

from dataclasses import dataclass

import cfrl


@dataclass(frozen=True)
class VarianceReduced(cfrl.Algorithm):
    period: int = 100

    def local(self, q, agents):
        anchor, target = agents.memory("anchor"), agents.memory("target")
        if agents.round % self.period == 0:
            anchor[:], target[:] = q, agents.sample(1000).bellman(q)
        batch = agents.sample()  # one batch on two tables, so that most of its noise cancels
        return 0.5 * (batch.bellman(q) - batch.bellman(anchor) + target - q)


shared = {"env": "NoisyGrid-11x11-v0", "agents": 10, "gamma": 0.8, "seed": 0}
reduced = cfrl.run(algorithm=VarianceReduced(), rounds=200, **shared)
plain = cfrl.run(rounds=2200, local_epochs=1, learning_rate=0.5, server_rate=1, **shared)
print(f"RMSE for the same samples: {plain.rmse[-1]:.3f} plain, {reduced.rmse[-1]:.3f} variance-reduced")
