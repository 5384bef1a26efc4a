"""A table from logs, which acts in the logs' own labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cfrl.io.archive import Arrays
from cfrl.policies.table import TablePolicy, stored_table
from cfrl.problems.logs.labels import Labels, as_label


@dataclass(frozen=True, eq=False)
class LabelledPolicy(TablePolicy):
    """The labels are those of the table's rows and columns."""

    kind = "labelled table"
    state_labels: Labels
    action_labels: Labels

    def state_of(self, observation: object) -> int:
        (state,) = self.state_labels.numbers([as_label(observation)])
        if state < 0:
            states = self.state_labels.describe()
            raise ValueError(f"observation must be one of the states, {states}, got {observation!r:.60}")
        return int(state)

    def action_of(self, column: int) -> Any:
        return self.action_labels.values[column]

    def stored(self) -> tuple[Any, Arrays]:
        labels = {"states": self.state_labels.to_json(), "actions": self.action_labels.to_json()}
        return labels, {"q": self.params}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        return cls(stored_table(arrays, "q", np.dtype(np.float32)), *stored_labels(entry, arrays))


def stored_labels(entry: Any, arrays: Arrays) -> tuple[Labels, Labels]:
    """Return the labels of the states and the actions in a file's entry, which must fit its table."""
    states, actions = (Labels.from_json(name, entry[name]) for name in ("states", "actions"))
    if (len(states), len(actions)) != arrays["q"].shape:
        raise ValueError("its labels do not fit its table")
    return states, actions
