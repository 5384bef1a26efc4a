"""What is learnt from measurements, in numbers. It chooses an action, or leaves that to practice."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags, Floats
from cfrl.io.archive import Arrays
from cfrl.policies.base import Actions
from cfrl.policies.records import LEFT_TO_PRACTICE
from cfrl.problems.logs.inquiry import Fields
from cfrl.problems.logs.measured.features import BLOCK, Features
from cfrl.problems.logs.measured.inputs import States
from cfrl.problems.logs.measured.site import WHOLE, support_fields, value_fields
from cfrl.problems.logs.measured.support import NEVER, Support

_UNHEARD_OF = -100  # the logit of an action that the logs did not have


@dataclass(frozen=True, eq=False)
class Function:
    """The features, and for each of the `MODELS` what `Support.at` and `Support.cautious` take."""

    features: Features
    roots: Floats
    habits: Floats
    floors: Floats
    weights: Floats
    penalties: Floats

    @staticmethod
    def fields(measurements: int, levels: int, actions: int) -> Fields:
        """Return the form of `to_arrays`."""
        return [*Features.fields(measurements, levels), *support_fields(actions), *value_fields(actions)]

    @classmethod
    def undecided(cls, measurements: int, levels: int, actions: int) -> Self:
        """Return the function that leaves every decision to practice."""
        arrays = {
            name: np.zeros(shape, kind) for name, kind, shape in cls.fields(measurements, levels, actions)
        }
        return cls.from_arrays(arrays | {"scales": arrays["scales"] + 1, "floors": arrays["floors"] + NEVER})

    def to_arrays(self) -> Arrays:
        """Return the arrays that travel and are stored."""
        return self.features.to_arrays() | {
            field.name: getattr(self, field.name) for field in fields(self)[1:]
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Undo `to_arrays`."""
        return cls(Features.from_arrays(arrays), *(arrays[field.name] for field in fields(cls)[1:]))

    def decide(self, states: States, model: int = WHOLE, mask: Flags | None = None) -> Actions:
        """Return each state's best action of those that `mask` allows, or `LEFT_TO_PRACTICE`."""
        actions = np.empty(len(states.measurements), np.int64)
        for start in range(0, len(actions), BLOCK):
            rows = slice(start, start + BLOCK)
            values, support = self._values(states.take(rows), model)
            if mask is not None:
                values[~mask] = -np.inf
            outside = self.features.inputs.are_outside(states.take(rows), self.features.relevant)
            decided = support.explored & ~outside & (values.max(axis=0) > -np.inf)
            actions[rows] = np.where(decided, values.argmax(axis=0), LEFT_TO_PRACTICE)
        return actions

    def choose(self, states: States, masks: Flags) -> Actions:
        """Return an action for each state and mask. Where practice would decide, it is its likeliest."""
        values, support = self._values(states, WHOLE)
        values = np.where(masks.T, values, -np.inf)
        likeliest = np.where(masks.T, support.log_chance, -np.inf).argmax(axis=0)
        actions: Actions = np.where(values.max(axis=0) > -np.inf, values.argmax(axis=0), likeliest)
        return actions

    def _values(self, states: States, model: int) -> tuple[Floats, Support]:
        features = self.features(states)
        support = Support.at(features, self.roots[model], self.habits[model], self.floors[model])
        return support.cautious(self.weights[model] @ features.T, self.penalties[model]), support

    def renumbered(
        self, measurements: list[int], levels: NDArray[np.int32], actions: NDArray[np.int32]
    ) -> Self:
        """Return it for other logs, given its own numbers for their columns, levels and actions, or -1."""

        def of_actions(array: Floats, missing: float) -> Floats:
            picked = array[:, actions]
            picked[:, actions < 0] = missing
            return picked

        habits = of_actions(self.habits, 0)
        habits[:, actions < 0, 0] = _UNHEARD_OF
        return replace(
            self,
            features=self.features.renumbered(measurements, levels),
            roots=of_actions(self.roots, 0),
            habits=habits,
            floors=of_actions(self.floors, NEVER),
            weights=of_actions(self.weights, 0),
        )
