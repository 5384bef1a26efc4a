"""FedAsynQ (Woo, Joshi and Chi, 2023), with compressed updates: federated Q-learning from plain trajectories.

In each round every agent takes the server's table Q̄ through `local_steps` steps of its own trajectory,

    Q(s, a) ← (1 − η) Q(s, a) + η (r + γ max_a' Q(s', a')),    without the max if the step terminated,

and the server adds β Σ_i α_i (Q_i − Q̄), with α_i = 1/n for each of n agents, or as in `importance.py`.
An agent compresses n α_i (Q_i − Q̄), of which the server takes the plain mean. So whatever error feedback
holds back already has its weight, and nothing is lost when the weights change.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms import importance
from cfrl.algorithms.averaging import Averaging, AveragingAgent, AveragingServer, active_agents
from cfrl.algorithms.base import Setup
from cfrl.algorithms.behaviour import Policies, Setting, check_behaviour
from cfrl.algorithms.walkers import check_playable, make_walker
from cfrl.arguments import check_choice, check_integer
from cfrl.compressors import Identity
from cfrl.compressors.payload import Payload
from cfrl.io.archive import Arrays
from cfrl.problems import World
from cfrl.problems.tables import Table, for_user
from cfrl.streams import SAMPLING
from cython_ext.trajectories import QLearning

MOST_STEPS = 10**9
AVERAGINGS = ("importance", "equal")

_STRETCH = 2**16  # steps between two looks at whether the answer is still wanted
_STEPS_FOR_THREADS = 20_000  # in shorter rounds the messages, which hold the GIL, take most of the time
_SHARED: WeakKeyDictionary["FedAsynQ", "_Shared"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class FedAsynQ(Averaging):
    """Federated asynchronous Q-learning."""

    local_steps: int
    behaviour: Setting
    averaging: str
    name = "fedasynq"

    @classmethod
    def from_keywords(
        cls,
        setup: Setup,
        local_steps: object = 1000,
        behaviour: object = "uniform",
        averaging: object = "importance",
        **keywords: Any,
    ) -> Self:
        return cls(
            local_steps=check_integer("local_steps", local_steps, 1, MOST_STEPS),
            behaviour=check_behaviour(behaviour, setup),
            averaging=check_choice("averaging", averaging, AVERAGINGS),
            **cls.check_keywords(setup, **keywords),
        )

    @property
    def exchanges(self) -> int:
        return 2 if self.averaging == "importance" else 1

    def check_world(self, world: World) -> None:
        check_playable(world)

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return 0 if round % self.exchanges else self.local_steps

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        needs = super().memory_needs(setup)
        if isinstance(self.behaviour, np.ndarray):
            needs["the policies in behaviour"] = self.behaviour.nbytes
        if self.averaging == "importance":
            visited = setup.agents * min(self.local_steps, setup.size)
            needs[f"the visit counts of agents={setup.agents}; use fewer, or averaging='equal'"] = (
                80 * visited
            )
        return needs

    def threads_pay(self, setup: Setup, round: int) -> bool:
        return self.samples_drawn(setup, round) >= _STEPS_FOR_THREADS

    def remedy(self) -> str:
        return "lower learning_rate, server_rate or local_steps, or compress less"

    def server(self, setup: Setup) -> AveragingServer:
        if self.averaging == "equal":
            return AveragingServer(self, setup)
        return importance.ImportanceServer(self, setup, self.local_steps)

    def agent(self, setup: Setup, index: int, world: World) -> "FedAsynQAgent":
        return FedAsynQAgent(self, setup, index, world)


class _Shared:
    """What a run's agents in one process would each work out alike: the policies, and each broadcast."""

    def __init__(self, behaviour: Setting, setup: Setup) -> None:
        self.policies = Policies(behaviour, setup.feasible)
        self.tables = lru_cache(1)(partial(_read_tables, feasible=setup.feasible))
        self.normalisers = lru_cache(1)(partial(importance.read_normalisers, size=setup.size))


def _read_tables(data: bytes, feasible: NDArray[np.bool_]) -> tuple[Table, Table]:
    """Return the server's table as it was sent, and as a `QLearning` takes it."""
    q_bar = Identity().decode(data, feasible.size)
    return q_bar, for_user(q_bar, feasible)


class FedAsynQAgent(AveragingAgent):
    """One agent, with its trajectory."""

    _settings: FedAsynQ
    # From a round's first exchange to its second: the visits, Q at those pairs, Q̄ and η.
    _held: tuple[importance.Visits, Table, Table, float]

    def __init__(self, settings: FedAsynQ, setup: Setup, index: int, world: World) -> None:
        super().__init__(settings, setup, index)
        if settings not in _SHARED:
            _SHARED[settings] = _Shared(settings.behaviour, setup)
        self._shared = _SHARED[settings]
        self._policy = self._shared.policies.cumulative(index), self._shared.policies.exploration
        self._active = active_agents(settings.participation, setup.agents)
        self._walker = make_walker(world, setup, index)

    def respond(self, round: int, payload: Payload) -> Payload:
        round, exchange = divmod(round, self._settings.exchanges)
        if exchange == 1:
            return self._send(round, self._weighted_progress(payload))

        rate = self._settings.rate(round)
        q_bar, first = self._shared.tables(payload.data)
        q, visited = self._learn(first, round, rate)
        if self._settings.averaging == "equal":
            with np.errstate(over="ignore", invalid="ignore"):
                progress = np.where(visited, q - q_bar, 0)
            return self._send(round, progress)
        visits, counts = importance.report(visited)
        self._held = visits, q[visits.pairs], q_bar, rate
        return counts

    def _learn(self, first: Table, round: int, rate: float) -> tuple[Table, NDArray[np.uint32]]:
        """Return the flat table after the local steps, and the visits to each pair."""
        key = self._setup.streams.key(SAMPLING, self._index, round)
        q = first.copy()
        learner = QLearning(q, *self._policy, self._setup.gamma, rate, key)
        for left in range(self._settings.local_steps, 0, -_STRETCH):
            self.check_cancelled()
            self._walker.walk(learner, min(left, _STRETCH))
        return q.ravel(), learner.visits

    def _weighted_progress(self, payload: Payload) -> Table:
        visits, learnt, q_bar, rate = self._held
        update = np.zeros(self._setup.size, np.float32)
        with np.errstate(all="ignore"):
            weights = importance.weights(visits, self._shared.normalisers(payload), rate)
            update[visits.pairs] = self._active * weights * (learnt - q_bar[visits.pairs])
        return update

    def state(self) -> Arrays:
        return super().state() | self._walker.state()

    def restore(self, state: Arrays) -> None:
        self._walker.restore(state)
        super().restore(state)
