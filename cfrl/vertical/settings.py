"""What the parties and the coordinator must agree on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cfrl.arguments import check_choice
from cfrl.settings import Count, Number, check_fields, declared, setting

MOST_ROWS = 65_536  # of a batch
_SIZE, _RATE, _SHARE = Count(1, 4096), Number(0, 1, "(]"), Number(0, 1, "[]")
_WEIGHT, _DEVIATION = Number(0, ends="[)"), Number(0, 10, "[]")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of a federation. They are also keywords of `train`; docs/vertical.md lists them."""

    updates: int = setting(Count(), 4000, "N", "gradient steps in all")
    copies: int = setting(_SIZE, 128, "N", "copies of the environment; two updates follow each step")
    twins: int = setting(_SIZE, 4, "N", "copies that play the same episode, and are replayed together")
    batch_size: int = setting(Count(1, MOST_ROWS), 512, "N", "steps in one update")
    replay_size: int = setting(Count(1, 10**8), 150_000, "N", "steps in a party's replay buffer")
    evaluate_every: int = setting(Count(0), 50, "N", "updates between evaluations; 0 keeps the last weights")
    learning_rate: float = setting(_RATE, 0.012, "RATE", "Adam's first step size, which falls linearly")
    gamma: float = setting(_SHARE, 0.99, "GAMMA", "the discount for one step")
    target_rate: float = setting(_RATE, 0.15, "RATE", "how far the target networks move after an update")
    exploration: float = setting(_SHARE, 0.15, "EPSILON", "where the exploration ends, which starts at 1")
    exploration_span: float = setting(_RATE, 0.75, "SHARE", "the share of the updates over which it falls")
    temperature: float = setting(_WEIGHT, 0.3, "T", "of the softmax, times the exploration; 0 is ε-greedy")
    reward_scale: float | None = setting(Number(0), None, "X", "multiplies the rewards", usual="measured")
    width: int = setting(_SIZE, 1, "N", "numbers in a mid-product")
    outputs: int = setting(_SIZE, 1, "N", "numbers in the output of the federated model")
    hidden: int = setting(_SIZE, 64, "N", "units in a hidden layer of the default networks")
    penalty: float = setting(_WEIGHT, 0.02, "WEIGHT", "of the mid-products' root mean squares in the loss")
    noise: float = setting(_DEVIATION, 0.004, "SIGMA", "the deviation of the noise on a mid-product")
    error_noise: float = setting(_DEVIATION, 0.5, "SIGMA", "the same on a party's term of the TD error")
    bits: int = setting(Count(), 16, "N", "32, 16 or 8, for each number of a mid-product")

    def __post_init__(self) -> None:
        check_fields(self)
        for name in ("batch_size", "replay_size", "copies"):
            self._check_twins(name, getattr(self, name))
        if self.bits not in (8, 16, 32):
            raise ValueError(f"bits must be 8, 16 or 32, got {self.bits}")

    def epsilon(self, update: int) -> float:
        """Return the exploration after `update` updates."""
        fallen = (1 - self.exploration) * update / (self.exploration_span * self.updates)
        return max(self.exploration, 1 - fallen)

    def _evaluates_after(self, update: int) -> bool:
        """Return whether an evaluation follows. A training that is too short for two has none."""
        if not 0 < self.evaluate_every < self.updates:
            return False
        return update % self.evaluate_every == 0 or update == self.updates

    def _check_twins(self, name: str, count: int) -> None:
        """Refuse a `count` of rows or copies that would part some twins."""
        if count % self.twins:
            raise ValueError(f"{name} must be a multiple of twins={self.twins}, got {count}")


def make_settings(keywords: Mapping[str, Any]) -> Settings:
    """Return the settings with a user's keywords. One that is None keeps its default."""
    for name in keywords:
        check_choice("a setting", name, declared(Settings))
    return Settings(**{name: value for name, value in keywords.items() if value is not None})


def check_settings(settings: object) -> Settings:
    """Return `settings`, if that is what they are."""
    if not isinstance(settings, Settings):
        raise TypeError(f"settings must be a cfrl.vertical.Settings, got {type(settings).__name__}")
    return settings
