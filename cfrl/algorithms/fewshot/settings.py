"""The few-shot algorithm's settings, and what they cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from cfrl.algorithms.base import Algorithm, Federation
from cfrl.algorithms.fewshot.agent import FewShotAgent
from cfrl.algorithms.fewshot.model import model_bytes
from cfrl.algorithms.fewshot.server import FewShotServer
from cfrl.problems import Episodic, World
from gym_noisygrid.arguments import check_integer

MOST_SAMPLES = 10**12
MOST_CORRECTIONS = 10**6

_SERVER_BYTES_A_PAIR = 160  # its tables, and the working copies of one exchange
_AGENT_BYTES_A_PAIR = 20  # its ledger, and what it has sent
_AGENT_BYTES = 5_000  # of Python objects
_SAMPLES_WORTH_THREADS = 4_000_000
_PAIRS_WORTH_THREADS = 5_000


@dataclass(frozen=True, eq=False)
class FewShot(Algorithm):
    """Model-based learning in 1 + 3·corrections exchanges, from `samples` draws of each pair by each agent."""

    samples: int
    corrections: int
    name = "fewshot"

    @classmethod
    def from_keywords(
        cls, federation: Federation, samples: object = 10_000, corrections: object = None, **_: Any
    ) -> Self:
        count = check_integer("samples", samples, 1, MOST_SAMPLES)
        if corrections is None:
            corrections = usual_corrections(count, federation.agents)
        return cls(count, check_integer("corrections", corrections, 1, MOST_CORRECTIONS))

    def length(self) -> int:
        return 1 + 3 * self.corrections

    def check_world(self, world: World) -> None:
        if isinstance(world, Episodic):
            raise ValueError(world.reason)

    def samples_drawn(self, federation: Federation, round: int) -> int:
        return 0 if round else self.samples * federation.pairs

    def memory_needs(self, federation: Federation) -> dict[str, int]:
        each_pair = _SERVER_BYTES_A_PAIR + _AGENT_BYTES_A_PAIR * federation.agents
        tables = each_pair * federation.pairs + (8 * len(federation.feasible) + _AGENT_BYTES) * federation.agents
        return {f"the tables of agents={federation.agents}; use fewer": tables}

    def model_needs(self, federation: Federation, worlds: Sequence[World]) -> dict[str, int]:
        each = sum(model_bytes(world, self.samples) for world in worlds if not isinstance(world, Episodic))
        what = f"the models of agents={federation.agents}; use fewer, or algorithm='compfedrl'"
        return {what: each * federation.agents // len(worlds)}

    def threads_pay(self, federation: Federation, round: int) -> bool:
        drawn = self.samples_drawn(federation, round) * federation.agents
        return drawn >= _SAMPLES_WORTH_THREADS or federation.pairs >= _PAIRS_WORTH_THREADS

    def remedy(self) -> str:
        return "the values do not fit a float32, so scale the rewards down"

    def server(self, federation: Federation) -> FewShotServer:
        return FewShotServer(federation)

    def agent(self, federation: Federation, index: int, world: World) -> FewShotAgent:
        assert not isinstance(world, Episodic)
        return FewShotAgent(federation, index, world, self.samples)


def usual_corrections(samples: int, agents: int) -> int:
    """Return the corrections that agents in one world need.

    The first V̄ is off by about 1/√samples, each correction shrinks the error by that factor again, and
    the floor is about 1/√(samples·agents). The constant allows for the horizon, and is measured.
    """
    return next((count for count in range(1, 6) if (samples / 20) ** count >= agents), 6)
