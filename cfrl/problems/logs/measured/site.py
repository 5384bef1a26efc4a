"""A site's log of measurements, arranged so that the sums which it is asked for are quick."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.io.state import Stateful, saved_array
from cfrl.policies.base import Actions
from cfrl.policies.records import LEFT_TO_PRACTICE
from cfrl.problems.logs.gain import episode_starts, in_first_half
from cfrl.problems.logs.inquiry import Fields
from cfrl.problems.logs.labels import Labels
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.measured.features import FEATURES, Features, packed_size
from cfrl.problems.logs.measured.inputs import Levels, States
from cfrl.problems.logs.measured.support import Support

# Three models are fitted side by side: one to each half of the episodes, and one to all.
HALVES = (0, 1)
WHOLE = 2
MODELS = 3
MOST_ACTIONS = 64
MOST_LEVELS = 256
BYTES_A_ROW = 1500  # about, at a site: its features, a copy of them for the moments, and its support


def shape_of(states: Labels, actions: Labels) -> tuple[int, int, int, int]:
    """Return the shape of the questions for logs with these labels, or refuse one that is too large."""
    levels = Levels(states)
    if len(actions) > MOST_ACTIONS:
        raise ValueError(
            f"with measurements there may be at most {MOST_ACTIONS} actions, got {len(actions):,}"
        )
    if len(levels) > MOST_LEVELS:
        widest = max(levels.columns, key=len)
        raise ValueError(
            f"beside measurements, the label columns may have at most {MOST_LEVELS} values in all, and "
            f"{widest.columns[0]!r:.60} has {len(widest):,}; list it in measurements= if it is a quantity, "
            "or group its values or leave it out"
        )
    return len(states.measurements), len(levels), len(actions), len(states)


class Half:
    """One half of a log's episodes, in order.

    `states` has each row's state, and then those next states that are not the state of the following row.
    `following` is the place in it of each row's next state.
    """

    def __init__(self, log: Log, rows: NDArray[np.intp], gamma: float) -> None:
        assert log.measurements is not None
        assert log.next_measurements is not None
        self.rows, self.action, self.reward = rows, log.action[rows], log.reward[rows]
        self.terminated, self.first = log.terminated[rows], log._first[rows]
        self.begins_episode = episode_starts(log)[rows]
        self.discount = gamma * ~self.terminated
        self.propensity = None if log.propensity is None else log.propensity[rows]

        now, then = log.measurements[rows], log.next_measurements[rows]
        label, next_label = log.state[rows], log.next_state[rows]
        below = np.roll(now, -1, axis=0)
        same = ((then == below) | (np.isnan(then) & np.isnan(below))).all(axis=1)
        apart = ~self.terminated & ~(same & (next_label == np.roll(label, -1)))
        self.following = np.where(apart, len(rows) + apart.cumsum() - 1, np.roll(np.arange(len(rows)), -1))
        levels = Levels(log._state_labels).of_labels()
        self.states = States(np.vstack([now, then[apart]]), levels[np.append(label, next_label[apart])])

    def __len__(self) -> int:
        return len(self.rows)


class MeasuredSite(Stateful):
    """What a site answers from.

    `kept` has the arguments of two questions that are too long to send again: the features, and the model
    of practice. It is all that a site has to save.
    """

    def __init__(self, log: Log, gamma: float) -> None:
        self.log, self.gamma = log, gamma
        self.kept: Arrays = {}
        self._features: dict[int, Floats] = {}
        self._supports: dict[tuple[int, int], Support] = {}

    @cached_property
    def halves(self) -> list[Half]:
        """The two halves of the episodes. One may be empty."""
        first = in_first_half(self.log)
        return [Half(self.log, np.flatnonzero(rows), self.gamma) for rows in (first, ~first)]

    def keep_features(self, arguments: Arrays) -> None:
        """Take the run's features, and forget all that followed from any others."""
        self.kept, self._features, self._supports = dict(arguments), {}, {}

    def keep_practice(self, roots: Floats, habits: Floats, floors: Floats) -> None:
        """Take each model's arguments of `Support.at`."""
        self.kept, self._supports = self.kept | {"roots": roots, "habits": habits, "floors": floors}, {}

    def state(self) -> Arrays:
        return dict(self.kept)

    def restore(self, state: Arrays) -> None:
        measurements, levels, actions, _ = shape_of(self.log._state_labels, self.log._action_labels)
        groups = Features.fields(measurements, levels), support_fields(actions)
        form = [field for group in groups if group[0][0] in state for field in group]
        kept = {name: saved_array(state, name, np.empty(shape, kind)) for name, kind, shape in form}
        if kept.keys() != self.kept.keys() or any((kept[name] != self.kept[name]).any() for name in kept):
            self.keep_features(kept)

    def told(self, name: str) -> Arrays:
        """Return `kept`, which must have this array."""
        if name not in self.kept:
            raise ValueError(f"it asks about a function of measurements, and has not sent its {name}")
        return self.kept

    def features(self, half: int) -> Floats:
        """Return the features of a half's `states`."""
        if half not in self._features:
            self._features[half] = Features.from_arrays(self.told("directions"))(self.halves[half].states)
        return self._features[half]

    def sum_by_action(self, half: int, numbers: Numbers) -> Floats:
        """Return Σφ·number over a half's rows with each action, (actions, FEATURES)."""
        rows = len(numbers)
        spread = np.zeros((self.log.actions, rows), np.float32)
        spread[self.halves[half].action, np.arange(rows)] = numbers
        return spread @ self.features(half)[:rows]

    def support(self, half: int, model: int) -> Support:
        """Return what one model knows of practice at a half's `states`."""
        if (half, model) not in self._supports:
            kept = self.told("roots")
            support = Support.at(
                self.features(half), *(kept[name][model] for name in ("roots", "habits", "floors"))
            )
            self._supports[half, model] = support
        return self._supports[half, model]

    def decisions(self, half: int, model: int, weights: Floats, penalties: Floats) -> Actions:
        """Return one model's action in each of a half's rows, or `LEFT_TO_PRACTICE`, from `value_fields`."""
        support = self.support(half, model)
        best = support.cautious(weights[model] @ self.features(half).T, penalties[model]).argmax(axis=0)
        return np.where(support.explored, best, LEFT_TO_PRACTICE)[: len(self.halves[half])]


def support_fields(actions: int) -> Fields:
    """Return the form of the arguments of `Support.at`, for each of the models."""
    return [
        ("roots", "<f4", (MODELS, actions, packed_size(FEATURES))),
        ("habits", "<f4", (MODELS, actions, FEATURES)),
        ("floors", "<f4", (MODELS, actions)),
    ]


def value_fields(actions: int) -> Fields:
    """Return the form of each model's weights of the actions' values, and of its two penalties."""
    return [("weights", "<f4", (MODELS, actions, FEATURES)), ("penalties", "<f4", (MODELS, 2))]


def halves_of(model: int) -> tuple[int, ...]:
    """Return the halves that a model is fitted to."""
    return HALVES if model == WHOLE else (model,)
