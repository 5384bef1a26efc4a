"""Every agent as an object in this process."""

from collections.abc import Mapping, Sequence

from cfrl.engines.base import PayloadEngine
from cfrl.payload import Payload
from cfrl.plan import Plan
from cython_ext.distances import Yardstick


class LocalEngine(PayloadEngine):
    """Runs any algorithm, compressor and world, with real payloads."""

    name = "local"

    def __init__(self, plan: Plan, yardstick: Yardstick) -> None:
        super().__init__(plan, yardstick)
        self.agents = [
            plan.algorithm.agent(plan.federation, index, plan.world_of(index))
            for index in range(plan.federation.agents)
        ]

    @staticmethod
    def memory_needs(plan: Plan) -> dict[str, int]:
        """Return the bytes of the agents and of a round's payloads, which are about a table each at most."""
        agents = plan.federation.agents
        return {f"the payloads of agents={agents}": agents * (4 * plan.federation.size + 1000)}

    def deliver(self, round: int, payload: Payload, agents: Sequence[int]) -> Mapping[int, Payload]:
        return {agent: self.agents[agent].respond(round, payload) for agent in agents}
