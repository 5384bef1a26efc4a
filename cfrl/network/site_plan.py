"""A site's own plan for the run that its hub describes, or the way in which the two differ."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cfrl.engines.plan import Plan
from cfrl.machine import check_memory
from cfrl.network.announcement import Announcement
from cfrl.network.keywords import unpack_keywords
from cfrl.network.own_code import check_code
from cfrl.network.proposals import make_proposal, unpack_agreement
from cfrl.problems import Problem, as_problem
from cfrl.problems.logs.labels import Labels
from cfrl.runs.planning import make_plan
from cfrl.runs.terms import check_problem, check_terms

_HUB = "the hub"


class RevealingError(ValueError):
    """Its text may show a log's rows, so the hub is told only what is `public`."""

    def __init__(self, message: str, public: str) -> None:
        super().__init__(message)
        self.public = public


def propose(problem: Problem, announcement: Announcement, site: str) -> dict[str, Any]:
    """Return what a site tells of its log at the roll call."""
    if not problem.logs:
        raise ValueError(f"{site} does not fit {_HUB}: the run learns from logs, and {problem.name} is none")
    log = problem.logs[0]
    proposal = make_proposal(log, announcement)
    for name, own in (("states", log._state_labels), ("actions", log._action_labels)):
        if (listed := getattr(announcement.reading, name)) is not None and len(own.columns) == 1:
            _check_labels(name, own, Labels.given(name, listed, own.columns), site)
    return proposal


def plan_for(
    problem: Problem, run: Mapping[str, Any], announcement: Announcement, own: Mapping[str, Any], site: str
) -> Plan:
    """Return the site's plan, or raise a ValueError that names how the site differs from the hub."""
    keywords = unpack_keywords(run["keywords"], own, site)
    check_code(own, run["code"], site)
    if run["agreement"] is not None and problem.logs:
        agreement, log = unpack_agreement(run["agreement"]), problem.logs[0]
        if keywords.get("epsilon") is not None:  # before the labels are made to look as if they were given
            agreement.check_private(log)
        try:
            problem = as_problem(agreement.apply(log))
        except ValueError as error:
            raise _other_label(str(error), site) from None
    check_problem(run["terms"], problem, site, _HUB)
    try:
        plan = make_plan(problem, **keywords)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{site} does not fit {_HUB}: {error}") from None
    check_terms(run["terms"], plan, site, _HUB)
    privacy = plan.privacy and (plan.privacy.epsilon, plan.privacy.delta)
    announced = len(announcement.sites), announcement.masked, announcement.privacy
    if (plan.setup.agents, plan.links.secure, privacy) != announced:
        raise ValueError("the hub's run is not the one that it has announced")
    check_memory(plan.method.memory_needs(replace(plan.setup, agents=1), problem.worlds))
    plan = plan.without(frozenset(map(announcement.sites.index, announcement.absent)))
    return replace(plan, setup=replace(plan.setup, live=True))


def _check_labels(name: str, own: Labels, hubs: Labels, site: str) -> None:
    """Refuse a site's states or actions unless the hub has them all, before it counts as present."""
    used = own.values[: len(hubs) + 1] if own.seen is None else list(own.seen)
    if (numbers := hubs.numbers(used)).min(initial=0) < 0:
        label = used[int(numbers.argmin())]
        raise _other_label(
            f"its log has the label {label!r:.60}, which is not among the hub's {name}: {hubs.describe()}",
            site,
        )


def _other_label(reason: str, site: str) -> RevealingError:
    public = "its log has a label that is not among the run's"
    return RevealingError(f"{site} does not fit {_HUB}: {reason}", public)
