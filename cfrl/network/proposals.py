"""What a site says of its log at the roll call, and the agreement that it gets back."""

from dataclasses import replace
from typing import Any

from cfrl.arguments import check_number
from cfrl.network.announcement import Announcement
from cfrl.network.column_labels import pack_agreed_labels, pack_labels, pack_names, unpack_labels
from cfrl.network.run_settings import RunSettings
from cfrl.problems import Log
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.logs.labels import Labels
from cfrl.problems.mdp.outcomes import MAX_REWARD
from cfrl.runs.terms import LABELLED


def make_proposal(log: Log, announcement: Announcement) -> dict[str, Any]:
    """Return all that a site tells. Where the hub lists the labels, that is only the columns' names."""
    own = Agreement.of(log, announcement.gamma, announcement.private)
    proposal: dict[str, Any] = {"value_range": own.value_range} if own.value_range else {}
    for name in LABELLED:
        labels: Labels = getattr(own, name)
        if getattr(announcement.reading, name) is None:
            proposal[name] = pack_labels(labels)
        else:
            proposal[name] = pack_names(labels)
    return proposal


def read_proposal(plain: Any, settings: RunSettings) -> Agreement:
    """Undo `make_proposal`, with checks."""
    labels = {}
    for name in LABELLED:
        if (given := settings.labels.get(name)) is None:
            labels[name] = unpack_labels(name, plain[name])
            continue
        own = Labels.from_json(name, plain[name] | {"labels": given.to_json()["labels"]})
        has_names = name[:-1] in settings.reading.columns and len(own.columns) == len(given.columns)
        labels[name] = replace(own, columns=given.columns) if has_names else own
    if not settings.needs_range:
        return Agreement(labels["states"], labels["actions"])
    low, high = (
        check_number("its range of values", end, -MAX_REWARD, MAX_REWARD) for end in plain["value_range"]
    )
    if low > high or max(-low, high) > (settings.max_update or MAX_REWARD):
        raise ValueError(
            f"its values range from {low:g} to {high:g}, which is upside down or past max_update"
        )
    return Agreement(labels["states"], labels["actions"], (low, high))


def pack_agreement(agreement: Agreement) -> dict[str, Any]:
    """Return the run's numbering, for the sites."""
    return {name: pack_agreed_labels(name, getattr(agreement, name)) for name in LABELLED}


def unpack_agreement(plain: Any) -> Agreement:
    """Undo `pack_agreement`, with checks."""
    states, actions = (replace(unpack_labels(name, plain[name]), seen=None) for name in LABELLED)
    return Agreement(states, actions)
