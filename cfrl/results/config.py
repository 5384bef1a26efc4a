"""The settings of a run, as a result keeps them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cfrl.arguments import suggestion
from cfrl.federation.rule import Aggregation


class Config(Mapping[str, Any]):
    """Every keyword that determined a run, read-only, as attributes or as a mapping.

    `cfrl.run(env, **result.config)` repeats a run that used a built-in compressor. The mapping leaves
    out such settings as `downlink` and `dropout` where they are not in use; the attributes have them.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        vars(self).update(settings)

    def __getattr__(self, name: str) -> Any:
        if (setting := Aggregation.settings().get(name)) and setting.optional and "compressor" in vars(self):
            return setting.default
        raise AttributeError(f"this run has no setting {name!r}{suggestion(name, vars(self))}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a result's config is read-only")

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and self.keys() == other.keys() and not self.differences(other)

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={brief(value)}' for name, value in self.items())})"

    def differences(self, other: Mapping[str, Any]) -> list[str]:
        """Return the names of the settings that differ."""
        return [name for name in {**self, **other} if not _same(self.get(name), other.get(name))]


def _same(first: Any, second: Any) -> bool:
    """Some releases of NumPy fail to compare text with a number, and only floats can be asked for NaN."""
    floats = np.asarray(first).dtype.kind == np.asarray(second).dtype.kind == "f"
    return isinstance(first, str) == isinstance(second, str) and np.array_equal(first, second, floats)


def brief(value: object) -> str:
    """Return a setting's value in a few characters."""
    return f"<array {value.shape}>" if isinstance(value, np.ndarray) else repr(value)
