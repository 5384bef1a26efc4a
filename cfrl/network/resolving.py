"""From the arguments of `init` or `next_run` to a run's settings, which `serve` will not refuse."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cfrl.algorithms import ALGORITHMS
from cfrl.algorithms.choice import usual_algorithm
from cfrl.algorithms.own.method import Own
from cfrl.arguments import check_integer
from cfrl.compressors import names
from cfrl.engines.plan import Plan
from cfrl.io.column_names import name_key
from cfrl.network.keywords import OWN, is_plain, name_of, pack_keywords, unpack_keywords
from cfrl.network.run_settings import RunSettings, all_pairs
from cfrl.policies.learner import is_learner_class
from cfrl.problems import Problem, as_problem
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.logs.labels import Labels, parts_of
from cfrl.problems.logs.options import KEYWORDS, ReadingOptions
from cfrl.problems.problem import given_problem
from cfrl.problems.spec import Spec
from cfrl.runs.options import Shared
from cfrl.runs.planning import make_plan, resumed_keywords
from cfrl.runs.running import check_fits, make_reference
from cfrl.runs.sides import as_shape
from cfrl.runs.terms import LABELLED
from cfrl.settings import declared

_HUBS_OWN = ("q_star", "deadline", "max_update")


class Resolved(NamedTuple):
    """A run's settings, and why the hub will read the updates, if it will."""

    settings: RunSettings
    why_unmasked: str | None


def problem_of(env: Any, keywords: Mapping[str, Any]) -> Spec | Problem | None:
    """Return all that a hub keeps of `env`; or what a user's learner makes its first weights with."""
    algorithm = keywords.get("algorithm")
    if is_learner_class(algorithm):
        return given_problem(env)
    if env is None:
        return None
    problem = as_problem(as_shape(env))
    if problem.logs:
        raise ValueError(
            "logs stay at their sites; leave env out, and give states and actions if you know them"
        )
    kind = ALGORITHMS.get(name_of(algorithm or usual_algorithm(problem.spec)), Own)
    return kind.surveyed(problem, keywords)


def resolve(
    spec: Spec | Problem | None,
    sites: Sequence[str],
    arguments: Mapping[str, Any],
    inherited: Mapping[str, Any] | None = None,
) -> Resolved:
    """Check the arguments, and fill in the `inherited` settings and defaults. None counts as not given."""
    keywords = {name: value for name, value in arguments.items() if value is not None}
    if keywords.pop("agents", len(sites)) != len(sites):
        raise ValueError(f"agents must be left out: each of the {len(sites)} sites is one")
    reading = ReadingOptions.of({name: keywords.pop(name) for name in KEYWORDS if name in keywords})
    if reading.to_json() and keywords.setdefault("algorithm", "offline") != "offline":
        raise ValueError(f"{min(reading.to_json())}= is for logs, which go with the algorithm offline")
    from_logs, seed = keywords.get("algorithm") == "offline", secrets.randbits(53)
    if isinstance(spec, Problem):
        spec = _with_first_weights(spec, len(sites), {"seed": seed, **keywords})
    if spec is None and not from_logs:
        raise ValueError(
            "the hub needs the shape of the sites' problem: give --shape, --feasible or --env; or, if they "
            "have logs, --algorithm offline"
        )
    labels = _given_labels(spec, reading) if from_logs else {}
    if spec is None and len(labels) == len(LABELLED):
        spec = all_pairs(*(len(labels[name]) for name in LABELLED))
    q_star, deadline, max_update = (keywords.pop(name, None) for name in _HUBS_OWN)
    draft = RunSettings(
        sites=list(sites),
        keywords=pack_keywords({"algorithm": "offline"} if from_logs else {}),
        given=pack_keywords({"quorum": keywords.get("quorum")}),
        spec=spec,
        labels=labels,
        reading=replace(reading, states=None, actions=None),
        q_star=q_star,
        deadline=deadline,
        max_update=max_update,
    )
    chosen = {"seed": seed, **(inherited or {}), **keywords}
    if spec is not None:  # here, since the hub's plan does not know how the sites can reach their worlds
        chosen.setdefault("algorithm", usual_algorithm(spec))
    if from_logs and "quorum" in chosen:  # it is for the roll call: the rounds then need all who came
        check_integer("quorum", chosen.pop("quorum"), 1, len(sites), note="the sites")
    plan, why_unmasked = _masked_if_possible(draft, chosen)
    check_fits(
        plan, {f"the answers of {len(sites)} sites": 8 * len(sites) * plan.setup.size}, agents_here=False
    )
    make_reference(plan, q_star)

    defaults = {name: value for name, value in plan.config.items() if name not in ("agents", "value_range")}
    if from_logs:  # the plan may have overruled these, and has warned of that
        chosen = {name: value for name, value in chosen.items() if name not in ("participation", "dropout")}
    settings = replace(
        draft,
        keywords=pack_keywords(resumed_keywords(chosen, defaults)),
        given=pack_keywords(keywords),
        spec=spec and plan.setup.spec.with_labels(None),
    )
    return Resolved(settings, why_unmasked)


def revise(last: RunSettings, sites: Sequence[str], env: Any, changes: Mapping[str, Any]) -> Resolved:
    """Return the settings of a run that is like the last one, apart from its sites and these changes.

    What the user named stays, and so does what followed from the problem, unless `env` is a new one. Other
    defaults are chosen anew. A change to None takes a setting back.
    """
    kept, changes = _kept_keywords(last, changes)
    plain = last.keywords["plain"]
    lasting = ["algorithm", "gamma"] if env is None else []
    if last.from_logs:
        lasting.append("seed")  # another would split the same rows in another way
    inherited = {name: plain[name] for name in lasting if name in plain and name not in changes}
    if changes.get("algorithm", "") not in ("", plain.get("algorithm")):
        algorithm = changes["algorithm"]
        taken = {*declared(Shared), *ALGORITHMS.get(name_of(algorithm), Own).settings()}
        kept = {name: value for name, value in kept.items() if name in taken}
    for link in changes.keys() & names.LINKS:
        for name in (*names.arguments(link), *(["error_feedback"] if link == "compressor" else [])):
            kept.pop(name, None)
    if "epsilon" in changes and changes["epsilon"] is None:
        kept.pop("delta", None)
    kept |= {name: getattr(last, name) for name in _HUBS_OWN}

    is_new_learner = is_learner_class(changes.get("algorithm"))
    spec = last.spec if env is None and not is_new_learner else problem_of(env, kept | changes)
    if last.from_logs and changes.get("algorithm", "offline") == "offline":
        reading = last.announcement(1).reading
        assert reading is not None
        if env is not None:
            reading = replace(reading, states=None, actions=None)
        elif changes.keys() & set(LABELLED):
            spec = None
        kept |= reading.to_json()
        if changes.get("columns"):
            changes["columns"] = reading.columns | ReadingOptions.of({"columns": changes["columns"]}).columns
    return resolve(spec, sites, kept | changes, inherited)


def _with_first_weights(problem: Problem, sites: int, keywords: Mapping[str, Any]) -> Spec:
    """Return the spec of a user's learner. Its settings go to the sites, and so must be plain."""
    of_run = {name: value for name, value in keywords.items() if name not in _HUBS_OWN}
    plan = make_plan(problem, agents=sites, **of_run)
    for name in of_run.keys() & set(plan.method.users_settings()):
        if not is_plain(of_run[name]):
            raise ValueError(
                f"{name} cannot be sent to the sites, as it is no number, text or array; make it the default "
                f"in {plan.method.name}, which every site has"
            )
    return plan.setup.spec


def _kept_keywords(last: RunSettings, changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the last run's keywords, and the real changes. To bring its own objects again is none."""
    given = last.given
    again = {
        name: changes[name]
        for name in OWN
        if name in changes and name in given["own"] and name_of(changes[name]) == given["own"][name]
    }
    changes = {name: value for name, value in changes.items() if name not in again}
    still_own = {name: value for name, value in given["own"].items() if name not in changes}
    return unpack_keywords(given | {"own": still_own}, again, "the next run"), changes


def _masked_if_possible(draft: RunSettings, keywords: Mapping[str, Any]) -> tuple[Plan, str | None]:
    """Return the plan, which has masks unless something that the user named rules them out; and that."""
    plan = _trial_plan(draft, keywords)
    if plan.links.secure:
        return plan, None
    if "secure" in keywords:
        return plan, "secure=False was given"
    if len(draft.sites) == 1:
        return plan, "the sum of one site hides nothing"
    if "secure" not in plan.method.settings():
        return plan, f"the algorithm {plan.method.name} needs each site's own answer"
    if draft.max_update is not None:
        return plan, "it must read an update to hold it to max_update="
    masking = {"secure": True} | ({"averaging": "equal"} if plan.method.name == "fedasynq" else {})
    try:
        return _trial_plan(draft, masking | dict(keywords)), None
    except ValueError as error:
        return plan, str(error)


def _trial_plan(draft: RunSettings, keywords: Mapping[str, Any]) -> Plan:
    """Return a plan that does not wait for the labels of any logs."""
    sites, trial = len(draft.sites), None
    if draft.from_logs:
        trial = Agreement.by_number(*((1, 1) if draft.spec is None else draft.spec.shape))
        trial = replace(trial, value_range=(0.0, 1.0))
    plan = draft.plan(keywords, sites, trial)
    if plan.links.secure and (draft.roll_call_quorum or sites) <= sites // 2:
        raise ValueError(f"with secure=True, quorum must be at least {sites // 2 + 1}, more than half")
    return plan


def _given_labels(spec: Spec | None, reading: ReadingOptions) -> dict[str, Labels]:
    """Return the states and the actions that the options list, or else that the shape counts."""
    labels = {}
    for name, count in zip(LABELLED, spec.shape if spec else (None, None), strict=True):
        values = getattr(reading, name) or count
        if values is None:
            continue
        labels[name] = Labels.given(name, values, _columns_of(name, values, reading))
        if count not in (None, len(labels[name])):
            raise ValueError(f"{name} must have {count} labels, as the shape says, got {len(labels[name])}")
    return labels


def _columns_of(name: str, values: Any, reading: ReadingOptions) -> tuple[str, ...]:
    role, parts = name[:-1], len(parts_of(values[0])) if isinstance(values, list) else 1
    measured = set(map(name_key, reading.measurements or ()))
    named = [column for column in reading.columns.get(role, ()) if name_key(column) not in measured]
    if len(named) == parts:
        return tuple(named)
    return (role,) if parts == 1 else tuple(f"{role}_{part + 1}" for part in range(parts))
