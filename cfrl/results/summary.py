"""A result in a few figures, and in a few lines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.averaging import active_agents
from cfrl.results.config import Config
from cfrl.results.record import Record

_TIE = 1e-9  # of the largest |Q*|: actions this close are equally good


def summary(result: Record) -> dict[str, Any]:
    """Return the final figures as plain values; None where Q* is unknown."""
    agents = result.config.agents
    share = active_agents(result.config.get("participation", 1.0), agents) / agents
    # Few-shot learning has no uncompressed twin. The least that a plain method sends is one table.
    tables = 1 if result.config.algorithm == "fewshot" else result.rounds * share
    dense_bits, uplink_bits = 32 * result.q.size * tables, float(result.uplink_bits[-1])
    optimal, deciding = optimal_states(result)
    return {
        "rounds": result.rounds,
        "rmse": None if result.rmse is None else float(result.rmse[-1]),
        "max_error": None if result.max_error is None else float(result.max_error[-1]),
        "update_size": float(result.update_size[-1]),
        "uplink_bits": uplink_bits,
        "downlink_bits": float(result.downlink_bits[-1]),
        "samples": float(result.samples[-1]),
        "saving": dense_bits / uplink_bits if uplink_bits else None,
        "optimal_share": None if result.q_star is None else optimal / deciding if deciding else 1.0,
    }


def optimal_states(result: Record) -> tuple[int, int]:
    """Count the states whose greedy action is optimal, and all states, among those where some action is not.

    Walls and goals, where every action is as good as any, would only flatter the share.
    """
    if result.q_star is None:
        return 0, 0
    wrong = wrong_actions(result.q_star)
    deciding = int(wrong.any(axis=1).sum())
    return deciding - int(wrong[np.arange(len(wrong)), result.policy].sum()), deciding


def wrong_actions(q_star: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which feasible pairs are not optimal."""
    feasible = np.isfinite(q_star)
    tolerance = _TIE * np.abs(q_star).max(where=feasible, initial=0)
    wrong: NDArray[np.bool_] = feasible & (q_star < q_star.max(axis=1, keepdims=True) - tolerance)
    return wrong


def method(config: Config) -> str:
    """Return the algorithm and its compressor in a few words."""
    if "samples" in config:
        return f"{config.algorithm}, {counted(config.samples, 'sample')} of each pair"
    if "compressor" not in config:
        return str(config.algorithm)
    options = [f"{name}={config[name]}" for name in ("k", "levels", "norm") if config.get(name) is not None]
    words = ["no compression" if config.compressor == "none" else config.compressor, *options]
    words += [config[name] for name in ("probabilities", "coding") if name in config]
    words += ["with error feedback"] if config.error_feedback else []
    averaging = f"{config['averaging']} averaging, " if "averaging" in config else ""
    return f"{config.algorithm}, {averaging}{' '.join(words)}"


def counted(count: int, noun: str) -> str:
    """Return "1 agent" or "1,000 agents"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summary_text(result: Record) -> str:
    """Return what a result prints as."""
    figures, config = summary(result), result.config
    step, plain = (
        ("exchange", "one float32 table")
        if config.algorithm == "fewshot"
        else ("round", "with no compression")
    )
    size = f"{counted(config.agents, 'agent')}, {counted(result.rounds, step)}"
    lines = {"run": f"{size}, seed {config.seed}, {result.engine} engine"}
    if result.q_star is None:
        lines["error"] = f"unknown without q_star; the last update had size {figures['update_size']:.3g}"
    else:
        lines["error"] = f"RMSE {figures['rmse']:.3g}, largest {figures['max_error']:.3g}"
    lines["bits"] = (
        f"{figures['uplink_bits']:,.0f} up and {figures['downlink_bits']:,.0f} down for each agent"
    )
    if saving := figures["saving"]:
        ratio = f"{saving:,.1f} times fewer" if saving >= 1 else f"none: {1 / saving:,.2f} times more"
        same = abs(saving - 1) < 1e-9 or config.get("compressor") == "none"
        lines["saving"] = "none: nothing is compressed" if same else f"{ratio} bits up than {plain}"
    if result.q_star is not None:
        counts = "{:,} of {:,}".format(*optimal_states(result))
        lines["policy"] = f"optimal in {figures['optimal_share']:.1%} of the states with a choice ({counts})"
    return "\n".join([f"{result.name}: {method(config)}", *(f"  {k:<8}{text}" for k, text in lines.items())])
