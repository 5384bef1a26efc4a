"""After the last round: each agent's own policy."""

from collections.abc import Sequence
from dataclasses import replace

from cfrl.algorithms.offline.evidence import Evidence
from cfrl.engines.plan import Plan
from cfrl.federation.personal import Personal, SharedRun
from cfrl.federation.threads import Threads
from cfrl.machine import usable_cores
from cfrl.results.result import Result


def shared_run(result: Result) -> SharedRun:
    """Return what of a result an agent needs to make its own policy."""
    return SharedRun(result._policy, result._sections, result.rounds, float(result.samples[-1]))


def with_personal(plan: Plan, result: Result, agents: Sequence[int], threads: int | None = None) -> Result:
    """Return the result with the policies of agents whose worlds are in this process, if the run asks."""
    evidence = result._section(Evidence)
    has_only_judged = evidence is not None and evidence.learning_rounds == 0
    if not plan.setup.personal or has_only_judged:
        return result
    worlds = {agent: plan.world_of(agent) for agent in agents}
    policies = plan.method.personalise(
        plan.setup, worlds, Threads(threads or usable_cores()), shared_run(result)
    )
    return replace(result, _sections=(*result._sections, Personal(tuple(policies))))
