"""An environment's spaces as a policy of vectors sees them: flat observations, and actions as numbers."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cfrl.arguments import as_numbers
from cfrl.arrays import Flags, Floats
from cfrl.spaces import UNBOUNDED, Encoding, OwnSpaces, Space, describe, rebuild

MAX_INPUTS = 1024  # numbers in a flat observation
MAX_ACTIONS = 2**16  # where they are numbered
MAX_OUTPUTS = 1024  # numbers in an action of a Box


class VectorSpaces:
    """Translates between an environment's observations and actions and a policy's arrays.

    A policy gives a finite action by its number. It gives an action of a Box as a flat vector, in which −1
    and 1 stand for the Box's sides. Where a side is missing, the number is in the environment's own unit.

    Attributes
    ----------
    inputs : int
        The numbers in a flat observation.
    outputs : int
        How many actions there are or, if they are `continuous`, the numbers in one.
    """

    def __init__(self, observation_space: Space, action_space: Space, name: str = "the environment") -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.observations = Encoding(observation_space, f"the observation from {name}")
        self.actions = Encoding(action_space, f"the action_space of {name}")
        self.inputs = self.observations.size
        if not 1 <= self.inputs <= MAX_INPUTS:
            raise ValueError(
                f"an observation of {name} must hold between 1 and {MAX_INPUTS:,} numbers, got "
                f"{self.inputs:,}; reduce an image or a long vector with gymnasium.wrappers."
                "TransformObservation, or learn it with a cfrl.Learner of your own"
            )
        self.bounds = self.observations.bounds

        count = self.actions.count
        self.continuous = count is None or count > MAX_ACTIONS
        self.outputs = count or self.actions.size
        if self.continuous:
            self._set_up_box(name)

    def _set_up_box(self, name: str) -> None:
        box, count = self.action_space, self.actions.count
        if not isinstance(box, spaces.Box):
            found = f"has {count:,} actions" if count else f"is {str(box)[:200]}"
            raise ValueError(
                f"the action_space of {name} {found}, but it must be one Box, or have at most "
                f"{MAX_ACTIONS:,} actions; map it to one with gymnasium.wrappers.TransformAction, or learn "
                "it with a cfrl.Learner of your own"
            )
        self.outputs = box.low.size
        if not 1 <= self.outputs <= MAX_OUTPUTS:
            raise ValueError(
                f"an action of {name} must hold between 1 and {MAX_OUTPUTS:,} numbers, got {self.outputs:,}"
            )
        self._low, self._high = box.low.astype(np.float64).ravel(), box.high.astype(np.float64).ravel()
        has_low, has_high = np.abs(self._low) < UNBOUNDED, np.abs(self._high) < UNBOUNDED
        # With one side only, −1 or 1 stands for it, so that a new policy starts inside the Box.
        low = np.where(has_low, self._low, np.where(has_high, self._high - 2, -1))
        high = np.where(has_high, self._high, low + 2)
        self._centre, self._radius = (low + high) / 2, (high - low) / 2

    def batch_of_actions(self, chosen: NDArray[Any]) -> Any:
        """Return a policy's actions for some copies as a vector environment takes them, in new arrays."""
        if not self.continuous:
            return self.actions.elements(chosen)
        box: Any = self.action_space
        actions = np.minimum(np.maximum(self._centre + self._radius * chosen, self._low), self._high)
        if box.dtype.kind != "f":
            actions = actions.round()
        return actions.astype(box.dtype).reshape(len(chosen), *box.shape)

    def list_of_actions(self, chosen: NDArray[Any]) -> list[Any]:
        """Return a policy's actions for some copies, each as a single environment takes it."""
        if self.continuous:
            return list(self.batch_of_actions(chosen))
        numbers: list[int] = chosen.tolist()
        return numbers if self.actions.is_plain else [self.actions.element(number) for number in numbers]

    def allowed(self, mask: Any) -> Flags:
        """Return the actions that a mask allows. None allows all, and so does any mask on a Box."""
        if mask is None or self.continuous:
            return np.ones(self.outputs, np.bool_)
        return self.actions.allowed(mask)

    def read(self, observation: Any, action_mask: Any = None) -> tuple[Floats, Flags]:
        """Return a user's observation as a vector, and the actions that are allowed there."""
        if isinstance(self.observation_space, spaces.Box):
            with np.errstate(over="ignore"):
                vector = as_numbers("observation", observation).astype(np.float32).ravel()
            if vector.size != self.inputs or not np.isfinite(vector).all():
                raise ValueError(
                    f"observation must be {self.inputs} finite numbers, got {reprlib.repr(observation)}"
                )
        else:
            vector = self.observations.flatten(observation)
        if action_mask is not None and self.continuous:
            raise ValueError("action_mask must be left out, since the actions are continuous")
        mask = self.observations.mask(observation) if action_mask is None else action_mask
        allowed = self.allowed(mask)
        if not allowed.any():
            raise ValueError(f"action_mask must allow an action, got {reprlib.repr(mask)}")
        return vector, allowed

    @property
    def own_spaces(self) -> OwnSpaces | None:
        """What a policy must know of the spaces; None for a Box of observations and plain actions.

        It leaves out the observations' bounds, in which agents may differ.
        """
        observations = self.observation_space
        if isinstance(observations, spaces.Box):
            if self.actions.is_plain:
                return None
            observations = spaces.Box(-np.inf, np.inf, (self.inputs,))
        return _without_bounds(observations), self.action_space


def rebuild_vector_spaces(
    entries: Mapping[str, Any], inputs: int, outputs: int, continuous: bool
) -> OwnSpaces | None:
    """Undo `describe_own`, for a policy of this form."""
    if "spaces" not in entries:
        return None
    observations, actions = (rebuild(description) for description in entries["spaces"])
    found = VectorSpaces(observations, actions)
    if (found.inputs, found.outputs, found.continuous) != (inputs, outputs, continuous):
        raise ValueError(f"its spaces do not fit its {inputs} inputs and {outputs} outputs")
    return observations, actions


def _without_bounds(space: Space) -> Space:
    if isinstance(space, spaces.Box):
        return spaces.Box(-np.inf, np.inf, space.shape)
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_without_bounds(inner) for inner in space.spaces])
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _without_bounds(inner)) for key, inner in space.spaces.items()])
    return rebuild(describe(space))  # a plain Text, in place of a class of the environment's own
