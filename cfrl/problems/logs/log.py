"""One site's transitions."""

import hashlib
import json
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.io.column_names import name_key
from cfrl.machine import check_memory
from cfrl.problems.frozen import FrozenArrays
from cfrl.problems.logs.labels import Label, Labels, agree, as_number, match_columns, parts_of
from cfrl.problems.mdp.outcomes import check_size
from cython_ext.logs import Tally, reward_ranges

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log(FrozenArrays):
    """Transitions that were recorded at one site. `cfrl.read_log` and `cfrl.collect` make one.

    `len(log)` counts them, and `log.to_frame()` lists them.

    Attributes
    ----------
    states, actions : int
        How many of each there are.
    state, action, reward, next_state, terminated : read-only arrays
        An entry for each transition, with numbers in place of labels. `next_state` is -1 where a terminal
        step has none.
    measurements, next_measurements : read-only (transitions, columns) arrays, or None
        The quantities in the states, with NaN for a blank. `state` then numbers only their labels.
    propensity : read-only array, or None
        The chance with which each action was taken, if the log records it.
    starts_known : bool
        Whether the rows show how they follow each other, which those of a shuffled replay buffer do not.
    dropped : int
        The steps that were left out, since their episodes broke off before the next state was recorded.
    """

    name: str
    _state_labels: Labels
    _action_labels: Labels
    # A row for each transition, episode by episode.
    state: NDArray[np.int32]
    action: NDArray[np.int32]
    reward: NDArray[np.float64]
    next_state: NDArray[np.int32]
    terminated: NDArray[np.bool_]
    _first: NDArray[np.bool_]  # whether the step does not continue the one before it
    _episode: NDArray[np.int32] | None  # rising; None if the source names no episodes
    _source_row: NDArray[np.int32] | None = None  # None if the source has the rows in this order
    measurements: NDArray[np.float64] | None = None
    next_measurements: NDArray[np.float64] | None = None
    propensity: NDArray[np.float64] | None = None
    starts_known: bool = True
    dropped: int = 0
    feasible: NDArray[np.bool_] | None = None  # where the log was collected from a model

    def __post_init__(self) -> None:
        check_size(self.states, self.actions)
        super().__post_init__()

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        dropped = f" ({self.dropped:,} more dropped)" if self.dropped else ""
        episodes = f"{np.count_nonzero(self._first):,} episodes" if self.starts_known else "no known order"
        labels = self._state_labels
        states = [f"{self.states:,} states"] if labels.columns else []
        if labels.measurements:
            states.append(f"the measurements {reprlib.repr(list(labels.measurements))}")
        return (
            f"<Log {self.name!r}: {len(self):,} transitions{dropped} in {episodes}, "
            f"{' with '.join(states)}, {self.actions:,} actions>"
        )

    @property
    def states(self) -> int:
        """The number of states."""
        return len(self._state_labels)

    @property
    def actions(self) -> int:
        """The number of actions."""
        return len(self._action_labels)

    @property
    def reason(self) -> str:
        """Why there is no model, and what would work."""
        return f'{self.name} is a log, which has no model and cannot be played; use algorithm="offline"'

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that affects learning."""
        labels = [_hashed(self._state_labels), _hashed(self._action_labels)]
        digest = hashlib.sha256(json.dumps(labels).encode())
        arrays = [self.state, self.action, self.reward, self.next_state, self.terminated, self._episode]
        if self.measurements is not None:
            digest.update(json.dumps(self._state_labels.measurements).encode())
            arrays += [self.measurements, self.next_measurements, self.propensity, self._first]
        for array in arrays:
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @cached_property
    def _tally(self) -> Tally:
        """The distinct transitions, over which sums are taken."""
        check_memory({f"the table of {self!r}": 8 * self.states * self.actions + 40 * len(self)})
        columns = (self.state, self.action, self.reward, self.next_state, self.terminated.view(np.uint8))
        return Tally(self.states, self.actions, *columns)

    def _value_range(self, gamma: float) -> tuple[float, float]:
        """Return the least and the most that an episode with this log's rewards can return.

        A return is a weighted mean of a terminal reward, and of other rewards over 1 − γ.
        """
        others, last = reward_ranges(self.reward, self.terminated.view(np.uint8))
        return min(last[0], others[0] / (1 - gamma)), max(last[1], others[1] / (1 - gamma))

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each transition, in the log's own labels and with the columns of `read_log`."""
        import pandas as pd

        rows = np.arange(len(self))
        episode = self._first.cumsum() - 1 if self._episode is None else self._episode.astype(np.int64)
        states, actions = (
            replace(labels, columns=(name,))
            if len(labels.columns) == 1 and not labels.measurements
            else labels
            for labels, name in ((self._state_labels, "state"), (self._action_labels, "action"))
        )

        def state_columns(numbers: NDArray[np.int32], measured: Any, prefix: str) -> dict[str, Any]:
            quantities = {prefix + name: measured[:, c] for c, name in enumerate(states.measurements)}
            return states.columns_of(numbers, prefix) | quantities

        return pd.DataFrame(
            {
                "episode": episode,
                "step": rows - episode.searchsorted(episode),
                **state_columns(self.state, self.measurements, ""),
                **actions.columns_of(self.action),
                **({} if self.propensity is None else {"propensity": self.propensity}),
                "reward": self.reward,
                **state_columns(self.next_state, self.next_measurements, "next_"),
                "terminated": self.terminated,
                "truncated": np.roll(self._first, -1) & ~self.terminated,
            }
        )

    def _renumbered(self, states: Labels, actions: Labels) -> Self:
        """Return the log under another numbering, which must have all the labels that it uses."""
        if (states, actions) == (self._state_labels, self._action_labels):
            return self
        log = self._with_measurements(states.measurements)
        own_states = log._state_labels.arranged_like(states)
        own_actions = log._action_labels.arranged_like(actions)
        state, next_state = _renumber(own_states, states, log.state, log.next_state)
        (action,) = _renumber(own_actions, actions, log.action)
        for name, old, new, before, lost in (
            ("states", own_states, states, log.state, state < 0),
            ("states", own_states, states, log.next_state, (next_state < 0) & ~log.terminated),
            ("actions", own_actions, actions, log.action, action < 0),
        ):
            if lost.any():
                label = old.values[before[lost.argmax()]]
                raise ValueError(
                    f"{self.name} has {label!r:.60}, which is not among the {name}: {new.describe()}"
                )
        same = (states.values, actions.values) == (own_states.values, own_actions.values)
        return replace(
            log,
            _state_labels=states,
            _action_labels=actions,
            state=state,
            action=action,
            next_state=next_state,
            feasible=log.feasible if same else None,
        )

    def _with_measurements(self, names: tuple[str, ...]) -> Self:
        """Return the log with these measurements, in this order. Whole numbers may have been labels here."""
        own = self._state_labels
        if own.measurements == names:
            return self
        labels = own.measured(names)
        if sorted(map(name_key, labels.measurements)) != sorted(map(name_key, names)):
            raise ValueError(
                f"the run's states have the measurements {list(names)}, but those of {self.name} have "
                f"{list(labels.measurements)}; name the same at every site, with measurements="
            )
        moved = [own.columns.index(name) for name in labels.measurements[len(own.measurements) :]]
        # The last row stands for a missing next state.
        quantities = np.full((len(own) + 1, len(moved)), np.nan)
        quantities[:-1] = [[parts_of(label)[column] for column in moved] for label in own.values]
        numbers = np.append(labels.numbers(own.without_measurements(names)), np.int32(-1))
        order = match_columns(labels.measurements, names)

        def measured(had: NDArray[np.float64] | None, state: NDArray[np.int32]) -> NDArray[np.float64]:
            return (quantities[state] if had is None else np.hstack([had, quantities[state]]))[:, order]

        return replace(
            self,
            _state_labels=replace(labels, measurements=names),
            state=numbers[self.state],
            next_state=numbers[self.next_state],
            measurements=measured(self.measurements, self.state),
            next_measurements=measured(self.next_measurements, self.next_state),
            feasible=None,
        )


def _hashed(labels: Labels) -> int | list[Label]:
    """Return a numbering as a fingerprint takes it, in which the spelling of a number does not count."""
    if isinstance(labels.values, range):
        return len(labels)
    return [
        tuple(map(as_number, label)) if isinstance(label, tuple) else as_number(label)
        for label in labels.values
    ]


def _renumber(old: Labels, new: Labels, *columns: NDArray[np.int32]) -> list[NDArray[np.int32]]:
    if old.values == new.values[: len(old)]:
        return list(columns)
    numbers = np.append(new.numbers(old.values), np.int32(-1))
    return [numbers[column] for column in columns]


def in_one_numbering(logs: Sequence[Log]) -> list[Log]:
    """Return the sites' logs with the states and actions that they agree on."""
    states = agree("states", [log._state_labels for log in logs])
    actions = agree("actions", [log._action_labels for log in logs])
    logs = [log._renumbered(states, actions) for log in logs]
    known = next((log.feasible for log in logs if log.feasible is not None), None)
    return [
        log if log.feasible is not None or known is None else replace(log, feasible=known) for log in logs
    ]


def joint_range(logs: Sequence[Log], gamma: float) -> tuple[float, float]:
    """Return the range of values of all the logs together."""
    lows, highs = zip(*(log._value_range(gamma) for log in logs), strict=True)
    return min(lows), max(highs)
