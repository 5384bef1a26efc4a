"""`cfrl.evaluate` on logs that are in this process."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cfrl.errors import warn_caller
from cfrl.io.files import check_path
from cfrl.policies.files import read_policy
from cfrl.problems.logs.candidate import Candidate
from cfrl.problems.logs.gain import FLATTERED, UNKNOWN_STARTS, Assessment, check_undiscounted
from cfrl.problems.logs.inquiry import Notes, inquire
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.measured.assessment import assess_measured
from cfrl.problems.logs.policy_table import discount_in
from cfrl.problems.logs.tabular.assessment import assess_candidate
from cfrl.problems.logs.tabular.site import SiteLog

_ARCHIVE = b"PK"  # with which a saved result begins


def unwrapped(policy: Any) -> tuple[Any, float | None]:
    """Return the policy and the discount of a result or its file; anything else as it is, with None."""
    if (learnt := getattr(policy, "_policy", None)) is not None:
        return learnt, getattr(policy, "config", policy).gamma  # a personal policy has it itself
    if not isinstance(policy, str | Path):
        return policy, None
    path = check_path("policy", policy)
    with path.open("rb") as file:
        is_result = file.read(len(_ARCHIVE)) == _ARCHIVE and path.suffix.lower() != ".csv"
    return read_policy(path) if is_result else (path, discount_in(path))


def assess_on(logs: Sequence[Log], policy: Any, gamma: float, taught: bool = False) -> Assessment:
    """Return what some logs in one numbering say of an `unwrapped` policy, which they may have `taught`."""
    if logs[0].measurements is not None:
        return assess_measured(logs, policy, gamma, taught)
    candidate = Candidate.of(policy, logs[0]._state_labels, logs[0]._action_labels)
    notes, sites = Notes((logs[0].states, logs[0].actions)), [SiteLog(log, gamma) for log in logs]
    return inquire(assess_candidate(notes, gamma, len(sites), candidate, taught), sites)


def evaluate_on_logs(logs: Sequence[Log], policy: Any, gamma: float) -> Assessment:
    """Do the same, but refuse logs that give no value, and warn where the value is not what it seems."""
    for log in logs:
        if not log.starts_known:
            raise ValueError(f"{log.name} cannot judge a policy: {UNKNOWN_STARTS}")
        check_undiscounted(log, gamma)
    found = assess_on(logs, policy, gamma)
    if found.flattered:
        warn_caller(f"{FLATTERED}; judge it on other logs, or see the gain of the run that learnt it")
    elif found.cross_fitted:
        warn_caller(
            "the policy was learnt from these logs, so the estimate is cross-fitted: each half of the "
            "episodes has judged the policy that the other half gives"
        )
    elif found.thin:
        warn_caller(f"the logs' coverage of this policy is too thin to trust the estimate: {found.thin}")
    if dropped := sum(log.dropped for log in logs):
        warn_caller(f"{dropped:,} of the logs' steps are left out, since their next state is not recorded")
    return found
