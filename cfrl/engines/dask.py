"""Agents on the workers of a Dask cluster, and the server in this process."""

import json
import reprlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cfrl.compressors.payload import Payload, check_payload
from cfrl.engines.base import PayloadEngine
from cfrl.engines.cluster import Cluster
from cfrl.engines.host import BATCH_BYTES, pack_state, unpack_state
from cfrl.engines.plan import Plan
from cfrl.federation.batches import Payloads
from cfrl.federation.personal import Personal, SharedRun
from cfrl.federation.sides import ExchangeName
from cfrl.io.archive import Arrays
from cfrl.problems import as_problem
from cfrl.problems.cloning import pickled
from cfrl.problems.given import Given, lists_agents
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.problem import Problem, given_problem, is_builder
from cfrl.problems.spec import Access, Spec, joint_spec
from cython_ext.distances import Reference


class Placement:
    """Which agents live on which worker, and what they learn from."""

    def __init__(self, client: object, workers: object) -> None:
        self.cluster, self.names = Cluster(client), _check_names(workers)
        self.agents_on: dict[str, list[int]] = {}
        self.pinned = self._fresh = False
        self._agreement: Agreement | None = None

    def close(self) -> None:
        """Take the agents off the workers."""
        self.cluster.close()

    def count(self, agents: int | None) -> int | None:
        """Return the number of agents, which `workers` implies if `agents` does not give it."""
        if self.names is not None and agents not in (None, len(self.names)):
            raise ValueError(f"workers must name a worker for each of {agents} agents, got {len(self.names)}")
        return len(self.names) if agents is None and self.names else agents

    def problem(self, env: Any, gamma: float | None, private: bool) -> Any:
        """Return the run's problem. If it holds functions, the workers build it and tell only its shape.

        Of logs they tell the labels too; `gamma` and `private` are those of `Agreement.of`.
        """
        listed = isinstance(env, list | tuple)
        self.count(len(env) if listed else None)
        self.pinned = any(map(is_builder, env if listed else [env]))
        if not self.pinned:
            return env
        if self.names is None:
            raise ValueError("env holds a function, so workers must name a worker for each agent")
        envs = env if listed else [env] * len(self.names)
        sources = {id(env): env if is_builder(env) else as_problem(env) for env in envs}
        self._sources = [sources[id(env)] for env in envs]
        self._build(len(envs))
        self._fresh = True
        proposals = [text for texts in self.call_all("propose", gamma, private).values() for text in texts]
        if any(proposals):
            if not all(proposals):
                raise TypeError("env must give every agent a log, or none")
            self._agreement = Agreement.joint([Agreement.from_json(json.loads(text)) for text in proposals])
            self._agree()
        rows = sorted(row for rows in self.call_all("specs").values() for row in rows)
        first, plain, _, _ = rows[0]
        for agent, other, _, _ in rows:
            if other != plain:
                raise ValueError(
                    f"every agent must have the same states and feasible actions, but env[{first}] and "
                    f"env[{agent}] differ, with (states, actions) {tuple(plain['shape'])} and "
                    f"{tuple(other['shape'])}"
                )
        name = "pinned logs" if self._agreement else "pinned environments"
        spaces = Spec.from_json(plain).with_labels(self._agreement)
        specs = [replace(spaces, access=Access(access), discount=discount) for *_, access, discount in rows]
        return Problem(name, joint_spec(specs), None, (), len(envs))

    def given_problem(self, env: Any) -> Problem:
        """The same for a user's own learner. A function is called on a worker only if `workers` names one."""
        envs = env if lists_agents(env) else [env] * len(self.names or ())
        self.pinned = self.names is not None and any(map(is_builder, envs))
        if not self.pinned:
            return given_problem(env)
        self.count(len(envs))
        sources = {id(env): partial(_built_for_learner, env) for env in envs}
        self._sources = [sources[id(env)] for env in envs]
        self._build(len(envs))
        self._fresh = True
        rows = [row for rows in self.call_all("specs").values() for row in rows]
        spec = joint_spec([replace(Spec.of_learner(Access.STEP), discount=discount) for *_, discount in rows])
        return Problem("pinned environments", spec, None, (), len(envs), self._at_first_agent)

    def _at_first_agent(self, function: Callable[[Given], Arrays]) -> Arrays:
        assert self.names
        worker = self.names[0]
        answers = self.cluster.call("at_first_agent", {worker: [_pickled("the learner", function)]})
        return unpack_state(answers[worker])

    def populate(self, plan: Plan) -> None:
        """Put fresh agents on the workers, in place of any that were there."""
        agents = plan.setup.agents
        settings = _pickled("the settings", (plan.method, plan.setup))
        if not self.pinned:
            self._sources = [plan.world_of(agent) for agent in range(agents)]
        if not self._fresh:
            self._build(agents)
            self._agree()
        self._fresh = False
        limits = self.cluster.memory_limits
        self.cluster.call("begin", {name: [settings, self.pinned, limits[name]] for name in self.agents_on})

    def call_all(self, method: str, *arguments: Any) -> dict[str, Any]:
        """Call a method of every host."""
        return self.cluster.call(method, dict.fromkeys(self.agents_on, arguments))

    def _agree(self) -> None:
        if self._agreement:
            self.call_all("agree", json.dumps(self._agreement.to_json()))

    def _build(self, agents: int) -> None:
        live = self.cluster.start(self.names and list(dict.fromkeys(self.names)), agents)
        self.agents_on = defaultdict(list)
        for agent, name in enumerate(self.names or [live[agent % len(live)] for agent in range(agents)]):
            self.agents_on[name].append(agent)
        for name, numbers in self.agents_on.items():
            sources = _pickled("env", {agent: self._sources[agent] for agent in numbers})
            self.cluster.call("build", {name: [sources]})


def _built_for_learner(env: Any) -> Problem:
    """Run on a worker."""
    return replace(given_problem([env() if is_builder(env) else env]), agents=None)


class DaskEngine(PayloadEngine):
    """A small round is one call to each worker: the broadcast goes in, and its agents' payloads come out."""

    name = "dask"

    def __init__(self, plan: Plan, reference: Reference, placement: Placement) -> None:
        super().__init__(plan, reference)
        self._placement, self._call = placement, placement.cluster.call

    def start(self) -> None:
        self._placement.populate(self.plan)
        self._worker_of = {
            agent: name for name, agents in self._placement.agents_on.items() for agent in agents
        }
        self.server = self.plan.server()

    def deliver(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        asked: dict[str, list[int]] = defaultdict(list)
        hearers: dict[str, dict[Payload, list[int]]] = defaultdict(lambda: defaultdict(list))
        for agent, message in messages.items():
            asked[self._worker_of[agent]].append(agent)
            hearers[self._worker_of[agent]][message].append(agent)
        everyone = self._placement.agents_on
        requests = {
            name: (
                round,
                exchange.value,
                [(*message, None if agents == everyone[name] else agents) for message, agents in own.items()],
            )
            for name, own in hearers.items()
        }
        return {
            agent: check_payload(f"the update of agent {agent} on worker {self._worker_of[agent]!r}", answer)
            for agent, answer in self._gather("respond", requests, asked)
        }

    def agent_states(self) -> Iterator[tuple[int, Arrays]]:
        agents_on = self._placement.agents_on
        for agent, packed in self._gather("states", dict.fromkeys(agents_on, ()), agents_on):
            yield agent, unpack_state(packed)

    def _gather(
        self, method: str, requests: Mapping[str, Sequence[Any]], agents_on: Mapping[str, list[int]]
    ) -> Iterator[tuple[int, Any]]:
        """Yield each agent with its answer, asking the workers for batches until all have come."""
        done = dict.fromkeys(requests, 0)
        while requests:
            for name, batch in self._call(method, requests).items():
                rest = agents_on[name][done[name] :]
                if not isinstance(batch, list) or not 0 < len(batch) <= len(rest):
                    raise ValueError(f"the answer of worker {name!r} is malformed, from agent {rest[0]} on")
                yield from zip(rest, batch, strict=False)
                done[name] += len(batch)
            method, requests = "more", {name: () for name in done if done[name] < len(agents_on[name])}

    def personalise(self, shared: SharedRun) -> Personal:
        """Let the agents make their own policies, on their workers."""
        request = _pickled("the shared policy", (self.plan.method, self.plan.setup, shared))
        answers = self._call("personalise", {name: [request] for name in self._placement.agents_on})
        policies = [
            own
            for entry, packed in answers.values()
            for own in Personal.from_stored(json.loads(entry), unpack_state(packed)).policies
        ]
        return Personal(tuple(sorted(policies, key=lambda own: own.agent))).at_hand(self.plan.at_hand)

    def saved(self) -> None:
        if self._placement.pinned:
            self._placement.call_all("saved")

    def restore(self, server: Arrays, agent_state: Callable[[int], Arrays]) -> None:
        self.server.restore(server)
        for name, agents in self._placement.agents_on.items():
            batch, size = [], 0
            for agent in agents:
                batch.append((agent, pack_state(agent_state(agent))))
                size += sum(map(len, batch[-1][1].values()))
                if size >= BATCH_BYTES or agent == agents[-1]:
                    self._call("restore", {name: [batch]})
                    batch, size = [], 0


def _check_names(workers: object) -> list[str] | None:
    if workers is None:
        return None
    if not (isinstance(workers, list | tuple) and workers and all(isinstance(w, str | int) for w in workers)):
        raise TypeError(
            f"workers must be a list with a worker's name for each agent, got {reprlib.repr(workers)}"
        )
    return [str(name) for name in workers]


def _pickled(what: str, value: object) -> bytes:
    try:
        return pickled(value)
    except Exception as error:  # pickling runs the user's code, which may raise anything
        hint = "; give a function that builds it there, and workers=" if what == "env" else ""
        raise TypeError(f"{what} cannot be sent to the workers: {error}{hint}") from None
