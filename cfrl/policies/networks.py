"""Q-functions that are neural networks, and the checks and seeding that any user's module needs."""

import copy
import inspect
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfrl.compressors.base import Vector
from cfrl.policies.base import Floats
from cfrl.policies.q_function import QFunction, Values

_HIDDEN = 64


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed PyTorch's global stream from `rng` for a while, and then put it back as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Give PyTorch so many threads for a while."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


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


def check_device(device: object) -> str:
    """Return the name of a device that PyTorch can compute on here."""
    if not isinstance(device, str | torch.device):
        raise TypeError(f"device must be a name such as 'cpu' or 'cuda:0', got {reprlib.repr(device)}")
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f"device={str(device)!r} cannot be used: {str(error).splitlines()[0]}") from None
    return str(device)


def perceptron(inputs: int, actions: int) -> nn.Module:
    """Return two hidden layers, each normalised, which is what keeps PQN stable without a target network."""
    last = nn.Linear(_HIDDEN, actions)
    with torch.no_grad():
        last.weight *= 0.1
        last.bias.zero_()
    return nn.Sequential(
        *(nn.Linear(inputs, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.ReLU()),
        *(nn.Linear(_HIDDEN, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.ReLU()),
        last,
    )


class Network(QFunction):
    """A module whose trainable parameters are the vector. It sees the range mapped to [−1, 1].

    The module stays in evaluation mode. Its buffers and frozen parameters keep their first values, which
    follow from `seed`, and so are the same for everybody.
    """

    def __init__(self, make: Any, inputs: int, actions: int, device: str, seed: int) -> None:
        with seeded(np.random.default_rng(seed)):
            module = copy.deepcopy(_call(make, inputs, actions))
            check_network("what network returns", module, (inputs,), actions)
        self.device, self._module = device, module.to(device)
        self._parameters = {name: one for name, one in module.named_parameters() if one.requires_grad}
        if not self._parameters:
            raise ValueError("what network returns has no parameters to learn")
        self._sizes = [one.numel() for one in self._parameters.values()]
        self._first = nn.utils.parameters_to_vector(self._parameters.values()).detach().cpu().numpy()
        super().__init__(inputs, sum(self._sizes))
        try:
            self.each(
                torch.tensor(self._first[None], device=device), torch.zeros(1, 2, inputs, device=device)
            )
        except RuntimeError as error:
            why = str(error).splitlines()[0]
            raise ValueError(f"what network returns must work under torch.vmap, but failed: {why}") from error

    def start(self) -> Vector:
        return self._first.copy()

    def inputs(self, observations: Floats) -> Tensor:
        """Return what the module is given for these observations."""
        return torch.from_numpy(2 * self.to_unit(observations) - 1).to(self.device)

    def bind(self, q: Vector) -> Values:
        """The function is good until the next call."""
        with torch.no_grad():
            parts = torch.split(torch.tensor(q, device=self.device), self._sizes)
            for parameter, part in zip(self._parameters.values(), parts, strict=True):
                parameter.copy_(part.view_as(parameter))

        def values(observations: Floats) -> Floats:
            with torch.no_grad():
                found: Floats = self._module(self.inputs(observations)).cpu().numpy()
            return found

        return values

    def each(self, vectors: Tensor, inputs: Tensor) -> Tensor:
        """Return, in one pass, each agent's values for its own inputs under its own parameters."""
        parts = zip(self._parameters.items(), torch.split(vectors, self._sizes, dim=1), strict=True)
        named = {name: part.view(len(vectors), *like.shape) for (name, like), part in parts}
        found: Tensor = torch.vmap(lambda own, rows: torch.func.functional_call(self._module, own, rows))(
            named, inputs
        )
        return found


def _call(make: Any, inputs: int, actions: int) -> Any:
    """A function for one environment need not take the two numbers."""
    for arguments in () if isinstance(make, nn.Module) else ((inputs, actions), ()):
        try:
            inspect.signature(make).bind(*arguments)
        except TypeError:
            continue
        return make(*arguments)
    raise TypeError(
        "network must be a function that makes a torch.nn.Module from the numbers of inputs and of actions, "
        f"such as lambda inputs, actions: nn.Linear(inputs, actions); got {reprlib.repr(make)}"
    )
