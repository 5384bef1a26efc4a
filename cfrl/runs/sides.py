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
from cfrl.federation.batches import Payloads
from cfrl.federation.sides import ExchangeName
from cfrl.federation.threads import Threads
from cfrl.io import upgrade
from cfrl.io.archive import Arrays
from cfrl.io.state import json_array
from cfrl.policies.base import Policy
from cfrl.policies.learner import Learner, is_learner_class
from cfrl.problems import Problem
from cfrl.problems.mdp.outcomes import check_size
from cfrl.problems.spec import Spec
from cfrl.problems.tables import Table
from cfrl.results.config import Config, split_config
from cfrl.runs.comparison import changed_settings
from cfrl.runs.planning import make_side_plan, resumed_keywords
from cfrl.runs.running import check_fits
from cfrl.runs.terms import check_terms, terms_of
from cfrl.screening import refuse_above, warn_if_absurd

VERSION = 2  # of a side's state; docs/formats.md describes it


class _Side(ABC):
    """What both sides do: count the broadcasts, which are their rounds, and give and take their state."""

    _name: str

    def __init__(self, env: Any, keywords: Mapping[str, Any], **setup: Any) -> None:
        """`setup` has the fields of `Setup` that are this side's own."""
        # Without a seed each side would draw its own, and their shared streams would differ in silence.
        check_integer("seed", keywords["seed"], 0)
        self._given, self._own_setup = keywords, setup
        self._plan = self._make_plan(env, keywords)
        self._next = 0

    def _make_plan(self, env: Any, keywords: Mapping[str, Any]) -> Plan:
        plan = make_side_plan(env, keywords)
        return replace(plan, setup=replace(plan.setup, **self._own_setup))

    @property
    def _exchanges(self) -> int:
        return len(self._plan.exchanges)

    @property
    def _rounds(self) -> int:
        return self._plan.rounds * self._exchanges

    def _exchange(self, round: int) -> tuple[int, ExchangeName]:
        """Return the algorithm's round and exchange for one of this side's rounds."""
        whole, place = divmod(round, self._exchanges)
        return whole, self._plan.exchanges[place]

    def state(self) -> Arrays:
        """Return a copy of all that lasts between rounds, as plain arrays by name, fit for `numpy.savez`."""
        if self._next % self._exchanges:
            raise ValueError(f"this algorithm has a state only after every {self._exchanges} rounds")
        settings = split_config(self._plan.config)[0]
        header = {"version": VERSION, "side": self._name, "round": self._next, "config": settings}
        arrays = {"header": json_array(header), **self._state()}
        return {name: np.array(array) for name, array in arrays.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from the `state()` of a side that was made with the same arguments, or with fewer rounds.

        The state supplies the settings that this side was not given. One that is refused changes nothing.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be the dict that state() gave, got {type(state).__name__}")
        try:
            arrays = {name: np.asarray(array) for name, array in state.items()}
            header = json.loads(arrays.pop("header").tobytes())
            check_integer("its version", header["version"], 1, VERSION)
            upgrade.side_state(header, arrays)
            plan = self._plan_of(header)
            round = check_integer("its round", header["round"], 0, plan.rounds * len(plan.exchanges))
            self._restore(plan, arrays)
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"state does not fit {self._name}: {fault_in(error)}") from None
        self._plan, self._next = plan, round

    @abstractmethod
    def _state(self) -> Arrays: ...

    @abstractmethod
    def _restore(self, plan: Plan, state: Arrays) -> None: ...

    def _participants(self, round: int) -> Sequence[int]:
        return self._plan.participants(round // self._exchanges)

    def _plan_of(self, header: dict[str, Any]) -> Plan:
        """Return the plan that a state goes on with."""
        if header["side"] != self._name:
            raise ValueError(f"it is that of {header['side']}")
        plan = self._make_plan(self._plan.problem, resumed_keywords(self._given, header["config"]))
        if changes := changed_settings(Config(header["config"]), Config(split_config(plan.config)[0])):
            raise ValueError("; ".join(changes))
        return plan

    def _check_round(self, round: object) -> int:
        return check_integer("round", round, 0, self._rounds - 1)


class Server(_Side):
    """The server's side of a run. With the same arguments it ends with the table of `cfrl.run`.

    Parameters
    ----------
    env : (states, actions), or an (S, A) bool array of the feasible pairs, or what `cfrl.run` takes
        The server uses only its shape; or, for a `Learner`, makes agent 0's first weights with it.
    algorithm, agents, gamma, seed, **settings
        As for `cfrl.run`. The server and every agent must be given the same. Since neither sees the other's
        problem, gamma is 0.99 by default, and a table is learnt by "compfedrl" with 50 agents.
    max_update : float, optional
        An update with a larger entry is refused. Without it, one above 1e9 gives a warning.
    """

    def __init__(
        self,
        env: Any,
        algorithm: str | Algorithm | type[Learner] | None = None,
        *,
        seed: int,
        agents: int | None = None,
        gamma: float | None = None,
        max_update: float | None = None,
        **settings: Any,
    ) -> None:
        if max_update is not None:
            max_update = check_number("max_update", max_update, 0, math.inf, "(]")
        screen = warn_if_absurd if max_update is None else refuse_above(max_update)
        keywords = {"algorithm": algorithm, "seed": seed, "agents": agents, "gamma": gamma, **settings}
        super().__init__(env if is_learner_class(algorithm) else as_shape(env), keywords, screen=screen)
        check_fits(self._plan, {}, agents_here=False)
        self._name, self._server = "the server", self._plan.server()
        self._messages: Payloads | None = None  # of the current round
        self._policy: Policy | None = None  # likewise

    @property
    def rounds(self) -> int:
        """How many broadcasts make the run. They are numbered from 0."""
        return self._rounds

    @property
    def finished(self) -> bool:
        """Whether all rounds are done, or the algorithm has ended the run early, as one on logs does."""
        return self._server.finished or self._next == self._rounds

    @property
    def q(self) -> Table:
        """A copy of the table so far: (S, A), with -inf for infeasible actions."""
        return self._plan.setup.for_user(self._server.params)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the action of the policy so far, as `Result.act` would."""
        if self._policy is None:
            plan, server = self._plan, self._server
            self._policy = plan.at_hand(plan.method.policy(plan.setup, server.params, server.state()))
        return self._policy.act(observation, action_mask)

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
            self._messages = self._server.broadcast(*self._exchange(round))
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
        self._server.collect(*self._exchange(round), checked)
        self._next, self._messages, self._policy = round + 1, None, None

    def _state(self) -> Arrays:
        return self._server.state()

    def _restore(self, plan: Plan, state: Arrays) -> None:
        server = plan.server()
        server.restore(state)
        self._server, self._messages, self._policy = server, None, None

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
        algorithm: str | Algorithm | type[Learner] | None = None,
        *,
        seed: int,
        agents: int | None = None,
        gamma: float | None = None,
        copy: bool = True,
        **settings: Any,
    ) -> None:
        keywords = {"algorithm": algorithm, "seed": seed, "agents": agents, "gamma": gamma, **settings}
        super().__init__(env, keywords, live=not check_flag("copy", copy))
        self._index = check_integer("index", index, 0, self._plan.setup.agents - 1, note="agents - 1")
        self._name, self._agent = f"agent {self._index}", self._plan.agents([self._index], Threads())
        self._heard, self._answer = -1, Payload(b"", 0)  # the last broadcast's checksum, and the answer to it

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
        is_repeat = round + 1 == self._next and self._heard in (checksum, upgrade.ANY_CHECKSUM)
        if not is_repeat:
            self._check_turn(round)
            try:
                answers = self._agent.respond(*self._exchange(round), {self._index: payload})
            except ValueError as error:
                what = f"the broadcast of round {round}"
                raise ValueError(f"{self._name} cannot answer {what}: {error}") from error
            self._answer, self._next, self._heard = answers[self._index], round + 1, checksum
        return self._answer

    def discard(self, round: int) -> None:
        """Hear that the server has ended a round without this agent's answer. It needs a `quorum`.

        What the answer said goes back into the error memory. Call this before the next `respond`.
        """
        round = self._check_round(round)
        if self._plan.links.quorum is None:
            raise ValueError("without a quorum the server waits for every answer, so none is discarded")
        whole = round // self._exchanges
        if (self._next - 1) // self._exchanges > whole:
            raise ValueError(
                f"{self._name} has answered round {self._next - 1}; it is too late to discard round {round}"
            )
        self._agent.discard(whole, self._index)
        self._next, self._heard = (whole + 1) * self._exchanges, -1

    def _state(self) -> Arrays:
        answer = np.frombuffer(self._answer.data, np.uint8)
        exchange = np.array([self._heard, self._answer.bits])
        return self._agent.state(self._index) | {"last_answer": answer, "last_exchange": exchange}

    def _restore(self, plan: Plan, state: Arrays) -> None:
        (heard, bits), data = state.pop("last_exchange").tolist(), state.pop("last_answer").tobytes()
        agent = plan.agents([self._index], Threads())
        agent.restore(self._index, state)
        self._agent, self._heard, self._answer = agent, heard, Payload(data, bits)

    def _check_turn(self, round: int) -> None:
        agent = self._name
        if round < self._next:
            raise ValueError(
                f"{agent} has answered round {self._next - 1}, and cannot go back to round {round}"
            )
        # With a quorum it may miss whole rounds, but not the first exchange of one that it answers.
        first = self._next if self._plan.links.quorum is None else round - round % self._exchanges
        for skipped in range(max(first, self._next), round):
            if self._index in self._participants(skipped):
                raise ValueError(
                    f"{agent} has missed round {skipped}; after a restart, restore its state first"
                )
        if self._index not in self._participants(round):
            raise ValueError(f"{agent} takes no part in round {round}")


def as_shape(env: Any) -> Any:
    """Return the problem that a shape or a mask stands for, and anything else as it is."""
    if isinstance(env, list | tuple) and len(env) == 2 and all(isinstance(n, numbers.Real) for n in env):
        shape = check_integer("the states in env", env[0]), check_integer("the actions in env", env[1])
        check_size(*shape)
        return Problem.unseen("unseen environments", Spec.of_shape(*shape))
    if not isinstance(env, np.ndarray):
        return env
    if env.dtype != np.bool_ or env.ndim != 2 or not env.size or not env.any(axis=1).all():
        raise ValueError(
            "env, as an array, must be (states, actions) of bool, with a feasible action in each state"
        )
    return Problem.unseen("unseen environments", Spec.of_table(np.array(env, order="C")))
