"""Every agent in this process."""

from collections.abc import Callable, Iterator

from cfrl.engines.base import PayloadEngine
from cfrl.engines.plan import Plan
from cfrl.federation.batches import Payloads
from cfrl.federation.sides import ExchangeName
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.machine import usable_cores
from cfrl.problems import FiniteMDP
from cython_ext.distances import Reference
from cython_ext.rounds import MOST_THREADS


class LocalEngine(PayloadEngine):
    """Runs any algorithm, compressor and world."""

    name = "local"

    def __init__(self, plan: Plan, reference: Reference, threads: int | None = None) -> None:
        super().__init__(plan, reference)
        # A user's simulator may be shared by the agents, and is not known to be safe on threads.
        known = all(isinstance(world, FiniteMDP) for world in plan.problem.worlds)
        most = min(threads or usable_cores(), MOST_THREADS) if known else 1
        self.agents = plan.agents(range(plan.setup.agents), Threads(most))

    @staticmethod
    def memory_needs(plan: Plan) -> dict[str, int]:
        """Return the bytes of the agents and of a round's payloads, which are about a table each at most."""
        agents = plan.setup.agents
        return {f"the payloads of agents={agents}": agents * (4 * plan.setup.size + 1000)}

    def agent_states(self) -> Iterator[tuple[int, Arrays]]:
        return ((agent, self.agents.state(agent)) for agent in range(self.plan.setup.agents))

    def restore(self, server: Arrays, agent_state: Callable[[int], Arrays]) -> None:
        self.server.restore(server)
        for agent in range(self.plan.setup.agents):
            self.agents.restore(agent, agent_state(agent))

    def deliver(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        return self.agents.respond(round, exchange, messages)
