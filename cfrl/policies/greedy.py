"""The greedy policies of linear and neural Q-functions: numbers, and no code but the user's own."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray

from cfrl.arguments import check_choice, check_integer, check_number
from cfrl.arrays import Flags, Floats
from cfrl.errors import require_extra
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Actions, Chooser
from cfrl.policies.features import BUILT_IN, make_features
from cfrl.policies.q_function import QFunction, check_bounds
from cfrl.policies.scales import Range
from cfrl.policies.vector_spaces import MAX_ACTIONS, MAX_INPUTS, rebuild_vector_spaces
from cfrl.policies.vectors import VectorPolicy
from cfrl.spaces import describe_own


@dataclass(frozen=True, eq=False)
class GreedyPolicy(VectorPolicy):
    """The weights of a `family` of Q-functions: a built-in one's name, or `keyword` for the user's `code`."""

    keyword: ClassVar[str]  # of `cfrl.run`, which names the family
    built_in: ClassVar[tuple[str, ...]]

    params: Floats
    family: str
    range: Range
    actions: int
    seed: int
    code: Any = None

    @staticmethod
    @abstractmethod
    def q_function(family: Any, inputs: int, actions: int, seed: int, device: str = "cpu") -> QFunction:
        """Return the Q-functions that a name, or a user's function, stands for."""

    @property
    def inputs(self) -> int:
        """The numbers in a flat observation."""
        return int(self.range.bounds.shape[1])

    @property
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        return Box(-np.inf, np.inf, (self.inputs,)), Discrete(self.actions)

    def choose(self, observations: NDArray[Any], masks: Flags) -> Actions:
        return self._chooser(observations, masks)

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
        function = self.q_function(family, self.inputs, self.actions, self.seed)
        if function.size != self.params.size:
            raise ValueError(
                f"{self.family} has {function.size:,} parameters, but the result has {self.params.size:,}"
            )
        function.range = self.range
        return function

    @cached_property
    def _chooser(self) -> Chooser:
        return self._function().greedy(self.params)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chooser"}

    def stored(self) -> tuple[Any, Arrays]:
        entry: dict[str, Any] = {"family": self.family, "actions": self.actions, "seed": self.seed}
        entry["reward_unit"] = self.reward_unit
        arrays = {"q": self.params, "bounds": self.range.bounds, "usual": self.range.usual}
        return entry | describe_own(self.own_spaces), arrays

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        inputs = check_integer("the columns of bounds", arrays["bounds"].size // 2, 1, MAX_INPUTS)
        actions = check_integer("actions", entry["actions"], 1, MAX_ACTIONS)
        bounds = check_bounds(arrays["bounds"], inputs)
        return cls(
            params=saved_array(arrays, "q", np.zeros(arrays["q"].size, np.float32)),
            family=check_choice("family", entry["family"], (*cls.built_in, cls.keyword)),
            range=Range(bounds, saved_array(arrays, "usual", bounds)),
            actions=actions,
            seed=check_integer("seed", entry["seed"], 0),
            own_spaces=rebuild_vector_spaces(entry, inputs, actions, continuous=False),
            reward_unit=check_number("reward_unit", entry["reward_unit"], 0),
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
            features = make_features(policy.family, policy.inputs, policy.actions)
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
