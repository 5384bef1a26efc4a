"""Before a run on logs: the sites tell their labels and their range of values, and the hub settles on one."""

import time
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np

from cfrl.network.messages import Kind, kind_of, pack_json, unpack_json
from cfrl.network.run_settings import RunSettings, check_labels
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.mdp.outcomes import check_size
from cfrl.runs.terms import LABELLED
from cfrl.screening import refuse_above
from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import log
from cfrl.transport.documents import read_document, write_document
from cfrl.transport.folder import HubFolder
from cfrl.transport.status import listed
from cfrl.transport.wait_log import TICK, WaitLog

MOST_BYTES = 2**24  # of a proposal


def settle(folder: HubFolder, settings: RunSettings, listen: str | None) -> Agreement:
    """Return the agreement, which is made once and then kept in the folder."""
    path = folder.path / "agreement.json"
    if not path.exists():
        with Acceptor(folder, MOST_BYTES, listen) as acceptor:
            write_document(path, "agreement", _gather(acceptor, folder, settings).to_json())
    with read_document(path, "agreement") as content:
        return Agreement.from_json(content)


def _gather(acceptor: Acceptor, folder: HubFolder, settings: RunSettings) -> Agreement:
    quorum = settings.keywords["plain"].get("quorum")
    proposals: dict[str, Agreement] = {}
    reminder, closes, joint = WaitLog(acceptor), np.inf, None
    while True:
        invited = acceptor.invited()
        missing = [site for site in folder.sites if site not in proposals and (invited[site] or not quorum)]
        if len(proposals) >= (quorum or len(folder.sites)):
            closes = min(closes, time.monotonic() + (settings.deadline or np.inf))
            if not missing or time.monotonic() >= closes:
                _warn_of_strangers(proposals)
                return _joint([proposals[site] for site in folder.sites if site in proposals])
        reminder.tick("the labels of the logs", missing)
        if (event := acceptor.receive(TICK)) is None or event.kind == "opened":
            continue
        if proposals.pop(event.connection.site, None):  # it holds only while its site stays, and says no more
            joint = None
        if event.kind == "closed":
            continue
        try:
            if kind_of(event.data, Kind.HELLO, Kind.PROPOSAL) is Kind.HELLO:
                event.connection.send(pack_json(Kind.PROPOSE, settings.question))
                continue
            proposal = _read(event.data, settings)
            with warnings.catch_warnings(action="ignore"):  # the last `_joint` warns, once
                joint = _joint([*([joint] if joint else proposals.values()), proposal])
        except ValueError as error:
            event.connection.refuse(str(error))
        else:
            proposals[event.connection.site] = proposal
            log.info("%s has told the labels of its log", event.connection.site)


def _read(data: bytes, settings: RunSettings) -> Agreement:
    with unpack_json(data) as content:
        proposal = Agreement.from_json(content)
    if settings.question["gamma"] is not None:
        if proposal.value_range is None:
            raise ValueError("it has not told the range of its values")
        refuse_above(settings.max_update)(0, np.array(proposal.value_range))
    for name, given in settings.labels.items():
        own = getattr(proposal, name)
        check_labels(name, own, given)
        proposal = replace(proposal, **{name: replace(given, columns=own.columns)})  # type: ignore[arg-type]
    return proposal


def _warn_of_strangers(proposals: dict[str, Agreement]) -> None:
    """Name the sites that share no label with any other, as when one numbers what the others name."""
    for name in LABELLED:
        seen = {site: getattr(proposal, name).seen for site, proposal in proposals.items()}
        if len(seen) < 2 or None in seen.values():  # a site that gave its labels does not tell which occur
            continue
        sites = Counter(label for labels in seen.values() for label in labels)
        if alone := [site for site, labels in seen.items() if all(sites[label] == 1 for label in labels)]:
            log.warning(
                "no other site's log has any of the %s of %s. If they are spelt differently, put the logs "
                "right and make a new hub; with --%s it refuses other labels",
                name,
                listed(alone),
                name,
            )


def _joint(proposals: list[Agreement]) -> Agreement:
    joint = Agreement.joint(proposals)
    check_size(*(len(getattr(joint, name)) for name in LABELLED))
    return joint
