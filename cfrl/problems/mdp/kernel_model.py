"""An MDP in the kernels' layout, built once and kept for as long as the MDP lives."""

import math

import numpy as np

from cfrl.problems import FiniteMDP
from cfrl.weak import made_once
from cython_ext.model import Model


@made_once
def kernel_model(mdp: FiniteMDP) -> Model:
    """Return the model that the kernels draw from."""
    return Model(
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
