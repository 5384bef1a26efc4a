"""Control variates (Mishchenko et al., 2022) remove the drift of local epochs between agents that differ."""

from dataclasses import dataclass

import cfrl


@dataclass(frozen=True)
class Corrected(cfrl.Algorithm):
    gain: float = 0.1  # at most 1 / (epochs * rate); 0 turns the correction off

    def local(self, q, agents):
        correction, table = agents.memory("correction"), agents.memory("table")
        correction += self.gain * (q - table)  # how far each agent's last table was from the mean
        table[:] = q
        for _ in range(10):
            table += 0.5 * (agents.sample().bellman(table) - table + correction)
        return table - q


worlds = [cfrl.MDP.from_arrays([[row], [[0, 1]]], [1, 0]) for row in ([1, 0], [0, 1])]
plain, corrected = (cfrl.run(worlds, Corrected(gain), gamma=0.8, rounds=300, seed=0) for gain in (0, 0.1))
print(f"RMSE: {plain.rmse[-1]:.1g} without control variates, {corrected.rmse[-1]:.1g} with them")
