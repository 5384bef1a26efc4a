"""CompFedRL inside one kernel: the default wherever it applies."""

from collections.abc import Callable, Iterator
from itertools import zip_longest

import numpy as np

from cfrl.algorithms.compfedrl import CompFedRL
from cfrl.compressors import Identity
from cfrl.compressors.names import built_in
from cfrl.engines.base import Engine
from cfrl.engines.fused_downlink import FusedDownlink
from cfrl.engines.plan import Plan
from cfrl.errors import NotFiniteError
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.machine import usable_cores
from cfrl.problems import FiniteMDP
from cfrl.problems.mdp.kernel_model import kernel_model
from cfrl.problems.tables import Table
from cfrl.results.history import SERIES, History
from cython_ext.distances import Reference
from cython_ext.rounds import AGENT_BLOCK, MOST_THREADS, Rounds

# A thread pays only with this many samples: in each round, to outweigh the meeting at its end, and in each
# call, to outweigh its start.
_ROUND_SAMPLES_A_THREAD = 10_000
_CALL_SAMPLES_A_THREAD = 500_000
_FIRST_CALL_SAMPLES = 300_000_000


class FusedEngine(Engine):
    """Gives the same bits as the local engine, without making the payloads."""

    name = "fused"

    @staticmethod
    def applies_to(plan: Plan) -> bool:
        """Return whether the plan has exactly the kernel's parts. A subclass may have changed anything."""
        links, rule = plan.links, plan.setup.rule
        return (
            type(plan.method) is CompFedRL
            and built_in(links.compressor) is not None
            and built_in(links.downlink) is not None
            and not (links.lossy or links.secure or rule.is_robust or rule.simulated_attack)
            and all(isinstance(world, FiniteMDP) for world in plan.problem.worlds)
        )

    def __init__(self, plan: Plan, reference: Reference, threads: int | None) -> None:
        method, setup = plan.method, plan.setup
        assert isinstance(method, CompFedRL)
        compressor = built_in(plan.links.compressor)
        assert compressor is not None
        active = plan.links.asked
        self._method, self._automatic = method, threads is None
        downlink = method.downlink(setup)
        self._downlink = None if downlink.is_whole else FusedDownlink(downlink, setup.agents)
        self._samples = method.samples_drawn(setup, 0) * active
        self._threads = _team_size(plan, threads)
        self.pace = max(1, _FIRST_CALL_SAMPLES // (self._samples + 1000 * active))
        self._kernel = Rounds(
            [kernel_model(world) for world in plan.problem.worlds if isinstance(world, FiniteMDP)],
            compressor._kernel(setup.size),
            reference,
            seed=setup.streams.root,
            agents=setup.agents,
            active=active,
            epochs=method.local_epochs,
            gamma=setup.gamma,
            server_rate=method.server_rate,
            feedback=plan.links.error_feedback,
            threads=self._threads,
            downlink=self._downlink.kernel if self._downlink else None,
        )
        if method.q0 is not None:
            self._kernel.q[:] = method.q0.ravel()

    @staticmethod
    def memory_needs(plan: Plan, threads: int | None) -> dict[str, int]:
        """Return the bytes of the threads' own tables, and of the list of a round's agents."""
        team, agents = _team_size(plan, threads), plan.setup.agents
        active = plan.links.asked
        whole = isinstance(plan.links.downlink, Identity)
        return {
            "the downlink's tables": 0 if whole else 6 * 4 * plan.setup.size + 16 * agents,
            f"the tables of threads={team}": team * 4 * 4 * plan.setup.size,
            f"the participants among agents={agents}": 4 * active if active < agents else 0,
        }

    @property
    def params(self) -> Table:
        return self._kernel.q

    def advance(self, history: History, stop: int) -> None:
        start, threads = history.rounds, self._threads
        if self._automatic:
            threads = max(1, min(threads, (stop - start) * self._samples // _CALL_SAMPLES_A_THREAD))
        measured = np.empty((stop - start, 5))
        done = self._kernel.advance(start, self._method.rates(start, stop), measured, threads)
        rows = np.empty((done, len(SERIES)))
        rows[:, :5], rows[:, 5] = measured[:done], float(self._samples)
        history.extend(rows)
        if start + done < stop:
            raise NotFiniteError("the server's table is not finite")

    def server_state(self) -> Arrays:
        return {"q": self.params} | (self._downlink.server_state() if self._downlink else {})

    def agent_states(self) -> Iterator[tuple[int, Arrays]]:
        listeners = self._downlink.agent_states() if self._downlink else []
        memories = ({"memory": row} for row in self._memory())
        nothing: Arrays = {}
        return enumerate(one | other for one, other in zip_longest(listeners, memories, fillvalue=nothing))

    def restore(self, server: Arrays, agent_state: Callable[[int], Arrays]) -> None:
        self.params[:] = saved_array(server, "q", self.params)
        if self._downlink:
            self._downlink.restore(server)
        for agent, row in enumerate(self._memory()):
            row[:] = saved_array(agent_state(agent), "memory", row)

    def _memory(self) -> Iterator[Table]:
        """Yield a view of each agent's error memory, if there is any."""
        if self._kernel.memory is not None:
            yield from self._kernel.memory


def _team_size(plan: Plan, threads: int | None) -> int:
    """Return the threads to use: never more than there are blocks of agents to share out."""
    active = plan.links.asked
    if threads is None:
        samples = active * plan.method.samples_drawn(plan.setup, 0)
        threads = min(usable_cores(), samples // _ROUND_SAMPLES_A_THREAD)
    return max(1, min(threads, -(-active // AGENT_BLOCK), MOST_THREADS))
