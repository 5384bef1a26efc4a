"""What the parties and the coordinator must agree on."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cfrl.arguments import check_choice, check_integer, check_number

COPIES = 16
MOST_ROWS = 65_536  # of a batch
# Written to a file only where they differ from their defaults, so that earlier releases can read the rest.
_OPTIONAL = ("exploration_span", "temperature", "twins", "penalty", "error_noise")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of a federation. They are also the keywords of `train`.

    Attributes
    ----------
    updates
        Gradient steps in all. The learning rate and the exploration fall over this span.
    batch_size, replay_size
        Transitions in one update, and in a party's replay buffer.
    learning_rate
        Adam's first step size. It falls linearly to a hundredth of that.
    gamma
        The discount for one step of the environment.
    target_rate
        How far the target networks move towards the trained ones after an update.
    exploration, exploration_span
        The chance of a random action. It starts at 1, and is down to this after that share of the updates.
    temperature
        If not 0, a party explores by a softmax of its Q-values, at this temperature times that chance, and
        learns the value of acting so (expected SARSA).
    twins
        Copies of the environment that play the same episode, and are replayed together. What their TD errors
        have in common is luck, and is mostly taken out. It suits worlds whose chance no action changes.
    penalty
        Each party's loss gains this times the root mean square of each number of its mid-product (a group
        lasso). A party then falls silent about whatever the team can do without, or hears from another.
    error_noise
        The deviation of the Gaussian noise that a party adds to its term of the TD error. Twins get the same
        draw, so little of it reaches the loss.
    reward_scale
        Multiplies the rewards. Learning is best when a step pays about 1 or less.
    width, outputs
        Numbers in a mid-product, and in the output of the federated model.
    hidden
        Units in a hidden layer of the default networks.
    noise
        The deviation of the Gaussian noise that a party adds to its mid-product, which lies in [-1, 1].
        In an update, twins get the same draw.
    bits
        32, 16 or 8, for each number of a mid-product. With 16, every other message is halved too.
    """

    updates: int = 4000
    batch_size: int = 256
    replay_size: int = 100_000
    learning_rate: float = 3e-3
    gamma: float = 0.98
    target_rate: float = 0.05
    exploration: float = 0.1
    reward_scale: float = 1.0
    width: int = 16
    outputs: int = 16
    hidden: int = 64
    noise: float = 0.0
    bits: int = 32
    exploration_span: float = 1 / 6
    temperature: float = 0.0
    twins: int = 1
    penalty: float = 0.0
    error_noise: float = 0.0

    def __post_init__(self) -> None:
        clean = {
            "updates": check_integer("updates", self.updates),
            "batch_size": check_integer("batch_size", self.batch_size, 1, MOST_ROWS),
            "replay_size": check_integer("replay_size", self.replay_size, 1, 100_000_000),
            "learning_rate": check_number("learning_rate", self.learning_rate, 0, 1, "(]"),
            "gamma": check_number("gamma", self.gamma, 0, 1, "[]"),
            "target_rate": check_number("target_rate", self.target_rate, 0, 1, "(]"),
            "exploration": check_number("exploration", self.exploration, 0, 1, "[]"),
            "reward_scale": check_number("reward_scale", self.reward_scale, 0),
            "width": check_integer("width", self.width, 1, 4096),
            "outputs": check_integer("outputs", self.outputs, 1, 4096),
            "hidden": check_integer("hidden", self.hidden, 1, 4096),
            "noise": check_number("noise", self.noise, 0, 10, "[]"),
            "bits": check_integer("bits", self.bits),
            "exploration_span": check_number("exploration_span", self.exploration_span, 0, 1, "(]"),
            "temperature": check_number("temperature", self.temperature, 0, ends="[)"),
            "twins": check_integer("twins", self.twins, 1, 4096),
            "penalty": check_number("penalty", self.penalty, 0, ends="[)"),
            "error_noise": check_number("error_noise", self.error_noise, 0, 10, "[]"),
        }
        for name in ("batch_size", "replay_size"):
            self._check_twins(name, getattr(self, name))
        if self.bits not in (8, 16, 32):
            raise ValueError(f"bits must be 8, 16 or 32, got {self.bits}")
        for name, value in clean.items():
            object.__setattr__(self, name, value)

    def epsilon(self, update: int) -> float:
        """Return the chance of a random action after `update` updates."""
        return max(
            self.exploration, 1 - (1 - self.exploration) * update / (self.exploration_span * self.updates)
        )

    def _check_twins(self, name: str, count: int) -> int:
        """Return a `count` of rows or copies, which must not part any twins."""
        if count % self.twins:
            raise ValueError(f"{name} must be a multiple of twins={self.twins}, got {count}")
        return count

    def _stored(self) -> dict[str, Any]:
        """Return the fields, as a file holds them."""
        fields = dataclasses.asdict(self).items()
        return {name: x for name, x in fields if name not in _OPTIONAL or x != getattr(Settings, name)}


# Keywords of `train`.
PRESETS: dict[str, dict[str, Any]] = {
    "narrow": {
        "copies": 128,
        "twins": 4,
        "width": 1,
        "outputs": 1,
        "bits": 16,
        "penalty": 0.02,
        "noise": 0.004,
        "error_noise": 0.5,
        "batch_size": 512,
        "replay_size": 150_000,
        "learning_rate": 0.012,
        "gamma": 0.99,
        "target_rate": 0.15,
        "temperature": 0.3,
        "exploration": 0.15,
        "exploration_span": 0.75,
    },
    "wide": {"learning_rate": 0.006, "gamma": 0.95, "target_rate": 0.02, "exploration": 0.15},
}


def choose_settings(preset: str | None, changes: Mapping[str, Any]) -> tuple[Settings, int]:
    """Return the settings and the copies of a preset, or else the defaults, with `changes`."""
    for name in changes:
        check_choice("a setting", name, [*(field.name for field in dataclasses.fields(Settings)), "copies"])
    chosen = {**({} if preset is None else PRESETS[check_choice("preset", preset, PRESETS)]), **changes}
    copies = check_integer("copies", chosen.pop("copies", COPIES), 1, 4096)
    settings = Settings(**chosen)
    return settings, settings._check_twins("copies", copies)


def check_settings(settings: object) -> Settings:
    """Return `settings`, if that is what they are."""
    if not isinstance(settings, Settings):
        raise TypeError(f"settings must be a cfrl.vertical.Settings, got {type(settings).__name__}")
    return settings
