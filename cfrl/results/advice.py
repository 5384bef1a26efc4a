"""Why a policy is poor, and the settings to try. The tests follow this advice."""

import math
from typing import Any

import numpy as np

from cfrl.federation.findings import UNSETTLED
from cfrl.federation.robust.rules import RULES, cut_of
from cfrl.results.config import Config
from cfrl.results.policy_value import PolicyValue
from cfrl.results.record import Record, library_settings

DIVERGING, STALLED = "diverging", "stalled"  # the codes of such warnings
MUCH = 0.2  # of the best value, or of the episodes
_ROUNDING = 1e-9  # of the largest |Q*|
_CALM_RATE, _BOLD_RATE = 0.01, 0.1
_WOBBLE = 1.02
_FAR = 2.5  # steps to the end, in units of the horizon 1/(1 − γ)


def value_lines(result: Record) -> dict[str, str]:
    """Return the summary's line on the policy's value and, if that is poor, those on what to do."""
    if result.score and result.score.differs and not result.config.get("personal"):
        return {"try": "personal=True, which gives each agent its own policy, since their returns differ"}
    if (found := result._policy_value) is None:
        return {}
    line = f"{found.value:.4g} from the start, where the best policy has {found.optimal_value:.4g}"
    if not (faults := _faults(result, found)):
        return {"value": line}
    cause, cure = _diagnose(result, found)
    return {"value": f"{line}: the policy {' and '.join(faults)}", "cause": cause, "try": cure}


def _faults(result: Record, found: PolicyValue) -> list[str]:
    faults, loss, best = [], found.optimal_value - found.value, found.optimal_value
    # Where the best value is 0, a loss of the size of rounding would be infinitely many times that.
    least = 0 if best else _ROUNDING * np.abs(result.q.max(axis=1)).max()
    if loss > max(MUCH * abs(best), least):
        faults.append(f"loses {loss / best:.0%} of the value" if 0 < loss <= best else f"loses {loss:.3g}")
    if found.ends < found.optimal_ends - MUCH:
        faults.append(
            "never reaches an end" if found.ends < 0.005 else f"ends only {found.ends:.0%} of its episodes"
        )
    return faults


def _diagnose(result: Record, found: PolicyValue) -> tuple[str, str]:
    config, steps = library_settings(result), found.optimal_steps
    gamma, takes_steps = config.gamma, "samples" not in config
    if diagnosis := diagnose_attackers(config):
        return diagnosis
    if takes_steps and (diagnosis := _diagnose_steps(result, config)):
        return diagnosis
    if any(warning.code == UNSETTLED for warning in result.warnings):
        return "the table had not settled when the run ended", "what the warning says"
    if found.optimal_ends > 1 - MUCH and steps * (1 - gamma) > _FAR:
        # γ^L·(1 − γ), by which the first right step beats a wasted one, is largest near γ = 1 − 1/L.
        better = round(1 - 1 / steps, math.ceil(math.log10(steps)))
        return (
            f"the end is {steps:,.0f} steps away, so at gamma={gamma:g} it counts for {gamma**steps:.2g} of "
            "its reward, and the table's error hides that",
            f"gamma={better}",
        )
    return "the table's error is larger than the gaps between the actions", _less_noise(config)


def diagnose_attackers(config: Config) -> tuple[str, str] | None:
    """Return the cause and the cure, if a study has more attackers than its built-in rule withstands."""
    if not config.get("attackers") or config.attack == "none" or config.aggregator not in RULES:
        return None
    if config.attackers <= (cut := cut_of(config.aggregator, config.trim, config.agents)):
        return None
    outvoted = 2 * config.attackers < config.agents
    return (
        f"the rule withstands {cut} of the {config.attackers} attackers"
        if cut
        else "the mean follows the attackers",
        'aggregator="median"' if outvoted else "fewer attackers, since no rule withstands half of the agents",
    )


def _diagnose_steps(result: Record, config: Config) -> tuple[str, str] | None:
    """Return what is wrong with the size or the number of the steps, if anything."""
    codes = {warning.code for warning in result.warnings}
    if DIVERGING in codes:
        if "learning_rate" in config and config.compressor == config.downlink == "none":
            return "the noise of the samples is larger than the values", _less_noise(config)
        return "the table is diverging, since updates overshoot", _smaller_steps(config)
    if STALLED in codes:
        larger = "a learning_rate that is 10 times higher" if "learning_rate" in config else "larger steps"
        return "the steps are too small for float32", larger
    if "behaviour" in config and (errors := result.max_error) is not None and errors[-1] > errors[0] / 2:
        return "pairs that the agents seldom visit have hardly been learnt", _more_for_rare_pairs(config)
    if factor := _rounds_short(result):
        longer = _settings(config, rounds=_rounded_up(result.rounds * factor))
        return "the run stopped while its error was still falling", longer
    return None


def _more_for_rare_pairs(config: Config) -> str:
    if np.ndim(config.learning_rate) or config.learning_rate >= _BOLD_RATE:
        return _settings(config, rounds=10 * config.rounds) + ", or starts and a behaviour that lead there"
    return _settings(config, learning_rate=_BOLD_RATE) + ", or starts and a behaviour that lead there"


def _rounds_short(result: Record) -> float | None:
    """If the error is still falling, return how many times the rounds it needs at its present pace."""
    if result.rmse is None or not result.rounds:
        return None
    first, half, last = result.rmse[[0, result.rounds // 2, -1]]
    steady = last <= result.rmse.min() * _WOBBLE  # noise alone goes up as often as down
    if not (steady and 0 < last < half) or (last > 0.7 * half and last < 0.3 * first):
        return None
    return min(max(1 + math.log(1000) / math.log(half / last) / 2, 2), 10_000)


def _smaller_steps(config: Config) -> str:
    if (epochs := config.get("local_epochs", 1)) >= 10 and np.max(config.learning_rate) <= _CALM_RATE:
        return (
            _settings(config, local_epochs=epochs // 10, rounds=10 * config.rounds) + ", or less compression"
        )
    return _slower(config) + ", or less compression"


def _less_noise(config: Config) -> str:
    if "samples" in config:
        enough = 100 * max(config.samples, round(1 / (1 - config.gamma)))
        return _settings(config, samples=enough) + ", or more agents"
    return _slower(config) + ", or more agents"


def _slower(config: Config) -> str:
    if "learning_rate" not in config:
        return "smaller steps over more rounds"
    if np.ndim(config.learning_rate):
        return "a learning_rate that is 10 times lower, over 10 times the rounds"
    factor = max(10, config.learning_rate / _CALM_RATE)
    return _settings(
        config, learning_rate=config.learning_rate / factor, rounds=round(factor * config.rounds)
    )


def _settings(config: Config, **settings: Any) -> str:
    text = " with ".join(f"{name}={value:.10g}" for name, value in settings.items())
    return text + (" and a learning_rate for each" if np.ndim(config.get("learning_rate", 0)) else "")


def _rounded_up(number: float) -> int:
    unit = 10 ** int(math.log10(number))
    return int(math.ceil(number / unit) * unit)
