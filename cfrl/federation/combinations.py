"""The one check that a run's problem, method, links and rule can work together. Each refusal says why."""

from gymnasium.spaces import Box

from cfrl.compressors import Identity, Rounding
from cfrl.errors import require_extra
from cfrl.federation.downlink import shrinkage
from cfrl.federation.links import Links, chance_of_answers
from cfrl.federation.method import Method, Needs
from cfrl.federation.robust.rules import TRIM, cut_of
from cfrl.federation.setup import Setup
from cfrl.problems import FiniteMDP, Problem
from cfrl.problems.problem import spec_of
from cfrl.problems.spec import Access, Spec

MOST_SECURE_AGENTS = 1000
_FEWEST_QUORATE = 0.01  # of the rounds


def check_needs(needs: Needs, name: str, problem: Problem) -> None:
    """Refuse a kind of problem that the method of this name cannot learn from."""
    if not problem.worlds and not _spaces_fit(needs, problem.spec):
        raise ValueError(
            f'algorithm="{name}" cannot learn with the observations {problem.spec.observations} and the '
            f"actions {problem.spec.actions}"
        )
    for world in dict.fromkeys(problem.worlds):
        spec = spec_of(world)
        if _spaces_fit(needs, spec) and spec.access in needs.access:
            continue
        if needs.access == (Access.LOG,):
            raise ValueError(
                f"algorithm {name!r} learns from logs, and {world.name} is none; cfrl.collect makes one"
            )
        if needs.observations == (Box,) and spec.is_finite:
            raise ValueError(
                f'algorithm="{name}" learns from Box observations, and those of {world.name} are discrete; '
                'learn a table with algorithm="fedasynq", or one-hot encode them with '
                "gymnasium.wrappers.FlattenObservation"
            )
        if isinstance(world, FiniteMDP):
            raise ValueError(f'algorithm="{name}" needs an environment, and {world.name} is only a model')
        raise ValueError(world.reason)


def _spaces_fit(needs: Needs, spec: Spec) -> bool:
    return isinstance(spec.observations, needs.observations) and isinstance(spec.actions, needs.actions)


def check_combination(method: Method, setup: Setup) -> None:
    """Refuse links and rules that the method, or the one the other, cannot work with."""
    links = setup.links
    shrinkage(links.downlink, setup.size)
    if links.secure:
        _check_secure(method, setup)
    if setup.personal and (reason := method.why_no_personal_policies()):
        raise ValueError(f"personal=True does not go with algorithm {method.name!r}: {reason}")
    _check_quorum(links)
    _check_attack(method, setup)
    _check_rule(method, setup)
    if method.needs.estimates or setup.rule.is_robust:
        _check_tracking(links, setup.size, method.name if method.needs.estimates else "a robust aggregator")


def _check_quorum(links: Links) -> None:
    """Refuse a quorum that the answers would hardly ever reach."""
    quorum, dropout, asked = links.quorum or 1, links.dropout, links.asked
    if quorum > 1 and chance_of_answers(quorum, dropout, asked) < _FEWEST_QUORATE:
        raise ValueError(
            f"quorum={quorum} is out of reach: with dropout={dropout:g}, {asked * (1 - dropout):.3g} of a "
            f"round's {asked} answers arrive on average, and under {_FEWEST_QUORATE:.0%} of the rounds would "
            "count; lower quorum or dropout"
        )


def _check_secure(method: Method, setup: Setup) -> None:
    """Refuse settings under which a secure sum would hide nothing, or could not be formed."""
    links = setup.links
    if needs_more := method.why_sums_fall_short():
        raise _more_than_sums(needs_more)
    if type(links.compressor) not in (Identity, Rounding):
        raise ValueError(
            "with secure=True, compressor must be 'rounding' or 'none': masks make every message dense, and "
            "the server can add only integers on a step that all agents share"
        )
    if links.asked < 2 or setup.agents > MOST_SECURE_AGENTS:
        raise ValueError(
            f"secure=True needs at least 2 agents in each round, as the sum of one hides nothing, and at "
            f"most {MOST_SECURE_AGENTS} agents in all; got {links.asked} of {setup.agents}"
        )
    if links.quorum is not None and links.quorum <= links.asked // 2:
        raise ValueError(
            f"with secure=True, quorum must be at least {links.asked // 2 + 1}, more than half of a round's "
            "agents: or else two halves could each reveal one of an agent's two masks"
        )
    require_extra("secure", "cryptography")


def _more_than_sums(reason: str) -> ValueError:
    return ValueError(f"secure=True lets the server see only sums, but {reason}")


def _mean_only(method: Method) -> str:
    return f"algorithm {method.name!r} can only take the mean: {method.needs.mean_only}"


def _check_rule(method: Method, setup: Setup) -> None:
    """Refuse a robust aggregator that would have nothing to compare, or would withstand nobody."""
    rule, agents, quorum = setup.rule, setup.agents, setup.links.quorum
    if rule.is_robust and method.needs.mean_only:
        raise ValueError(f"aggregator must be 'mean', because {_mean_only(method)}")
    if rule.is_robust and setup.links.secure:
        raise _more_than_sums("a robust aggregator needs each agent's own estimate; choose one of the two")
    if rule.aggregator == "median" and agents < 3:
        raise ValueError(
            f"aggregator='median' is the mean of agents={agents}, and so would withstand no attacker; that "
            "takes 3 agents at least"
        )
    if rule.aggregator != "trimmed":
        if rule.trim != TRIM:
            raise ValueError("trim goes with aggregator='trimmed'; leave it out, or choose that")
        return
    cut = cut_of("trimmed", rule.trim, agents)
    if rule.trim > 0 and cut == 0:
        hint = "raise it, or take aggregator='median'" if agents > 2 else "that takes 3 agents at least"
        raise ValueError(
            f"trim={rule.trim:g} cuts none of agents={agents}, and so would withstand no attacker; {hint}"
        )
    if quorum is not None and quorum <= 2 * cut:
        raise ValueError(
            f"quorum={quorum} is too small: trim={rule.trim:g} cuts {cut} of {agents} agents from each end, "
            f"which would leave nothing of so few answers; raise quorum to {2 * cut + 1}, or lower trim"
        )


def _check_attack(method: Method, setup: Setup) -> None:
    """Refuse half an attack, and one that cannot be simulated."""
    rule = setup.rule
    if rule.attackers and rule.attack is None:
        raise ValueError(
            "attackers needs attack, which says what they send; attack='none' lets them be honest"
        )
    if rule.attack not in (None, "none") and rule.attackers is None:
        raise ValueError("attack needs attackers, the number of agents that carry it out")
    if rule.simulated_attack and method.needs.mean_only:
        raise ValueError(f"attack is for studying robust rules, but {_mean_only(method)}")
    if rule.simulated_attack and setup.links.secure:
        raise _more_than_sums("a simulated attack needs the honest agents' messages; study it without secure")


def _check_tracking(links: Links, size: int, tracker: str) -> None:
    """Refuse an uplink over which the server could not follow each agent's estimate."""
    if not links.error_feedback and not isinstance(links.compressor, Identity):
        raise ValueError(
            f"error_feedback cannot be False: {tracker} needs each agent's whole estimate, which compressed "
            "messages give only if they make up for what was left out before"
        )
    shrinkage(links.compressor, size, "compressor")


def why_no_setting(algorithm: str, keyword: str) -> str | None:
    """Return why an algorithm that is not built on the round lacks one of the round's settings."""
    if algorithm == "fewshot" and keyword in ("aggregator", "trim", "attack", "attackers"):
        return "its server adds up the agents' corrections to one model, and has no estimates to compare"
    return None
