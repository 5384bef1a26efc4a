"""What `cfrl revoke` and `cfrl stop` do to the rounds of a hub that is being served."""

from cfrl.engines.plan import Plan
from cfrl.federation.round_method import RoundMethod
from cfrl.federation.sides import ServerSide
from cfrl.network.exchange import Exchange
from cfrl.network.hub_state import HubState
from cfrl.network.interruptions import BeginAgain, Stopped
from cfrl.network.run_settings import RunSettings
from cfrl.network.sessions import Sessions
from cfrl.transport.connections import log
from cfrl.transport.folder import HubFolder
from cfrl.words import listed


class Departures:
    """Most algorithms lose a site between two rounds. Logs and few-shot learning begin again without it.

    `revoked` has the sites that have no invitation, and have not left.
    """

    def __init__(
        self, hub: HubFolder, settings: RunSettings, plan: Plan, sessions: Sessions, state: HubState
    ) -> None:
        self._hub, self._settings, self._plan = hub, settings, plan
        self._sessions, self._state, self._names = sessions, state, sessions.names
        self._begins_again = settings.from_logs or not isinstance(plan.method, RoundMethod)
        self.deadline = settings.deadline
        self.revoked: set[int] = set()
        self._invited: dict[str, str | None] | None = None
        self._leaving: list[int] = []

    def leaving(self, exchange: Exchange) -> list[int]:
        """Return the sites that are to leave with the end of this round; or raise Stopped or BeginAgain."""
        if self._hub.is_asked_to_stop:
            raise Stopped
        if (invited := self._sessions.acceptor.invited()) is not self._invited:
            self._invited = invited
            self.revoked = {site for site in self._members() if not invited[self._names[site]]}
            self._leaving = sorted(self.revoked) if self.revoked and self._can_lose_revoked() else []
        if self._leaving and self._begins_again:
            raise BeginAgain(self._named(self._leaving))
        if away := self._given_up(exchange):
            raise BeginAgain(self._named(away))
        return self._leaving

    def let_go(self, server: ServerSide, rounds: int) -> None:
        """Tell the server, between two rounds, of the sites that are leaving."""
        for site in self._leaving:
            server.leave(site)
            self._state.left[site] = rounds
            self._sessions.refuse(site, "its invitation has been revoked")
        self.revoked -= set(self._leaving)
        self._leaving = []

    def _members(self) -> set[int]:
        return set(range(len(self._names))) - self._plan.setup.absent - self._state.left.keys()

    def _can_lose_revoked(self) -> bool:
        remaining, fewest = len(self._members() - self.revoked), self._settings.fewest_sites
        try:
            if remaining < fewest:
                raise ValueError(f"it needs {fewest} of its {len(self._settings.sites)} sites")
            if not self._begins_again:
                trial = self._plan.server()
                for site in (*self._state.left, *self.revoked):
                    trial.leave(site)
        except ValueError as error:
            if remaining < (self._plan.links.quorum or len(self._names)):
                log.warning("the run cannot go on without %s: %s", listed(self._named(self.revoked)), error)
            return False
        return True

    def _given_up(self, exchange: Exchange) -> list[int]:
        """Return the sites with logs that are away at the deadline, if the others would begin again."""
        quorum, ready = self._settings.roll_call_quorum, self._sessions.ready
        if quorum is None or self.deadline is None or self._plan.links.quorum:
            return []
        if len(ready) < quorum or not exchange.is_overdue(self.deadline):
            return []
        away = [site for site in self._members() if site not in ready]
        if any(self._sessions.acceptor.is_connected(self._names[site]) for site in away):
            return []
        return away if all(session.accepts_change for session in ready.values()) else []

    def _named(self, sites: list[int] | set[int]) -> list[str]:
        return [self._names[site] for site in sorted(sites)]
