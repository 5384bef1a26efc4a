"""A site's part in the rounds of one attempt at a run."""

import base64
import json
import math
import time
from collections.abc import Mapping
from typing import Any, cast

from cfrl.arguments import check_integer
from cfrl.compressors.payload import Payload
from cfrl.engines.plan import Plan
from cfrl.errors import NotFiniteError
from cfrl.federation.sides import AgentSide
from cfrl.federation.threads import Threads
from cfrl.network.announcement import Announcement
from cfrl.network.consent import Consent, NewMemberError
from cfrl.network.messages import Ask, Kind
from cfrl.network.own_code import code_digests
from cfrl.network.responder import Responder
from cfrl.network.site_plan import RevealingError, plan_for
from cfrl.network.site_problem import fingerprint_of
from cfrl.network.site_run import SiteRun
from cfrl.network.site_state import SiteState
from cfrl.problems import FiniteMDP, Log, Problem
from cfrl.runs.terms import digest_of_terms, digests_of_run, terms_of
from cfrl.transport.connections import log
from cfrl.transport.messages import pack_json
from cfrl.transport.peer_text import printable
from cfrl.words import listed

_PROGRESS_SECONDS = 60


class Participation:
    """Its methods take the hub's messages, and return the replies. It outlasts a connection."""

    plan: Plan

    def __init__(
        self,
        announcement: Announcement,
        problem: Problem,
        run: SiteRun,
        consent: Consent,
        own: Mapping[str, Any],
    ) -> None:
        self.announcement, self._run, self._path = announcement, run, run.path
        self._problem, self._consent, self._own = problem, consent, own
        self._name, self._index = run.state.site, announcement.sites.index(run.state.site)
        self._responder: Responder | None = None
        self._digest = self._known = ""  # of the terms; and of those with the user's code
        self._agreement: object = None  # on the logs' columns and labels, as the hub has sent it
        self._start, self._logged = 0, -math.inf
        self._unsaved_spending = False

    @property
    def state(self) -> SiteState:
        """What the site has done in this attempt."""
        return self._run.state

    def hello(self) -> bytes:
        """Say how far this site has come."""
        return pack_json(Kind.HELLO, self.state.progress() | {"run": self._known})

    def welcome(self, content: Mapping[str, Any]) -> bytes:
        """Make the plan, and accept it."""
        self._start = check_integer("start", content["start"], 1, 2**53)
        if content["run"] is not None or not self._digest:
            self.plan = plan_for(self._problem, content["run"], self.announcement, self._own, self._name)
            terms, self._agreement = terms_of(self.plan), content["run"]["agreement"]
            self._digest = digest_of_terms(terms)
            self._known = digest_of_terms(terms | {"code": code_digests(self._own)})
        run = self._check_same_run()
        if content["afresh"] is not None:
            self._begin_afresh(printable(content["afresh"]))
        self.state.run, self.state.problem = run, fingerprint_of(self._problem)
        if self._responder is None:
            self._consent.check_plan(self.plan, self.announcement, self.state)
            self._unsaved_spending = self.plan.privacy is not None
            self._responder = Responder(self.plan, self._index, self._new_agent(), self.state, self._path)
        ready = {"token": self.state.token, "first_round": self.state.first_round}
        return pack_json(Kind.READY, ready | {"accepts_change": self._consent.accept_membership_change})

    def catch_up(self, content: Mapping[str, Any]) -> None:
        """Hear the broadcasts of the rounds so far."""
        assert self._responder
        past = content["broadcasts"][: self.plan.rounds]
        self._responder.catch_up([Payload(base64.b64decode(data), int(bits)) for data, bits in past])

    def go_on_without(self, content: Mapping[str, Any]) -> None:
        """Hear which sites have left."""
        assert self._responder
        if self._problem.logs:
            raise ValueError("all the sums of a run on logs must cover the same sites, and none can leave")
        names = self.announcement.sites
        left = [check_integer("a site", site, 0, len(names) - 1) for site in content["sites"]]
        if news := [names[site] for site in left if site not in self.state.left]:
            self._responder.go_on_without(left)
            log.warning("the run goes on without %s", listed(news))
            if self.plan.links.secure:
                warn_of_pair(
                    [name for site, name in enumerate(names) if site not in self.state.left], self._name
                )

    def answer(self, ask: Ask) -> bytes:
        """Answer a broadcast, after saving all that must outlast the answer."""
        assert self._responder
        try:
            answer = self._responder.respond(ask, self._start)
        except NewMemberError:
            raise
        except ValueError as error:
            what = f"{self._name} cannot answer round {ask.round + 1}"
            public = "its update is not finite" if isinstance(error, NotFiniteError) else what
            raise RevealingError(f"{what}: {error}", public) from error
        if self.state.answered:
            self._consent.record_total(self.announcement.present)
        # After the state, which holds the token: if the site is killed in between, the run is entered once.
        if self._unsaved_spending and self.state.answered:
            self._consent.folder.save()
            self._unsaved_spending = False
            log.info("with this run the site has spent epsilon=%.3g", self._consent.folder.ledger.spent)
        if time.monotonic() >= self._logged + _PROGRESS_SECONDS:
            self._logged, rounds = time.monotonic(), self.plan.learning_rounds
            length = f" of {rounds}" if self.announcement.has_fixed_length else ""
            log.info("in round %d%s", min(ask.round + 1, rounds), length)
        return answer

    def _check_same_run(self) -> str:
        """Return what stands for the terms, the site's number and its problem; none of which may change."""
        world, state = self.plan.world_of(self._index), self.state
        run = (
            f"{self._digest} {self._index} {world.fingerprint if isinstance(world, FiniteMDP | Log) else ''}"
        )
        digest, _, rest = state.run.partition(" ")
        if digest in digests_of_run(self.plan):
            state.run = f"{self._digest} {rest}"
        if state.answered and state.run != run:
            what = "problem" if state.run.split()[:2] == run.split()[:2] else "run"
            raise ValueError(
                f"{self._name} has taken part with another {what}; go back to that, or delete "
                f"{self._path.name} in its folder to rejoin afresh"
            )
        if state.run != run:
            self._responder = None
        return run

    def _begin_afresh(self, reason: str) -> None:
        state = self.state
        if state.answered and self.plan.privacy:
            raise ValueError(
                f"{self._name} cannot go on: {reason}. To answer again would spend more privacy; "
                f"to allow that, delete {self._path.name} in its folder"
            )
        log.warning("%s rejoins afresh: %s", self._name, reason)
        if state.answered or state.confirmed:
            self._run.state = SiteState(self._name, attempt=state.attempt, left=state.left)
            # The sums of logs always cover the same sites. Any other could be asked for again with fewer.
            if self.plan.links.secure and not self._problem.logs:
                self.state.first_round = max(state.first_round, state.answered)
        self._responder = None

    def _new_agent(self) -> AgentSide:
        plan, consent, names = self.plan, self._consent, self.announcement.sites
        agent = plan.agents([self._index], Threads())
        if plan.links.secure:
            from cfrl.federation.secure import SecureAgents

            def check(other: int, key: bytes) -> None:
                consent.check_key(names[other], other, key)

            # Masks cancel only among sites that were told the same, and so within one attempt. Else a hub
            # could let one site read other columns, or add its term to the others' from many runs.
            told = [self._digest, self._run.hub, self.announcement.to_json(), self._agreement]
            terms = json.dumps(told, sort_keys=True)
            cast(SecureAgents, agent).identify(self._index, consent.folder.identity, check, terms)
            if not consent.peers:
                log.info("the other sites' keys are taken on the hub's word; give --peers to check them")
        return agent


def warn_of_pair(sites: list[str], site: str) -> None:
    """Say so if a sum has only one other term."""
    if len(sites) == 2:
        (other,) = set(sites) - {site}
        log.warning("with only two sites, %s can work out this site's sums from the totals", other)
