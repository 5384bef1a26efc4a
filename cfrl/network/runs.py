"""Beginning and ending a hub's runs: `init`, `next_run` and `stop`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfrl.algorithms.offline.method import BERNSTEIN
from cfrl.algorithms.own.method import Algorithm
from cfrl.io.files import PathLike, check_path
from cfrl.network.cohort import Cohort
from cfrl.network.ending import Ending, copy_file
from cfrl.network.hub_run import HubRun
from cfrl.network.hub_state import STATE
from cfrl.network.keywords import check_own
from cfrl.network.resolving import Resolved, problem_of, resolve, revise
from cfrl.network.run_settings import RunSettings
from cfrl.policies.learner import Learner
from cfrl.problems.logs.evaluation import unwrapped
from cfrl.results.result import Result
from cfrl.transport.connections import log
from cfrl.transport.folder import KEEPALIVE, ROUNDS, HubFolder, InUseError, check_sites
from cfrl.transport.status import mark_finished
from cfrl.transport.wait_log import TICK
from cfrl.words import listed

_SECONDS_TO_STOP = 120  # for a hub that is being served


def init(
    folder: PathLike,
    env: Any = None,
    algorithm: str | Algorithm | type[Learner] | None = None,
    *,
    address: str,
    sites: Sequence[str],
    keepalive: float = KEEPALIVE,
    certificate: PathLike | None = None,
    key: PathLike | None = None,
    **settings: Any,
) -> dict[str, Path]:
    """Make a hub's folder with its first run, and return each site's invitation.

    The run masks the sites' updates, unless a setting rules that out. A warning in the log then says which.

    Parameters
    ----------
    env : (states, actions), or an (S, A) bool array of the feasible pairs, or what `cfrl.run` takes
        The hub keeps only its shape. For "offline" it may be left out, and the sites' logs settle it.
    address : "HOST:PORT"
        What the sites dial.
    sites : list of str
        Their names. They are agents 0, 1, ... in this order.
    keepalive : float
        The seconds between pings. A peer from which nothing comes for twice as long is dropped.
    certificate, key : paths, optional
        Your own, in PEM form.
    algorithm, **settings
        As for `cfrl.run`. The keywords of `cfrl.read_log`, such as `columns`, are handed to the sites.
        `deadline` is the seconds after which a round closes, if it has a `quorum` of answers. A site that
        sends a number above `max_update` is refused.
    """
    if isinstance(sites, str) or not all(isinstance(site, str) for site in sites):
        raise TypeError(f"sites must be a list of names, got {sites!r:.60}")
    check_sites(sites)
    keywords = {"algorithm": algorithm, **settings}
    resolved = resolve(problem_of(env, keywords), sites, keywords)
    hub = HubFolder.create(
        folder,
        address,
        sites,
        ROUNDS,
        resolved.settings.to_json(),
        preview=resolved.settings.announcement(1).to_json(),
        keepalive=keepalive,
        certificate=certificate,
        key=key,
    )
    _say_what_the_hub_sees(resolved)
    return {site: hub.invitation(site) for site in sites}


def next_run(folder: PathLike, env: Any = None, *, evaluate: Any = None, **changes: Any) -> int:
    """Give a hub its next run, with the same certificate and invitations, and return that run's number.

    A run that has not been served yet is replaced.

    Parameters
    ----------
    evaluate : a result, or the file of a result or a policy, optional
        The run then learns nothing, and only judges this policy on the sites' logs.
    env, **changes
        As for `init`. What that was given, or an earlier `next_run`, stays unless it is changed here; None
        takes a setting back. Objects of your own must be given again.
    """
    hub = HubFolder(folder)
    with hub.locked():
        last, run = RunSettings.of(hub), hub.run
        if hub.has_begun and not hub.has_ended:
            raise ValueError(f"run {run} of {hub.path} has not ended; serve it, or end it with `cfrl stop`")
        resolved = revise(last, _members(hub), env, changes)
        settings = replace(resolved.settings, sites_before=last.sites_before)
        if evaluate is not None:
            _check_judged(evaluate, settings)
        if hub.has_ended:
            ending = Ending(hub, last)
            ending.close()
            run, settings = run + 1, replace(settings, sites_before=ending.sites()[0])
        if evaluate is not None:
            settings = replace(settings, judged=_keep_judged(evaluate, hub.make_run_folder(run)))
        (hub.path / "status.json").unlink(missing_ok=True)
        settings.store(hub, run)
    task = "is for" if evaluate is None else "judges the policy on the logs of"
    log.info("Run %d %s %s.", run, task, listed(settings.sites))
    _say_what_the_hub_sees(resolved)
    return run


def stop(folder: PathLike, **own: Any) -> Result | None:
    """End a hub's run, whether it is being served or not, and return the result so far.

    There is none if the sites' logs have not agreed on their labels yet. `own` is as for `serve`.
    """
    check_own("stop", own)
    hub = HubFolder(folder)
    settings = RunSettings.of(hub)
    if not hub.has_begun and not hub.has_ended:
        raise ValueError(f"run {hub.run} of {hub.path} has not been served yet; `cfrl next` replaces it")
    ending, latest = Ending(hub, settings), time.monotonic() + _SECONDS_TO_STOP
    while not ending.is_closed:
        try:
            with hub.locked():
                _stop_unserved(hub, settings, own)
        except InUseError:
            hub.ask_to_stop()
            if time.monotonic() > latest:
                raise RuntimeError(f"{hub.path} has been asked to stop, and has yet to do so") from None
            time.sleep(TICK)
    return ending.load(own) if ending.result.exists() else None


def settle_members(hub: HubFolder, settings: RunSettings, own: Mapping[str, Any]) -> RunSettings:
    """Return the settings of a run that is served. At first its sites are all who have an invitation."""
    if hub.has_begun or (members := _members(hub)) == settings.sites:
        return settings
    try:
        resolved = revise(settings, members, None, own)
    except ValueError as error:
        raise ValueError(f"the run now has the sites {listed(members)}: {error}; see `cfrl next`") from None
    settings = replace(resolved.settings, judged=settings.judged, sites_before=settings.sites_before)
    settings.store(hub, hub.run)
    _say_what_the_hub_sees(resolved)
    return settings


def _stop_unserved(hub: HubFolder, settings: RunSettings, own: Mapping[str, Any]) -> None:
    result = None
    if not hub.has_ended:
        cohort = Cohort.read(hub, settings)
        if (hub.path / STATE).exists() and (cohort.agreement or not settings.from_logs):
            result = HubRun(hub, settings, cohort, own).result_so_far()
            log.warning("the hub is not being served; serve it again to hand the result to the sites")
        mark_finished(hub, result.rounds if result else 0)
    Ending(hub, settings).close(result)


def _check_judged(policy: object, settings: RunSettings) -> None:
    if not isinstance(policy, Result | str | Path):
        raise TypeError(f"evaluate must be a result, or the file of a result or a policy, got {policy!r:.60}")
    if not settings.from_logs:
        raise ValueError("evaluate= judges a policy on the sites' logs, and this hub's sites bring none")
    if settings.keywords["plain"]["penalty"] == BERNSTEIN:
        raise ValueError(f"evaluate= goes with neither epsilon nor penalty={BERNSTEIN!r}; unset those")
    unwrapped(policy)


def _keep_judged(policy: Result | PathLike, folder: Path) -> str:
    """Put the policy in the run's folder, and return the name of its file."""
    if isinstance(policy, Result):
        policy.save(kept := folder / "judged.npz")
    else:
        source = check_path("evaluate", policy)
        copy_file(source, kept := folder / f"judged{''.join(source.suffixes[-2:])}")
    return kept.name


def _members(hub: HubFolder) -> list[str]:
    members = [site for site, digest in hub.digests().items() if digest]
    if not members:
        raise ValueError(f"every site of {hub.path} has been revoked; `cfrl invite` lets one in")
    return members


def _say_what_the_hub_sees(resolved: Resolved) -> None:
    settings = resolved.settings
    if resolved.why_unmasked is None:
        log.info("The sites mask their updates, so the hub learns only their sums.")
        return
    log.warning("The updates are not masked, and the hub will read them: %s.", resolved.why_unmasked)
    if settings.from_logs and not settings.announcement(1).private:
        log.warning("Each site must agree to that, with `cfrl join --no-secure`.")
