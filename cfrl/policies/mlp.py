"""A multilayer perceptron in NumPy, for a stack of parameter vectors at once: one for each agent."""

import itertools
from collections.abc import Sequence

import numpy as np

from cfrl.arrays import Floats

Layers = list[tuple[Floats, Floats]]  # weights (agents, inputs, outputs) and biases (agents, 1, outputs)


class MLP:
    """Linear layers with tanh between them. `widths` counts the inputs, the hidden units and the outputs.

    Its `size` parameters are each layer's weights, input by input, and then that layer's biases.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        self._shapes = list(itertools.pairwise(widths))
        self.size = sum((inputs + 1) * outputs for inputs, outputs in self._shapes)

    def initial(self, rng: np.random.Generator, output_gain: float) -> Floats:
        """Return parameters with no biases, and normal weights that keep the variance from layer to layer."""
        params = np.zeros((1, self.size), np.float32)
        layers = self.layers(params)
        for weights, _ in layers:
            weights[:] = rng.standard_normal(weights.shape) / np.sqrt(weights.shape[1])
        output_weights, _ = layers[-1]
        output_weights *= output_gain
        return params.ravel()

    def layers(self, params: Floats) -> Layers:
        """Return views of `params`, (agents, size), as each layer's weights and biases."""
        layers, start = [], 0
        for inputs, outputs in self._shapes:
            middle, end = start + inputs * outputs, start + (inputs + 1) * outputs
            weights = params[:, start:middle].reshape(len(params), inputs, outputs)
            layers.append((weights, params[:, None, middle:end]))
            start = end
        return layers


def forward(layers: Layers, inputs: Floats) -> list[Floats]:
    """Return the inputs, (agents, batch, numbers), and then every layer's outputs.

    One row of parameters serves any number of agents. Each agent's batch is multiplied on its own, so its
    outputs do not depend on who shares the pass.
    """
    activations = [inputs]
    for depth, (weights, biases) in enumerate(layers, 1):
        outputs = activations[-1] @ weights
        outputs += biases
        if depth < len(layers):
            np.tanh(outputs, out=outputs)
        activations.append(outputs)
    return activations


def backward(layers: Layers, activations: list[Floats], output_gradient: Floats, gradients: Layers) -> None:
    """Write the gradient of every weight and bias into `gradients`, given that of the outputs.

    `activations` come from `forward`. The hidden ones are overwritten.
    """
    gradient = output_gradient
    ones = np.ones((1, gradient.shape[1]), gradient.dtype)  # a product sums faster than `sum` does
    for depth in reversed(range(len(layers))):
        inputs = activations[depth]
        weight_gradient, bias_gradient = gradients[depth]
        np.matmul(inputs.mT, gradient, out=weight_gradient)
        np.matmul(ones, gradient, out=bias_gradient)
        if depth == 0:
            break
        weights, _ = layers[depth]
        if gradient.shape[2] == 1:  # matmul is slow at outer products
            gradient = gradient * weights.mT
        else:
            gradient = gradient @ np.ascontiguousarray(weights.mT)
        # tanh′ = 1 − tanh²
        np.square(inputs, out=inputs)
        gradient *= np.subtract(1, inputs, out=inputs)
