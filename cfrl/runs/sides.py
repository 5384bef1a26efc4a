"""The two sides of a run, for people who carry the payloads themselves."""

import json
import math
import numbers
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cfrl.algorithms.own.method import Algorithm
from cfrl.arguments import check_flag, check_integer, check_number
from cfrl.compressors.payload import Payload, check_payload
from cfrl.engines.plan import Plan
from cfrl.errors import fault_in
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Payloads
from cfrl.io.archive import Arrays
from cfrl.problems.mdp.outcomes import check_size
from cfrl.problems.problem import UnseenProblem
from cfrl.problems.tables import Table
from cfrl.results.config import Config
from cfrl.results.result import greedy_action
from cfrl.results.storage import split_config
from cfrl.runs.comparison import changed_settings
from cfrl.runs.options import DEFAULT_GAMMA
from cfrl.runs.planning import make_plan
from cfrl.runs.running import check_fits
from cfrl.runs.terms import check_terms, terms_of
from cfrl.screening import refuse_above, warn_if_absurd

VERSION = 1  # of a side's state; docs/hosts.md describes it


class _Side(ABC):
    """What both sides do: count the broadcasts, which are their rounds, and give and take their state."""

    def __init__(self, plan: Plan, name: str) -> None:
        self._plan, self._name, self._exchanges = plan, name, plan.algorithm.exchanges
        self._settings = split_config(plan.config)[0]
        self._rounds = plan.algorithm.length() * plan.algorithm.exchanges
        self._next = 0

    def state(self) -> Arrays:
        """Return a copy of all that lasts between rounds, as plain arrays by name, fit for `numpy.savez`."""
        if self._next % self._exchanges:
            raise ValueError(f"this algorithm has a state only after every {self._exchanges} rounds")
        header = {"version": VERSION, "side": self._name, "round": self._next, "config": self._settings}
        arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **self._state()}
        return {name: np.array(array) for name, array in arrays.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from the `state()` of a side that was made with the same arguments, or with fewer rounds.

        A state that is refused changes nothing.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be the dict that state() gave, got {type(state).__name__}")
        try:
            arrays = {name: np.asarray(array) for name, array in state.items()}
            round = self._check_header(json.loads(arrays.pop("header").tobytes()))
            self._restore(arrays)
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"state does not fit {self._name}: {fault_in(error)}") from None
        self._next = round

    @abstractmethod
    def _state(self) -> Arrays: ...

    @abstractmethod
    def _restore(self, state: Arrays) -> None: ...

    def _participants(self, round: int) -> Sequence[int]:
        return self._plan.algorithm.participants(self._plan.setup, round // self._exchanges)

    def _check_header(self, header: dict[str, Any]) -> int:
        """Return the round that comes next."""
        check_integer("its version", header["version"], 1, VERSION)
        if header["side"] != self._name:
            raise ValueError(f"it is that of {header['side']}")
        if changes := changed_settings(Config(header["config"]), Config(self._settings)):
            raise ValueError("; ".join(changes))
        return check_integer("its round", header["round"], 0, self._rounds)

    def _check_round(self, round: object) -> int:
        return check_integer("round", round, 0, self._rounds - 1)


class Server(_Side):
    """The server's side of a run. With the same arguments it ends with the table of `cfrl.run`.

    Parameters
    ----------
    env : (states, actions), or an (S, A) bool array of the feasible pairs, or what `cfrl.run` takes
        The server uses only its shape.
    algorithm, agents, gamma, seed, **settings
        As for `cfrl.run`. The server and every agent must be given the same.
    max_update : float, optional
        An update with a larger entry is refused. Without it, one above 1e9 gives a warning.
    """

    def __init__(
        self,
        env: Any,
        algorithm: str | Algorithm = "compfedrl",
        *,
        seed: int,
        agents: int | None = None,
        gamma: float = DEFAULT_GAMMA,
        max_update: float | None = None,
        **settings: Any,
    ) -> None:
        plan = _plan(as_shape(env), algorithm, seed, agents=agents, gamma=gamma, **settings)
        if max_update is not None:
            max_update = check_number("max_update", max_update, 0, math.inf, "(]")
        screen = warn_if_absurd if max_update is None else refuse_above(max_update)
        plan = replace(plan, setup=replace(plan.setup, screen=screen))
        check_fits(plan, {}, agents_here=False)
        self._server = plan.algorithm.server(plan.setup)
        self._messages: Payloads | None = None  # of the current round
        self._facts: dict[str, Any] | None = None  # likewise
        super().__init__(plan, "the server")

    @property
    def rounds(self) -> int:
        """How many broadcasts make the run. They are numbered from 0."""
        return self._rounds

    @property
    def q(self) -> Table:
        """A copy of the table so far: (S, A), with -inf for infeasible actions."""
        return self._plan.setup.for_user(self._server.q)

    def act(self, observation: Any, action_mask: Any = None) -> int:
        """Return the greedy action so far, as `Result.act` would: for a Box, by the weights that did best."""
        if self._facts is None:
            rounds, state = self._next // self._exchanges, self._server.state()
            self._facts = self._plan.algorithm.facts(self._plan.setup, rounds, state)
        if approximation := self._facts.get("_approximation"):
            return int(approximation.act(observation, action_mask))
        return greedy_action(self.q, observation, action_mask, observation)

    def terms(self) -> bytes:
        """Return the shape, the feasible pairs and the settings, for each agent's `check`."""
        return json.dumps(terms_of(self._plan)).encode()

    def participants(self, round: int) -> Sequence[int]:
        """Return the agents that take part in a round, in rising order."""
        return self._participants(self._check_round(round))

    def broadcast(self, round: int, agent: int | None = None) -> Payload:
        """Return `(data, bits)`, which each of them must receive.

        Under a compressed `downlink`, an agent that has missed rounds gets a message of its own: name it.
        """
        round = self._check_current(round)
        if self._messages is None:
            self._messages = self._server.broadcast(*divmod(round, self._exchanges))
        if agent is None and len(alike := set(self._messages.values())) == 1:
            return alike.pop()
        if agent is None:
            raise ValueError(
                f"the messages of round {round} differ; ask for each with broadcast(round, agent)"
            )
        if check_integer("agent", agent, 0) not in self._messages:
            raise ValueError(f"agent {agent} takes no part in round {round}")
        return self._messages[agent]

    def collect(self, round: int, payloads: Mapping[int, tuple[bytes, int]]) -> None:
        """Take the answers of all the participants, or of a `quorum` of them, by agent, and end the round.

        A missing, malformed or non-finite one is a ValueError that names the agent, and changes nothing.
        """
        round = self._check_current(round)
        if not isinstance(payloads, Mapping):
            raise TypeError(f"payloads must be a dict from agent to payload, got {type(payloads).__name__}")
        checked = {
            check_integer("an agent in payloads", agent, 0): check_payload(
                f"the update of agent {agent}", payload
            )
            for agent, payload in payloads.items()
        }
        self._server.collect(*divmod(round, self._exchanges), checked)
        self._next, self._messages, self._facts = round + 1, None, None

    def _state(self) -> Arrays:
        return self._server.state()

    def _restore(self, state: Arrays) -> None:
        server = self._plan.algorithm.server(self._plan.setup)
        server.restore(state)
        self._server, self._messages, self._facts = server, None, None

    def _check_current(self, round: object) -> int:
        if self._check_round(round) != self._next:
            raise ValueError(f"round must be {self._next}, the first that is not collected, got {round}")
        return self._next


class Agent(_Side):
    """One agent's side of a run.

    Parameters
    ----------
    env : what `cfrl.run` takes
        This agent's own environment.
    index : int
        Its number, from 0. Each has its own random streams.
    algorithm, agents, gamma, seed, **settings
        The same as the server's.
    copy : bool
        With False, an environment that has no known model is stepped itself, and not a copy of it. The
        agent then has a state, and begins a new episode after `restore`.
    """

    def __init__(
        self,
        env: Any,
        index: int,
        algorithm: str | Algorithm = "compfedrl",
        *,
        seed: int,
        agents: int | None = None,
        gamma: float = DEFAULT_GAMMA,
        copy: bool = True,
        **settings: Any,
    ) -> None:
        plan = _plan(env, algorithm, seed, agents=agents, gamma=gamma, **settings)
        plan = replace(plan, setup=replace(plan.setup, live=not check_flag("copy", copy)))
        self._index = check_integer("index", index, 0, plan.setup.agents - 1, note="agents - 1")
        self._worlds = {self._index: plan.world_of(self._index)}
        self._agent = plan.algorithm.agents(plan.setup, self._worlds, Threads())
        self._heard, self._answer = -1, Payload(b"", 0)  # the last broadcast's checksum, and the answer to it
        super().__init__(plan, f"agent {self._index}")

    def check(self, terms: bytes) -> None:
        """Raise a ValueError that names each difference between the server's `terms()` and this agent."""
        if not isinstance(terms, bytes | bytearray | str):
            raise TypeError(f"terms must be the bytes that Server.terms() gave, got {type(terms).__name__}")
        try:
            plain = json.loads(terms)
        except (RecursionError, ValueError):
            plain = None
        check_terms(plain, self._plan, self._name, "the server")

    def respond(self, round: int, payload: tuple[bytes, int]) -> Payload:
        """Return `(data, bits)`, the answer to a round's broadcast.

        A broadcast that arrives twice gets the same answer twice. To skip a round that this agent takes part
        in, as one would after a restart without `restore`, is a ValueError, unless there is a `quorum`.
        """
        round, payload = self._check_round(round), check_payload("payload", payload)
        checksum = zlib.crc32(payload.data)
        if (round + 1, checksum) != (self._next, self._heard):
            self._check_turn(round)
            try:
                self._answer = self._agent.respond(*divmod(round, self._exchanges), {self._index: payload})[
                    self._index
                ]
            except ValueError as error:
                what = f"the broadcast of round {round}"
                raise ValueError(f"{self._name} cannot answer {what}: {error}") from error
            self._next, self._heard = round + 1, checksum
        return self._answer

    def discard(self, round: int) -> None:
        """Hear that the server has ended a round without this agent's answer. It needs a `quorum`.

        What the answer said goes back into the error memory. Call this before the next `respond`.
        """
        round = self._check_round(round)
        if self._plan.algorithm.fewest_answers() is None:
            raise ValueError("without a quorum the server waits for every answer, so none is discarded")
        whole = round // self._exchanges
        if (self._next - 1) // self._exchanges > whole:
            raise ValueError(
                f"{self._name} has answered round {self._next - 1}; it is too late to discard round {round}"
            )
        self._agent.discard(whole, self._index)
        self._next, self._heard = (whole + 1) * self._exchanges, -1

    def _state(self) -> Arrays:
        answer, exchange = (
            np.frombuffer(self._answer.data, np.uint8),
            np.array([self._heard, self._answer.bits]),
        )
        return self._agent.state(self._index) | {"last_answer": answer, "last_exchange": exchange}

    def _restore(self, state: Arrays) -> None:
        (heard, bits), data = state.pop("last_exchange").tolist(), state.pop("last_answer").tobytes()
        agent = self._plan.algorithm.agents(self._plan.setup, self._worlds, Threads())
        agent.restore(self._index, state)
        self._agent, self._heard, self._answer = agent, heard, Payload(data, bits)

    def _check_turn(self, round: int) -> None:
        agent = self._name
        if round < self._next:
            raise ValueError(
                f"{agent} has answered round {self._next - 1}, and cannot go back to round {round}"
            )
        # With a quorum it may miss whole rounds, but not the first exchange of one that it answers.
        first = (
            self._next if self._plan.algorithm.fewest_answers() is None else round - round % self._exchanges
        )
        for skipped in range(max(first, self._next), round):
            if self._index in self._participants(skipped):
                raise ValueError(
                    f"{agent} has missed round {skipped}; after a restart, restore its state first"
                )
        if self._index not in self._participants(round):
            raise ValueError(f"{agent} takes no part in round {round}")


def _plan(env: Any, algorithm: object, seed: object, **keywords: Any) -> Plan:
    # Without a seed each side would draw its own, and their shared streams would differ in silence.
    return make_plan(env, algorithm, seed=check_integer("seed", seed, 0), **keywords)


def as_shape(env: Any) -> Any:
    """Return the problem that a shape or a mask stands for, and anything else as it is."""
    if isinstance(env, list | tuple) and len(env) == 2 and all(isinstance(n, numbers.Real) for n in env):
        shape = check_integer("the states in env", env[0]), check_integer("the actions in env", env[1])
        check_size(*shape)
        return UnseenProblem.of("unseen environments", np.ones(shape, np.bool_))
    if not isinstance(env, np.ndarray):
        return env
    if env.dtype != np.bool_ or env.ndim != 2 or not env.size or not env.any(axis=1).all():
        raise ValueError(
            "env, as an array, must be (states, actions) of bool, with a feasible action in each state"
        )
    return UnseenProblem.of("unseen environments", np.array(env, order="C"))
