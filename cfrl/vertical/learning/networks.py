"""The default networks, and the optimiser and target copy that go with a network."""

import copy
from collections import defaultdict
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from cfrl.arguments import check_integer
from cfrl.io.archive import Arrays
from cfrl.machine import check_memory
from cfrl.vertical.settings import Settings
from cfrl.vertical.worlds.role import Role

Network = TypeVar("Network", bound=nn.Module)
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "weight_decay": 0,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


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
        self._moments: dict[int, dict[str, Tensor]] = {}  # Adam's, by the number of the weight

    def clear(self) -> None:
        """Forget the gradients."""
        for weight in self._weights:
            weight.grad = None

    def step(self) -> None:
        """Follow the gradients."""
        settings = self._settings
        if self._weights:
            remaining = max(1 - self.updates / settings.updates, 0.01)
            with torch.no_grad():
                self._adam(settings.learning_rate * remaining)
                for target, online in zip(self._target_weights, self._weights, strict=True):
                    target.lerp_(online, settings.target_rate)
        for target, online in self._buffers:
            target.copy_(online)
        self.updates += 1

    def state(self) -> Arrays:
        """Return both networks, the optimiser's moments and the count of updates."""
        parts = {"online": self.online.state_dict(), "target": self.target.state_dict()}
        parts |= {f"adam{number}": moments for number, moments in self._moments.items()}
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
        for part, named in parts.items():
            for name, moment in self._moments_of(int(part.removeprefix("adam"))).items():
                moment.copy_(named[name].view_as(moment))
        self.updates = int(arrays["updates"])

    def _adam(self, rate: float) -> None:
        # The functional form, as the overhead of `torch.optim.Adam` is a sixth of an update's time.
        due = {n: weight for n, weight in enumerate(self._weights) if weight.grad is not None}
        if due:
            steps, means, squares = map(list, zip(*(self._moments_of(n).values() for n in due), strict=True))
            gradients: list[Any] = [weight.grad for weight in due.values()]
            adam(list(due.values()), gradients, means, squares, [], steps, lr=rate, **_ADAM)

    def _moments_of(self, number: int) -> dict[str, Tensor]:
        if number not in self._moments:
            zeros = {name: torch.zeros_like(self._weights[number]) for name in ("exp_avg", "exp_avg_sq")}
            self._moments[number] = {"step": torch.zeros((), dtype=torch.float32), **zeros}
        return self._moments[number]
