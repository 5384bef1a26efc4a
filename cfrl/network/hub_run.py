"""One attempt at a hub's run: its plan, what the sites are told of it, and its result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from cfrl.algorithms.offline.method import Offline
from cfrl.errors import Notice
from cfrl.federation.contributors import Contributors
from cfrl.network.cohort import Cohort
from cfrl.network.engine import SavedEngine
from cfrl.network.hub_state import HubState
from cfrl.network.keywords import pack_value, unpack_keywords
from cfrl.network.own_code import code_digests
from cfrl.network.proposals import pack_agreement
from cfrl.network.run_settings import RunSettings
from cfrl.results.result import Result
from cfrl.runs.driver import Callbacks, drive
from cfrl.runs.running import make_reference
from cfrl.runs.terms import digest_of_terms, digests_of_run, terms_of
from cfrl.transport.folder import HubFolder

STOPPED = "stopped"  # the code of a result's warning


class HubRun:
    """`cohort` has had its roll call, if it needs one. `own` are the user's objects."""

    def __init__(self, hub: HubFolder, settings: RunSettings, cohort: Cohort, own: Mapping[str, Any]) -> None:
        self._hub, self._settings, self._cohort, self._own = hub, settings, cohort, own
        keywords = unpack_keywords(settings.keywords, own, "the hub")
        plan = settings.plan(keywords, len(cohort.sites), cohort.agreement)
        if settings.judged is not None:
            judging = replace(cast(Offline, plan.method), judged=hub.folder_of(hub.run) / settings.judged)
            plan = replace(plan, method=judging)
        self.plan = plan.without(cohort.absent_numbers)
        self.reference, self._q_star = make_reference(self.plan, settings.q_star)
        self.state = self._new_state()

    def for_sites(self) -> dict[str, Any]:
        """Return all that a site needs to make the same plan, and to check that it has."""
        terms, agreement = terms_of(self.plan), self._cohort.agreement
        plain = self._settings.keywords["plain"] | {"agents": self.plan.setup.agents}
        if agreement and self.plan.config.get("value_range"):
            plain["value_range"] = pack_value(tuple(self.plan.config["value_range"]))
        code = code_digests(self._own)
        return {
            "keywords": self._settings.keywords | {"plain": plain},
            "agreement": agreement and pack_agreement(agreement),
            "terms": terms | {"labels": None},  # the agreement has them, in fewer bytes
            "code": code,
            "digest": digest_of_terms(terms | {"code": code}),
        }

    def play(self, engine: SavedEngine) -> Result:
        """Take an engine to its end, and return the result with the sites' names."""
        result = drive(self.plan, engine, self.reference, self._q_star, Callbacks(progress=False))
        names = self._cohort.sites
        present = [names[site] for site in engine.server.contributors()] if result.rounds else []
        left = {names[site]: rounds for site, rounds in self.state.left.items()}
        return with_contributors(result, self._settings.sites, present, left)

    def result_so_far(self) -> Result:
        """Return the result of the last round that was saved."""
        self.state = self._new_state()
        engine = SavedEngine(self.plan, self.reference, self.state)
        result = self.play(engine)
        if result.rounds >= self.plan.learning_rounds or engine.server.finished:
            return result
        stopped = Notice(f"the run was stopped before its end, after round {result.rounds:,}", STOPPED)
        return replace(result, warnings=(stopped, *result.warnings))

    def _new_state(self) -> HubState:
        return HubState(
            self._hub.path, self.plan.setup.agents, digests_of_run(self.plan), self._cohort.attempt
        )


def with_contributors(result: Result, sites: list[str], present: list[str], left: dict[Any, int]) -> Result:
    """Return a result that says which of a run's sites it covers."""
    absent = [site for site in sites if site not in set(present)]
    others = (section for section in result._sections if not isinstance(section, Contributors))
    return replace(result, _sections=(Contributors(tuple(present), tuple(absent), left), *others))
