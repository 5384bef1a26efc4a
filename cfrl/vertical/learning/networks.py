"""The default networks, and the optimiser and target copy that go with a network."""

import copy
from collections import defaultdict
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from cfrl.arguments import check_integer
from cfrl.io.archive import Arrays
from cfrl.machine import check_memory
from cfrl.vertical.settings import Settings
from cfrl.vertical.worlds.role import Role

Network = TypeVar("Network", bound=nn.Module)


def stream(seed: int | None) -> np.random.Generator:
    """Return the random stream of a user's `seed`."""
    return np.random.default_rng(None if seed is None else check_integer("seed", seed, 0))


class Perceptron(nn.Module):
    """One hidden layer of rectified units."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        check_memory({"a network; lower hidden": 16 * hidden * (inputs + outputs)})
        self.inner, self.outer = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        # At these sizes, calling the layers as modules would cost as much as their arithmetic.
        inner, outer = self.inner, self.outer
        return nn.functional.linear(
            nn.functional.linear(x, inner.weight, inner.bias).relu_(), outer.weight, outer.bias
        )


def q_head(role: Role, settings: Settings) -> Perceptron:
    """Return a map from shared features and a party's own observation to a value and advantages."""
    return Perceptron(settings.outputs + role.size, settings.hidden, 1 + role.actions)


def federated_model(settings: Settings) -> nn.Module:
    """Return the default map from the sum of the mid-products to the features that go back."""
    return Perceptron(settings.width, settings.hidden, settings.outputs)


class Trainer(Generic[Network]):
    """A network with its own Adam optimiser, and a target copy that follows it slowly."""

    def __init__(self, network: Network, settings: Settings) -> None:
        self.online = network
        self.target = copy.deepcopy(network).eval().requires_grad_(False)
        self.updates = 0
        self._settings = settings
        self._weights: list[Tensor] = list(network.parameters())
        self._target_weights: list[Tensor] = list(self.target.parameters())
        self._buffers = list(zip(self.target.buffers(), network.buffers(), strict=True))

    @cached_property
    def optimiser(self) -> torch.optim.Optimizer:
        """Made when first used: it takes a second to import, and acting does not need it."""
        return torch.optim.Adam(self._weights, fused=True)

    def clear(self) -> None:
        """Forget the gradients."""
        for weight in self._weights:
            weight.grad = None

    def step(self) -> None:
        """Follow the gradients."""
        settings = self._settings
        if self._weights:
            remaining = max(1 - self.updates / settings.updates, 0.01)
            self.optimiser.param_groups[0]["lr"] = settings.learning_rate * remaining
            self.optimiser.step()
            with torch.no_grad():
                torch._foreach_lerp_(self._target_weights, self._weights, settings.target_rate)
        for target, online in self._buffers:
            target.copy_(online)
        self.updates += 1

    def state(self) -> Arrays:
        """Return both networks, the optimiser's moments and the count of updates."""
        parts = {"online": self.online.state_dict(), "target": self.target.state_dict()}
        if self._weights:
            parts |= {f"adam{n}": moments for n, moments in self.optimiser.state_dict()["state"].items()}
        arrays = {f"{part}/{name}": x.numpy() for part, named in parts.items() for name, x in named.items()}
        return arrays | {"updates": np.array(self.updates)}

    def restore(self, arrays: Arrays) -> None:
        """Undo `state`."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, array in arrays.items():
            part, _, name = key.partition("/")
            if name:
                parts[part][name] = torch.tensor(array)
        self.online.load_state_dict(parts.pop("online", {}))
        self.target.load_state_dict(parts.pop("target", {}))
        moments = {int(part.removeprefix("adam")): named for part, named in parts.items()}
        for number, named in moments.items():
            # The fused step would run past the end of a moment that is too short.
            if not named["exp_avg"].shape == named["exp_avg_sq"].shape == self._weights[number].shape:
                raise ValueError("the optimiser's state does not have the weights' shapes")
        if moments:
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.updates = int(arrays["updates"])
