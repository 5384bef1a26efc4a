"""The few-shot algorithm's settings, and what they cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cfrl.algorithms.empirical import model_bytes
from cfrl.algorithms.fewshot.agent import FewShotAgent, FewShotAgents
from cfrl.algorithms.fewshot.protocol import Solvers
from cfrl.algorithms.fewshot.safeguard import Safeguard
from cfrl.algorithms.fewshot.server import FewShotServer
from cfrl.algorithms.personal_tables import personal_tables
from cfrl.algorithms.tabular import SAMPLES, usual_samples
from cfrl.errors import Notice
from cfrl.federation.findings import UNSETTLED, BaselineBits, Findings
from cfrl.federation.learner import Worlds
from cfrl.federation.method import GENERATIVE, Method, Needs
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.problems import Episodic, FiniteMDP, Log, Simulator, World
from cfrl.problems.given import Given
from cfrl.settings import Count, setting, shared_setting

MOST_CORRECTIONS = 10**6

_MOST_USUAL_CORRECTIONS, _CORRECTIONS_IF_AGENTS_DIFFER = 30, 6
_SERVER_BYTES_A_PAIR = 160  # its tables, and the working copies of one exchange
_AGENT_BYTES_A_PAIR = 20  # the past broadcasts, and what it has sent
_AGENT_BYTES = 5_000  # of Python objects
_SAMPLES_WORTH_THREADS = 4_000_000
_PAIRS_WORTH_THREADS = 5_000


@dataclass(frozen=True, eq=False, kw_only=True)
class FewShot(Method):
    """Model-based learning in 1 + 3·corrections exchanges. Each agent draws `samples` of each pair."""

    name = "fewshot"
    needs = Needs(GENERATIVE)
    personalise = staticmethod(personal_tables)
    round_name = "exchange"

    samples: int = shared_setting(SAMPLES)
    corrections: int = setting(
        Count(1, MOST_CORRECTIONS),
        None,
        "N",
        "three exchanges each",
        usual="by samples, agents and gamma",
    )

    @classmethod
    def defaults(cls, setup: Setup, values: Mapping[str, Any]) -> dict[str, Any]:
        samples = values["samples"] or usual_samples(setup)
        corrections = usual_corrections(samples, setup.agents, setup.gamma)
        if setup.spec.agents_differ and setup.agents > 1:
            corrections = max(corrections, _CORRECTIONS_IF_AGENTS_DIFFER)
        return {"samples": samples, "corrections": corrections}

    def participants(self, setup: Setup, round: int) -> Sequence[int]:
        return self._solvers(setup).asked(setup.pairs, round)

    def length(self) -> int:
        return 1 + 3 * self.corrections

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return 0 if round else self.samples * setup.pairs

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        each_pair = _SERVER_BYTES_A_PAIR + _AGENT_BYTES_A_PAIR * setup.agents
        tables = each_pair * setup.pairs + (8 * len(setup.feasible) + _AGENT_BYTES) * setup.agents
        each = sum(
            model_bytes(world, self.samples)
            for world in worlds
            if not isinstance(world, Episodic | Log | Given)
        )
        what = f"the models of agents={setup.agents}; use fewer, or algorithm='compfedrl'"
        return {
            f"the tables of agents={setup.agents}; use fewer": tables,
            what: each * setup.agents // max(len(worlds), 1),
        }

    def divergence_hint(self) -> str:
        return "raise samples or corrections; or, if the values do not fit a float32, scale the rewards down"

    def server(self, setup: Setup) -> FewShotServer:
        return FewShotServer(setup, self._solvers(setup), self.samples)

    def agents(self, setup: Setup, worlds: Worlds, threads: Threads) -> FewShotAgents:
        def in_kernels(round: int) -> bool:
            drawn = self.samples_drawn(setup, round) * setup.agents
            return drawn >= _SAMPLES_WORTH_THREADS or setup.pairs >= _PAIRS_WORTH_THREADS

        agents = {
            agent: FewShotAgent(setup, agent, world, self.samples, self._solvers(setup), threads)
            for agent, world in worlds.items()
            if isinstance(world, FiniteMDP | Simulator)
        }
        return FewShotAgents(agents, threads, in_kernels)

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        """There is no uncompressed twin. The least that a plain method sends is one table each way."""
        table = 32.0 * setup.size
        warning = Safeguard.restored(state["judge"]).warning() if rounds == self.length() else None
        text = f"the few-shot table may be far from what its samples allow: {warning}"
        return Findings(
            warnings=(Notice(text, UNSETTLED),) if warning else (),
            baseline=BaselineBits(table, table, "one float32 table"),
        )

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
