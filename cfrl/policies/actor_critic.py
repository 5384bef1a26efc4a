"""PPO's two networks as one flat vector of parameters, and the policy that they give."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray

from cfrl.arguments import check_flag, check_integer, check_number
from cfrl.arrays import Flags, Floats
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.distributions import Categorical, Gaussian
from cfrl.policies.mlp import MLP, Layers, forward
from cfrl.policies.scales import Standardiser
from cfrl.policies.vector_spaces import MAX_ACTIONS, MAX_INPUTS, rebuild_vector_spaces
from cfrl.policies.vectors import VectorPolicy
from cfrl.spaces import describe_own

MAX_HIDDEN_UNITS = 4096

_FIRST_LOG_STD = -0.5  # on a Box whose sides are −1 and 1
_ACTOR_GAIN = 0.01  # so that a new policy favours no action


@dataclass(frozen=True)
class Networks:
    """Views of a stack of parameter vectors, or of their gradients. `log_std` is None for finite actions."""

    actor: Layers
    log_std: Floats | None
    critic: Layers

    def distribution(self, actor_outputs: Floats, masks: Flags) -> Categorical | Gaussian:
        """Return the distribution of actions that the actor's outputs stand for."""
        if self.log_std is None:
            return Categorical(actor_outputs, masks)
        return Gaussian(actor_outputs, self.log_std)

    def policy(self, inputs: Floats, masks: Flags) -> Categorical | Gaussian:
        """Return π(· | s) for standardised observations, (agents, batch, inputs)."""
        return self.distribution(forward(self.actor, inputs)[-1], masks)

    def value(self, inputs: Floats) -> Floats:
        """Return V(s), (agents, batch)."""
        return forward(self.critic, inputs)[-1][..., 0]


class ActorCritic:
    """The layout of the vector: the actor, its log standard deviations if it has any, and the critic.

    Each network has two hidden layers.
    """

    def __init__(self, inputs: int, hidden_units: int, outputs: int, continuous: bool) -> None:
        self.inputs = inputs
        self.hidden_units = hidden_units
        self.outputs = outputs
        self.continuous = continuous
        hidden = hidden_units, hidden_units
        self._actor, self._critic = MLP([inputs, *hidden, outputs]), MLP([inputs, *hidden, 1])
        self._deviations = outputs if continuous else 0
        self.actor_size = self._actor.size + self._deviations
        self.size = self.actor_size + self._critic.size

    def initial(self, rng: np.random.Generator) -> Floats:
        """Return the parameters before any learning."""
        log_std = np.full(self._deviations, _FIRST_LOG_STD, np.float32)
        return np.concatenate([self._actor.initial(rng, _ACTOR_GAIN), log_std, self._critic.initial(rng, 1)])

    def networks(self, params: Floats) -> Networks:
        """Return views of `params`, (agents, size)."""
        log_std = params[:, None, self._actor.size : self.actor_size]
        return Networks(
            actor=self._actor.layers(params[:, : self._actor.size]),
            log_std=log_std if self._deviations else None,
            critic=self._critic.layers(params[:, self.actor_size :]),
        )


@dataclass(frozen=True, eq=False)
class ActorPolicy(VectorPolicy):
    """The actor's likeliest action, for an observation that is standardised first."""

    kind = "actor"
    params: Floats
    layout: ActorCritic
    standardiser: Standardiser

    @property
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        layout = self.layout
        actions: Space[Any] = Box(-1, 1, (layout.outputs,)) if layout.continuous else Discrete(layout.outputs)
        return Box(-np.inf, np.inf, (layout.inputs,)), actions

    def choose(self, observations: NDArray[Any], masks: Flags) -> NDArray[Any]:
        return self._networks.policy(self.standardiser(observations), masks).mode()

    @cached_property
    def _networks(self) -> Networks:
        return self.layout.networks(self.params[None])

    def stored(self) -> tuple[Any, Arrays]:
        entry = {name: getattr(self.layout, name) for name in ("hidden_units", "outputs", "continuous")}
        entry["reward_unit"] = self.reward_unit
        arrays = {"q": self.params, "mean": self.standardiser.mean, "std": self.standardiser.std}
        return entry | describe_own(self.own_spaces), arrays

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        layout = ActorCritic(
            check_integer("the length of mean", arrays["mean"].size, 1, MAX_INPUTS),
            check_integer("hidden_units", entry["hidden_units"], 1, MAX_HIDDEN_UNITS),
            check_integer("outputs", entry["outputs"], 1, MAX_ACTIONS),
            check_flag("continuous", entry["continuous"]),
        )
        mean, std = (
            saved_array(arrays, name, np.empty(layout.inputs, np.float32)) for name in ("mean", "std")
        )
        if std.min() <= 0:
            raise ValueError("std must be positive")
        return cls(
            saved_array(arrays, "q", np.empty(layout.size, np.float32)),
            layout,
            Standardiser(mean, std),
            own_spaces=rebuild_vector_spaces(entry, layout.inputs, layout.outputs, layout.continuous),
            reward_unit=check_number("reward_unit", entry["reward_unit"], 0),
        )
