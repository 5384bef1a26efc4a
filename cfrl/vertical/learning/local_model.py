"""What one party learns."""

from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray
from torch import Tensor, nn

from cfrl.arguments import check_integer
from cfrl.arrays import Flags, Floats
from cfrl.io.archive import Arrays
from cfrl.policies.base import Actions, Policy, greedy
from cfrl.policies.networks import check_network
from cfrl.vertical.learning.networks import Perceptron, load_weights, weights_of
from cfrl.vertical.settings import Settings
from cfrl.vertical.worlds.role import Role


class LocalModel(nn.Module, Policy):
    """A party's encoder and, if it acts, its Q-head and its fallback head.

    As a `Policy` it acts by the fallback head, since the Q-head needs all the other members.
    """

    def __init__(self, role: Role, settings: Settings, encoder: nn.Module | None) -> None:
        super().__init__()
        self.role, self.custom, hidden = role, encoder is not None, settings.hidden
        self.register_buffer("scale", role.scale)
        if encoder is not None:
            check_network(f"the encoder of {role.name!r}", encoder, role.scale.shape, settings.width)
        self.encoder = Perceptron(role.size, hidden, settings.width) if encoder is None else encoder
        if role.acts:  # A head gives a value, and an advantage for each action.
            self.head = Perceptron(settings.outputs + role.size, hidden, 1 + role.actions)
            self.fallback = Perceptron(role.size, hidden, 1 + role.actions)
        self.eval()

    def encode(self, observations: Tensor) -> Tensor:
        """Return the encoder's output. Its tanh, which a fixed-point sum can hold, is the mid-product."""
        encoded: Tensor = self.encoder(observations if self.custom else self.role.flat(observations))
        return encoded

    def q(self, features: Tensor, observations: Tensor) -> Tensor:
        """Return the Q-head's output, given the federated model's output."""
        return self.head.forward(torch.cat([features, self.role.flat(observations)], 1))

    @property
    def params(self) -> Floats:  # type: ignore[override]
        return nn.utils.parameters_to_vector(self.parameters()).detach().numpy()

    @property
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        return Box(-np.inf, np.inf, tuple(self.role.scale.shape)), Discrete(self.role.actions)

    def choose(self, observations: NDArray[Any], masks: Flags) -> Actions:
        if not self.role.acts:
            return np.zeros(len(observations), np.int64)
        with torch.no_grad():
            head = self.fallback.forward(self.role.flat(torch.from_numpy(observations)))
        return greedy(head.numpy()[:, 1:], masks)

    def act(self, observation: Any, action_mask: Any = None) -> int:
        return int(self.choose(*self.role.batch_of_one(observation, action_mask))[0]) + self.role.first_action

    def stored(self) -> tuple[Any, Arrays]:
        role = self.role
        entry = {"name": role.name, "actions": [role.actions, role.first_action], "myopic": role.myopic}
        return entry | {"own_encoder": self.custom, "first_state": role.first_state}, weights_of(self)

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays, encoder: nn.Module | None = None) -> Self:
        """`entry` also has the settings. A party that had its own `encoder` needs one of the same build."""
        if entry["own_encoder"] and encoder is None:
            raise ValueError(f"{entry['name']!r} had its own encoder: pass one of the same build")
        if encoder is not None and not entry["own_encoder"]:
            raise ValueError(f"{entry['name']!r} had the default encoder")
        seen: Space[Any] = Box(-1, 1, arrays["scale"].shape)
        if entry["first_state"] is not None:
            seen = Discrete(arrays["scale"].size, start=entry["first_state"])
        count, first = entry["actions"]
        done = Discrete(check_integer("actions", count), start=first)
        self = cls(
            Role.of(entry["name"], seen, done, entry["myopic"]), Settings(**entry["settings"]), encoder
        )
        load_weights(self, arrays)
        return self
