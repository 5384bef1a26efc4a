"""`join`: a site's talk with its hub."""

import base64
import math
import time
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from cfrl.arguments import check_flag, check_integer, check_number
from cfrl.compressors.payload import Payload
from cfrl.engines.plan import Plan
from cfrl.errors import NotFiniteError
from cfrl.federation.sides import AgentSide
from cfrl.federation.threads import Threads
from cfrl.io.files import PathLike, atomic_write
from cfrl.network.consent import RevealingError, check_privacy, plan_for, propose
from cfrl.network.keywords import check_own
from cfrl.network.messages import Ask, Kind, kind_of, pack_json, unpack_json
from cfrl.network.responder import Responder
from cfrl.network.site_state import SiteState
from cfrl.problems import FiniteMDP, Log, Problem, as_problem
from cfrl.results.policy_value import Valuation
from cfrl.results.result import Result, load
from cfrl.runs.terms import digest_of_terms, digests_of_run, terms_of
from cfrl.transport.connections import Connection, Event, log
from cfrl.transport.dialer import MOST_BYTES, Dialer
from cfrl.transport.documents import printable
from cfrl.transport.folder import ROUNDS
from cfrl.transport.invitations import Invitation
from cfrl.transport.peers import Peers
from cfrl.transport.site_folder import SiteFolder

FAREWELL = 5.0  # seconds for which a site that has the result tries to say so
_PROGRESS_SECONDS = 60


def join(
    invitation: PathLike,
    env: Any,
    *,
    state: PathLike,
    peers: PathLike | None = None,
    max_epsilon: float | None = None,
    delta: float | None = None,
    **own: Any,
) -> Result:
    """Be one site of a hub's run until it ends, write `result.npz` in the folder `state`, and return that.

    Parameters
    ----------
    env : what `cfrl.run` takes for one agent
        An environment that has no known model is stepped itself, and not a copy of it.
    state : path
        The site's own folder. The same call goes on from it.
    peers : path, optional
        A file of the other sites' keys. The site then takes part only in a secure sum with those.
    max_epsilon, delta : float, optional
        The most that all of this site's runs together may spend. The folder remembers it.
    **own
        The objects of your own that the run has, such as `algorithm`, since code never travels; and `device`.
    """
    check_own("join", own)
    invited = Invitation.read(invitation)
    if invited.kind != ROUNDS:
        raise ValueError(f"{invitation} is for a hub of the kind {invited.kind!r:.40}; use `cfrl join`")
    problem = as_problem(env)
    if len(problem.logs) > 1:
        raise ValueError(f"one site has one log, got {len(problem.logs)}; put their rows in one file")
    with SiteFolder(state) as folder:
        known = None if peers is None else Peers.read(peers, folder.public_key())
        folder.limit(max_epsilon, delta)
        problem = replace(problem, agents=None) if problem.agents == 1 else problem
        return _Site(invited, problem, folder, known, own).take_part()


class _Site:
    _plan: Plan
    _responder: Responder | None = None

    def __init__(
        self,
        invitation: Invitation,
        problem: Problem,
        folder: SiteFolder,
        peers: Peers | None,
        own: Mapping[str, Any],
    ) -> None:
        self._invitation, self._problem, self._folder = invitation, problem, folder
        self._name, self._peers, self._own = invitation.site, peers, own
        self._path, self._result = (folder.file_of(invitation.hub, what) for what in ("state", "result"))
        self._state = SiteState.read(self._path, self._name)
        self._digest, self._index, self._start = "", 0, 0
        self._expected: tuple[Kind, ...] = ()
        self._unsaved_spending, self._logged = False, -math.inf
        self._leaves = time.monotonic() + FAREWELL if self._result.exists() else math.inf

    def take_part(self) -> Result:
        models = tuple(world.fingerprint for world in self._problem.worlds if isinstance(world, FiniteMDP))
        if self._result.exists() and self._state.run and models and not self._state.run.endswith(models):
            raise ValueError(f"{self._name} has finished this run with another problem; give that one")
        if self._state.finished and self._result.exists():
            log.info("%s has finished this run already, and takes the result from its folder", self._name)
        else:
            self._state.finished = False
            with Dialer(self._invitation) as dialer:
                while not self._state.finished and (left := self._leaves - time.monotonic()) > 0:
                    if event := dialer.receive(min(left, _PROGRESS_SECONDS)):
                        self._handle(event)
        return self._own_result()

    def _handle(self, event: Event) -> None:
        connection, data = event.connection, event.data
        if event.kind == "opened":
            self._expected = (Kind.WELCOME, Kind.PROPOSE)
            connection.send(pack_json(Kind.HELLO, self._state.progress() | {"run": self._digest}))
        elif event.kind == "message":
            kind = kind_of(data, *self._expected)
            if kind is Kind.ASK:
                self._answer(connection, Ask.unpack(data))
            elif kind is Kind.RESULT:
                self._keep_result(connection, data[1:])
            elif kind is Kind.BYE:
                self._state.finished = True
                self._state.write(self._path)
            else:
                self._prepare(connection, kind, data)

    def _prepare(self, connection: Connection, kind: Kind, data: bytes) -> None:
        handle = {Kind.WELCOME: self._welcome, Kind.PROPOSE: self._propose, Kind.PAST: self._catch_up}[kind]
        try:
            with unpack_json(data) as content:
                reply = handle(content)
            if kind is Kind.WELCOME and self._responder is None:
                check_privacy(self._plan, self._index, self._folder.ledger, self._state.token, self._peers)
                self._unsaved_spending = bool(self._plan.config.get("epsilon"))
                self._responder = Responder(
                    self._plan, self._index, self._new_agent(), self._state, self._path
                )
        except ValueError as error:
            connection.refuse(error.public if isinstance(error, RevealingError) else str(error))
            raise ValueError(printable(str(error))) from None
        if reply:
            connection.send(reply)

    def _propose(self, content: Mapping[str, Any]) -> bytes:
        gamma = content["gamma"] and check_number("gamma", content["gamma"], 0, 1, "[)")
        private = check_flag("private", content["private"])
        proposal = propose(self._problem, self._folder.ledger, gamma, private, self._name)
        self._expected = ()
        log.info("%s has told the labels of its log", self._name)
        return pack_json(Kind.PROPOSAL, proposal.to_json())

    def _catch_up(self, content: Mapping[str, Any]) -> bytes:
        assert self._responder
        past = content["broadcasts"][: self._plan.rounds]
        self._responder.catch_up([Payload(base64.b64decode(data), int(bits)) for data, bits in past])
        return b""

    def _welcome(self, content: Mapping[str, Any]) -> bytes:
        self._start = check_integer("start", content["start"], 1, 2**53)
        if content["run"] is not None or not self._digest:
            self._plan = plan_for(self._problem, content["run"], self._own, self._name)
            self._index = check_integer("index", content["index"], 0, self._plan.setup.agents - 1)
            self._digest = digest_of_terms(terms_of(self._plan))
        world = self._plan.world_of(self._index)
        run = (
            f"{self._digest} {self._index} {world.fingerprint if isinstance(world, FiniteMDP | Log) else ''}"
        )
        digest, _, rest = self._state.run.partition(" ")
        if digest in digests_of_run(self._plan):
            self._state.run = f"{self._digest} {rest}"
        if self._state.answered and self._state.run != run:
            what = "problem" if self._state.run.split()[:2] == run.split()[:2] else "run"
            raise ValueError(
                f"{self._name} has taken part with another {what}; go back to that, or delete "
                f"{self._path.name} in its folder to rejoin afresh"
            )
        if self._state.run != run:
            self._responder = None
        if content["afresh"] is not None:
            self._begin_afresh(printable(content["afresh"]))
        self._state.run = run
        self._expected = (Kind.ASK, Kind.PAST, Kind.RESULT)
        return pack_json(Kind.READY, {"token": self._state.token})

    def _begin_afresh(self, reason: str) -> None:
        if self._state.answered and self._plan.config.get("epsilon"):
            raise ValueError(
                f"{self._name} cannot go on: {reason}. To answer again would spend more privacy; "
                f"to allow that, delete {self._path.name} in its folder"
            )
        log.warning("%s rejoins afresh: %s", self._name, reason)
        if self._state.answered or self._state.confirmed:
            self._state = SiteState(self._name)
        self._responder = None

    def _new_agent(self) -> AgentSide:
        plan, index = self._plan, self._index
        agent = plan.agents([index], Threads())
        if plan.links.secure:
            from cfrl.federation.secure import SecureAgents

            check = self._peers.check if self._peers else None
            cast(SecureAgents, agent).identify(index, self._folder.identity, check, self._digest)
            if not self._peers:
                log.warning("the other sites' keys are taken on the hub's word; give --peers to check them")
        return agent

    def _answer(self, connection: Connection, ask: Ask) -> None:
        assert self._responder
        try:
            answer = self._responder.respond(ask, self._start)
        except ValueError as error:
            what = f"{self._name} cannot answer round {ask.round + 1}"
            connection.refuse("its update is not finite" if isinstance(error, NotFiniteError) else what)
            raise ValueError(f"{what}: {error}") from error
        # After the state, which holds the token: if the site is killed in between, the run is entered once.
        if self._unsaved_spending and self._state.answered:
            self._folder.save()
            self._unsaved_spending = False
            log.info("with this run the site has spent epsilon=%.3g", self._folder.ledger.spent)
        connection.send(answer)
        if time.monotonic() >= self._logged + _PROGRESS_SECONDS:
            self._logged = time.monotonic()
            log.info("in round %d of %d", ask.round + 1, self._plan.rounds)

    def _keep_result(self, connection: Connection, packed: bytes) -> None:
        try:
            data = zlib.decompressobj().decompress(packed, MOST_BYTES)
        except zlib.error as error:
            raise ValueError(f"the hub's result is damaged: {error}") from None
        with atomic_write(self._result, private=True) as file:
            file.write(data)
        self._expected, self._leaves = (Kind.BYE,), time.monotonic() + FAREWELL
        connection.send(bytes([Kind.DONE]))

    def _own_result(self) -> Result:
        """Return the hub's result, with what the policy is worth in this site's world."""
        problem, functions = self._problem, {name: self._own.get(name) for name in ("features", "network")}
        try:
            result = replace(load(self._result, **functions), name=problem.name)
        except ValueError:
            self._result.unlink()  # so that the next call asks for it again
            raise
        if problem.model is not None and result.q.shape == problem.spec.shape:
            appraisal = Valuation((problem, result.q, None, result.config.gamma))
            result = replace(result, layout=problem.layout, _valuation=appraisal)
        result.save(self._folder.path / "result.npz")
        return result
