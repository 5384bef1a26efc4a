"""`join --dry-run`: what would leave a site unmasked."""

import json
import time
from collections.abc import Mapping
from typing import Any

from cfrl.errors import printable
from cfrl.io.files import PathLike
from cfrl.network.announcement import Announcement, Stage
from cfrl.network.messages import Kind
from cfrl.network.site_plan import propose
from cfrl.network.site_problem import Source
from cfrl.network.site_run import last_announcement, read_invitation
from cfrl.runs.terms import LABELLED
from cfrl.transport.dialer import Dialer
from cfrl.transport.invitations import Invitation
from cfrl.transport.messages import kind_of, unpack_json
from cfrl.transport.site_folder import SiteFolder
from cfrl.words import listed

ASKING_SECONDS = 3.0


def dry_run(
    invitation: PathLike,
    env: Any,
    *,
    state: PathLike,
    env_kwargs: Mapping[str, Any] | None = None,
    proxy: str | None = None,
) -> str:
    """Return a text that lists what `join` with these arguments would send unmasked.

    It writes nothing, and sends only the invitation's name and secret, to hear of the hub's run. If the hub
    is away, it goes by what the folder or the invitation knows.
    """
    invited, source, folder = read_invitation(invitation), Source(env, env_kwargs), SiteFolder(state)
    folder.peek()
    heard = _ask_hub(invited, proxy)
    if (announcement := heard or last_announcement(invited, folder)) is None:
        raise ValueError(
            f"the hub is away, and {invitation} does not describe its run; try when it is served"
        )
    problem, site = source.problem(announcement.reading), invited.site

    lines = [f"Run {announcement.run} of the hub at {invited.address} is for {listed(announcement.present)}."]
    if heard is None:
        lines.append("The hub is away, so this is the last run that the invitation or the folder knows of.")
    if announcement.stage is Stage.ENDED:
        lines.append("That run has ended. What follows holds for another with the same settings.")
    if announcement.reading is not None:
        lines.append(
            f"{problem.name} is read with the options {_shown(source.options(announcement.reading))}."
        )
    lines += ["", f"{site} would send, unmasked:", "  its name and its invitation's secret"]
    if announcement.masked:
        lines.append("  its public key, and the random numbers of the secure sum")
    lines.append(
        "  how far it has come, whether it accepts a change of members, and its reason if it refuses"
    )
    if announcement.reading is not None:
        lines += _proposal_lines(propose(problem, announcement, site))
    lines += _answer_lines(announcement)
    if len(announcement.present) == 2 and (announcement.masked or problem.logs):
        lines.append("With only two sites, the other can work out this one's sums from the totals.")
    return "\n".join(map(printable, lines))


def _ask_hub(invitation: Invitation, proxy: str | None) -> Announcement | None:
    latest = time.monotonic() + ASKING_SECONDS
    with Dialer(invitation, proxy) as dialer:
        while event := dialer.receive(latest - time.monotonic()):
            if event.kind == "message":
                kind_of(event.data, Kind.ANNOUNCEMENT)
                with unpack_json(event.data) as content:
                    return Announcement.from_json(content)
    return None


def _proposal_lines(proposal: Mapping[str, Any]) -> list[str]:
    """Return every value in the message of the roll call."""
    lines = []
    for name in LABELLED:
        told = proposal[name]
        if told.get("measurements"):
            lines.append(
                f"  the names of its measurements, and not their values: {_shown(told['measurements'])}"
            )
        if len(told.get("order", ())) > 1:
            lines.append(f"  the order of its state's columns: {_shown(told['order'])}")
        if not told["columns"]:
            continue
        lines.append(f"  the columns of its {name} that hold labels: {_shown(told['columns'])}")
        if "values" in told:
            for column, values in zip(told["columns"], told["values"], strict=True):
                lines.append(
                    f"    the values of {_shown(column)}, apart from the other columns: {_shown(values)}"
                )
        elif "seen" in told:
            lines.append(f"    the values that occur: {_shown(told['seen'])}")
        elif "labels" in told:
            lines.append(f"    the {name} that were given for it: {_shown(told['labels'])}")
    if "value_range" in proposal:
        lines.append(
            f"  the least and the most that its rewards allow as a return: {_shown(proposal['value_range'])}"
        )
    return lines


def _answer_lines(announcement: Announcement) -> list[str]:
    answer = "its update" if announcement.reading is None else "counts and sums over its rows"
    noise = f", with noise for epsilon={announcement.epsilon:g}" if announcement.private else ""
    if announcement.masked:
        return ["", f"Under masks it would send {answer}{noise}. The hub learns only totals over the sites."]
    return [f"  in every round, {answer}{noise}", "", "The run has no masks."]


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
