"""The few-shot algorithm's settings, and what they cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from cfrl.algorithms.base import BaseAlgorithm, Setup
from cfrl.algorithms.fewshot.agent import FewShotAgent
from cfrl.algorithms.fewshot.model import model_bytes
from cfrl.algorithms.fewshot.protocol import Solvers
from cfrl.algorithms.fewshot.server import FewShotServer
from cfrl.arguments import check_integer
from cfrl.problems import Episodic, World

MOST_SAMPLES = 10**12
MOST_CORRECTIONS = 10**6

_MOST_USUAL_CORRECTIONS = 30
_SERVER_BYTES_A_PAIR = 160  # its tables, and the working copies of one exchange
_AGENT_BYTES_A_PAIR = 20  # its ledger, and what it has sent
_AGENT_BYTES = 5_000  # of Python objects
_SAMPLES_WORTH_THREADS = 4_000_000
_PAIRS_WORTH_THREADS = 5_000


@dataclass(frozen=True, eq=False)
class FewShot(BaseAlgorithm):
    """Model-based learning in 1 + 3·corrections exchanges. Each agent draws `samples` of each pair."""

    samples: int
    corrections: int
    name = "fewshot"

    @classmethod
    def from_keywords(
        cls, setup: Setup, samples: object = 10_000, corrections: object = None, **_: Any
    ) -> Self:
        count = check_integer("samples", samples, 1, MOST_SAMPLES)
        if corrections is None:
            corrections = usual_corrections(count, setup.agents, setup.gamma)
        return cls(count, check_integer("corrections", corrections, 1, MOST_CORRECTIONS))

    def length(self) -> int:
        return 1 + 3 * self.corrections

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return 0 if round else self.samples * setup.pairs

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        each_pair = _SERVER_BYTES_A_PAIR + _AGENT_BYTES_A_PAIR * setup.agents
        tables = each_pair * setup.pairs + (8 * len(setup.feasible) + _AGENT_BYTES) * setup.agents
        return {f"the tables of agents={setup.agents}; use fewer": tables}

    def model_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        each = sum(model_bytes(world, self.samples) for world in worlds if not isinstance(world, Episodic))
        what = f"the models of agents={setup.agents}; use fewer, or algorithm='compfedrl'"
        return {what: each * setup.agents // len(worlds)}

    def threads_pay(self, setup: Setup, round: int) -> bool:
        drawn = self.samples_drawn(setup, round) * setup.agents
        return drawn >= _SAMPLES_WORTH_THREADS or setup.pairs >= _PAIRS_WORTH_THREADS

    def remedy(self) -> str:
        return "raise samples or corrections; or, if the values do not fit a float32, scale the rewards down"

    def server(self, setup: Setup) -> FewShotServer:
        return FewShotServer(setup, self._solvers(setup), self.samples, self.length())

    def agent(self, setup: Setup, index: int, world: World) -> FewShotAgent:
        assert not isinstance(world, Episodic)
        return FewShotAgent(setup, index, world, self.samples, self._solvers(setup))

    def _solvers(self, setup: Setup) -> Solvers:
        return Solvers(setup.agents, take_turns=self.corrections > 1)


def usual_corrections(samples: int, agents: int, gamma: float) -> int:
    """Return the corrections that agents in one world need. The constants are measured.

    Against the floor, what a lone correction leaves is about horizon·√(agents / samples). Each of several
    divides the square of the error by about samples / 8.
    """
    horizon = 1 / (1 - gamma)
    if agents == 1 or horizon * math.sqrt(agents / samples) <= 2:
        return 1
    needed = math.ceil(math.log(agents * horizon) / math.log1p(samples / 8))
    return min(max(needed, 2), _MOST_USUAL_CORRECTIONS)
