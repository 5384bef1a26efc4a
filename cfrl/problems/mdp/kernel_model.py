"""An MDP in the kernels' layout, built once and kept for as long as the MDP lives."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from cfrl.problems import FiniteMDP
from cython_ext.model import Model

_MODELS: WeakKeyDictionary[FiniteMDP, Model] = WeakKeyDictionary()


def kernel_model(mdp: FiniteMDP) -> Model:
    """Return the model that the kernels draw from."""
    if mdp not in _MODELS:
        _MODELS[mdp] = Model(
            mdp.actions,
            mdp.offsets,
            mdp.probability,
            mdp.next_state,
            mdp.reward,
            mdp.terminated.view(np.uint8),
            mdp.noisy.view(np.uint8),
            mdp.noise_std if mdp.noisy.any() else 0.0,
            math.inf if mdp.noise_clip is None else mdp.noise_clip,
        )
    return _MODELS[mdp]
