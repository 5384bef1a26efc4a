"""Whether a site takes part in the run that a hub describes, and with which plan."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cfrl.algorithms.offline.method import Offline
from cfrl.engines.plan import Plan
from cfrl.machine import check_memory
from cfrl.network.keywords import unpack_keywords
from cfrl.network.run_settings import check_labels
from cfrl.privacy.ledger import Ledger
from cfrl.problems import Problem, as_problem
from cfrl.problems.logs.agreement import Agreement
from cfrl.runs.planning import make_plan
from cfrl.runs.terms import check_problem, check_terms
from cfrl.transport.peers import Peers

_HUB = "the hub"


class RevealingError(ValueError):
    """Its text may show a log's rows, so the hub is told only what is `public`."""

    public = "its log has a label that is not among the run's"


def propose(problem: Problem, ledger: Ledger, gamma: float | None, private: bool, site: str) -> Agreement:
    """Return what a site tells of its log before a run."""
    if not problem.logs:
        raise ValueError(f"{site} does not fit {_HUB}: the run learns from logs, and {problem.name} is none")
    if not private:
        ledger.charge("", None)
    return Agreement.of(problem.logs[0], gamma, private)


def plan_for(problem: Problem, run: Mapping[str, Any], own: Mapping[str, Any], site: str) -> Plan:
    """Return the site's plan, or raise a ValueError that names how the site differs from the hub."""
    keywords = unpack_keywords(run["keywords"], own, site)
    if run["agreement"] is not None and problem.logs:
        agreement = Agreement.from_json(run["agreement"])
        if keywords.get("epsilon") is not None:  # before the labels are made to look as if they were given
            agreement.check_private(problem.logs[0])
        try:
            check_labels("states", problem.logs[0]._state_labels, agreement.states)
            check_labels("actions", problem.logs[0]._action_labels, agreement.actions)
            problem = as_problem(agreement.apply(problem.logs[0]))
        except ValueError as error:
            raise RevealingError(f"{site} does not fit {_HUB}: {error}") from None
    check_problem(run["terms"], problem, site, _HUB)
    try:
        plan = make_plan(problem, **keywords)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{site} does not fit {_HUB}: {error}") from None
    check_terms(run["terms"], plan, site, _HUB)
    alone = replace(plan.setup, agents=1)
    check_memory(plan.method.memory_needs(alone, problem.worlds))
    return replace(plan, setup=replace(plan.setup, live=True))


def check_privacy(plan: Plan, index: int, ledger: Ledger, token: int, peers: Peers | None) -> None:
    """Refuse a run that gives less privacy than the site asks for, and else enter it in the ledger."""
    secure, others = plan.links.secure, plan.setup.agents - 1
    if peers and not secure:
        raise ValueError("this site has the keys of its peers, and the run has no secure sum")
    if peers and len(peers.others) != others:
        raise ValueError(
            f"the run has {others} other sites, and this site has the keys of {len(peers.others)}"
        )
    if peers:
        peers.check_own_number(index)
    if secure and not peers and ledger.max_epsilon is not None and plan.config.get("epsilon"):
        raise ValueError(
            "this site limits epsilon, and in a secure sum it adds only a share of the noise; give it the "
            "keys of its peers, or else the hub could stand in for them all"
        )
    ledger.charge(str(token), plan.method.privacy(plan.setup) if isinstance(plan.method, Offline) else None)
