"""Before a run on logs: who is there, and on which labels their logs agree.

This is the one exchange that is no `Query`. It comes before there is a table to ask about, and labels are
text, which cannot be summed under masks. `join --dry-run` prints all that a site says in it.
"""

import math
import time
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from cfrl.network.announcement import Stage
from cfrl.network.cohort import Cohort
from cfrl.network.column_labels import all_combinations
from cfrl.network.interruptions import Stopped
from cfrl.network.messages import Kind
from cfrl.network.proposals import read_proposal
from cfrl.network.run_settings import RunSettings
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.mdp.outcomes import check_size
from cfrl.runs.terms import LABELLED
from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import Event, log
from cfrl.transport.folder import HubFolder
from cfrl.transport.messages import kind_of, unpack_json
from cfrl.transport.router import Router
from cfrl.transport.wait_log import TICK, WaitLog
from cfrl.words import listed

MOST_BYTES = 2**24  # of a proposal


class RollCall:
    """A site's proposal holds while the site stays connected, and says no more."""

    def __init__(self, hub: HubFolder, acceptor: Acceptor, settings: RunSettings, cohort: Cohort) -> None:
        self._hub, self._acceptor, self._settings, self._cohort = hub, acceptor, settings, cohort
        self._router = Router(acceptor)
        self._proposals: dict[str, Agreement] = {}
        self._joint: Agreement | None = None  # of them all, to check the next one against

    def take(self) -> Cohort:
        """Wait for every site that is not revoked; or, from the deadline on, for a quorum."""
        settings, sites = self._settings, self._cohort.sites
        self._acceptor.report({"round": 0, "rounds": None, "deadline": settings.deadline})
        wait_log, closes = WaitLog(self._acceptor), math.inf
        while True:
            if self._hub.is_asked_to_stop:
                for site in list(self._router.open):
                    self._router.refuse(site, f"run {self._hub.run} was stopped before it had a result")
                raise Stopped
            invited = self._acceptor.invited()
            revoked = [site for site in sites if not invited[site]]
            came = [site for site in sites if site in self._proposals and invited[site]]
            missing = [site for site in sites if site not in self._proposals and invited[site]]
            if settings.deadline is not None and len(came) >= (settings.roll_call_quorum or math.inf):
                closes = min(closes, time.monotonic() + settings.deadline)
            if len(came) >= settings.fewest_sites and (not missing or time.monotonic() >= closes):
                return self._close(came)
            too_few = len(sites) - len(revoked) < settings.fewest_sites
            wait_log.tick("the labels of the logs", missing + revoked if too_few else missing)
            if event := self._router.receive(TICK):
                self._handle(event, [] if too_few else revoked)

    def _handle(self, event: Event, revoked: list[str]) -> None:
        site = event.connection.site
        if self._proposals.pop(site, None):
            self._joint = None
        if event.kind == "opened":
            cohort = replace(self._cohort, absent=revoked)
            self._router.send(
                site, cohort.announcement(self._hub.run, self._settings, Stage.ROLL_CALL).pack()
            )
        elif event.kind == "message":
            try:
                kind_of(event.data, Kind.PROPOSAL)
                with unpack_json(event.data) as content:
                    proposal = read_proposal(content, self._settings)
                others = [self._joint] if self._joint else list(self._proposals.values())
                with warnings.catch_warnings(action="ignore"):  # `_close` warns, once
                    self._joint = self._agree([*others, proposal])
            except ValueError as error:
                self._router.refuse(site, str(error))
            else:
                self._proposals[site] = proposal
                log.info("%s has told the labels of its log", site)

    def _close(self, came: list[str]) -> Cohort:
        absent = [site for site in self._cohort.sites if site not in came]
        if absent:
            log.warning("the run begins without %s", listed(absent))
        self._warn_of_strangers(came)
        agreement = self._agree([self._proposals[site] for site in came])
        return replace(self._cohort, absent=absent, agreement=agreement)

    def _agree(self, proposals: list[Agreement]) -> Agreement:
        joint = Agreement.joint(proposals)
        for name in LABELLED:
            if name not in self._settings.labels:
                joint = replace(joint, **{name: all_combinations(name, getattr(joint, name))})  # type: ignore[arg-type]
        check_size(len(joint.states), len(joint.actions))
        return joint

    def _warn_of_strangers(self, came: Collection[str]) -> None:
        """Name the sites that share no label with any other, as when one numbers what the others name."""
        for name in LABELLED:
            seen = {site: getattr(self._proposals[site], name).seen for site in came}
            if len(seen) < 2 or None in seen.values():  # labels that were given do not tell which occur
                continue
            sites = Counter(label for labels in seen.values() for label in labels)
            if alone := [site for site, labels in seen.items() if all(sites[label] == 1 for label in labels)]:
                log.warning(
                    "no other site's log has any of the %s of %s. If they are spelt differently, put the "
                    "logs right for the next run; with --%s the hub refuses other labels",
                    name,
                    listed(alone),
                    name,
                )
