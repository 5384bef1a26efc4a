"""What the parties and the coordinator must agree on."""

from dataclasses import dataclass

from cfrl.arguments import check_integer, check_number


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
    exploration
        The chance of a random action. It starts at 1, and is down to this after a sixth of the updates.
    reward_scale
        Multiplies the rewards. Learning is best when a step pays about 1 or less.
    width, outputs
        Numbers in a mid-product, and in the output of the federated model.
    hidden
        Units in a hidden layer of the default networks.
    noise
        The deviation of the Gaussian noise that a party adds to its mid-product, which lies in [-1, 1].
    bits
        32 or 8, for each number of a mid-product.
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

    def __post_init__(self) -> None:
        clean = {
            "updates": check_integer("updates", self.updates),
            "batch_size": check_integer("batch_size", self.batch_size, 1, 65_536),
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
        }
        if self.bits not in (8, 32):
            raise ValueError(f"bits must be 8 or 32, got {self.bits}")
        for name, value in clean.items():
            object.__setattr__(self, name, value)

    def epsilon(self, update: int) -> float:
        """Return the chance of a random action after `update` updates."""
        return max(self.exploration, 1 - (1 - self.exploration) * 6 * update / self.updates)


def check_settings(settings: object) -> Settings:
    """Return `settings`, if that is what they are."""
    if not isinstance(settings, Settings):
        raise TypeError(f"settings must be a cfrl.vertical.Settings, got {type(settings).__name__}")
    return settings
