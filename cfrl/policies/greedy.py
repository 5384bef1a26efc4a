"""The greedy policies of linear and neural Q-functions: numbers, and no code but the user's own."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray

from cfrl.arguments import as_numbers, check_choice, check_integer
from cfrl.errors import require_extra
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Actions, Chooser, Flags, Floats, Policy, check_mask
from cfrl.policies.features import BUILT_IN, make_features
from cfrl.policies.q_function import QFunction, check_bounds

MAX_SIZE = 1024  # numbers in an observation
MAX_ACTIONS = 2**16


@dataclass(frozen=True, eq=False)
class GreedyPolicy(Policy):
    """The weights of a `family` of Q-functions: a built-in one's name, or `keyword` for the user's `code`."""

    keyword: ClassVar[str]  # of `cfrl.run`, which names the family
    built_in: ClassVar[tuple[str, ...]]

    params: Floats
    family: str
    bounds: Floats  # (2, numbers in an observation)
    actions: int
    seed: int
    code: Any = None

    @staticmethod
    @abstractmethod
    def q_function(family: Any, inputs: int, actions: int, seed: int, device: str = "cpu") -> QFunction:
        """Return the Q-functions that a name, or a user's function, stands for."""

    @property
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        return Box(-np.inf, np.inf, self.bounds.shape[1:]), Discrete(self.actions)

    def choose(self, observations: NDArray[Any], masks: Flags) -> Actions:
        return self._chooser(observations, masks)

    def act(self, observation: Any, action_mask: Any = None) -> int:
        size = self.bounds.shape[1]
        with np.errstate(over="ignore"):
            flat = as_numbers("observation", observation).astype(np.float32).reshape(1, -1)
        if flat.size != size or not np.isfinite(flat).all():
            raise ValueError(f"observation must be {size} finite numbers, got {observation!r:.80}")
        return int(self.choose(flat, check_mask(action_mask, self.actions)[None])[0])

    def with_code(self, keyword: str, code: Any) -> Self:
        if keyword != self.family:
            return super().with_code(keyword, code)
        complete = replace(self, code=code)
        complete._function()  # to refuse it now, and not at the first action
        return complete

    def _function(self) -> QFunction:
        if self.family == self.keyword and self.code is None:
            raise ValueError(
                f"this result was learnt with your own {self.keyword} function, and a file holds no code; "
                f"give it again, as cfrl.load(path, {self.keyword}=...)"
            )
        family = self.family if self.code is None else self.code
        function = self.q_function(family, self.bounds.shape[1], self.actions, self.seed)
        if function.size != self.params.size:
            raise ValueError(
                f"{self.family} has {function.size:,} parameters, but the result has {self.params.size:,}"
            )
        function.bounds = self.bounds
        return function

    @cached_property
    def _chooser(self) -> Chooser:
        return self._function().greedy(self.params)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chooser"}

    def stored(self) -> tuple[Any, Arrays]:
        entry = {"family": self.family, "actions": self.actions, "seed": self.seed}
        return entry, {"q": self.params, "bounds": self.bounds}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        inputs = check_integer("the columns of bounds", arrays["bounds"].size // 2, 1, MAX_SIZE)
        return cls(
            saved_array(arrays, "q", np.zeros(arrays["q"].size, np.float32)),
            check_choice("family", entry["family"], (*cls.built_in, cls.keyword)),
            check_bounds(arrays["bounds"], inputs),
            check_integer("actions", entry["actions"], 1, MAX_ACTIONS),
            check_integer("seed", entry["seed"], 0),
        )


class LinearPolicy(GreedyPolicy):
    """Q(s, a) = w_a · φ(s)."""

    kind = "linear"
    keyword = "features"
    built_in = tuple(BUILT_IN)

    @staticmethod
    def q_function(family: Any, inputs: int, actions: int, seed: int, device: str = "cpu") -> QFunction:
        return make_features(family, inputs, actions)

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        policy = super().from_stored(entry, arrays)
        if policy.family in BUILT_IN:
            features = make_features(policy.family, policy.bounds.shape[1], policy.actions)
            if features.size != policy.params.size:
                raise ValueError(f"q does not hold the weights of its {policy.family}")
        return policy


class NetworkPolicy(GreedyPolicy):
    """A Q-network. PyTorch is imported only when it acts."""

    kind = "network"
    keyword = "network"
    built_in = ("perceptron",)

    @staticmethod
    def q_function(family: Any, inputs: int, actions: int, seed: int, device: str = "cpu") -> QFunction:
        require_extra("deep", "torch")
        from cfrl.policies.networks import Network, perceptron

        return Network(perceptron if isinstance(family, str) else family, inputs, actions, device, seed)
