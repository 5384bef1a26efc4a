"""Q-learning along each agent's own trajectory."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.fedasynq import importance
from cfrl.algorithms.fedasynq.barred import push_down
from cfrl.algorithms.fedasynq.behaviour import Behaviour, Behaviours
from cfrl.algorithms.fedasynq.samplers import make_sampler
from cfrl.compressors.base import Vector
from cfrl.compressors.payload import Payload
from cfrl.errors import blame
from cfrl.federation.batches import Payloads
from cfrl.federation.learner import BatchLearner, Learnt, Worlds
from cfrl.federation.query import Request
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.problems.tables import Table, for_user
from cfrl.streams import SAMPLING
from cython_ext.trajectories import QLearning

_STRETCH = 2**16  # steps between two looks at whether the answer is still wanted
_STEPS_FOR_THREADS = 20_000  # in shorter rounds the messages, which hold the GIL, take most of the time


class LocalSteps(BatchLearner):
    """An agent's update is how far `steps` steps move its table. `rate` gives η for a round."""

    def __init__(
        self,
        setup: Setup,
        worlds: Worlds,
        threads: Threads,
        steps: int,
        rate: Callable[[int], float],
        behaviour: Behaviour,
        active: int,
    ) -> None:
        super().__init__(worlds)
        self._setup, self._threads, self._steps, self._rate = setup, threads, steps, rate
        self._active = active
        policies = Behaviours(behaviour, setup.feasible)
        self._policies = {agent: (policies.cumulative(agent), policies.exploration) for agent in worlds}
        self._samplers = {}
        for agent, world in worlds.items():
            with blame(agent):
                self._samplers[agent] = make_sampler(world, setup, agent)

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        first = for_user(params, self._setup.feasible)

        def progress(agent: int) -> Vector:
            learnt, visits = self._play(round, first, agent)
            with np.errstate(over="ignore", invalid="ignore"):
                return push_down(np.where(visits, learnt - params, 0), params, self._samplers[agent].barred())

        updates = self._threads.map(progress, agents, self._steps >= _STEPS_FOR_THREADS)
        return Learnt(np.array(list(updates.values())))

    def _play(self, round: int, first: Table, agent: int) -> tuple[Vector, NDArray[np.uint32]]:
        """Return the flat table after the local steps, and the visits to each pair."""
        key, q = self._setup.streams.key(SAMPLING, agent, round), first.copy()
        learning = QLearning(q, *self._policies[agent], self._setup.gamma, self._rate(round), key)
        for left in range(self._steps, 0, -_STRETCH):
            self._threads.check_cancelled()
            self._samplers[agent].play(learning, min(left, _STRETCH))
        return q.ravel(), learning.visits

    def state(self, agent: int) -> Arrays:
        return self._samplers[agent].state()

    def restore(self, agent: int, state: Arrays) -> None:
        self._samplers[agent].restore(state)


class WeightedLocalSteps(LocalSteps):
    """Agents first report their visits, and then weigh their progress by `active` times their importance."""

    _visits: dict[int, tuple[importance.Visits, Vector, Payload]]  # with Q at those pairs, and the report

    def report_visits(self, round: int, params: Vector, agents: Sequence[int]) -> Payloads:
        first = for_user(params, self._setup.feasible)

        def visit(agent: int) -> tuple[importance.Visits, Vector, Payload]:
            learnt, counts = self._play(round, first, agent)
            visits, payload = importance.report(counts)
            return visits, learnt[visits.pairs], payload

        self._visits = self._threads.map(visit, agents, self._steps >= _STEPS_FOR_THREADS)
        return {agent: payload for agent, (_, _, payload) in self._visits.items()}

    def hear_weights(self, reply: Payload) -> None:
        self._normalisers = importance.read_normalisers(reply, self._setup.size)

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        updates, rate = np.zeros((len(agents), params.size), np.float32), self._rate(round)
        for update, agent in zip(updates, agents, strict=True):
            visits, learnt, _ = self._visits[agent]
            with blame(agent), np.errstate(all="ignore"):
                weights = importance.weights(visits, self._normalisers, rate)
                update[visits.pairs] = self._active * weights * (learnt - params[visits.pairs])
                update[:] = push_down(update, params, self._samplers[agent].barred())
        return Learnt(updates)
