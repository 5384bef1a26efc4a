"""CompFedRL inside one kernel: the default wherever it applies."""

from collections.abc import Callable, Iterator

import numpy as np

from cfrl.algorithms.compfedrl import CompFedRL
from cfrl.algorithms.tabular import first_table
from cfrl.compressors import Identity, Rounding
from cfrl.compressors.names import built_in
from cfrl.engines.base import Engine
from cfrl.engines.fused_downlink import FusedDownlink
from cfrl.engines.fused_estimates import FusedEstimates
from cfrl.engines.plan import Plan
from cfrl.errors import NotFiniteError
from cfrl.federation.members import NO_DATA_FROM
from cfrl.federation.series import SERIES
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.machine import usable_cores
from cfrl.problems import FiniteMDP
from cfrl.problems.mdp.kernel_model import kernel_model
from cfrl.problems.tables import Table
from cfrl.results.history import History
from cython_ext.agents import Agents
from cython_ext.distances import Reference
from cython_ext.rounds import AGENT_BLOCK, MOST_THREADS, Rounds

# A thread pays only with this many samples: in each round, to outweigh the meeting at its end, and in each
# call, to outweigh its start.
_ROUND_SAMPLES_A_THREAD = 10_000
_CALL_SAMPLES_A_THREAD = 500_000
_FIRST_CALL_SAMPLES = 500_000_000

# On a lossy link, an agent of the other engines keeps what it would go back to if its answer were lost.
# The kernel knows the losses beforehand, and between rounds nothing is left to take back.
_IF_LOST = {"memory": "unsent", "tracked": "tracked_before"}


class FusedEngine(Engine):
    """Gives the same bits as the local engine, without making the payloads."""

    name = "fused"

    @staticmethod
    def applies_to(plan: Plan) -> bool:
        """Return whether the plan has exactly the kernel's parts. A subclass may have changed anything."""
        links, rule = plan.links, plan.setup.rule
        compressor = built_in(links.compressor)
        if type(plan.method) is not CompFedRL or compressor is None or built_in(links.downlink) is None:
            return False
        if links.secure or rule.simulated_attack or callable(rule.aggregator) or plan.setup.absent:
            return False
        if rule.is_robust and isinstance(compressor, Rounding) and plan.setup.infeasible.size:
            return False  # there `Tracking` blends the infeasible entries in
        return all(isinstance(world, FiniteMDP) for world in plan.problem.worlds)

    def __init__(self, plan: Plan, reference: Reference, threads: int | None) -> None:
        method, setup, links = plan.method, plan.setup, plan.links
        assert isinstance(method, CompFedRL)
        compressor = built_in(links.compressor)
        assert compressor is not None
        self._method, self._setup, self._automatic = method, setup, threads is None
        self._samples = method.samples_drawn(setup, 0) * links.asked
        self._threads = _team_size(plan, threads)
        self.pace = max(1, _FIRST_CALL_SAMPLES // (self._samples + 1000 * links.asked))

        downlink = method.downlink(setup)
        self._downlink = None if downlink.is_whole else FusedDownlink(downlink, setup.agents)
        self._estimates = FusedEstimates(method, setup, self._threads) if setup.rule.is_robust else None
        self._agents = Agents(
            [kernel_model(world) for world in plan.problem.worlds if isinstance(world, FiniteMDP)],
            compressor._kernel(setup.size),
            seed=setup.streams.root,
            count=setup.agents,
            epochs=method.local_epochs,
            feedback=links.error_feedback and not self._estimates,
            estimates=self._estimates.kernel if self._estimates else None,
        )
        self._kernel = Rounds(
            self._agents,
            reference,
            asked=links.asked,
            gamma=setup.gamma,
            server_rate=method.server_rate,
            threads=self._threads,
            dropout=links.dropout,
            quorum=links.quorum or 1,
            downlink=self._downlink.kernel if self._downlink else None,
        )
        if method.q0 is not None:
            self._kernel.q[:] = first_table(method.q0, setup)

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
        rates = self._method.rates(start, stop)
        newest_shares = self._estimates.newest_shares(rates) if self._estimates else None
        done = self._kernel.advance(start, rates, measured, threads, newest_shares)
        rows = np.empty((done, len(SERIES)))
        rows[:, :5], rows[:, 5] = measured[:done], float(self._samples)
        history.extend(rows)
        if start + done < stop:
            if self._estimates:
                self._estimates.check_enough(start + done)
            raise NotFiniteError("the server's table is not finite")

    def server_state(self) -> Arrays:
        state, contributed = self._server_arrays(), self._kernel.contributed
        if contributed is not None and not contributed.all():
            state[NO_DATA_FROM] = ~contributed
        return state | (self._downlink.server_state() if self._downlink else {})

    def agent_states(self) -> Iterator[tuple[int, Arrays]]:
        links = self._setup.links
        listeners = self._downlink.agent_states() if self._downlink else None
        for agent in range(self._setup.agents):
            state = self._agent_arrays(agent)
            if links.lossy:
                state |= {spare: state[name] for name, spare in _IF_LOST.items() if name in state}
            if listeners:
                state |= listeners[agent]
            elif links.quorum is not None:
                state["answered"] = np.zeros((), np.int64)  # no answer is waiting to be taken back
            if not state:
                return
            yield agent, state

    def restore(self, server: Arrays, agent_state: Callable[[int], Arrays]) -> None:
        _overwrite(self._server_arrays(), server)
        if (contributed := self._kernel.contributed) is not None:
            contributed[:] = (
                ~saved_array(server, NO_DATA_FROM, contributed) if NO_DATA_FROM in server else True
            )
        if self._downlink:
            self._downlink.restore(server)
        if self._agent_arrays(0):
            for agent in range(self._setup.agents):
                _overwrite(self._agent_arrays(agent), agent_state(agent))

    def _server_arrays(self) -> Arrays:
        """Return views of the kernel's own arrays."""
        return {"q": self.params} | (self._estimates.server_state() if self._estimates else {})

    def _agent_arrays(self, agent: int) -> Arrays:
        """Return views of an agent's rows in the kernel."""
        if self._estimates:
            return self._estimates.agent_state(agent)
        memory = self._agents.memory
        return {} if memory is None else {"memory": memory[agent]}


def _overwrite(views: Arrays, saved: Arrays) -> None:
    for name, view in views.items():
        view[...] = saved_array(saved, name, view)


def _team_size(plan: Plan, threads: int | None) -> int:
    """Return the threads to use: never more than there are blocks of agents to share out."""
    active = plan.links.asked
    if threads is None:
        samples = active * plan.method.samples_drawn(plan.setup, 0)
        threads = min(usable_cores(), samples // _ROUND_SAMPLES_A_THREAD)
    return max(1, min(threads, -(-active // AGENT_BLOCK), MOST_THREADS))
