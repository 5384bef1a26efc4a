"""The two sides of a run, for people who carry the payloads themselves."""

import json
import numbers
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cfrl.algorithms import base
from cfrl.arguments import check_integer
from cfrl.compressors.payload import Payload, check_payload
from cfrl.engines.plan import Plan
from cfrl.io.archive import Arrays
from cfrl.problems.outcomes import check_size
from cfrl.problems.problem import UnseenProblem
from cfrl.problems.tables import Table, for_user
from cfrl.results.config import Config
from cfrl.results.storage import split_config
from cfrl.runs.comparison import changed_settings
from cfrl.runs.planning import DEFAULT_GAMMA, make_plan
from cfrl.runs.running import check_fits

VERSION = 1  # of a side's state; docs/hosts.md describes it


class _Side:
    """What both sides do: count the rounds, and give and take their state."""

    def __init__(self, plan: Plan, side: base.Side, name: str) -> None:
        self._plan, self._side, self._name = plan, side, name
        self._settings = split_config(plan.config)[0]
        self._rounds = plan.algorithm.length() * plan.algorithm.exchanges
        self._next = 0

    def state(self) -> Arrays:
        """Return a copy of all that lasts between rounds, as plain arrays by name, fit for `numpy.savez`."""
        if self._next % (exchanges := self._plan.algorithm.exchanges):
            raise ValueError(f"this algorithm has a state only after every {exchanges} rounds")
        header = {"version": VERSION, "side": self._name, "round": self._next, "config": self._settings}
        arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **self._side.state()}
        return {name: np.array(array) for name, array in arrays.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from the `state()` of a side that was made with the same arguments, or with fewer rounds."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be the dict that state() gave, got {type(state).__name__}")
        try:
            arrays = {name: np.asarray(array) for name, array in state.items()}
            round = self._check_header(json.loads(arrays.pop("header").tobytes()))
            self._restore(arrays)
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            why = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"state does not fit {self._name}: {why}") from None
        self._next = round

    def _restore(self, state: Arrays) -> None:
        self._side.restore(state)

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
    """

    def __init__(
        self,
        env: Any,
        algorithm: str = "compfedrl",
        *,
        seed: int,
        agents: int | None = None,
        gamma: float = DEFAULT_GAMMA,
        **settings: Any,
    ) -> None:
        plan = _plan(_as_shape(env), algorithm, seed, agents=agents, gamma=gamma, **settings)
        check_fits(plan, {}, agents_here=False)
        self._server = plan.algorithm.server(plan.setup)
        super().__init__(plan, self._server, "the server")

    @property
    def rounds(self) -> int:
        """How many broadcasts make the run. They are numbered from 0."""
        return self._rounds

    @property
    def q(self) -> Table:
        """A copy of the table so far: (S, A), with -inf for infeasible actions."""
        return for_user(self._server.q, self._plan.setup.feasible)

    def participants(self, round: int) -> Sequence[int]:
        """Return the agents that take part in a round, in rising order."""
        return self._server.participants(self._check_round(round))

    def broadcast(self, round: int) -> Payload:
        """Return `(data, bits)`, which each of them must receive."""
        return self._server.broadcast(self._check_current(round))

    def collect(self, round: int, payloads: Mapping[int, tuple[bytes, int]]) -> None:
        """Take the answers of all the participants, by agent, and end the round.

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
        self._server.collect(round, checked)
        self._next += 1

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
    """

    def __init__(
        self,
        env: Any,
        index: int,
        algorithm: str = "compfedrl",
        *,
        seed: int,
        agents: int | None = None,
        gamma: float = DEFAULT_GAMMA,
        **settings: Any,
    ) -> None:
        plan = _plan(env, algorithm, seed, agents=agents, gamma=gamma, **settings)
        self._index = check_integer("index", index, 0, plan.setup.agents - 1, note="agents - 1")
        self._agent = plan.algorithm.agent(plan.setup, self._index, plan.world_of(self._index))
        self._heard, self._answer = -1, Payload(b"", 0)  # the last broadcast's checksum, and the answer to it
        super().__init__(plan, self._agent, f"agent {self._index}")

    def respond(self, round: int, payload: tuple[bytes, int]) -> Payload:
        """Return `(data, bits)`, the answer to a round's broadcast.

        A broadcast that arrives twice gets the same answer twice. To skip a round that this agent takes part
        in, as one would after a restart without `restore`, is a ValueError.
        """
        round, payload = self._check_round(round), check_payload("payload", payload)
        checksum = zlib.crc32(payload.data)
        if (round + 1, checksum) != (self._next, self._heard):
            self._check_turn(round)
            try:
                self._answer = self._agent.respond(round, payload)
            except ValueError as error:
                what = f"the broadcast of round {round}"
                raise ValueError(f"{self._name} cannot answer {what}: {error}") from error
            self._next, self._heard = round + 1, checksum
        return self._answer

    def state(self) -> Arrays:
        """Return a copy of all that lasts between rounds, as plain arrays by name, fit for `numpy.savez`."""
        answer, exchange = np.frombuffer(self._answer.data, np.uint8), [self._heard, self._answer.bits]
        return super().state() | {"last_answer": answer.copy(), "last_exchange": np.array(exchange)}

    def _restore(self, state: Arrays) -> None:
        (heard, bits), data = state.pop("last_exchange").tolist(), state.pop("last_answer").tobytes()
        super()._restore(state)
        self._heard, self._answer = heard, Payload(data, bits)

    def _check_turn(self, round: int) -> None:
        agent = self._name
        if round < self._next:
            raise ValueError(
                f"{agent} has answered round {self._next - 1}, and cannot go back to round {round}"
            )
        for skipped in range(self._next, round):
            if self._index in self._roster.participants(skipped):
                raise ValueError(
                    f"{agent} has missed round {skipped}; after a restart, restore its state first"
                )
        if self._index not in self._roster.participants(round):
            raise ValueError(f"{agent} takes no part in round {round}")

    @cached_property
    def _roster(self) -> base.ServerSide:
        """A server that is only asked who takes part, which follows from the seed."""
        return self._plan.algorithm.server(self._plan.setup)


def _plan(env: Any, algorithm: str, seed: object, **keywords: Any) -> Plan:
    # Without a seed each side would draw its own, and their shared streams would differ in silence.
    return make_plan(env, algorithm, seed=check_integer("seed", seed, 0), **keywords)


def _as_shape(env: Any) -> Any:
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
