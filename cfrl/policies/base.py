"""What a policy is: it chooses actions for a batch of observations, and has a stored form."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import NDArray

from cfrl.arguments import as_numbers
from cfrl.arrays import Flags, Floats
from cfrl.io.stored import Storable

Actions = NDArray[np.int64]
# From observations (agents, copies, size) and masks (agents, copies, actions) to each copy's action.
Chooser = Callable[[Floats, Flags], NDArray[Any]]


class Policy(Storable):
    """What was learnt. `params` is a table with -inf where infeasible, or a flat vector of weights."""

    params: Floats

    @property
    @abstractmethod
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        """Those of the observations and the actions of `choose`, as a `Spec` has them."""

    @abstractmethod
    def choose(self, observations: NDArray[Any], masks: Flags) -> NDArray[Any]:
        """Return an action that its mask allows for each of a batch of observations, which are trusted."""

    @abstractmethod
    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the action for one observation of a user's, checked. Both are in the user's own terms."""

    def act_on(self, records: Any, action_mask: Any = None, default: Any = None) -> Any:
        """Do `act`. A policy from logs also takes many records, and gives `default` for those it leaves."""
        return self.act(records, action_mask)

    def with_params(self, params: Floats) -> Self:
        """Return the policy with other parameters, and all else the same."""
        return replace(self, params=params)  # type: ignore[type-var]

    def for_members(self) -> Self:
        """Return the policy as a hub sends it to its sites."""
        return self

    def with_code(self, keyword: str, code: Any) -> Self:
        """Return the policy with the user's function that it was learnt with, which no file holds."""
        raise ValueError(f"{keyword} must be left out: the result was not learnt with such a function")


def greedy(values: Floats, masks: Flags) -> Actions:
    """Return the best allowed action, along the last axis."""
    actions: Actions = np.where(masks, values, -np.inf).argmax(axis=-1)
    return actions


def check_mask(action_mask: object, actions: int) -> Flags:
    """Return which actions a user allows: by default, all."""
    mask = np.ones(actions) if action_mask is None else as_numbers("action_mask", action_mask)
    if mask.shape != (actions,) or not mask.any():
        raise ValueError(f"action_mask must be {actions} flags, not all 0, got {action_mask!r:.80}")
    return mask.astype(np.bool_)
