"""Q-functions that are neural networks, and the checks and seeding that any user's module needs."""

import copy
import inspect
import reprlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfrl.arrays import Floats
from cfrl.compressors.base import Vector
from cfrl.policies.q_function import QFunction, Values

_HIDDEN = 64
_TURN = threading.RLock()


@contextmanager
def seeded(rng: np.random.Generator, brief: bool = True) -> Iterator[None]:
    """Seed PyTorch's global stream from `rng` for a while, and then put it back as it was.

    All threads share that stream, so they take turns at `brief` work, such as making a network.
    """
    with _TURN if brief else nullcontext(), torch.random.fork_rng(devices=[]):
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


@contextmanager
def plain_float32(device: str) -> Iterator[None]:
    """Suspend what the caller may have set: another default dtype, autocast, and inference mode."""
    default_dtype = torch.get_default_dtype()
    with ExitStack() as stack:
        if default_dtype is not torch.float32:
            stack.callback(torch.set_default_dtype, default_dtype)
            torch.set_default_dtype(torch.float32)
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        if torch.is_autocast_enabled(device_type := device.partition(":")[0]):
            stack.enter_context(torch.autocast(device_type, enabled=False))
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
        with plain_float32(device), seeded(np.random.default_rng(seed)):
            module = copy.deepcopy(_call(make, inputs, actions))
            check_network("what network returns", module, (inputs,), actions)
            self.device, self._module = device, module.to(device)
            self._parameters = [one for one in module.parameters() if one.requires_grad]
            if not self._parameters:
                raise ValueError("what network returns has no parameters to learn")
            self._sizes = [one.numel() for one in self._parameters]
            self._place_of = _places(module, self._parameters)
            self._first = nn.utils.parameters_to_vector(self._parameters).detach().cpu().numpy()
            super().__init__(inputs, sum(self._sizes))
            self._check_vmap(inputs)

    def _check_vmap(self, inputs: int) -> None:
        params = torch.tensor(self._first[None], device=self.device)
        try:
            self.each(params, torch.zeros(1, 2, inputs, device=self.device))
        except RuntimeError as error:
            why = str(error).splitlines()[0]
            raise ValueError(f"what network returns must work under torch.vmap, but failed: {why}") from error

    def start(self) -> Vector:
        return self._first.copy()

    def inputs(self, observations: Floats) -> Tensor:
        """Return what the module is given for these observations."""
        return torch.from_numpy(2 * self.range.to_unit(observations) - 1).to(self.device)

    def bind(self, params: Vector) -> Values:
        """The function is good until the next call."""
        with torch.no_grad():
            parts = torch.split(torch.tensor(params, device=self.device), self._sizes)
            for parameter, part in zip(self._parameters, parts, strict=True):
                parameter.copy_(part.view_as(parameter))

        def values(observations: Floats) -> Floats:
            with plain_float32(self.device), torch.no_grad():
                found: Floats = self._module(self.inputs(observations)).cpu().numpy()
            return found

        return values

    def each(self, params: Tensor, inputs: Tensor) -> Tensor:
        """Return, in one pass, each agent's Q-values for its own inputs under its own row of `params`."""
        parts = zip(torch.split(params, self._sizes, dim=1), self._parameters, strict=True)
        stacks = [part.view(len(params), *like.shape) for part, like in parts]

        def of_one_agent(own: list[Tensor], own_inputs: Tensor) -> Any:
            named = {name: own[place] for name, place in self._place_of.items()}
            return torch.func.functional_call(self._module, named, own_inputs, tie_weights=False)

        q_values: Tensor = torch.vmap(of_one_agent)(stacks, inputs)
        return q_values


def _places(module: nn.Module, parameters: Sequence[Tensor]) -> dict[str, int]:
    """Return, by the name of each attribute that holds one of `parameters`, which one it holds.

    A layer that is used twice is named once, since `functional_call` would put its parameters back wrongly.
    A parameter that two layers share is named for both.
    """
    place_of = {id(parameter): place for place, parameter in enumerate(parameters)}
    return {
        name: place_of[id(parameter)]
        for prefix, layer in module.named_modules()
        for name, parameter in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
        if id(parameter) in place_of
    }


def _call(make: Any, inputs: int, actions: int) -> Any:
    """A function for one environment need not take the two numbers."""
    ways = [] if isinstance(make, nn.Module) else [(inputs, actions), ()]  # a module is callable too
    for arguments in ways:
        try:
            inspect.signature(make).bind(*arguments)
        except TypeError:
            continue
        return make(*arguments)
    raise TypeError(
        "network must be a function that makes a torch.nn.Module from the numbers of inputs and of actions, "
        f"such as lambda inputs, actions: nn.Linear(inputs, actions); got {reprlib.repr(make)}"
    )
