"""What algorithms share that average compressed updates: their settings, and both ends of a round."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.base import AgentSide, BaseAlgorithm, ServerSide, Setup, check_senders, saved_array
from cfrl.arguments import as_numbers, check_flag, check_integer, check_number
from cfrl.compressors import Compressor, Identity, names
from cfrl.compressors.base import BuiltIn
from cfrl.compressors.link import Sender, Stream, receive
from cfrl.compressors.payload import Payload
from cfrl.errors import NotFiniteError
from cfrl.io.archive import Arrays
from cfrl.problems.tables import Table, check_table
from cfrl.streams import COMPRESSION
from cython_ext.rounds import AGENT_BLOCK

MOST_ROUNDS = 10**12


@dataclass(frozen=True, eq=False)
class Averaging(BaseAlgorithm):
    """The settings that `cfrl.run` documents, apart from how much an agent learns in a round."""

    compressor: Compressor
    rounds: int
    learning_rate: float | NDArray[np.float64]
    server_rate: float
    error_feedback: bool
    q0: Table | None
    participation: float

    @classmethod
    def keywords(cls) -> list[str]:
        return [*super().keywords(), *names.KEYWORDS]

    @staticmethod
    def check_keywords(
        setup: Setup,
        compressor: object = "none",
        rounds: object = 1000,
        learning_rate: object = 0.01,
        server_rate: object = 0.8,
        error_feedback: object = None,
        q0: object = None,
        participation: object = 1.0,
        **compressor_keywords: Any,
    ) -> dict[str, Any]:
        """Return the fields above, checked."""
        chosen = names.as_compressor(compressor, compressor_keywords)
        if isinstance(chosen, BuiltIn):
            chosen._kernel(setup.size)
        length = check_integer("rounds", rounds, 1, MOST_ROUNDS)
        if error_feedback is None:
            error_feedback = not chosen.unbiased
        return {
            "compressor": chosen,
            "rounds": length,
            "learning_rate": _check_schedule(learning_rate, length),
            "server_rate": check_number("server_rate", server_rate, 0, 1, "(]"),
            "error_feedback": check_flag("error_feedback", error_feedback),
            "q0": None if q0 is None else check_table("q0", q0, setup.feasible, np.float32),
            "participation": check_number("participation", participation, 0, 1, "(]"),
        }

    def config(self) -> dict[str, Any]:
        described = names.describe(self.compressor)
        return described | super().config() | described

    def length(self) -> int:
        return self.rounds

    def rates(self, start: int, stop: int) -> NDArray[np.float32]:
        """Return η for the rounds start..stop."""
        if isinstance(self.learning_rate, float):
            return np.full(stop - start, self.learning_rate, np.float32)
        return self.learning_rate[start:stop].astype(np.float32)

    def rate(self, round: int) -> float:
        """Return η for one round, as `rates` rounds it."""
        schedule = self.learning_rate
        return float(np.float32(schedule if isinstance(schedule, float) else schedule[round]))

    def compression_stream(self, setup: Setup, agent: int, round: int) -> Stream:
        """Return the randomness that an agent's encoder and the server's decoder share in a round."""
        if (known := names.built_in(self.compressor)) and not known._random:
            return _no_stream
        return partial(setup.streams.generator, COMPRESSION, agent, round)

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        what = f"the error memory of agents={setup.agents}; use fewer, or error_feedback=False"
        padded = -(-setup.size // 64) * 64  # as the kernels lay it out
        return {what: 4 * padded * setup.agents} if self.error_feedback else {}

    def server(self, setup: Setup) -> "AveragingServer":
        return AveragingServer(self, setup)


class AveragingServer(ServerSide):
    """Lines 2 and 21 of Algorithm 1: broadcast the table, and move it by β times the mean update."""

    def __init__(self, settings: Averaging, setup: Setup) -> None:
        self._settings, self._setup = settings, setup
        self.q = np.zeros(setup.size, np.float32) if settings.q0 is None else settings.q0.flatten()

    def participants(self, round: int) -> Sequence[int]:
        agents = self._setup.agents
        count = active_agents(self._settings.participation, agents)
        if count == agents:
            return range(agents)
        round //= self._settings.exchanges
        chosen: list[int] = self._setup.streams.participants(round, agents, count).tolist()
        return chosen

    def broadcast(self, round: int) -> Payload:
        return Identity().encode(self.q)

    def collect(self, round: int, payloads: Mapping[int, Payload]) -> None:
        agents = self._senders(round, payloads)
        round //= self._settings.exchanges
        # Float sums depend on their order. This one is the fused kernel's, whatever its threads.
        total = np.zeros_like(self.q)
        with np.errstate(over="ignore", invalid="ignore"):
            for first in range(0, len(agents), AGENT_BLOCK):
                block = agents[first : first + AGENT_BLOCK]
                total += sum(self._update(round, agent, payloads[agent]) for agent in block)
            q = self.q + np.float32(self._settings.server_rate / len(agents)) * total
        q[~self._setup.feasible.ravel()] = 0
        if not np.isfinite(q).all():
            raise NotFiniteError("the server's table is not finite")
        self.q = q

    def _senders(self, exchange: int, payloads: Mapping[int, Payload]) -> Sequence[int]:
        """Return the participants, if the payloads are theirs."""
        agents = self.participants(exchange)
        check_senders(exchange // self._settings.exchanges, agents, payloads)
        return agents

    def _update(self, round: int, agent: int, payload: Payload) -> Table:
        stream = self._settings.compression_stream(self._setup, agent, round)
        try:
            return receive(self._settings.compressor, payload, self.q.size, stream)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the update of agent {agent} in round {round} is refused: {error}") from error

    def state(self) -> Arrays:
        return {"q": self.q}

    def restore(self, state: Arrays) -> None:
        self.q = saved_array(state, "q", self.q)


class AveragingAgent(AgentSide):
    """An agent's links: the table comes down whole, and the update goes up through the compressor."""

    def __init__(self, settings: Averaging, setup: Setup, index: int) -> None:
        self._settings, self._setup, self._index = settings, setup, index
        self._sender = Sender(settings.compressor, setup.size, settings.error_feedback)

    def _table(self, payload: Payload) -> Table:
        return Identity().decode(payload.data, self._setup.size)

    def _send(self, round: int, update: Table) -> Payload:
        return self._sender.send(update, self._settings.compression_stream(self._setup, self._index, round))

    def state(self) -> Arrays:
        return {} if self._sender.memory is None else {"memory": self._sender.memory}

    def restore(self, state: Arrays) -> None:
        if self._sender.memory is not None:
            self._sender.memory = saved_array(state, "memory", self._sender.memory)


def active_agents(participation: float, agents: int) -> int:
    """Return ⌈participation · agents⌉ for the fraction that was meant: 0.14 · 50 is 7, not just above it."""
    return max(1, math.ceil(Fraction(participation).limit_denominator(10**12) * agents))


@cache
def _no_stream() -> np.random.Generator:
    """For a compressor that draws nothing: making a generator takes longer than coding a small table."""
    return np.random.default_rng(0)


def _check_schedule(learning_rate: object, rounds: int) -> float | NDArray[np.float64]:
    if not isinstance(learning_rate, list | tuple) and not np.ndim(learning_rate):  # type: ignore[arg-type]
        if callable(learning_rate):
            raise TypeError("learning_rate must be a number or one for each round, such as a list of f(t)")
        return check_number("learning_rate", learning_rate, 0, 1, "(]")
    rates = np.array(as_numbers("learning_rate", learning_rate), np.float64)
    if rates.shape != (rounds,):
        raise ValueError(
            f"learning_rate must be a number or one for each of {rounds} rounds, got {rates.shape}"
        )
    worst = int(np.argmin((rates > 0) & (rates <= 1)))
    check_number(f"learning_rate[{worst}]", rates[worst], 0, 1, "(]")
    return rates
