"""`serve`: taking a hub's run to its end."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cfrl.io.files import PathLike
from cfrl.network import roll_call
from cfrl.network.announcement import Stage
from cfrl.network.cohort import Cohort
from cfrl.network.departures import Departures
from cfrl.network.ending import Ending
from cfrl.network.engine import HubEngine
from cfrl.network.hand_over import hand_over
from cfrl.network.hub_run import HubRun
from cfrl.network.interruptions import BeginAgain, Stopped
from cfrl.network.keywords import check_own, unpack_keywords
from cfrl.network.run_settings import RunSettings
from cfrl.network.runs import settle_members
from cfrl.network.sessions import Sessions
from cfrl.results.result import Result
from cfrl.runs.divergence import DivergenceError
from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import log
from cfrl.transport.folder import HubFolder
from cfrl.transport.router import Router
from cfrl.transport.status import mark_finished
from cfrl.words import listed

_SPARE_BYTES, _BYTES_A_SITE = 2**16, 64  # in a site's message


def serve(
    folder: PathLike,
    *,
    listen: str | None = None,
    deadline: float | None = None,
    max_update: float | None = None,
    **own: Any,
) -> Result:
    """Take a hub's run from its last saved round to the end, and return the result that its folder keeps.

    If the run has ended already, only hand the result to the sites that lack it.

    Parameters
    ----------
    listen : "HOST:PORT", optional
        Where to listen, if not at the address that the sites dial.
    deadline, max_update : float, optional
        In place of those that `init` was given.
    **own
        The objects of your own that `init` was given, such as `algorithm`, since no file holds code.
    """
    check_own("serve", own)
    hub = HubFolder(folder)
    with hub.locked():
        settings = RunSettings.of(hub)
        if hub.has_ended:
            return _serve_result(hub, settings, own, listen)
        unpack_keywords(settings.keywords, own, "the hub")
        settings = settle_members(hub, settings, own)
        changes = {"deadline": deadline, "max_update": max_update}
        settings = replace(settings, **{name: x for name, x in changes.items() if x is not None})  # type: ignore[arg-type]
        cohort = Cohort.read(hub, settings)
        while True:
            if settings.from_logs and cohort.agreement is None:
                cohort = _call_roll(hub, settings, cohort, listen)
            try:
                return _serve_rounds(hub, settings, cohort, own, listen)
            except BeginAgain as again:
                log.warning("the run begins again, without %s", listed(again.without))
                cohort = cohort.next_attempt(again.without)
                cohort.write(hub)


def _call_roll(hub: HubFolder, settings: RunSettings, cohort: Cohort, listen: str | None) -> Cohort:
    try:
        with Acceptor(hub, roll_call.MOST_BYTES, listen, settings.sites) as acceptor:
            cohort = roll_call.RollCall(hub, acceptor, settings, cohort).take()
            cohort.write(hub)
    except Stopped:
        mark_finished(hub, 0)
        Ending(hub, settings).close()
        raise _no_result(hub) from None
    return cohort


def _serve_rounds(
    hub: HubFolder, settings: RunSettings, cohort: Cohort, own: Mapping[str, Any], listen: str | None
) -> Result:
    run = HubRun(hub, settings, cohort, own)
    announcement = cohort.announcement(hub.run, settings, Stage.ROUNDS)
    most_bytes = (
        _SPARE_BYTES + run.plan.method.longest_answer(run.plan.setup) + _BYTES_A_SITE * len(cohort.sites)
    )
    with Acceptor(hub, most_bytes, listen, settings.sites) as acceptor:
        router = Router(acceptor)
        sessions = Sessions(router, announcement, run.state, run.for_sites())
        departures = Departures(hub, settings, run.plan, sessions, run.state)
        engine = HubEngine(run.plan, run.reference, run.state, sessions, departures)
        try:
            result = run.play(engine)
            given_up = [*cohort.absent, *(cohort.sites[site] for site in (*engine.absent, *run.state.left))]
        except Stopped:
            result, given_up = run.result_so_far(), settings.sites
        except DivergenceError as error:
            for site in list(sessions.ready):
                sessions.refuse(site, str(error))
            raise
        engine.report()
        ending = Ending(hub, settings)
        ending.close(result)
        acceptor.report({"round": result.rounds, "rounds": result.rounds, "finished": True})
        hand_over(router, announcement, ending, given_up, settings.deadline if router.open else None)
        acceptor.log_status()
    return result


def _serve_result(
    hub: HubFolder, settings: RunSettings, own: Mapping[str, Any], listen: str | None
) -> Result:
    ending = Ending(hub, settings)
    ending.close()
    if not ending.result.exists():
        raise _no_result(hub)
    result, (sites, _) = ending.load(own), ending.sites()
    log.info("run %d has ended; `cfrl next` starts another", hub.run)
    with Acceptor(hub, _SPARE_BYTES, listen, sites) as acceptor:
        hand_over(Router(acceptor), replace(settings.announcement(hub.run), sites=sites), ending)
    return result


def _no_result(hub: HubFolder) -> ValueError:
    return ValueError(f"run {hub.run} was stopped before it had a result; `cfrl next` starts another")
