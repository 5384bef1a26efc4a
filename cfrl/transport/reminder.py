"""Saying for whom a hub waits."""

import math
import time
from collections.abc import Iterable

from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import log
from cfrl.transport.status import listed

TICK = 0.2  # seconds after which a hub that waits looks up
_SOON, _AT_WORK, _AGAIN = 1.0, 30.0, 60.0  # seconds before the log names sites: away, at work, or the same


class Reminder:
    """Keeps the status up to date during one wait, and tells the log of a long one."""

    def __init__(self, acceptor: Acceptor, patience: float | None = None) -> None:
        self._acceptor, self._said, self._shown = acceptor, -math.inf, time.monotonic()
        self._began, self._patience, self._last = self._shown, patience, list[str]()

    def tick(self, what: str, missing: Iterable[str]) -> None:
        """Hear who is missing. `missing` is read only now and then."""
        if (now := time.monotonic()) < self._shown + TICK:
            return
        self._shown, sites = now, list(missing)
        self._acceptor.report({"waiting_for": sites})
        usual = _AT_WORK if all(map(self._acceptor.is_connected, sites)) else _SOON
        overdue = now >= self._began + max(_SOON, min(self._patience or usual, usual))
        if sites and overdue and now >= self._said + (_AGAIN if sites == self._last else _SOON):
            self._said, self._last = now, sites
            invited = self._acceptor.invited()
            revoked = listed([site for site in sites if not invited.get(site)])
            advice = revoked and f"; {revoked} cannot come without a new invitation, from `cfrl invite`"
            log.warning("%s: waiting for %s%s", what, listed(sites), advice)
