"""The parts that cannot work together, each with its reason."""

from typing import Any

from cfrl.compressors import Identity
from cfrl.errors import require_extra
from cfrl.federation.downlink import shrinkage
from cfrl.federation.robust.rules import TRIM, cut_of

MOST_SECURE_AGENTS = 1000
_FEWEST_QUORATE = 0.01  # of the rounds


def chance_of_answers(least: int, dropout: float, asked: int) -> float:
    """Return the chance that at least so many of a round's answers arrive."""
    if not (least and dropout):
        return 1.0
    from scipy.special import bdtr

    return float(bdtr(asked - least, asked, dropout))


def check_quorum(quorum: int, dropout: float, asked: int) -> None:
    """Refuse a quorum that the answers would hardly ever reach."""
    if quorum > 1 and chance_of_answers(quorum, dropout, asked) < _FEWEST_QUORATE:
        raise ValueError(
            f"quorum={quorum} is out of reach: with dropout={dropout:g}, {asked * (1 - dropout):.3g} of a "
            f"round's {asked} answers arrive on average, and under {_FEWEST_QUORATE:.0%} of the rounds would "
            "count; lower quorum or dropout"
        )


def check_secure(values: dict[str, Any], agents: int, active: int) -> None:
    """Refuse settings under which a secure sum would hide nothing, or could not be formed."""
    if type(values["compressor"]) is not Identity:
        raise ValueError(
            "secure=True takes no compressor: masks make every message dense, and the server can add only "
            "fixed-point numbers. Leave compressor out; downlink may still be compressed"
        )
    if active < 2 or agents > MOST_SECURE_AGENTS:
        raise ValueError(
            f"secure=True needs at least 2 agents in each round, as the sum of one hides nothing, and at "
            f"most {MOST_SECURE_AGENTS} agents in all; got {active} of {agents}"
        )
    if values["quorum"] is not None and values["quorum"] <= active // 2:
        raise ValueError(
            f"with secure=True, quorum must be at least {active // 2 + 1}, more than half of a round's "
            "agents: or else two halves could each reveal one of an agent's two masks"
        )
    require_extra("secure", "cryptography", "Crypto")


def refuse_secure(algorithm: str, needs: str, remedy: str) -> None:
    """Refuse a secure sum for an algorithm whose server `needs` more than sums."""
    raise ValueError(f"secure=True lets the server see only sums, but {algorithm} needs {needs}; {remedy}")


def check_rule(values: dict[str, Any], agents: int, mean_only: str | None) -> None:
    """Refuse a robust aggregator that would have nothing to compare, or would withstand nobody."""
    rule, trim, quorum = values["aggregator"], values["trim"], values["quorum"]
    if rule != "mean" and mean_only:
        raise ValueError(f"aggregator must be 'mean', because {mean_only}")
    if rule != "mean" and values["secure"]:
        refuse_secure("a robust aggregator", "each agent's own claim", "choose one of the two")
    if rule == "median" and agents < 3:
        raise ValueError(
            f"aggregator='median' is the mean of agents={agents}, and so would withstand no liar; that takes "
            "3 agents at least"
        )
    if rule != "trimmed":
        if trim != TRIM:
            raise ValueError("trim goes with aggregator='trimmed'; leave it out, or choose that")
        return
    cut = cut_of(rule, trim, agents)
    if trim and not cut:
        raise ValueError(
            f"trim={trim:g} cuts none of agents={agents}, and so would withstand no liar; "
            + ("raise it, or take aggregator='median'" if agents > 2 else "that takes 3 agents at least")
        )
    if quorum is not None and quorum <= 2 * cut:
        raise ValueError(
            f"quorum={quorum} is too small: trim={trim:g} cuts {cut} of {agents} agents from each end, which "
            f"would leave nothing of so few answers; raise quorum to {2 * cut + 1}, or lower trim"
        )


def check_attack(values: dict[str, Any], mean_only: str | None) -> None:
    """Refuse half an attack, and one that cannot be simulated."""
    lies, attackers = values["attack"] not in (None, "none"), values["attackers"]
    if attackers and values["attack"] is None:
        raise ValueError("attackers needs attack, the lie that they tell; attack='none' lets them be honest")
    if lies and attackers is None:
        raise ValueError("attack needs attackers, the number of agents that lie")
    if lies and attackers and mean_only:
        raise ValueError(f"attack is for studying defences, but {mean_only}")
    if lies and attackers and values["secure"]:
        refuse_secure("a simulated attack", "the honest agents' messages", "study it without secure")


def check_tracking(values: dict[str, Any], size: int, tracker: str) -> None:
    """Refuse an uplink over which the server could not follow each agent's claim."""
    if not values["error_feedback"] and not isinstance(values["compressor"], Identity):
        raise ValueError(
            f"error_feedback cannot be False: {tracker} needs each agent's whole claim, which compressed "
            "messages give only if they make up for what was left out before"
        )
    shrinkage(values["compressor"], size, "compressor")


def why_no_setting(algorithm: str, keyword: str) -> str | None:
    """Return why an algorithm that is not built on the round lacks one of the round's settings."""
    if algorithm == "fewshot" and keyword in ("aggregator", "trim", "attack", "attackers"):
        return "its server adds up the agents' corrections to one model, and has no claims to compare"
    return None
