"""The default networks, and the optimiser and target copy that go with a network."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from cfrl.arguments import check_integer
from cfrl.machine import check_memory
from cfrl.vertical.settings import Settings
from cfrl.vertical.worlds.role import Role

Network = TypeVar("Network", bound=nn.Module)


def stream(seed: int | None) -> np.random.Generator:
    """Return the random stream of a user's `seed`."""
    return np.random.default_rng(None if seed is None else check_integer("seed", seed, 0))


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed PyTorch's global stream from `rng` for a while, and then put it back as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield


def check_network(what: str, network: object, shape: Sequence[int], outputs: int) -> None:
    """Check that a user's `network` maps a batch of inputs of `shape` to `outputs` numbers each."""
    if not isinstance(network, nn.Module):
        raise TypeError(f"{what} must be a torch.nn.Module, got {type(network).__name__}")
    wanted = f"{what} must map float32 inputs of shape {(2, *shape)} to shape {(2, outputs)}"
    try:
        with torch.no_grad():
            result = network.eval()(torch.zeros(2, *shape))
    except RuntimeError as error:
        raise ValueError(f"{wanted}, but failed: {error}") from error
    found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
    if found != (2, outputs):
        raise ValueError(f"{wanted}, got {found}")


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
