"""A policy in service: its decisions for a file of new records, and its table for other programs."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cfrl.algorithms.offline.coverage import policy_frame
from cfrl.io.column_names import name_key
from cfrl.io.documents import write_document
from cfrl.io.spreadsheet import write_records, write_table
from cfrl.policies.table import TablePolicy
from cfrl.problems.logs.labels import Label
from cfrl.problems.logs.measured.policy import MeasuredPolicy
from cfrl.problems.logs.new_records import read_records
from cfrl.problems.logs.policy import LabelledPolicy
from cfrl.problems.logs.policy_table import LEARNT_FROM, POLICY_KIND
from cfrl.results.record import Record

if TYPE_CHECKING:
    import pandas as pd

LEFT = "left_to_practice"
_EXACT_IN_JSON = 2**53  # many readers round a larger whole number

LogPolicy = LabelledPolicy | MeasuredPolicy


def decide_for_file(
    policy: LogPolicy, source: Path, out: Path, names: Sequence[str], encoding: str
) -> Counter[Label | None]:
    """Write the records of `source` with the policy's action. Count the actions, and None for practice."""
    import pandas as pd

    records = read_records(source, policy.state_labels, names, encoding)
    codes, chosen = pd.factorize(policy.act_on(records.states))
    actions = np.append(policy.action_labels.numbers(chosen), -1)[codes]

    added = policy.action_labels.columns_of(actions) | {LEFT: actions < 0}
    frame = records.written.copy(deep=False)
    taken = {name_key(str(name)) for name in frame.columns}
    for name, column in added.items():
        while name_key(name) in taken:
            name = f"policy_{name}"
        taken.add(name_key(name))
        frame[name] = _with_decimal_commas(column) if records.separator == ";" else column
    write_records(frame, out, records.separator, encoding)

    counts = np.bincount(codes + 1, minlength=len(chosen) + 1).tolist()
    return Counter(dict(zip([None, *chosen], counts, strict=True)))


def _with_decimal_commas(column: Any) -> Any:
    if column.dtype != object:
        return column
    return [str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in column]


def write_policy_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write a policy table. The first row also tells which logs it was learnt from."""
    if marks := table.attrs.get(LEARNT_FROM):
        name = f"{LEARNT_FROM}_" if LEARNT_FROM in table else LEARNT_FROM
        table = table.assign(**{name: [marks] + [""] * (len(table) - 1)})
    write_table(table, path)


def write_policy_json(result: Record, path: Path) -> None:
    """Write a row for each state of a table. docs/formats.md describes the file."""
    policy = result._policy
    if not isinstance(policy, TablePolicy):
        raise ValueError("only a table's policy can be saved as JSON; save the result, whose act() decides")
    if isinstance(policy, LabelledPolicy) and result.coverage is not None:
        frame = policy_frame(result.coverage, policy)
        learnt_from = {str(key): text for key, text in frame.attrs.items()}
        width = len(policy.state_labels.columns)
        actions = slice(width, width + len(policy.action_labels.columns))
        names, cells = (
            list(frame.columns),
            frame.astype(object).where(frame.notna(), None).to_numpy().tolist(),
        )
    else:
        learnt_from = {}
        names, width, actions = ["state", "action"], 1, slice(1, 2)
        cells = [
            [policy.observation_of(state), policy.action_of(action)]
            for state, action in enumerate(policy.actions.tolist())
        ]
    content = {
        "gamma": result.config.gamma,
        "state": names[:width],
        "action": names[actions],
        **learnt_from,
        "rows": [dict(zip(names, map(_plain, row), strict=True)) for row in cells],
    }
    write_document(path, POLICY_KIND, content, private=False)


def _plain(cell: Any) -> Any:
    """Return a label, or an element of a space, in JSON's types."""
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, dict):
        return {name: _plain(part) for name, part in cell.items()}
    if isinstance(cell, tuple | list):
        return list(map(_plain, cell))
    return str(cell) if isinstance(cell, int) and abs(cell) > _EXACT_IN_JSON else cell
