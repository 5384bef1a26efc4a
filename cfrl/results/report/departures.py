"""Where a policy from logs departs from practice, and where it leaves the decision to practice."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.offline.measured.departures import Departures, used_columns
from cfrl.arrays import Numbers
from cfrl.problems.logs.gain import FEW
from cfrl.problems.logs.labels import Labels, parts_of
from cfrl.problems.logs.measured.policy import MeasuredPolicy
from cfrl.problems.logs.policy import LabelledPolicy
from cfrl.results.record import Record
from cfrl.results.report.listing import LEFT, MOST_ROWS, Listing, count_text, label_text, share_text

NOTABLE = 0.05  # of a group's decisions: a smaller change is not listed


@dataclass(frozen=True)
class Comparison:
    """A policy beside practice.

    Attributes
    ----------
    decisions : the rows of the logs that are counted.
    changed : the share of them in which the policy takes another action.
    switches : those rows, by practice's action and the policy's.
    departures, left : the states or groups in which the policy departs, and in which it leaves the decision.
    thin : for a table, the states in which every action has few rows.
    inputs : for measurements, the columns that the policy depends on.
    decides : whether it decides in any of the rows.
    """

    decisions: float
    changed: float
    switches: Listing
    departures: Listing
    left: Listing
    thin: Listing | None = None
    inputs: list[str] | None = None
    decides: bool = True


def compare_with_practice(result: Record) -> Comparison | None:
    """Return the comparison, or None if the result holds no counts."""
    policy = result._policy
    if isinstance(policy, LabelledPolicy):
        return _of_table(policy) if policy.counts.any() or policy.acted.any() else None
    if isinstance(policy, MeasuredPolicy) and (departures := result._section(Departures)):
        return _of_function(policy, departures)
    return None


def state_cells(labels: Labels, state: int) -> list[str]:
    """Return a state's label, column by column."""
    return list(map(str, parts_of(labels.values[state])))


def _of_table(policy: LabelledPolicy) -> Comparison:
    states, actions = policy.state_labels, policy.action_labels
    switches = np.zeros((len(actions), len(actions) + 1))
    np.add.at(switches.T, policy.decisions, policy.counts)

    # From here on only what every member may see, so that no small count can be worked out from the page.
    shown = policy.for_members()
    rows, usual, chosen = shown.counts.sum(axis=1), shown.counts.argmax(axis=1), policy.actions
    busiest = np.argsort(-rows, kind="stable")
    is_known = policy.acted & (rows > 0)
    everywhere = np.arange(len(states))
    departs = is_known & (shown.counts[everywhere, chosen] < shown.counts[everywhere, usual])

    def departure(state: int) -> list[str]:
        today, new = usual[state], chosen[state]
        cells = [
            *state_cells(states, state),
            label_text(actions.values[today]),
            label_text(actions.values[new]),
            *map(count_text, (rows[state], shown.counts[state, today], shown.counts[state, new])),
        ]
        if policy.holds_chances:
            return cells
        return [*cells, f"{float(policy.params[state, new]) - float(policy.params[state, today]):+.3g}"]

    def first(where: NDArray[np.bool_]) -> list[int]:
        return [int(state) for state in busiest[where[busiest]][:MOST_ROWS]]

    evidence = ["Records", "With today's action", "With the policy's"]
    if not policy.holds_chances:
        evidence.append("Estimated advantage")
    header = [*states.columns, "Today's usual action", "The policy's action", *evidence]
    is_thin = policy.acted & ~is_known
    thin = [
        [*state_cells(states, state), label_text(actions.values[chosen[state]])] for state in first(is_thin)
    ]
    left = [state_cells(states, state) for state in first(~policy.acted)]
    return Comparison(
        *_totals(switches, actions),
        departures=Listing(header, list(map(departure, first(departs))), int(departs.sum()), len(evidence)),
        left=Listing(states.columns, left, int((~policy.acted).sum())),
        thin=Listing([*states.columns, "The policy's action"], thin, int(is_thin.sum())),
    )


def _of_function(policy: MeasuredPolicy, departures: Departures) -> Comparison:
    inputs, actions = used_columns(policy), policy.action_labels
    shown = departures.for_members()
    rows, decided = shown.practice.sum(axis=1), shown.policy.sum(axis=1)
    today, new = shown.practice / rows.clip(1)[:, None], shown.policy / decided.clip(1)[:, None]
    # What the policy takes more often than practice does is the least that it must have changed.
    change, left = (new[:, :-1] - today).clip(0).sum(axis=1), new[:, -1]
    groups = departures.groups(policy)
    listed = [
        group
        for group in np.argsort(-rows, kind="stable").tolist()
        if rows[group] and decided[group] and (groups[group][0] in inputs or not inputs)
    ]
    changed = [
        [*groups[g], _mix(today[g], actions), _mix(new[g], actions), count_text(rows[g])]
        for g in listed
        if change[g] >= NOTABLE
    ]
    undecided = [[*groups[g], count_text(rows[g]), share_text(left[g])] for g in listed if left[g] >= NOTABLE]
    header = ["Column", "Values", "Today's actions", "The policy's actions", "Records"]
    return Comparison(
        *_totals(departures.switches, actions),
        departures=Listing(header, changed[:MOST_ROWS], len(changed), 1),
        left=Listing(
            ["Column", "Values", "Records", "Left to practice"], undecided[:MOST_ROWS], len(undecided), 2
        ),
        inputs=inputs,
        decides=departures.left < 1,
    )


def _totals(switches: Numbers, actions: Labels) -> tuple[float, float, Listing]:
    """Return a comparison's first fields, from the rows by practice's action and the policy's or none."""
    changes = switches[:, :-1] * (1 - np.eye(len(actions)))
    counted = float(switches[switches >= FEW].sum())
    order = np.argsort(-changes, axis=None, kind="stable")[: np.count_nonzero(changes >= FEW)]
    rows = [
        [label_text(actions.values[old]), label_text(actions.values[new]), count_text(changes[old, new])]
        for old, new in zip(*np.unravel_index(order[:MOST_ROWS], changes.shape), strict=True)
    ]
    listing = Listing(["What was done", "What the policy would do", "Records"], rows, len(order), 1)
    return counted, float(changes[changes >= FEW].sum() / max(counted, 1)), listing


def _mix(shares: Numbers, actions: Labels) -> str:
    """Return the three most common choices, with their shares."""
    names = [*map(label_text, actions.values), LEFT]
    common = [choice for choice in np.argsort(-shares, kind="stable")[:3] if shares[choice] >= 0.005]
    return "; ".join(f"{names[choice]} {shares[choice]:.0%}" for choice in common)
