"""All that the files of earlier releases' vertical federations omit or spell differently; see `upgrade`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cfrl.io.archive import Arrays

# What the settings of 0.1.0 and 0.2.0 mean where they lack one. They kept the last weights.
_VERTICAL_OMITTED = {
    "exploration_span": 1 / 6,
    "temperature": 0.0,
    "twins": 1,
    "penalty": 0.0,
    "error_noise": 0.0,
    "evaluate_every": 0,
}
ANY_SETTINGS = "any"


def vertical_settings(settings: Mapping[str, Any], copies: int | None = None) -> dict[str, Any]:
    """Return a vertical federation's stored settings, whole. A hub had its `copies` beside them."""
    whole: dict[str, Any] = _VERTICAL_OMITTED | dict(settings)
    if copies is None:
        copies = 16 if 16 % whole["twins"] == 0 else whole["twins"]
    return {"copies": copies} | whole


def vertical_site(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return a party's record. 0.2.0 kept no digest of its data, and had accepted whatever its hub chose."""
    return {"data": None, "settings": ANY_SETTINGS} | dict(content)


def vertical_model(header: dict[str, Any], arrays: Arrays) -> None:
    """Bring the model of a party or a coordinator to today's version, in place."""
    if header["version"] > 1:
        return
    settings = header["settings"] = vertical_settings(header["settings"])
    for name, value in {"save": "", "first_state": None, "reward_scale": None}.items():
        header.setdefault(name, value)
    usual_output = np.array(header.get("usual_output", [0] * settings["outputs"]), np.float32)
    _upgrade_q_head(arrays, "", usual_output, header.get("myopic", False))


def vertical_checkpoint(header: Mapping[str, Any], arrays: Arrays, myopic: bool) -> None:
    """The same for a checkpoint. Version 1 had no best weights, and no measured reward_scale."""
    if header["version"] > 1:
        return
    arrays.update(score=np.array(-np.inf), reward_scale=np.array(0.0))
    if "usual_output" in arrays:
        for network in ("online/", "target/"):
            _upgrade_q_head(arrays, network, arrays["usual_output"], myopic)


def _upgrade_q_head(arrays: Arrays, prefix: str, usual_output: Any, myopic: bool) -> None:
    """Give a party of version 1 the same Q-values and the same fallback in today's networks.

    Its fallback was its Q-head on the federated model's usual output, which becomes part of a bias. Its
    Q-values were v + A(a), so v gains the mean advantage that is now subtracted.
    """
    head, fallback, outputs = f"{prefix}head.", f"{prefix}fallback.", len(usual_output)
    if head + "inner.weight" not in arrays:
        return
    weight = arrays[head + "inner.weight"]
    arrays[fallback + "inner.weight"] = weight[:, outputs:]
    arrays[fallback + "inner.bias"] = arrays[head + "inner.bias"] + weight[:, :outputs] @ usual_output
    for name in ("outer.weight", "outer.bias"):
        rows = arrays[fallback + name] = arrays[head + name]
        if not myopic:
            arrays[head + name] = np.concatenate([rows[:1] + rows[1:].mean(0), rows[1:]])
