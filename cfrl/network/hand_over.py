"""Giving every site the result of a run that has ended."""

import time
import zlib
from collections.abc import Collection
from dataclasses import replace

from cfrl.network.announcement import Announcement, Stage
from cfrl.network.ending import Ending
from cfrl.network.messages import Kind
from cfrl.transport.connections import log
from cfrl.transport.router import Router
from cfrl.transport.wait_log import TICK, WaitLog
from cfrl.words import listed

LINGER = 30.0  # seconds for which a finished hub waits for sites to fetch the result
_SLOWEST = 500  # bytes a second, at which a site may fetch it


def hand_over(
    router: Router,
    announcement: Announcement,
    ending: Ending,
    given_up: Collection[str] = (),
    seconds: float | None = None,
) -> None:
    """Wait some `seconds` for each site that is away, unless the hub has `given_up` on it."""
    seconds = seconds or LINGER
    ended = replace(announcement, stage=Stage.ENDED).pack()
    result = bytes([Kind.RESULT]) + zlib.compress(ending.result_for_sites.read_bytes())
    sites, delivered = ending.sites()
    invited = router.acceptor.invited()
    owed = {site for site in sites if invited[site]} - delivered
    awaited = owed - (set(given_up) - router.open.keys())
    for site in router.open:
        router.send(site, ended)

    fetching: set[str] = set()
    done: list[str] = []
    wait_log, began = WaitLog(router.acceptor), time.monotonic()
    while awaited and (waited := time.monotonic() - began) < max(seconds, LINGER) + len(result) / _SLOWEST:
        if waited > seconds and not awaited & fetching:
            break
        if event := router.receive(0 if done else TICK):
            site, kind = event.connection.site, event.data[:1]
            if event.kind != "message":
                fetching.discard(site)
            if event.kind == "opened":
                router.send(site, ended)
                awaited |= owed & {site}
            elif kind == bytes([Kind.FETCH]) and site not in fetching:
                fetching.add(site)
                router.send(site, result)
            elif kind == bytes([Kind.DONE]):  # any other message was sent before the site heard of the end
                done.append(site)
                owed.discard(site)
                awaited.discard(site)
        else:
            awaited -= {site for site, digest in router.acceptor.invited().items() if not digest}
        if done and not (event and awaited):  # one save for all that came together
            ending.mark_delivered(done)
            while done:
                router.send(done.pop(), bytes([Kind.BYE]))
        wait_log.tick("the result is ready", (site for site in sites if site in awaited))
    if missing := [site for site in sites if site in owed and router.acceptor.invited()[site]]:
        log.warning("%s may not have the result; serve the hub again to hand it over", listed(missing))
