"""PPO's two networks, as one flat vector of parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cfrl.policies.base import Flags, Floats
from cfrl.policies.distributions import Categorical, Gaussian
from cfrl.policies.mlp import MLP, Layers, forward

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
    """The layout of the vector: the actor, its log standard deviations if it has any, and the critic."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, continuous: bool) -> None:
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
