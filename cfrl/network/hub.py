"""`init` and `serve`: making a hub's folder, and taking its run to the end."""

import time
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfrl.algorithms.own.method import Algorithm
from cfrl.engines.plan import Plan
from cfrl.io.files import PathLike
from cfrl.network.engine import HubEngine
from cfrl.network.hub_state import HubState
from cfrl.network.keywords import check_own, pack_value
from cfrl.network.messages import Kind
from cfrl.network.proposals import settle
from cfrl.network.run_settings import RunSettings
from cfrl.network.sessions import Session, Sessions
from cfrl.results.result import Result
from cfrl.runs.divergence import DivergenceError
from cfrl.runs.driver import Callbacks, drive
from cfrl.runs.running import make_reference
from cfrl.runs.terms import digest_of_terms, digests_of_run, terms_of
from cfrl.screening import ABSURD
from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import log
from cfrl.transport.documents import read_document
from cfrl.transport.folder import KEEPALIVE, ROUNDS, HubFolder, check_sites
from cfrl.transport.status import listed
from cfrl.transport.wait_log import TICK, WaitLog

LINGER = 30.0  # seconds for which a finished hub waits for sites to fetch the result
_SLOWEST = 500  # bytes a second, at which a site may fetch it
_SPARE_BYTES, _BYTES_A_SITE = 2**16, 64  # in a site's message


def init(
    folder: PathLike,
    env: Any = None,
    algorithm: str | Algorithm = "compfedrl",
    *,
    address: str,
    sites: Sequence[str],
    deadline: float | None = None,
    max_update: float = ABSURD,
    keepalive: float = KEEPALIVE,
    certificate: PathLike | None = None,
    key: PathLike | None = None,
    **settings: Any,
) -> dict[str, Path]:
    """Make a hub's folder, and return each site's invitation.

    Parameters
    ----------
    env : (states, actions), or an (S, A) bool array of the feasible pairs, or what `cfrl.run` takes
        The hub keeps only its shape. For "offline" it may be left out, and the sites' logs settle it.
    address : "HOST:PORT"
        What the sites dial.
    sites : list of str
        Their names. They are agents 0, 1, ... in this order.
    deadline : float, optional
        The seconds after which a round closes, if it has a `quorum` of answers.
    max_update : float
        A site that sends a larger number is refused.
    keepalive : float
        The seconds between pings. A peer from which nothing comes for twice as long is dropped.
    certificate, key : paths, optional
        Your own, in PEM form.
    algorithm, **settings
        As for `cfrl.run`; and for logs `states` and `actions`, as for `cfrl.read_log`.
    """
    if isinstance(sites, str) or not all(isinstance(site, str) for site in sites):
        raise TypeError(f"sites must be a list of names, got {sites!r:.60}")
    check_sites(sites)
    run = RunSettings.checked(env, len(sites), {"algorithm": algorithm, **settings}, deadline, max_update)
    made = HubFolder.create(
        folder, address, sites, ROUNDS, run.to_json(), keepalive=keepalive, certificate=certificate, key=key
    )
    return {site: made.invitation(site) for site in sites}


def serve(
    folder: PathLike,
    *,
    listen: str | None = None,
    deadline: float | None = None,
    max_update: float | None = None,
    **own: Any,
) -> Result:
    """Run a hub from its last saved round to the end, write `result.npz` in its folder, and return that.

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
    if hub.kind != ROUNDS:
        raise ValueError(f"{hub.path} is a hub of the kind {hub.kind!r:.40}; start it with `cfrl serve`")
    with read_document(hub.path / "hub.json", "hub") as content:
        settings = RunSettings.from_json(content["settings"], len(hub.sites))
    changes = {"deadline": deadline, "max_update": max_update}
    settings = replace(settings, **{name: x for name, x in changes.items() if x is not None})  # type: ignore[arg-type]
    agreement = settle(hub, settings, listen) if settings.needs_proposals else None
    plan = settings.plan(len(hub.sites), own, agreement)
    reference, q_star = make_reference(plan, settings.q_star)
    run = _run_for_sites(plan, settings)
    most_bytes = _SPARE_BYTES + plan.method.longest_answer(plan.setup) + _BYTES_A_SITE * len(hub.sites)
    with Acceptor(hub, most_bytes, listen) as acceptor:
        state = HubState(hub.path, len(hub.sites), digests_of_run(plan))
        sessions = Sessions(acceptor, hub.sites, state, run)
        engine = HubEngine(plan, reference, sessions, state, settings.deadline)
        try:
            result = drive(plan, engine, reference, q_star, Callbacks(progress=False))
        except DivergenceError as error:
            for site in list(sessions.ready):
                sessions.refuse(site, str(error))
            raise
        result.save(path := hub.path / "result.npz")
        engine.report(finished=True)
        patience = settings.deadline if settings.deadline and sessions.ready else LINGER
        _hand_over(zlib.compress(path.read_bytes()), engine, sessions, state, patience)
        engine.log_status()
    return result


def _run_for_sites(plan: Plan, settings: RunSettings) -> dict[str, Any]:
    """Return all that a site needs to make the same plan, and to check that it has."""
    terms, agreement = terms_of(plan), plan.setup.spec.labels
    plain = settings.keywords["plain"] | {"agents": plan.setup.agents}
    if agreement:
        if plan.config["value_range"]:
            plain["value_range"] = pack_value(tuple(plan.config["value_range"]))
        agreement = replace(
            agreement,
            states=replace(agreement.states, seen=None),
            actions=replace(agreement.actions, seen=None),
        )
    return {
        "keywords": settings.keywords | {"plain": plain},
        "agreement": agreement and agreement.to_json(),
        "terms": terms,
        "digest": digest_of_terms(terms),
    }


def _hand_over(result: bytes, engine: HubEngine, sessions: Sessions, state: HubState, seconds: float) -> None:
    """Give every site the result. One that is away is waited for, unless the last rounds did without it."""
    invited, names = sessions.acceptor.invited(), sessions.names
    owed = {site for site, name in enumerate(names) if invited[name] and not state.delivered[site]}
    awaited, reminder, began = owed - engine.absent, WaitLog(sessions.acceptor), time.monotonic()
    for session in sessions.ready.values():
        sessions.hand_over(session, result)
    done: list[Session] = []
    while awaited and (waited := time.monotonic() - began) < max(seconds, LINGER) + len(result) / _SLOWEST:
        if waited > seconds and not any(_is_fetching(sessions, site) for site in awaited):
            break
        if (news := sessions.receive(0 if done else TICK)) and news.kind == "ready":
            sessions.hand_over(news.session, result)
            awaited.add(news.session.site)
        elif news and news.kind == "done":
            state.delivered[news.session.site] = True
            done.append(news.session)
            owed.discard(news.session.site)
            awaited.discard(news.session.site)
        if done and not (news and awaited):  # one save for all that came together
            engine.save()
            while done:
                done.pop().connection.send(bytes([Kind.BYE]))
        reminder.tick("the result is ready", (names[site] for site in awaited))
    if owed:
        missing = listed([names[site] for site in sorted(owed)])
        log.warning("%s may not have the result; serve the hub again to hand it over", missing)


def _is_fetching(sessions: Sessions, site: int) -> bool:
    return site in sessions.ready and sessions.ready[site].question is None
