"""What has changed since an earlier result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cfrl.algorithms.offline.measured.departures import Departures, used_columns
from cfrl.io.column_names import name_key
from cfrl.policies.table import TablePolicy
from cfrl.problems.logs.labels import Labels
from cfrl.problems.logs.measured.inputs import Levels
from cfrl.problems.logs.measured.policy import MeasuredPolicy
from cfrl.problems.logs.measured.scales import BANDS
from cfrl.problems.logs.policy import LabelledPolicy
from cfrl.results.record import Record
from cfrl.results.report.departures import compare_with_practice
from cfrl.results.report.listing import MOST_ROWS, Listing, count_text, label_text, share_text
from cfrl.results.report.value import reported_value
from cfrl.results.service import LogPolicy
from cfrl.words import counted, listed

if TYPE_CHECKING:
    import pandas as pd

_UNREMARKABLE = ("agents", "seed")  # the sites have a row of their own, and every run has another seed


@dataclass(frozen=True)
class Changes:
    """Two results side by side, and those of the `cases` in which their `decisions` differ.

    The cases are states; or for measurements, examples that are made up. Two networks have none.
    """

    overview: Listing
    decisions: Listing | None = None
    cases: int = 0


def changes_since(earlier: Record, result: Record) -> Changes:
    """Compare two results, or refuse them if they are not about the same thing."""
    old, new = earlier._policy, result._policy
    _check_comparable(old, new)
    facts = _facts(earlier), _facts(result)
    rows = [[name, facts[0][name], facts[1][name]] for name in facts[1] if facts[0][name] or facts[1][name]]
    rows += [
        [f"Setting {name}", str(earlier.config[name]), str(value)]
        for name, value in result.config.items()
        if name in earlier.config and name not in _UNREMARKABLE and str(earlier.config[name]) != str(value)
    ]
    overview = Listing(["", "Earlier", "Now"], rows, len(rows))
    if isinstance(old, LogPolicy) and isinstance(new, LogPolicy):
        cases = _examples(new, result) if isinstance(new, MeasuredPolicy) else _states(old, new)
        return Changes(overview, _differences(old, new, cases), len(cases))
    if isinstance(old, TablePolicy) and isinstance(new, TablePolicy):
        states = np.flatnonzero(old.actions != new.actions).tolist()
        rows = [
            [
                str(new.observation_of(state)),
                *(str(own.action_of(int(own.actions[state]))) for own in (old, new)),
            ]
            for state in states[:MOST_ROWS]
        ]
        return Changes(overview, Listing(["State", "Earlier", "Now"], rows, len(states)), len(new.params))
    return Changes(overview)


def _check_comparable(old: Any, new: Any) -> None:
    def subject(policy: Any) -> Any:
        if isinstance(policy, LogPolicy):
            return sorted(map(name_key, policy.state_labels.all_columns))
        return policy.params.shape if isinstance(policy, TablePolicy) else None

    def words(policy: Any) -> str:
        if isinstance(policy, LogPolicy):
            return f"logs whose states have the columns {list(policy.state_labels.all_columns)!r:.200}"
        if isinstance(policy, TablePolicy):
            return "an environment of {:,} states and {:,} actions".format(*policy.params.shape)
        return "an environment with continuous observations"

    if subject(old) != subject(new):
        raise ValueError(f"--against is a result for {words(old)}, and RESULT one for {words(new)}")


def _facts(result: Record) -> dict[str, str]:
    """Return the rows of the overview; "" for those that a result lacks."""
    gain, reported, comparison = result.gain, reported_value(result), compare_with_practice(result)
    sites = result.contributors
    return {
        "Verdict": result.verdict.headline if result.verdict else "",
        "Gain over practice": "{:+.3g} ({:+.3g} to {:+.3g})".format(gain.value, *gain.interval)
        if gain
        else "",
        "The policy's value": f"{reported.value:.4g}" if reported else "",
        "Episodes": count_text(gain.episodes) if gain else "",
        "Records": count_text(comparison.decisions) if comparison else "",
        "Decisions that it would change": share_text(comparison.changed) if comparison else "",
        "Columns that it depends on": ", ".join(comparison.inputs or ()) if comparison else "",
        "Bits for each site": "" if comparison else f"{result.total_bits[-1]:,.0f}",
        "Contributors": listed(sites) if sites and isinstance(sites[0], str) else counted(len(sites), "site"),
    }


def _states(old: LogPolicy, new: LabelledPolicy) -> "pd.DataFrame":
    """Return the states in which either table decides; the busiest first."""
    import pandas as pd

    def decided(policy: LabelledPolicy, labels: Labels) -> "pd.DataFrame":
        busiest = np.argsort(-policy.for_members().counts.sum(axis=1), kind="stable")
        frame = pd.DataFrame(labels.columns_of(busiest[policy.acted[busiest]]), dtype=object)
        return frame.set_axis(list(new.state_labels.columns), axis=1)

    frames = [decided(new, new.state_labels)]
    if isinstance(old, LabelledPolicy):
        former = decided(old, old.state_labels.arranged_like(new.state_labels))
        frames.append(former[new.act_on(former).isna()])
    return pd.concat(frames, ignore_index=True)


def _examples(policy: MeasuredPolicy, result: Record) -> "pd.DataFrame":
    """Return a typical record, and copies of it in which one column takes each of its other values."""
    import pandas as pd

    labels, scales = policy.state_labels, policy.function.features.inputs.scales
    bands = scales.bands().clip(scales.low[:, None], scales.high[:, None])
    values: dict[str, list[Any]] = dict(zip(labels.measurements, bands.tolist(), strict=True))
    typical = {name: edges[len(edges) // 2] for name, edges in values.items()}
    departures, start = result._section(Departures), len(bands) * (BANDS + 1)
    for column in Levels(labels).columns:
        rows = departures.practice[start : start + len(column)].sum(axis=1) if departures else [0]
        values[column.columns[0]] = list(column.values)
        typical[column.columns[0]] = column.values[int(np.argmax(rows))]
        start += len(column)
    varied = [typical | {name: value} for name in used_columns(policy) for value in values[name]]
    return pd.DataFrame(varied or [typical], columns=list(labels.all_columns)).drop_duplicates()


def _differences(old: LogPolicy, new: LogPolicy, cases: "pd.DataFrame") -> Listing:
    former = old.action_labels.arranged_like(new.action_labels)
    # The earlier action, with its columns in today's order and spelt as today where the logs still have it.
    numbers = new.action_labels.numbers(former.values)
    spelt = [
        own if n < 0 else new.action_labels.values[n] for own, n in zip(former.values, numbers, strict=True)
    ]
    as_today = dict(zip(old.action_labels.values, spelt, strict=True))
    rows = [
        [*map(_cell, case), label_text(as_today.get(before)), label_text(now)]
        for case, before, now in zip(
            cases.itertuples(index=False), old.act_on(cases), new.act_on(cases), strict=True
        )
        if as_today.get(before) != now
    ]
    return Listing([*cases.columns, "Earlier", "Now"], rows[:MOST_ROWS], len(rows))


def _cell(value: object) -> str:
    return f"{value:,.7g}" if isinstance(value, float) else str(value)
