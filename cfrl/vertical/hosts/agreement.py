"""What a vertical hub's folder fixes, and tells each party that joins."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from cfrl.arguments import check_integer, check_number
from cfrl.vertical.settings import Settings

KIND = "vertical"
LONGEST_WAIT = 1e6


@dataclass(frozen=True, kw_only=True)
class TrainingTerms:
    """`timeout` is the most seconds that a member waits for the training to move on."""

    settings: Settings
    copies: int
    seed: int
    checkpoint_every: int = 250
    timeout: float = 600.0

    def __post_init__(self) -> None:
        clean = {
            "copies": self.settings._check_twins("copies", check_integer("copies", self.copies, 1, 4096)),
            "seed": check_integer("seed", self.seed, 0),
            "checkpoint_every": check_integer("checkpoint_every", self.checkpoint_every),
            "timeout": check_number("timeout", self.timeout, 0, LONGEST_WAIT),
        }
        for name, value in clean.items():
            object.__setattr__(self, name, value)

    def to_json(self) -> dict[str, Any]:
        """Return it as plain values."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, values: Mapping[str, Any], source: object) -> Self:
        """Undo `to_json`. An error names `source`."""
        try:
            return cls(**{**values, "settings": Settings(**values["settings"])})
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the settings of {source} cannot be used: {error!s:.200}") from None

    def saves_after(self, update: int) -> bool:
        """Return whether all members write a checkpoint once they have made so many updates."""
        return update % self.checkpoint_every == 0 or update == self.settings.updates
