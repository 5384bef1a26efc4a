"""What a site's folder holds of one of a hub's runs: the site's state, and the result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cfrl.io.archive import reading
from cfrl.io.files import PathLike
from cfrl.network.announcement import Announcement
from cfrl.network.ending import RESULT, load_result
from cfrl.network.site_problem import fingerprint_of
from cfrl.network.site_state import SiteState
from cfrl.policies.learner_policy import LearnerPolicy
from cfrl.problems import Log, Problem, as_problem
from cfrl.problems.logs.agreement import Agreement
from cfrl.results.policy_value import Valuation
from cfrl.results.result import Result, load
from cfrl.results.service import LogPolicy
from cfrl.runs.personal import with_personal
from cfrl.runs.planning import make_plan, resumed_keywords
from cfrl.transport.folder import ROUNDS
from cfrl.transport.invitations import Invitation
from cfrl.transport.site_folder import SiteFolder, Total


class SiteRun:
    """`path` is the file of the `state`, and `result` that of the result as the hub has sent it."""

    def __init__(self, folder: SiteFolder, invitation: Invitation, number: int) -> None:
        self._folder, self._name, self.number = folder, invitation.site, number
        self.path, self.result = (
            folder.file_of(invitation.hub, number, what) for what in ("state", "result")
        )
        self.hub = invitation.hub
        self.state = SiteState.read(self.path, self._name)

    @property
    def has_result(self) -> bool:
        """Whether the site has finished the run."""
        return self.result.exists()

    def turn_to_attempt(self, attempt: int) -> None:
        """Begin with a new state, if the run has begun again."""
        if attempt < self.state.attempt:
            raise ValueError(
                f"the hub has gone back to an earlier attempt at run {self.number}; it must end that run "
                "with `cfrl stop`"
            )
        if attempt > self.state.attempt:
            self.state = SiteState(self._name, attempt=attempt)

    def check_finished_with(self, problem: Problem) -> None:
        """Refuse to pass the result off as that of another log or model than the site took part with."""
        if self.state.answered and not self._took_part_with(problem):
            kind = "log" if problem.logs else "problem"
            raise ValueError(
                f"{self._name} has finished run {self.number} with another {kind}, and the hub has no later "
                f"run. A new {kind} belongs in the next run, which `cfrl next` makes on the hub; wait=True "
                "waits for it"
            )

    def own_result(self, problem: Problem, sites: list[str], own: Mapping[str, Any]) -> Result:
        """Write and return the hub's result, with what only this site can add. None of that leaves it.

        That is the policy's value in its own model, the gain on its own log, and its personal policy.
        """
        try:
            result = replace(load_result(self.result, own, problem.worlds[0]), name=problem.name)
        except ValueError:
            self.result.unlink()  # so that the next call asks for it again
            raise
        if result.config.personal and result.personal is None and self._name in sites:
            result = _with_own_policy(result, problem, sites.index(self._name), own)
            result.save(self.result)  # so that a later call does not step the environment again
        if problem.model is not None and result.q.shape == problem.spec.shape:
            valuation = Valuation((problem, result.q, None, result.config.gamma))
            result = replace(result, layout=problem.layout, _valuation=valuation)
        if problem.logs and self._name in result.contributors:
            result = result._judged_by(_in_numbering_of(result, problem.logs[0]))
        result.save(self._folder.path / RESULT)
        return result

    def remember_total_of_0_2(self, later: Announcement) -> None:
        """0.2.0 did not record the sites of a total. The hub names them, and the result has their count."""
        if self.state.problem is not None or not self.has_result:
            return
        result = load(self.result)
        if self.state.answered and result.coverage and not result.privacy:
            named = later.sites_before
            if len(named) != result.config.agents:
                named = [f"{result.config.agents} earlier sites"]
            self._folder.last_total = Total(named, {})

    def _took_part_with(self, problem: Problem) -> bool:
        if self.state.problem is not None:
            return self.state.problem == fingerprint_of(problem)
        # 0.2.0 kept only the fingerprint of a log in the run's numbering, which the result has.
        if not problem.logs:
            return self.state.run.endswith(fingerprint_of(problem))
        if not self.has_result:
            return True
        try:
            log = _in_numbering_of(load(self.result), problem.logs[0])
        except ValueError:
            return False
        return self.state.run.endswith(log.fingerprint)


def _with_own_policy(result: Result, problem: Problem, agent: int, own: Mapping[str, Any]) -> Result:
    if problem.logs:
        problem = as_problem(_in_numbering_of(result, problem.logs[0]))
    if isinstance(policy := result._policy, LearnerPolicy):  # its config only describes some settings
        own = {
            **{name: policy.settings[name] for name in result._own_settings if name in policy.settings},
            **own,
        }
    plan = make_plan(problem, **resumed_keywords(own, result.config))
    return with_personal(replace(plan, setup=replace(plan.setup, live=True)), result, [agent])


def _in_numbering_of(result: Result, log: Log) -> Log:
    policy = result._policy
    if not isinstance(policy, LogPolicy):
        return log
    return Agreement(policy.state_labels, policy.action_labels).apply(log)


def read_invitation(path: PathLike) -> Invitation:
    """Return an invitation to a hub that runs rounds."""
    invitation = Invitation.read(path)
    if invitation.kind != ROUNDS:
        raise ValueError(f"{path} is for a hub of the kind {invitation.kind!r:.40}; use `cfrl join`")
    return invitation


def last_announcement(invitation: Invitation, folder: SiteFolder) -> Announcement | None:
    """Return the latest that a site knows of its hub's runs, from its folder or its invitation."""
    known = []
    for source, plain in (
        (folder.path, folder.announced.get(invitation.hub)),
        ("the invitation", invitation.preview),
    ):
        if plain:
            with reading(source):
                known.append(Announcement.from_json(plain))
    return max(known, key=lambda announcement: announcement.run, default=None)
