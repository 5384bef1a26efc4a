"""The distributions from which a stochastic policy draws its actions, with the derivatives that PPO needs.

Arrays are (agents, batch, outputs), and a log-probability is (agents, batch, 1).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags, Floats
from cfrl.policies.base import Actions

_MASKED_LOGIT = np.float32(-1e9)  # its probability is exactly 0, and unlike −∞ it gives no NaN times 0


class Categorical:
    """The softmax of `logits`, over the actions that `masks` allow."""

    def __init__(self, logits: Floats, masks: Flags) -> None:
        self.logits = np.where(masks, logits, _MASKED_LOGIT)

    @staticmethod
    def noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Return the random numbers that `sample` takes."""
        return rng.gumbel(size=shape).astype(np.float32)

    def sample(self, noise: Floats) -> Actions:
        """Draw by the Gumbel-max trick."""
        actions: Actions = (self.logits + noise).argmax(axis=-1)
        return actions

    def mode(self) -> Actions:
        """Return the likeliest actions."""
        actions: Actions = self.logits.argmax(axis=-1)
        return actions

    def log_prob(self, actions: NDArray[Any]) -> Floats:
        """Return log π(a)."""
        return np.take_along_axis(self._log_probs(), actions[..., None], axis=-1)

    def gradients(
        self, actions: NDArray[Any], log_prob_weight: Floats, entropy_weight: Floats
    ) -> tuple[Floats, None]:
        """Return the gradient of the weighted sum of log π(a) and the entropy H, by the logits.

        ∂ log π(a) / ∂ logit_b = 1[a = b] − π(b), and ∂H / ∂ logit_b = −π(b) (log π(b) + H).
        """
        log_probs = self._log_probs()
        probs = np.exp(log_probs)
        entropy = -np.vecdot(probs, log_probs)[..., None]
        taken = actions[..., None] == np.arange(probs.shape[-1])
        return log_prob_weight * (taken - probs) - entropy_weight * probs * (log_probs + entropy), None

    def _log_probs(self) -> Floats:
        shifted = self.logits - self.logits.max(axis=-1, keepdims=True)
        log_probs: Floats = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
        return log_probs


class Gaussian:
    """Independent normal numbers. `log_std` is (agents, 1, outputs), the same for every observation."""

    def __init__(self, mean: Floats, log_std: Floats) -> None:
        self.mean, self.log_std, self.std = mean, log_std, np.exp(log_std)

    @staticmethod
    def noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Return the random numbers that `sample` takes."""
        return rng.standard_normal(shape, np.float32)

    def sample(self, noise: Floats) -> Floats:
        """Draw actions. They may lie outside the Box, to which the environment's side clips them."""
        return np.asarray(self.mean + self.std * noise, np.float32)

    def mode(self) -> Floats:
        """Return the likeliest actions."""
        return self.mean

    def log_prob(self, actions: NDArray[Any]) -> Floats:
        """Return log π(a), without its constant term."""
        scores = (actions - self.mean) / self.std
        log_prob: Floats = -np.vecdot(scores, scores)[..., None] / 2 - self.log_std.sum(-1, keepdims=True)
        return log_prob

    def gradients(
        self, actions: NDArray[Any], log_prob_weight: Floats, entropy_weight: Floats
    ) -> tuple[Floats, Floats]:
        """Return the gradients of the weighted sum of log π(a) and the entropy H, by `mean` and `log_std`.

        With z = (a − mean) / std: ∂ log π / ∂ mean = z / std, ∂ log π / ∂ log_std = z² − 1, and
        ∂H / ∂ log_std = 1.
        """
        scores = (actions - self.mean) / self.std
        by_log_std = log_prob_weight * (scores * scores - 1) + entropy_weight
        return log_prob_weight * scores / self.std, by_log_std.sum(axis=1, keepdims=True)
