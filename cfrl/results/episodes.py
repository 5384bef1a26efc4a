"""The part of a result that has a Q-function of observations, and no table: its file and figures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.q_lambda.aggregator import best_round
from cfrl.arguments import check_choice, check_integer
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.approximation import FAMILIES, Approximation
from cfrl.policies.features import BUILT_IN
from cfrl.policies.q_function import check_bounds
from cfrl.problems.envs.continuous import MAX_ACTIONS, MAX_SIZE
from cfrl.results.record import Record

PLAY_SERIES = ("returns", "evaluations")  # NaN in the rounds that have none


def stored_play(result: Record) -> tuple[dict[str, Any], Arrays]:
    """Return what a file holds beside the usual: keys of its header, and arrays."""
    assert result._approximation
    function = result._approximation
    arrays = {"bounds": function.bounds} | {name: getattr(result, name) for name in PLAY_SERIES}
    return {"family": function.family, "actions": function.actions}, arrays


def loaded_play(header: dict[str, Any], arrays: Arrays, seed: int) -> dict[str, Any]:
    """Undo `stored_play`: return fields of a record."""
    q = saved_array(arrays, "q", np.zeros(arrays["q"].size, np.float32))
    inputs = check_integer("the columns of bounds", arrays["bounds"].size // 2, 1, MAX_SIZE)
    family = check_choice("family", header["family"], FAMILIES)
    actions = check_integer("actions", header["actions"], 1, MAX_ACTIONS)
    if family in BUILT_IN and BUILT_IN[family](inputs, actions).size != q.size:
        raise ValueError(f"q does not hold the weights of its {family}")
    function = Approximation(family, q, check_bounds(arrays["bounds"], inputs), actions, seed)
    return {"q": q, "_approximation": function} | {name: _series(arrays, name) for name in PLAY_SERIES}


def _series(arrays: Arrays, name: str) -> NDArray[np.float64]:
    series = arrays[name]
    if series.shape != arrays["uplink_bits"].shape or series.dtype.kind != "f" or np.isinf(series).any():
        raise ValueError(f"{name} is not a series with a number or NaN for each round")
    return series.astype(np.float64)


def play_figures(result: Record) -> dict[str, Any]:
    """Return the best evaluation, the round whose parameters had it, and the last return while exploring."""
    assert result.evaluations is not None
    assert result.returns is not None
    best, known = best_round(result.evaluations), result.returns[~np.isnan(result.returns)]
    return {
        "best_return": None if best is None else float(result.evaluations[best]),
        "best_round": best,
        "last_return": float(known[-1]) if known.size else None,
    }


def play_lines(result: Record) -> dict[str, str]:
    """Return the same for the summary."""
    assert result.evaluations is not None
    figures, tried = play_figures(result), result.evaluations[~np.isnan(result.evaluations)]
    last = figures["last_return"]
    lines = {"return": "no episode has ended" if last is None else f"{last:.4g} while exploring, at the end"}
    if not tried.size:
        return lines | {"policy": "the last one, since the run ended before its first evaluation"}
    chosen = f"that of round {figures['best_round']:,}, with a mean return of {figures['best_return']:.4g}"
    others = f": the best of {tried.size} evaluations, of which the last gave {tried[-1]:.4g}"
    lines["policy"] = chosen + others * (tried.size > 1)
    assert result.returns is not None
    if last is not None and np.ptp([*result.returns[~np.isnan(result.returns)], *tried]) == 0:
        lines["note"] = (
            "no policy beat random play, so the agents may never have found a goal; raise exploration_steps"
        )
    return lines
