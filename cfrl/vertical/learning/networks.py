"""The default networks, and the optimiser, target copy and best weights that go with a network."""

import copy
import math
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

Network = TypeVar("Network", bound=nn.Module)
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0, "fused": True}
# The parties' `Replay.reward_size`s add up to this, once the rewards are scaled.
SCALED_SIZE = 1.5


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


def weights_of(network: nn.Module) -> Arrays:
    """Return a network's weights and buffers by name."""
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, arrays: Arrays) -> None:
    """Undo `weights_of`, with checks."""
    wanted = {name: array.shape for name, array in weights_of(network).items()}
    found = {name: array.shape for name, array in arrays.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise ValueError(
                f"{name} has shape {found.get(name)} in the file and {wanted.get(name)} in the model"
            )
        if np.isnan(arrays[name]).any():
            raise ValueError(f"{name} holds NaN")
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


class Trainer(Generic[Network]):
    """A network with its own Adam optimiser, a target copy that follows it slowly, and its best weights.

    `reward_scale` is None until it has been measured.
    """

    def __init__(self, network: Network, settings: Settings) -> None:
        self.online = network
        self.target = copy.deepcopy(network).eval().requires_grad_(False)
        self.updates, self.reward_scale = 0, settings.reward_scale
        self.settings = settings
        self._weights: list[Tensor] = list(network.parameters())
        self._target_weights: list[Tensor] = list(self.target.parameters())
        self._buffers = list(zip(self.target.buffers(), network.buffers(), strict=True))
        self._moments: dict[int, dict[str, Tensor]] = {}  # Adam's, by the number of the weight
        self._best: dict[str, Tensor] = {}
        self._best_score = -math.inf

    def scale_rewards(self, size: float) -> None:
        """Fix `reward_scale`, given the sum of the parties' sizes. While that is 0, it stays open."""
        if size > 0:
            self.reward_scale = SCALED_SIZE / size

    def keep_if_best(self, score: float) -> None:
        """Remember the weights, unless earlier ones had a higher score."""
        if score >= self._best_score:
            self._best, self._best_score = copy.deepcopy(self.online.state_dict()), score

    def return_to_best(self) -> None:
        """Take the weights that had the highest score, if any were scored."""
        if self._best:
            self.online.load_state_dict(self._best)

    def clear(self) -> None:
        """Forget the gradients."""
        for weight in self._weights:
            weight.grad = None

    def step(self) -> None:
        """Follow the gradients."""
        settings = self.settings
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
        """Return the networks, the optimiser's moments and the counters. A `reward_scale` of 0 is open."""
        parts = {"online": self.online.state_dict(), "target": self.target.state_dict(), "best": self._best}
        parts |= {f"adam{number}": moments for number, moments in self._moments.items()}
        arrays = {f"{part}/{name}": x.numpy() for part, named in parts.items() for name, x in named.items()}
        numbers = {"updates": self.updates, "reward_scale": self.reward_scale or 0, "score": self._best_score}
        return arrays | {name: np.array(number) for name, number in numbers.items()}

    def restore(self, arrays: Arrays) -> None:
        """Undo `state`."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, array in arrays.items():
            part, _, name = key.partition("/")
            if name:
                parts[part][name] = torch.tensor(array)
        self.online.load_state_dict(parts.pop("online", {}))
        self.target.load_state_dict(parts.pop("target", {}))
        self._best, self._best_score = parts.pop("best", {}), float(arrays["score"])
        for part, named in parts.items():
            for name, moment in self._moments_of(int(part.removeprefix("adam"))).items():
                moment.copy_(named[name].view_as(moment))
        self.updates = int(arrays["updates"])
        self.reward_scale = self.settings.reward_scale or float(arrays["reward_scale"]) or None

    def _adam(self, rate: float) -> None:
        # The functional form, as the overhead of `torch.optim.Adam` is a sixth of an update's time.
        due = {n: weight for n, weight in enumerate(self._weights) if weight.grad is not None}
        if due:
            steps, means, squares = map(list, zip(*(self._moments_of(n).values() for n in due), strict=True))
            gradients: list[Any] = [weight.grad for weight in due.values()]
            weights = list(due.values())
            adam(
                weights, gradients, means, squares, [], steps, lr=rate, amsgrad=False, maximize=False, **_ADAM
            )

    def _moments_of(self, number: int) -> dict[str, Tensor]:
        if number not in self._moments:
            zeros = {name: torch.zeros_like(self._weights[number]) for name in ("exp_avg", "exp_avg_sq")}
            self._moments[number] = {"step": torch.zeros((), dtype=torch.float32), **zeros}
        return self._moments[number]
