"""Why a policy is poor, and the settings to try. The tests follow this advice."""

import math

import numpy as np

from cfrl.algorithms import ALGORITHMS
from cfrl.federation.findings import UNSETTLED
from cfrl.federation.robust.rules import RULES, cut_of
from cfrl.results.config import Config
from cfrl.results.policy_value import PolicyValue
from cfrl.results.record import Record, library_settings

DIVERGING, STALLED = "diverging", "stalled"  # the codes of such warnings
MUCH = 0.2  # of the best value, or of the episodes
_ROUNDING = 1e-9  # of the largest |Q*|
_CALMER = "smaller steps over more rounds, less compression, or more agents"
_LONGER = 10
_WOBBLE = 1.02
_FAR = 2.5  # steps to the end, in units of the horizon 1/(1 − γ)


def value_lines(result: Record) -> dict[str, str]:
    """Return the summary's lines on the policy's value and, if that is poor, those on what to do."""
    if result.score and result.score.differs and not result.config.get("personal"):
        return {"try": f"{_own_policies(result)}, since their returns differ"}
    if (found := result._policy_value) is None:
        return {}
    line = f"{found.value:.4g} from the start, where the best policy has {found.optimal_value:.4g}"
    lines, worst_loses_much = {"value": line}, False
    if found.q_star_value is not None and found.by_agent and found.optimal_by_agent:
        agent = int(np.argmin(found.by_agent))
        lines = {
            "value": f"{found.value:.4g} on average in the agents' own worlds, where their best policies "
            f"have {found.optimal_value:.4g}",
            "worst": f"{found.by_agent[agent]:.4g} for agent {agent}, whose best policy has "
            f"{found.optimal_by_agent[agent]:.4g}",
        }
        best = np.array(found.optimal_by_agent)
        worst_loses_much = bool(
            (best - found.by_agent > MUCH * np.maximum(abs(best), abs(best).mean())).any()
        )
    if faults := _faults(result, found):
        lines["value"] += f": the policy {' and '.join(faults)}"
    if (faults or worst_loses_much) and _sharing_is_the_cause(found):
        if result.personal is None:
            lines["cause"] = (
                "the agents' worlds differ, and even an exact shared table does not suit them all"
            )
            lines["try"] = _own_policies(result)
    elif faults:
        lines["cause"], lines["try"] = _diagnose(result, found)
    return lines


def _own_policies(result: Record) -> str:
    """Return how to give each agent a policy of its own. Not every algorithm can make them."""
    kind = ALGORITHMS.get(result.config.algorithm)
    if result.weights is not None or (kind and kind.can_personalise()):
        how = "personal=True"
    else:
        how = 'algorithm="speedy" with personal=True' if result._policy_value else "a run for each agent"
    return f"{how}, which gives each agent a policy of its own"


def _sharing_is_the_cause(found: PolicyValue) -> bool:
    """Return whether an exact table would remove less than half of the loss."""
    return found.q_star_value is not None and found.q_star_value < (found.value + found.optimal_value) / 2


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
    codes = {warning.code for warning in result.warnings}
    if diagnosis := diagnose_attackers(config):
        return diagnosis
    if result.rounds < config.get("decay_rounds", 0):
        return "the run stopped before its learning rate had fallen", f"rounds={config.decay_rounds}"
    if UNSETTLED in codes:
        return "the table had not settled when the run ended", "what the warning says"
    if "samples" not in config and (diagnosis := _diagnose_steps(result, config, codes)):
        return diagnosis
    if found.optimal_ends > 1 - MUCH and steps * (1 - config.gamma) > _FAR:
        # γ^L·(1 − γ), by which the first right step beats a wasted one, is largest near γ = 1 − 1/L.
        better = round(1 - 1 / steps, math.ceil(math.log10(steps)))
        return (
            f"the end is {steps:,.0f} steps away, so at gamma={config.gamma:g} it counts for "
            f"{config.gamma**steps:.2g} of its reward, and the table's error hides that",
            f"gamma={better}",
        )
    return "the table's error is larger than the gaps between the actions", _cure(config, _CALMER)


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


def _diagnose_steps(result: Record, config: Config, codes: set[str]) -> tuple[str, str] | None:
    """Return what is wrong with the size or the number of the steps, if anything."""
    if DIVERGING in codes:
        return "the table is diverging, or lost in noise", _cure(config, _CALMER)
    if STALLED in codes:
        return "the steps are too small for float32", _cure(config, "larger steps")
    if "behaviour" in config and (errors := result.max_error) is not None and errors[-1] > errors[0] / 2:
        cure = _cure(config, "more rounds") + "; or starts and a behaviour that lead there"
        return "pairs that the agents seldom visit have hardly been learnt", cure
    if _is_still_falling(result):
        return "the run stopped while its error was still falling", _cure(config, "more rounds")
    return None


def _is_still_falling(result: Record) -> bool:
    if result.rmse is None or not result.rounds:
        return False
    first, half, last = result.rmse[[0, result.rounds // 2, -1]]
    steady = last <= result.rmse.min() * _WOBBLE  # noise alone goes up as often as down
    return bool(steady and 0 < last < half and (last <= 0.7 * half or last >= 0.3 * first))


def _cure(config: Config, in_words: str) -> str:
    """Return the settings for a more exact table. A user's own algorithm gets the advice `in_words`."""
    if "samples" in config:
        return f"samples={100 * max(config.samples, round(1 / (1 - config.gamma)))}, or more agents"
    if "decay_rounds" not in config:
        return in_words
    if config.decay_rounds and "local_epochs" in config:
        return f"local_epochs={_LONGER * config.local_epochs} at the default learning_rate, or more agents"
    if config.decay_rounds:
        return f"decay_rounds={_LONGER * config.decay_rounds} with rounds={_LONGER * config.rounds}"
    if "behaviour" in config:
        return "the defaults for learning_rate, behaviour and rounds"
    return "the defaults for learning_rate, local_epochs and rounds"
