"""Learning with a generative model, which draws an outcome for every pair at once."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Vector
from cfrl.errors import blame
from cfrl.federation.batches import Rows
from cfrl.federation.learner import Worlds
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.machine import check_memory
from cfrl.problems import FiniteMDP, Simulator
from cfrl.problems.mdp.kernel_model import kernel_model
from cfrl.streams import FURTHER_SAMPLING, SAMPLING
from cython_ext import batches
from cython_ext.learning import bellman_max
from cython_ext.model import Model

Draw = tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.bool_]]  # as `Simulator.sample` gives it
Bellman = Callable[[Rows], Rows]

_BYTES_A_DRAW = 9
_SAMPLES_A_THREAD = 1_000_000  # with fewer, starting it costs more than it saves


class GenerativeModels:
    """The worlds of some agents: known models, which the kernels draw from, and users' simulators."""

    def __init__(self, setup: Setup, worlds: Worlds) -> None:
        self._setup = setup
        self._models = {i: kernel_model(world) for i, world in worlds.items() if isinstance(world, FiniteMDP)}
        self._simulators = {agent: world for agent, world in worlds.items() if isinstance(world, Simulator)}
        self._shared = list(distinct) if len(distinct := set(self._models.values())) == 1 else None
        self._start: batches.Start | None = None
        self._started: tuple[tuple[int, float], Vector] | None = None  # it serves a round's next batch too

    def progress(self, round: int, q: Vector, agents: Sequence[int], rate: float, epochs: int) -> Rows:
        """Return how far some epochs of synchronous Q-learning move each agent's table from `q`."""
        setup = self._setup

        def of_models(known: Sequence[int]) -> Rows:
            return self._train(round, q, known, rate, epochs)

        def of_simulator(agent: int) -> Vector:
            rng, local = setup.streams.generator(SAMPLING, agent, round), q.reshape(setup.feasible.shape)
            for _ in range(epochs):
                draw = self._simulators[agent].sample(rng)
                with np.errstate(over="ignore", invalid="ignore"):
                    local = local + np.float32(rate) * (self._targets(draw, local) - local)
            with np.errstate(over="ignore", invalid="ignore"):
                return local.ravel() - q

        return self._rows(agents, of_models, of_simulator)

    def add_progress(
        self, round: int, q: Vector, agents: Sequence[int], rate: float, epochs: int, tables: list[Vector]
    ) -> bool:
        """Add `progress` to padded tables, if all models are known. Return whether they are."""
        if not self._simulators:
            self._train(round, q, agents, rate, epochs, tables)
        return not self._simulators

    def _train(
        self,
        round: int,
        q: Vector,
        agents: Sequence[int],
        rate: float,
        epochs: int,
        onto: list[Vector] | None = None,
    ) -> Rows:
        setup, models = self._setup, self._models_of(agents)
        if not (self._start and self._started):
            self._start = batches.Start(models[0], q, setup.gamma, rate)
        elif self._started[0] != (round, rate) or self._started[1] is not q:
            self._start.move(q, setup.gamma, rate)
        self._started = (round, rate), q
        streams = setup.streams.of_agents(SAMPLING, agents, round)
        return batches.local_progress(models, self._start, streams, epochs, onto)

    def sample(self, round: int, agents: Sequence[int], draws: int, earlier: int = 0) -> Bellman:
        """Draw every pair `draws` times for each agent, after `earlier` such batches in this round.

        Return the batch's Bellman operator. It takes one flat table for all, (1, d), or one for each. A known
        model's draws take no memory: they are made again from the same stream for each table.
        """
        setup, purpose = self._setup, SAMPLING + FURTHER_SAMPLING * earlier

        def of_models(known: Sequence[int], tables: Rows) -> Rows:
            streams = setup.streams.of_agents(purpose, known, round)
            return batches.mean_targets(self._models_of(known), tables, streams, setup.gamma, draws)

        if not self._simulators:
            return partial(of_models, agents)
        drawn: dict[int, list[Draw]] = {agent: [] for agent in filter(self._simulators.get, agents)}
        if drawn and draws > 1:
            check_memory({f"batches of {draws} draws": _BYTES_A_DRAW * draws * len(drawn) * setup.size})
        for agent, batch in drawn.items():
            rng = setup.streams.generator(purpose, agent, round)
            with blame(agent):
                batch += [self._simulators[agent].sample(rng) for _ in range(draws)]

        def bellman(tables: Rows) -> Rows:
            def of_some_models(known: Sequence[int]) -> Rows:
                return of_models(known, tables[np.searchsorted(agents, known)] if len(tables) > 1 else tables)

            def of_simulator(agent: int) -> Vector:
                table = tables[np.searchsorted(agents, agent) % len(tables)].reshape(setup.feasible.shape)
                with np.errstate(over="ignore", invalid="ignore"):
                    total = sum(self._targets(draw, table).astype(np.float64) for draw in drawn[agent])
                    return np.asarray(total / draws, np.float32).ravel()

            return self._rows(agents, of_some_models, of_simulator)

        return bellman

    def mean_targets(
        self, round: int, agents: Sequence[int], values: Rows, draws: int, threads: Threads
    ) -> Rows:
        """Return the mean of r + γ V(s′) over fresh draws that are not kept. `values` has each agent's V."""
        setup = self._setup

        def of_models(known: Sequence[int]) -> Rows:
            tables = values[np.searchsorted(agents, known)].repeat(setup.feasible.shape[1], axis=1)
            shares = min(threads.most, len(known) * draws * setup.pairs // _SAMPLES_A_THREAD) or 1
            step = -(-len(known) // shares)

            def of_share(first: int) -> Rows:
                some, own = known[first : first + step], tables[first : first + step]
                streams = setup.streams.of_agents(SAMPLING, some, round)
                return batches.mean_targets(self._models_of(some), own, streams, setup.gamma, draws)

            return np.concatenate([*threads.map(of_share, range(0, len(known), step), True).values()])

        def of_simulator(agent: int) -> Vector:
            rng, total = setup.streams.generator(SAMPLING, agent, round), np.zeros(setup.feasible.shape)
            future = setup.gamma * values[np.searchsorted(agents, agent)].astype(np.float64)
            for _ in range(draws):
                threads.check_cancelled()
                next_state, reward, terminated = self._simulators[agent].sample(rng)
                total += reward + np.where(terminated, 0, future[next_state])
            return np.asarray(total / draws, np.float32).ravel()

        return self._rows(agents, of_models, of_simulator)

    def _targets(self, draw: Draw, table: NDArray[np.float32]) -> NDArray[np.float32]:
        next_state, reward, terminated = draw
        setup = self._setup
        values = bellman_max(setup.for_user(table) if setup.infeasible.size else table)
        targets = np.asarray(reward + setup.gamma * np.where(terminated, 0, values[next_state]), np.float32)
        targets.flat[setup.infeasible] = 0
        return targets

    def _models_of(self, agents: Sequence[int]) -> list[Model]:
        return self._shared or [self._models[agent] for agent in agents]

    def _rows(
        self,
        agents: Sequence[int],
        of_models: Callable[[Sequence[int]], Rows],
        of_simulator: Callable[[int], Vector],
    ) -> Rows:
        if not self._simulators:
            return of_models(agents)
        rows = np.empty((len(agents), self._setup.size), np.float32)
        for row, agent in zip(rows, agents, strict=True):
            with blame(agent):
                row[:] = of_simulator(agent) if agent in self._simulators else of_models([agent])[0]
        return rows
