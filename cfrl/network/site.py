"""`join`: a site's talk with its hub, from the announcement of a run to its result."""

import math
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cfrl.arguments import check_flag
from cfrl.io.files import PathLike, atomic_write
from cfrl.network.announcement import Announcement, Stage
from cfrl.network.consent import Consent
from cfrl.network.keywords import check_own
from cfrl.network.messages import Ask, Kind
from cfrl.network.participation import Participation, warn_of_pair
from cfrl.network.site_plan import RevealingError, propose
from cfrl.network.site_problem import Source
from cfrl.network.site_run import SiteRun, last_announcement, read_invitation
from cfrl.problems import Problem
from cfrl.results.result import Result
from cfrl.transport.connections import Connection, Event, log
from cfrl.transport.dialer import MOST_BYTES, Dialer, check_proxy
from cfrl.transport.invitations import Invitation
from cfrl.transport.messages import kind_of, pack_json, unpack_json
from cfrl.transport.peer_text import printable
from cfrl.transport.peers import Peers
from cfrl.transport.site_folder import SiteFolder

FAREWELL = 5.0  # seconds for which a site that has just got the result tries to say so
NEXT_RUN_SECONDS = 20.0  # for which a site that has finished a run looks for the next
OPTIONS_SECONDS = 3.0  # for which a site that cannot read its log hopes for other options


def join(
    invitation: PathLike,
    env: Any,
    *,
    state: PathLike,
    env_kwargs: Mapping[str, Any] | None = None,
    proxy: str | None = None,
    wait: bool = False,
    peers: PathLike | None = None,
    secure: bool | None = None,
    accept_membership_change: bool = False,
    max_epsilon: float | None = None,
    delta: float | None = None,
    **own: Any,
) -> Result:
    """Be one site of a hub's run until it ends, write `result.npz` in the folder `state`, and return that.

    Parameters
    ----------
    env, env_kwargs : what `cfrl.run` takes for one agent
        An environment that has no known model is stepped itself, and not a copy of it. A log is read with
        the hub's options, unless `env_kwargs` overrides them.
    state : path
        The site's own folder. The same call goes on from it, and joins the hub's next run.
    proxy : str, optional
        The URL of an HTTP proxy through which to dial.
    wait : bool
        Whether a site that has finished a run waits for the next, however long that takes.
    peers : path, optional
        A file of all the sites' keys. The site then takes part only in a secure sum with those.
    secure : bool, optional
        True insists on masks. False lets a log take part in a run that has neither masks nor `epsilon`.
    accept_membership_change : bool
        Whether the log may be added to a total over other sites than the last total that it was in.
    max_epsilon, delta : float, optional
        The most that all of this site's runs together may spend. The folder remembers it.
    **own
        The objects of your own that the run has, such as `algorithm`, since code never travels; and `device`.
    """
    check_own("join", own)
    invited, proxy = read_invitation(invitation), check_proxy(proxy)
    source = Source(env, env_kwargs, own.get("algorithm"))
    secure = None if secure is None else check_flag("secure", secure)
    accepts = check_flag("accept_membership_change", accept_membership_change)
    with SiteFolder(state) as folder:
        known = None if peers is None else Peers.read(peers, folder.public_key())
        folder.limit(max_epsilon, delta)
        site = _Site(invited, source, Consent(folder, known, secure, accepts), own, check_flag("wait", wait))
        return site.take_part(proxy)


class _Site:
    """One call takes part in one run. Until the hub has said which, `_run` is the last that the site knew."""

    def __init__(
        self, invitation: Invitation, source: Source, consent: Consent, own: Mapping[str, Any], wait: bool
    ) -> None:
        self._invitation, self._source, self._consent, self._own = invitation, source, consent, own
        self._name, self._folder = invitation.site, consent.folder
        self._announcement = last_announcement(invitation, self._folder)
        self._run = SiteRun(self._folder, invitation, self._announcement.run if self._announcement else 1)
        self._skips = self._run.number if wait and self._run.has_result else None
        self._participation: Participation | None = None
        self._expected: tuple[Kind, ...] = ()
        self._has_joined = self._is_done = False
        self._leaves = math.inf  # when it stops waiting for the hub

    def take_part(self, proxy: str | None) -> Result:
        self._leaves = time.monotonic() + self._patience()
        with Dialer(self._invitation, proxy) as dialer:
            while not self._is_done and (left := self._leaves - time.monotonic()) > 0:
                if event := dialer.receive(min(left, 60)):
                    self._handle(event)
        problem = self._problem()
        self._run.check_finished_with(problem)
        if not self._has_joined:
            log.warning(
                "%s has finished this run already, and has found no next one; it takes the result of run %d "
                "from its folder",
                self._name,
                self._run.number,
            )
        sites = self._announcement.sites if self._announcement else []
        return self._run.own_result(problem, sites, self._own)

    def _patience(self) -> float:
        """Return for how long to dial a hub that is away."""
        if self._run.has_result:
            log.info("%s has finished run %d, and looks for the next", self._name, self._run.number)
            return NEXT_RUN_SECONDS if self._skips is None else math.inf
        try:
            self._problem()
        except ValueError:
            return OPTIONS_SECONDS
        return math.inf

    def _problem(self) -> Problem:
        try:
            return self._source.problem(self._announcement.reading if self._announcement else None)
        except ValueError as error:
            raise RevealingError(str(error), "it cannot read its log, or make its environment") from None

    def _handle(self, event: Event) -> None:
        if event.kind != "message":
            self._expected = ()
            return
        try:
            reply = self._reply_to(kind_of(event.data, Kind.ANNOUNCEMENT, *self._expected), event.data)
        except ValueError as error:
            _refuse(event.connection, error)
            raise ValueError(printable(str(error))) from error.__cause__
        if reply:
            event.connection.send(reply)

    def _reply_to(self, kind: Kind, data: bytes) -> bytes | None:
        participation = self._participation
        if kind is Kind.ASK:
            assert participation
            return participation.answer(Ask.unpack(data))
        if kind is Kind.RESULT:
            self._keep_result(data[1:])
            return self._say_done()
        if kind is Kind.BYE:
            self._is_done = True
            return None
        with unpack_json(data) as content:
            if kind is Kind.ANNOUNCEMENT:
                return self._hear_announcement(Announcement.from_json(content))
            assert participation
            if kind is Kind.WELCOME:
                self._expected = (Kind.ASK, Kind.PAST, Kind.LEFT)
                return participation.welcome(content)
            if kind is Kind.PAST:
                participation.catch_up(content)
            else:
                participation.go_on_without(content)
        return None

    def _hear_announcement(self, announcement: Announcement) -> bytes | None:
        self._expected = ()
        if announcement.run == self._skips:
            return None
        if self._folder.ledger.max_epsilon is not None:
            self._check_before_reading(announcement)
        self._turn_to(announcement)
        if announcement.stage is Stage.ENDED:
            self._run.check_finished_with(self._problem())
            if self._run.has_result:
                return self._say_done()
            self._has_joined, self._expected = True, (Kind.RESULT,)
            return bytes([Kind.FETCH])
        self._has_joined = True
        if self._name not in announcement.present:
            log.warning("run %d goes on without %s, which waits for its result", announcement.run, self._name)
            return None
        problem = self._agree_to(announcement)
        if announcement.stage is Stage.ROLL_CALL:
            proposal = pack_json(Kind.PROPOSAL, propose(problem, announcement, self._name))
            log.info("%s has told the labels of its log", self._name)
            return proposal
        if self._participation is None or self._participation.announcement != announcement:
            self._participation = Participation(announcement, problem, self._run, self._consent, self._own)
            if announcement.masked or problem.logs:
                warn_of_pair(announcement.present, self._name)
            if not announcement.masked:
                log.warning("the run has no masks, so the hub reads the answers of %s", self._name)
        self._expected = (Kind.WELCOME,)
        return self._participation.hello()

    def _turn_to(self, announcement: Announcement) -> None:
        """Make this the site's run."""
        last = self._run.number
        if announcement.run < last:
            raise ValueError(
                f"the hub has gone back to run {announcement.run}, and {self._name} knows of run {last}; the "
                "hub must end its run with `cfrl stop`, and catch up with `cfrl next`"
            )
        if announcement.run > last:
            if self._participation:  # its owner has yet to say that the same file is for the next run too
                raise ValueError(
                    f"run {last} has ended while {self._name} was away; the same command joins run "
                    f"{announcement.run}"
                )
            self._run = SiteRun(self._folder, self._invitation, announcement.run)
        if announcement.run > 1 and self._folder.last_total is None:
            SiteRun(self._folder, self._invitation, 1).remember_total_of_0_2(announcement)
        earlier = self._folder.announced.get(self._invitation.hub)
        if earlier and earlier["run"] == announcement.run:
            announcement.check_same_terms(Announcement.from_json(earlier))
        self._announcement, self._leaves = announcement, math.inf
        if earlier != announcement.to_json():
            self._folder.announced[self._invitation.hub] = announcement.to_json()
            self._folder.save()

    def _agree_to(self, announcement: Announcement) -> Problem:
        """Return the site's problem, unless it refuses the run."""
        self._run.turn_to_attempt(announcement.attempt)
        problem = self._problem()
        self._consent.check_announcement(announcement, bool(problem.logs), self._run.state)
        return problem

    def _check_before_reading(self, announcement: Announcement) -> None:
        """Refuse, for a site that limits epsilon, what would let the hub probe its rows.

        A hub could list labels to see whether the site refuses them, or make each row an episode.
        """
        if not announcement.private and announcement.stage is not Stage.ENDED:
            self._folder.ledger.charge("", None)
        invited = None
        with suppress(KeyError):  # an invitation of 0.2.0 says nothing of a run
            invited = Announcement.from_json(self._invitation.preview).reading
        if self._source.options(announcement.reading) != self._source.options(invited):
            raise ValueError(
                "this site limits epsilon, so it reads its log only as its invitation or its own flags say, "
                "and the hub now hands out other options; check them with dry_run=True and give them "
                "yourself, or ask for a new invitation"
            )

    def _keep_result(self, packed: bytes) -> None:
        try:
            data = zlib.decompressobj().decompress(packed, MOST_BYTES)
        except zlib.error as error:
            raise ValueError(f"the hub's result is damaged: {error}") from None
        with atomic_write(self._run.result, private=True) as file:
            file.write(data)

    def _say_done(self) -> bytes:
        self._expected, self._leaves = (Kind.BYE,), time.monotonic() + FAREWELL
        return bytes([Kind.DONE])


def _refuse(connection: Connection, error: ValueError) -> None:
    connection.refuse(error.public if isinstance(error, RevealingError) else str(error))
