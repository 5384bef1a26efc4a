"""A result in a few figures, and in a few lines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.names import KEYWORDS
from cfrl.federation.contributors import Contributors
from cfrl.federation.robust.rules import TRIM
from cfrl.policies.table import TablePolicy
from cfrl.results.advice import value_lines
from cfrl.results.config import Config
from cfrl.results.reach import Reach
from cfrl.results.record import Record, baseline_of, library_settings
from cfrl.words import counted

_TIE = 1e-9  # of the largest |Q*|: actions this close are equally good


def summary(result: Record) -> dict[str, Any]:
    """Return the final figures as plain values; None where Q* is unknown."""
    uplink_bits = float(result.uplink_bits[-1])
    optimal, deciding = optimal_states(result)
    optimal_share = optimal / deciding if deciding else 1.0
    figures: dict[str, Any] = {
        "rounds": result.rounds,
        "rmse": None if result.rmse is None else float(result.rmse[-1]),
        "max_error": None if result.max_error is None else float(result.max_error[-1]),
        "update_size": float(result.update_size[-1]),
        "uplink_bits": uplink_bits,
        "downlink_bits": float(result.downlink_bits[-1]),
        "total_bits": float(result.total_bits[-1]),
        "samples": float(result.samples[-1]),
        "saving": baseline_of(result).uplink_bits / uplink_bits if uplink_bits else None,
        "total_saving": result.total_saving,
        "value": result.value,
        "optimal_value": result.optimal_value,
        "worst_value": None if result.by_agent is None else float(result.by_agent.min()),
        "optimal_share": None if result.q_star is None else optimal_share,
    }
    for section in result._sections:
        figures |= section.figures(result._policy)
    if result.warnings:
        figures["warnings"] = [str(warning) for warning in result.warnings]
    return figures


def optimal_states(result: Record) -> tuple[int, int]:
    """Count the states whose greedy action is optimal, and all states, among those where some action is not.

    Walls and goals, where every action is as good as any, would only flatter the share.
    """
    if result.q_star is None:
        return 0, 0
    wrong = wrong_actions(result.q_star)
    if reach := result._section(Reach):
        wrong[~reach.states] = False
    deciding = int(wrong.any(axis=1).sum())
    return deciding - int(wrong[np.arange(len(wrong)), result.policy].sum()), deciding


def wrong_actions(q_star: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which feasible pairs are not optimal."""
    feasible = np.isfinite(q_star)
    tolerance = _TIE * np.abs(q_star).max(where=feasible, initial=0)
    wrong: NDArray[np.bool_] = feasible & (q_star < q_star.max(axis=1, keepdims=True) - tolerance)
    return wrong


def method(result: Record) -> str:
    """Return the algorithm and its links in a few words."""
    config = library_settings(result)
    parts = [str(config.algorithm)]
    if isinstance(config.get("samples"), int):
        parts.append(f"{counted(config.samples, 'sample')} of each pair")
    parts += [str(config[name]) for name in ("features", "network") if name in config]
    if "averaging" in config:
        parts.append(f"{config.averaging} averaging")
    if "compressor" in config:
        parts.append(
            _link(config, "compressor", "") + (" with error feedback" if config.error_feedback else "")
        )
    if config.get("downlink", "none") != "none":
        parts.append(f"{_link(config, 'downlink', 'downlink_')} down")
    if config.get("secure"):
        parts.append("secure sum")
    if config.get("aggregator", "mean") != "mean":
        share = f" by {config.trim}" if config.trim != TRIM else ""
        parts.append(f"aggregator {config.aggregator}{share}")
    if config.get("attackers") and config.get("attack") != "none":
        parts.append(f"{counted(config.attackers, 'attacker')} ({config.attack})")
    if config.get("dropout"):
        parts += [f"{name}={config[name]}" for name in ("dropout", "quorum") if config[name]]
    return ", ".join(parts)


def _link(config: Config, link: str, prefix: str) -> str:
    given = {name: value for name in KEYWORDS if (value := config.get(prefix + name)) not in (None, "fixed")}
    options = [value if isinstance(value, str) else f"{name}={value}" for name, value in given.items()]
    return " ".join(["no compression" if config[link] == "none" else str(config[link]), *options])


def summary_text(result: Record) -> str:
    """Return what a result prints as."""
    figures, config = summary(result), result.config
    size = counted(result.rounds, result._round_name)
    if result._section(Contributors) is None:  # which has a line of its own
        size = f"{counted(config.agents, 'agent')}, {size}"
    lines = {heading: text for section in result._sections for heading, text in section.opening().items()}
    lines["run"] = f"gamma {config.gamma}, {size}, seed {config.seed}, {result.engine} engine"
    if result.q_star is not None:
        lines["error"] = f"RMSE {figures['rmse']:.3g}, largest {figures['max_error']:.3g}"
        if reach := result._section(Reach):
            lines["error"] += f", over the {reach.states.sum():,} states in which an episode can act"
    elif isinstance(result._policy, TablePolicy) and result.coverage is None:
        lines["error"] = f"unknown without q_star; the last update had size {figures['update_size']:.3g}"
    total, up, down = (figures[f"{way}_bits"] for way in ("total", "uplink", "downlink"))
    lines["bits"] = f"{total:,.0f} for each agent: {up:,.0f} up and {down:,.0f} down"
    if (saving := figures["saving"]) and (in_all := figures["total_saving"]):
        words = f"{_ratio(in_all)} bits in all than {baseline_of(result).name}; {_ratio(saving)} up"
        same = max(abs(saving - 1), abs(in_all - 1)) < 1e-9
        lines["saving"] = "none: nothing is compressed" if same else words
    advice = value_lines(result)
    lines |= {heading: advice.pop(heading) for heading in ("value", "worst") if heading in advice}
    # Where worlds differ, an action that is best in their average need not be so for anybody.
    if result.q_star is not None and "worst" not in lines:
        lines["policy"] = _share_of_states(*optimal_states(result))
    for section in result._sections:
        lines |= section.lines(result._policy)
    rows = [*lines.items(), *(("warning", text) for text in result.warnings), *advice.items()]
    return "\n".join([f"{result.name}: {method(result)}", *(f"  {key:<8}{text}" for key, text in rows)])


def _share_of_states(optimal: int, deciding: int) -> str:
    if not deciding:
        return "any is optimal: in no state is one action better than another"
    share = min(optimal / deciding, 0.999) if optimal < deciding else 1  # never rounded up to all
    return f"optimal in {share:.1%} of the states with a choice ({optimal:,} of {deciding:,})"


def _ratio(saving: float) -> str:
    if 0.995 < saving < 1.05:  # it would be rounded to 1
        return "no fewer"
    return f"{saving:,.1f} times fewer" if saving >= 1 else f"{1 / saving:,.2f} times more"
