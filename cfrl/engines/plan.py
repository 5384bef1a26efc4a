"""What an engine is given: a run's problem and settings, all checked."""

from dataclasses import dataclass

from cfrl.federation.method import BaseAlgorithm
from cfrl.federation.setup import Setup
from cfrl.problems import Problem, World
from cfrl.results.config import Config


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that determines a run's tables."""

    problem: Problem
    algorithm: BaseAlgorithm
    setup: Setup

    @property
    def config(self) -> Config:
        """The keywords that give this plan."""
        shared = {name: getattr(self.setup, name) for name in ("agents", "gamma", "seed")}
        return Config({"algorithm": self.algorithm.name, **shared, **self.algorithm.config()})

    def check_sites(self) -> None:
        """Refuse to let several agents of one run learn from the same log."""
        if 0 < len(self.problem.logs) < self.setup.agents:
            raise ValueError(
                f"one log is one site, but agents={self.setup.agents}; give a list with a log for each"
            )

    def world_of(self, agent: int) -> World:
        """Return the world that an agent samples."""
        return self.problem.worlds[agent if len(self.problem.worlds) > 1 else 0]
