"""The settings of a run, as a result keeps them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cfrl.arguments import check_flag, check_integer, check_number, check_text, suggestion
from cfrl.io import upgrade
from cfrl.io.archive import Arrays

_SETTING = "config."  # in front of the name of a setting that a file holds as an array


class Config(Mapping[str, Any]):
    """Every keyword that determined a run, read-only, as attributes or as a mapping.

    `cfrl.run(env, **result.config)` repeats a run that used a built-in compressor.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        vars(self).update(settings)

    def __getattr__(self, name: str) -> Any:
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


def split_config(config: Config) -> tuple[dict[str, Any], Arrays]:
    """Return the settings for a JSON header, and those that JSON cannot hold as a file's arrays."""
    arrays = {
        _SETTING + name: np.asarray(value)
        for name, value in config.items()
        if isinstance(value, np.ndarray) or value == np.inf
    }
    return {name: None if _SETTING + name in arrays else value for name, value in config.items()}, arrays


def join_config(settings: Mapping[str, Any], arrays: Arrays) -> Config:
    """Undo `split_config`, for a file of any release, with checks."""
    if not isinstance(settings, dict) or any(hasattr(Config, name) for name in settings):
        raise ValueError("its config is not a table of settings")
    config = upgrade.complete_config(settings)
    for name in settings:
        if (array := arrays.get(_SETTING + name)) is not None:
            config[name] = array if array.ndim else array.item()
    check_text("algorithm", config["algorithm"])
    check_integer("agents", config["agents"])
    check_integer("seed", config["seed"], 0)
    check_number("gamma", config["gamma"], 0, 1, "[]")
    check_number("participation", config.get("participation", 1), 0, 1, "(]")
    if "compressor" in config:
        check_text("compressor", config["compressor"])
        check_text("probabilities", config.get("probabilities", ""))
        check_flag("error_feedback", config["error_feedback"])
    return Config(config)
