"""A learnt Q-function of observations, as a result holds it: numbers, and no code but the user's own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cfrl.arguments import as_numbers
from cfrl.compressors.base import Vector
from cfrl.errors import require_extra
from cfrl.policies.base import Actions, Chooser, Flags, Floats
from cfrl.policies.features import BUILT_IN, make_features
from cfrl.policies.q_function import QFunction

OWN = ("features", "network")  # the families that a user's function defines, by its keyword
FAMILIES = (*BUILT_IN, "perceptron", *OWN)


def make_function(family: str, own: Any, shape: tuple[int, int], seed: int, device: str = "cpu") -> QFunction:
    """Return a family of Q-functions for a problem's (inputs, actions)."""
    if family not in ("perceptron", "network"):
        return make_features(own if family in OWN else family, *shape)
    require_extra("deep", "torch")
    from cfrl.policies.networks import Network, perceptron

    return Network(own if family in OWN else perceptron, *shape, device, seed)


def check_mask(action_mask: object, actions: int) -> Flags:
    """Return which actions a user allows: by default, all."""
    mask = np.ones(actions) if action_mask is None else as_numbers("action_mask", action_mask)
    if mask.shape != (actions,) or not mask.any():
        raise ValueError(f"action_mask must be {actions} flags, not all 0, got {action_mask!r:.80}")
    return mask.astype(np.bool_)


@dataclass(frozen=True, eq=False)
class Approximation:
    """The parameters `q` of one of the `FAMILIES`. `own` is the user's function, which no file holds."""

    family: str
    q: Vector
    bounds: Floats
    actions: int
    seed: int
    own: Any = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers in an observation, and the actions."""
        return self.bounds.shape[1], self.actions

    def choose(self, observations: Floats, masks: Flags) -> Actions:
        """Return the greedy actions for flat observations."""
        return self._greedy(observations, masks)

    def act(self, observation: object, action_mask: object = None) -> int:
        """Return the greedy action for one observation of a user's."""
        with np.errstate(over="ignore"):
            seen = as_numbers("observation", observation).astype(np.float32).reshape(1, -1)
        if seen.size != self.shape[0] or not np.isfinite(seen).all():
            raise ValueError(f"observation must be {self.shape[0]} finite numbers, got {observation!r:.80}")
        return int(self.choose(seen, check_mask(action_mask, self.actions)[None])[0])

    def given(self, own: Any) -> Self:
        """Return this with the user's function, which is checked at once."""
        complete = replace(self, own=own)
        complete._greedy  # noqa: B018
        return complete

    @cached_property
    def _greedy(self) -> Chooser:
        if self.family in OWN and self.own is None:
            raise ValueError(
                f"this result was learnt with your own {self.family} function, and a file holds no code; "
                f"give it again, as cfrl.load(path, {self.family}=...)"
            )
        function = make_function(self.family, self.own, self.shape, self.seed)
        if function.size != self.q.size:
            raise ValueError(
                f"{self.family} has {function.size:,} parameters, but the result has {self.q.size:,}"
            )
        function.bounds = self.bounds
        return function.greedy(self.q)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_greedy"}
