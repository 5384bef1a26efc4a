"""An agent of the few-shot algorithm."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from cfrl.algorithms.empirical import EmpiricalModel, draw_tally, restored_model
from cfrl.algorithms.fewshot.protocol import (
    STEPS,
    UNIT_GRADE,
    PastBroadcasts,
    Solvers,
    Stage,
    check_finite,
    grade,
    in_first_correction,
    read,
    refusing,
    share,
    write,
    write_graded,
)
from cfrl.arrays import Numbers
from cfrl.compressors.payload import Payload
from cfrl.federation.batches import Payloads
from cfrl.federation.setup import Setup
from cfrl.federation.sides import AgentSide, ExchangeName
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems import FiniteMDP, Simulator
from cfrl.problems.mdp.kernel_model import kernel_model
from cython_ext.integers import nearest

_NOTHING = Payload(b"", 0)


class FewShotAgents(AgentSide):
    """Some agents, each on its own. `in_kernels` tells whether a round is worth threads."""

    def __init__(
        self, agents: Mapping[int, "FewShotAgent"], threads: Threads, in_kernels: Callable[[int], bool]
    ) -> None:
        self._agents, self._threads, self._in_kernels = agents, threads, in_kernels

    def respond(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        return self._threads.map(
            lambda agent: self._agents[agent].respond(round, messages[agent]),
            list(messages),
            self._in_kernels(round),
        )

    def state(self, agent: int) -> Arrays:
        return self._agents[agent].state()

    def restore(self, agent: int, state: Arrays) -> None:
        self._agents[agent].restore(state)


class FewShotAgent:
    """Draws all its samples in the first exchange, and from then on knows its world only through them."""

    def __init__(
        self,
        setup: Setup,
        index: int,
        world: FiniteMDP | Simulator,
        samples: int,
        solvers: Solvers,
        threads: Threads,
    ) -> None:
        self.check_cancelled = threads.check_cancelled
        self._setup, self._index, self._samples, self._solvers = setup, index, samples, solvers
        self._source = kernel_model(world) if isinstance(world, FiniteMDP) else world
        self._past = PastBroadcasts(setup)
        self._pairs = share(self._past.pairs.count, index, setup.agents)
        self._sent = np.zeros(setup.pairs)  # this agent's y, as the server has counted it
        self._model: EmpiricalModel | None = None

    def respond(self, round: int, payload: Payload) -> Payload:
        stage, past = Stage.of(round), self._past
        heard = refusing(f"the broadcast to agent {self._index} in round {round}")
        if stage == Stage.VALUES:
            with heard:
                read(payload, 0)
            tally = draw_tally(self._source, self._setup, self._index, self._samples, self.check_cancelled)
            self._model = EmpiricalModel(self._setup, tally)
            return self._values(self._model)
        if self._model is None:
            raise ValueError(f"agent {self._index} is asked for round {round}, but has missed round 0")
        if stage == Stage.CENTRES:
            with heard:
                past.read_values(round, payload)
            if in_first_correction(round):
                self._sent = past.centres
            return self._centres(self._model, round)
        if stage == Stage.OFFSETS:
            with heard:
                self._sent = self._sent + past.read_centres(round, payload)
            return self._offsets(self._model, round)
        with heard:
            gains = past.read_gains(payload)
        return self._corrections(self._model, round, gains)

    def _values(self, model: EmpiricalModel) -> Payload:
        pairs, gamma = self._past.pairs, self._setup.gamma
        states = self._solvers.part(pairs.states, self._index, 0)
        if states.start == states.stop:
            return _NOTHING
        values = model.solve(
            model.targets(self._past.values, slice(0, pairs.count)), gamma, self.check_cancelled
        )
        own = slice(pairs.first[states.start], pairs.first[states.stop])
        best, greedy = pairs.best(check_finite(model.targets(values, own)), states)
        grades = grade(self._errors(model, values, own)[greedy], np.abs(best))
        return write_graded(grades, UNIT_GRADE, nearest(best / STEPS[grades]))

    def _centres(self, model: EmpiricalModel, round: int) -> Payload:
        own, past = self._pairs, self._past
        y, before = check_finite(model.targets(past.values, own)), past.grades[own]
        sizes = np.maximum(np.abs(y), np.abs(past.values[past.pairs.state[own]]))
        grades = grade(self._errors(model, past.values, own), sizes)
        if not in_first_correction(round):
            # A new step costs every agent a bit or two, so a nearly right one stays.
            grades = np.where(np.abs(grades - before) > 1, grades, before)
        return write_graded(grades, before, nearest((y - self._sent[own]) / STEPS[grades]))

    def _offsets(self, model: EmpiricalModel, round: int) -> Payload:
        past = self._past
        y = check_finite(model.targets(past.values, slice(0, past.pairs.count)))
        steps, dither = STEPS[past.grades], past.dither(self._index, round)
        levels = nearest((y - self._sent) / steps + dither)
        self._sent = self._sent + (levels - dither) * steps
        return write(levels)

    def _corrections(self, model: EmpiricalModel, round: int, gains: Numbers) -> Payload:
        # With W = max Q − V̄, the equation Q = ȳ + γP̂W reads W = max(ȳ − V̄ + γP̂W). A handful of samples
        # shows loops that the world lacks, so n of them are believed for no more than 2^n steps ahead.
        gamma = min(self._setup.gamma, 1 - 0.5**self._samples)
        own = self._solvers.part(len(gains), self._index, round)
        corrections = check_finite(model.futures(model.solve(gains, gamma, self.check_cancelled), gamma, own))
        return write(nearest(corrections / self._past.correction_steps(own)))

    def _errors(self, model: EmpiricalModel, values: Numbers, pairs: slice) -> Numbers:
        """Return the standard errors of y. One sample shows none, and is then sent in full."""
        return model.deviations(values, pairs) / math.sqrt(max(self._samples - 1, 1))

    def state(self) -> Arrays:
        return {**self._past.state(), "sent": self._sent, **(self._model.tally if self._model else {})}

    def restore(self, state: Arrays) -> None:
        self._model = restored_model(self._setup, state)
        self._past.restore(state)
        self._sent = saved_array(state, "sent", self._sent)
