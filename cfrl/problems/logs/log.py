"""One site's transitions."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.machine import check_memory
from cfrl.problems.logs.labels import Labels, agree
from cfrl.problems.outcomes import check_size
from cython_ext.logs import Tally, reward_ranges

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log:
    """Transitions that were recorded at one site. `cfrl.read_log` and `cfrl.collect` make one.

    `len(log)` counts them, and `log.to_frame()` lists them.

    Attributes
    ----------
    states, actions : int
        How many of each there are.
    dropped : int
        The steps that were left out, since their episodes broke off before the next state was recorded.
    """

    name: str
    state_labels: Labels
    action_labels: Labels
    # A row for each transition, episode by episode. `next_state` is -1 where a terminal step has none.
    state: NDArray[np.int32]
    action: NDArray[np.int32]
    reward: NDArray[np.float64]
    next_state: NDArray[np.int32]
    terminated: NDArray[np.bool_]
    first: NDArray[np.bool_]  # whether the step does not continue the one before it
    episode: NDArray[np.int32] | None  # rising; None if the source names no episodes
    dropped: int = 0
    feasible: NDArray[np.bool_] | None = None  # where the log was collected from a model

    def __post_init__(self) -> None:
        check_size(self.states, self.actions)
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        dropped = f" ({self.dropped:,} more dropped)" if self.dropped else ""
        return (
            f"<Log {self.name!r}: {len(self):,} transitions{dropped} in {np.count_nonzero(self.first):,} "
            f"episodes, {self.states:,} states, {self.actions:,} actions>"
        )

    @property
    def states(self) -> int:
        """S."""
        return len(self.state_labels)

    @property
    def actions(self) -> int:
        """A."""
        return len(self.action_labels)

    @property
    def reason(self) -> str:
        """Why there is no model, and what would work."""
        return f'{self.name} is a log, which has no model and cannot be played; use algorithm="offline"'

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that affects learning."""
        labels = [self.state_labels.to_json()["labels"], self.action_labels.to_json()["labels"]]
        digest = hashlib.sha256(json.dumps(labels).encode())
        for array in (self.state, self.action, self.reward, self.next_state, self.terminated, self.episode):
            digest.update(b"" if array is None else array.data)
        return digest.hexdigest()

    @cached_property
    def tally(self) -> Tally:
        """The distinct transitions, over which sums are taken."""
        check_memory({f"the table of {self!r}": 8 * self.states * self.actions + 40 * len(self)})
        columns = (self.state, self.action, self.reward, self.next_state, self.terminated.view(np.uint8))
        return Tally(self.states, self.actions, *columns)

    def value_range(self, gamma: float) -> tuple[float, float]:
        """Return the least and the most that an episode with this log's rewards can return.

        A return is a weighted mean of a terminal reward, and of other rewards over 1 − γ.
        """
        others, last = reward_ranges(self.reward, self.terminated.view(np.uint8))
        return min(last[0], others[0] / (1 - gamma)), max(last[1], others[1] / (1 - gamma))

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each transition, in the log's own labels and with the columns of `read_log`."""
        import pandas as pd

        rows = np.arange(len(self))
        episode = self.first.cumsum() - 1 if self.episode is None else self.episode.astype(np.int64)
        states, actions = (
            labels if len(labels.columns) > 1 else replace(labels, columns=(name,))
            for labels, name in ((self.state_labels, "state"), (self.action_labels, "action"))
        )
        return pd.DataFrame(
            {
                "episode": episode,
                "step": rows - episode.searchsorted(episode),
                **states.columns_of(self.state),
                **actions.columns_of(self.action),
                "reward": self.reward,
                **states.columns_of(self.next_state, "next_"),
                "terminated": self.terminated,
                "truncated": np.roll(self.first, -1) & ~self.terminated,
            }
        )

    def renumbered(self, states: Labels, actions: Labels) -> Self:
        """Return the log under another numbering, which must have all the labels that it uses."""
        if (states, actions) == (self.state_labels, self.action_labels):
            return self
        state, next_state = _renumber(self.state_labels, states, self.state, self.next_state)
        (action,) = _renumber(self.action_labels, actions, self.action)
        for name, old, new, before, lost in (
            ("states", self.state_labels, states, self.state, state < 0),
            ("states", self.state_labels, states, self.next_state, (next_state < 0) & ~self.terminated),
            ("actions", self.action_labels, actions, self.action, action < 0),
        ):
            if lost.any():
                label = old.values[before[lost.argmax()]]
                raise ValueError(
                    f"{self.name} has {label!r:.60}, which is not among the {name}: {new.describe()}"
                )
        same = (states.values, actions.values) == (self.state_labels.values, self.action_labels.values)
        return replace(
            self,
            state_labels=states,
            action_labels=actions,
            state=state,
            action=action,
            next_state=next_state,
            feasible=self.feasible if same else None,
        )


def _renumber(old: Labels, new: Labels, *columns: NDArray[np.int32]) -> list[NDArray[np.int32]]:
    if old.values == new.values[: len(old)]:
        return list(columns)
    numbers = np.append(new.numbers(old.values), np.int32(-1))
    return [numbers[column] for column in columns]


def in_one_numbering(logs: Sequence[Log]) -> list[Log]:
    """Return the sites' logs with the states and actions that they agree on."""
    states = agree("states", [log.state_labels for log in logs])
    actions = agree("actions", [log.action_labels for log in logs])
    logs = [log.renumbered(states, actions) for log in logs]
    known = next((log.feasible for log in logs if log.feasible is not None), None)
    return [
        log if log.feasible is not None or known is None else replace(log, feasible=known) for log in logs
    ]


def joint_range(logs: Sequence[Log], gamma: float) -> tuple[float, float]:
    """Return the range of values of all the logs together."""
    lows, highs = zip(*(log.value_range(gamma) for log in logs), strict=True)
    return min(lows), max(highs)
