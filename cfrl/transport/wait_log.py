"""Saying for whom a hub waits."""

import math
import time
from collections.abc import Iterable

from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import log
from cfrl.words import listed

TICK = 0.2  # seconds for which a hub waits for an event, before it looks at its folder and its clock

_SECONDS_IF_AWAY = 1.0  # before the log names a site that is not connected
_SECONDS_IF_AT_WORK = 30.0  # before it names one that is
_SECONDS_TO_REPEAT = 60.0  # before it names the same sites again


class WaitLog:
    """Keeps the status up to date during one wait, and tells the log of a long one."""

    def __init__(self, acceptor: Acceptor, deadline: float | None = None) -> None:
        self._acceptor = acceptor
        self._deadline = deadline or math.inf
        self._began = self._reported_at = time.monotonic()
        self._logged_at = -math.inf
        self._logged: list[str] = []

    def tick(self, what: str, missing: Iterable[str]) -> None:
        """Hear which sites `what` still needs. `missing` is read only now and then."""
        now = time.monotonic()
        if now < self._reported_at + TICK:
            return
        self._reported_at = now
        sites = list(missing)
        self._acceptor.report({"waiting_for": sites})
        if sites and self._is_due(sites, now):
            self._logged_at, self._logged = now, sites
            log.warning("%s: waiting for %s%s", what, listed(sites), self._advice(sites))

    def _is_due(self, sites: list[str], now: float) -> bool:
        patience = _SECONDS_IF_AWAY
        if all(map(self._acceptor.is_connected, sites)):
            patience = max(patience, min(self._deadline, _SECONDS_IF_AT_WORK))
        pause = _SECONDS_TO_REPEAT if sites == self._logged else _SECONDS_IF_AWAY
        return now >= self._began + patience and now >= self._logged_at + pause

    def _advice(self, sites: list[str]) -> str:
        invited = self._acceptor.invited()
        revoked = [site for site in sites if not invited.get(site)]
        if not revoked:
            return ""
        return f"; {listed(revoked)} cannot come without a new invitation, from `cfrl invite`"
