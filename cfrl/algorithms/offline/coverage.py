"""A policy from logs: the counts behind it, its guesses, and its table in the users' labels."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_flag, check_integer, check_number
from cfrl.federation.findings import Section
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Policy
from cfrl.privacy.accounting import Privacy
from cfrl.problems.logs.gain import FEW, hide_few
from cfrl.problems.logs.labels import Labels
from cfrl.problems.logs.marks import marks_as_text
from cfrl.problems.logs.policy import LabelledPolicy, stored_labels
from cfrl.problems.logs.policy_table import LEARNT_FROM
from cfrl.problems.tables import Table
from cfrl.words import counted

if TYPE_CHECKING:
    import pandas as pd

NAMED = 5  # states in a line of the summary
UNDER_FEW = f"under {FEW}"
_NEXT_LINE = "\n" + " " * 10  # under the same heading
_FLAGS = ("converged", "noisy", "hides_few")


@dataclass(frozen=True, eq=False)
class Coverage(Section):
    """What the logs of a run held.

    Attributes
    ----------
    states, actions
        Their `.values` are the labels of the table's rows and columns.
    counts : (S, A) array
        How often each pair occurs in all the logs. With privacy these are noisy and weighted, and 0 where
        they could be noise alone.
    converged : bool
        Whether the values had stopped changing.
    floor : float or None
        The value to which pessimism lowers a state about which the logs can vouch for nothing.
    noisy : bool
        Whether the run had privacy.
    dropped : int
        The steps that the sites left out, since their next state was not recorded.
    hides_few : bool
        Whether the counts below 10 are shown as 0, as in the copy that a hub sends to its sites.
    """

    kind = "coverage"
    states: Labels
    actions: Labels
    counts: NDArray[np.float64]
    converged: bool
    floor: float | None = None
    noisy: bool = False
    dropped: int = 0
    hides_few: bool = False

    def lines(self, policy: Policy) -> dict[str, str]:
        assert isinstance(policy, LabelledPolicy)
        return coverage_lines(self, policy)

    def for_members(self) -> Self:
        return replace(self, counts=hide_few(self.counts), dropped=hide_few(self.dropped), hides_few=True)

    def figures(self, policy: Policy) -> dict[str, Any]:
        return {
            "converged": self.converged,
            "pairs_seen": int(np.count_nonzero(self.counts)),
            "guesses": len(guesses(self, policy.params)),
            "dropped": self.dropped,
        }

    def stored(self) -> tuple[Any, Arrays]:
        labels = {"states": self.states.to_json(), "actions": self.actions.to_json()}
        fields = {name: getattr(self, name) for name in (*_FLAGS, "floor", "dropped")}
        return labels | fields, {"counts": self.counts}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        states, actions = stored_labels(entry, arrays)
        counts = saved_array(arrays, "counts", np.zeros(arrays["q"].shape))
        floor = None if entry["floor"] is None else check_number("floor", entry["floor"])
        converged, noisy, hides_few = (check_flag(name, entry[name]) for name in _FLAGS)
        dropped = check_integer("dropped", entry["dropped"], 0)
        return cls(states, actions, counts, converged, floor, noisy, dropped, hides_few)


@dataclass(frozen=True)
class Guarantee(Section):
    """The part of a result with `epsilon`."""

    kind = "privacy"
    privacy: Privacy

    def lines(self, policy: Policy) -> dict[str, str]:
        return {"privacy": str(self.privacy)}

    def figures(self, policy: Policy) -> dict[str, Any]:
        return {"privacy": asdict(self.privacy)}

    def stored(self) -> tuple[Any, Arrays]:
        return asdict(self.privacy), {}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        return cls(Privacy.from_json(entry))


def counts_behind(coverage: Coverage, q: Table) -> NDArray[np.float64]:
    """Return how often the logs hold each state with its chosen action."""
    behind: NDArray[np.float64] = coverage.counts[np.arange(len(q)), q.argmax(axis=1)]
    return behind


def coverage_lines(coverage: Coverage, policy: LabelledPolicy) -> dict[str, str]:
    """Return lines of a summary, by their headings."""
    if not (policy.acted.any() or coverage.converged or coverage.noisy):
        return {"values": "none: the run ended before anything was learnt"}
    q = policy.params
    counts, behind, noisy = coverage.counts, counts_behind(coverage, q), coverage.noisy
    visits, pairs = counts.sum(axis=1), f"{np.count_nonzero(counts):,} of {counts.size:,} pairs"
    seen = f"{pairs} show through the noise" if noisy else f"{counts.sum():,.0f} steps cover {pairs}"
    lines = {"logs": f"{seen}, in {np.count_nonzero(visits):,} of {len(visits):,} states"}
    if coverage.hides_few:
        lines["logs"] += f"; pairs with {UNDER_FEW} steps are not counted here"
    if coverage.dropped:
        lines["dropped"] = f"{coverage.dropped:,} more steps, since their next state is not recorded"
    if not (noisy or coverage.converged):
        lines["values"] = "NOT converged: the run ended while they were still changing"
    if visits.any():
        median = np.median(behind[visits > 0])
        steps = counted(round(median), "weighted step" if noisy else "step")
        lines["counts"] = f"a median of {steps} behind those states' actions"
    unsure = guesses(coverage, q)
    support, acted = behind[unsure], policy.acted[unsure]
    cause = "too few episodes show through the noise" if noisy else "nobody acted"
    groups = {
        f"with fewer than {FEW} steps behind the action": unsure[acted & (support < FEW)],
        "whose value is at the bottom of value_range": unsure[acted & (support >= FEW)],
        f"left to practice, since {cause}": unsure[~acted],
    }
    texts = [
        f"in {counted(len(states), 'state')} {why}: {named(coverage.states, states)}"
        for why, states in groups.items()
        if len(states)
    ]
    lines["guess"] = _NEXT_LINE.join(texts) or f"nowhere: each action has {FEW} steps or more behind it"
    return lines


def guesses(coverage: Coverage, q: Table) -> NDArray[np.intp]:
    """Return the states whose action is a guess. The busiest come first, since it costs most there."""
    order = np.argsort(-coverage.counts.sum(axis=1), kind="stable")
    return order[_is_guess(coverage, q)[order]]


def _is_guess(coverage: Coverage, q: Table) -> NDArray[np.bool_]:
    floor = -np.inf if coverage.floor is None else coverage.floor
    unsure: NDArray[np.bool_] = (counts_behind(coverage, q) < FEW) | (q.max(axis=1) <= floor)
    return unsure


def named(labels: Labels, states: NDArray[np.intp]) -> str:
    """List the first of some states."""
    first = [f"{labels.values[state]!r:.40}" for state in states[:NAMED]]
    return ", ".join([*first, "..."] if len(states) > NAMED else first)


def policy_frame(coverage: Coverage, policy: LabelledPolicy) -> "pd.DataFrame":
    """Return a row for each state: its labels, the action's, the value, the count, and if it is a guess.

    The action is missing where the decision is left to practice.
    """
    import pandas as pd

    q, values = policy.params, policy.params.max(axis=1)
    if policy.holds_chances:
        values = np.full(len(q), np.nan)
    counts = counts_behind(coverage, q).round().astype(np.int64)
    if coverage.hides_few:
        values = np.where(counts < FEW, np.nan, values)
        counts = np.where(counts < FEW, UNDER_FEW, counts.astype(object))
    if coverage.noisy and not policy.acted.all():  # the noise hides how many rows such a state has
        values = np.where(policy.acted, values, np.nan)
        counts = pd.Series(counts, dtype=object).where(policy.acted, None).to_numpy()
    parts = [
        coverage.states.columns_of(np.arange(len(q))),
        coverage.actions.columns_of(policy.decisions),
        {"value": values, "count": counts, "guess": _is_guess(coverage, q)},
    ]
    columns: dict[str, Any] = {}
    for name, column in (item for part in parts for item in part.items()):
        while name in columns:
            name += "_"
        columns[name] = column
    frame = pd.DataFrame(columns)
    if policy.learnt_from is not None:
        frame.attrs[LEARNT_FROM] = marks_as_text(policy.learnt_from)
    return frame
