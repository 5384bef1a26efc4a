"""Every agent as an object in this process."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from cfrl.compressors.payload import Payload
from cfrl.engines.base import PayloadEngine
from cfrl.engines.plan import Plan
from cfrl.io.archive import Arrays
from cfrl.machine import usable_cores
from cfrl.problems import FiniteMDP
from cython_ext.distances import Reference
from cython_ext.rounds import MOST_THREADS


class LocalEngine(PayloadEngine):
    """Runs any algorithm, compressor and world, with real payloads."""

    name = "local"

    def __init__(self, plan: Plan, reference: Reference, threads: int | None = None) -> None:
        super().__init__(plan, reference)
        # A user's simulator may be shared by the agents, and is not known to be safe on threads.
        known = all(isinstance(world, FiniteMDP) for world in plan.problem.worlds)
        self._threads = min(threads or usable_cores(), MOST_THREADS) if known else 1
        self.agents = [
            plan.algorithm.agent(plan.setup, index, plan.world_of(index))
            for index in range(plan.setup.agents)
        ]

    @staticmethod
    def memory_needs(plan: Plan) -> dict[str, int]:
        """Return the bytes of the agents and of a round's payloads, which are about a table each at most."""
        agents = plan.setup.agents
        return {f"the payloads of agents={agents}": agents * (4 * plan.setup.size + 1000)}

    def agent_states(self) -> Iterator[tuple[int, Arrays]]:
        return enumerate(agent.state() for agent in self.agents)

    def restore(self, server: Arrays, agent_state: Callable[[int], Arrays]) -> None:
        self.server.restore(server)
        for index, agent in enumerate(self.agents):
            agent.restore(agent_state(index))

    def deliver(self, round: int, payload: Payload, agents: Sequence[int]) -> Mapping[int, Payload]:
        threads = min(self._threads, len(agents))
        if threads > 1 and self.plan.algorithm.threads_pay(self.plan.setup, round):
            return self._deliver_on_threads(round, payload, agents, threads)
        return {agent: self.agents[agent].respond(round, payload) for agent in agents}

    def _deliver_on_threads(
        self, round: int, payload: Payload, agents: Sequence[int], threads: int
    ) -> Mapping[int, Payload]:
        """The threads last for this call only: a pool that is kept hangs in a forked child."""
        waiting = iter(agents)

        def work() -> dict[int, Payload]:
            return {agent: self.agents[agent].respond(round, payload) for agent in waiting}

        with ThreadPoolExecutor(threads - 1) as pool:
            try:
                others = [pool.submit(work) for _ in range(threads - 1)]
                answers = work()
                for other in others:
                    answers |= other.result()
            except BaseException:
                deque(waiting, maxlen=0)
                for agent in self.agents:
                    agent.cancelled = True
                raise
        return answers
