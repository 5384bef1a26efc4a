"""What a vertical hub's folder fixes, and tells each party that joins; and which of it a party accepts."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from cfrl.arguments import check_choice
from cfrl.io import upgrade_vertical as upgrade
from cfrl.settings import Count, Number, check_fields, declared, setting
from cfrl.vertical.protocol.transport import LONGEST_WAIT
from cfrl.vertical.settings import Settings

KIND = "vertical"

# The sums reveal more with a higher value of these, or with a lower one of those.
_HIGHER_REVEALS = ("width", "outputs", "bits", "twins", "reward_scale")
_LOWER_REVEALS = ("noise", "error_noise", "penalty")


@dataclass(frozen=True, kw_only=True)
class TrainingTerms:
    """The federation's settings, and those of its training on hosts."""

    settings: Settings
    seed: int = setting(Count(0), 0, "N", "fixes the episodes, the batches and the federated model's start")
    checkpoint_every: int = setting(Count(), 250, "UPDATES", "between checkpoints")
    timeout: float = setting(Number(0, LONGEST_WAIT), 600.0, "SECONDS", "that a member waits for progress")

    def __post_init__(self) -> None:
        check_fields(self)

    @classmethod
    def from_json(cls, values: Mapping[str, Any], source: object) -> Self:
        """Undo `dataclasses.asdict`. An error names `source`."""
        try:
            fields = dict(values)
            settings = upgrade.vertical_settings(fields.pop("settings"), fields.pop("copies", None))
            return cls(settings=Settings(**settings), **fields)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the settings of {source} cannot be used: {error!s:.200}") from None

    def saves_after(self, update: int) -> bool:
        """Return whether all members write a checkpoint once they have made so many updates."""
        return update % self.checkpoint_every == 0 or update == self.settings.updates


def check_allowed(allow: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the most revealing value of each setting that a party accepts, given what it allows."""
    if not isinstance(allow, Mapping | None):
        raise TypeError(f"allow must be a dict such as {{'width': 4}}, got {allow!r:.60}")
    declarations, limits = declared(Settings), dataclasses.asdict(Settings())
    for name, value in (allow or {}).items():
        limits[name] = declarations[check_choice("a name in allow", name, limits)].check(name, value)
    return limits


def revealing(settings: Settings, limits: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the `settings` that reveal more than the `limits` of `check_allowed`."""
    given = dataclasses.asdict(settings)
    # A given reward_scale may lift the rewards far above the noise. A measured one, None, does not.
    names = [name for name in _HIGHER_REVEALS if (given[name] or 0) > (limits[name] or 0)]
    names += [name for name in _LOWER_REVEALS if given[name] < limits[name]]
    if settings.updates * settings.batch_size > limits["updates"] * limits["batch_size"]:
        names += [name for name in ("updates", "batch_size") if given[name] > limits[name]]
    # Each replay of a step has fresh noise, so more of them let the coordinator average it away.
    if _replays(given) > _replays(limits):
        names += [name for name in ("copies", "replay_size") if given[name] < limits[name]]
        names += ["batch_size"] if settings.batch_size > limits["batch_size"] else []
    return {name: given[name] for name in names}


def _replays(values: Mapping[str, Any]) -> float:
    """Return the rows that an update replays, for each new row that the buffer keeps."""
    return float(values["batch_size"] / min(values["copies"], values["replay_size"]))
