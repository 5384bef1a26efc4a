"""What a server and an agent on different hosts must have in common, as plain values, and how they differ."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cfrl.engines.plan import Plan
from cfrl.io import upgrade
from cfrl.problems import Problem
from cfrl.problems.spec import Spec
from cfrl.runs.comparison import without_addresses
from cfrl.version import RELEASE

LOCAL = ("device",)  # settings that each side chooses for itself
LABELLED = ("states", "actions")


def terms_of(plan: Plan) -> dict[str, Any]:
    """Return the release, the shape, the feasible pairs, any labels and the settings."""
    labels, weights = plan.setup.spec.labels, plan.setup.spec.weights
    return {
        **({"weights": weights.layout()} if weights else {}),
        "release": RELEASE,
        **replace(plan.setup.spec, own_spaces=None).to_json(),  # a server may know only the shape
        "labels": labels and {name: _plain(getattr(labels, name).to_json()["labels"]) for name in LABELLED},
        "settings": {name: _plain(value) for name, value in plan.config.items() if name not in LOCAL},
    }


def digest_of_terms(terms: Mapping[str, Any]) -> str:
    """Return what stands for a run's terms, apart from the release."""
    return hashlib.sha256(json.dumps({**terms, "release": None}, sort_keys=True).encode()).hexdigest()[:32]


def digests_of_run(plan: Plan) -> tuple[str, ...]:
    """Return the digests by which a hub's or a site's folder may know this run: today's, and older ones."""
    terms = terms_of(plan)
    return digest_of_terms(terms), digest_of_terms(upgrade.terms_of_0_2(terms))


def check_terms(terms: Any, plan: Plan, agent: str, server: str) -> None:
    """Refuse a plan that is not the server's, and name each difference."""
    check_problem(terms, plan.problem, agent, server)
    own = terms_of(plan)
    try:
        here, there = own["settings"], dict(terms["settings"])
        if here["algorithm"] != there["algorithm"]:
            here, there = ({"algorithm": side["algorithm"]} for side in (here, there))
        elif own["labels"] and terms["labels"]:
            here, there = here | own["labels"], there | terms["labels"]
    except (KeyError, TypeError, ValueError):
        raise _unreadable(server) from None
    differences = [
        f"{name} is {here.get(name)!r:.80} here, and {there.get(name)!r:.80} there"
        for name in sorted({*here, *there})
        if here.get(name) != there.get(name)
    ]
    if not differences and own.get("weights") != terms.get("weights"):
        differences = [
            f"the weights are {own.get('weights')!r:.200} here, and {terms.get('weights')!r:.200} there"
        ]
    if differences:
        raise ValueError(f"{agent} does not fit {server}: {'; '.join(differences)}")


def check_problem(terms: Any, problem: Problem, agent: str, server: str) -> None:
    """Do the part of that check which needs no settings."""
    try:
        release, theirs, own = terms["release"], Spec.from_json(terms), problem.spec
    except (KeyError, TypeError, ValueError):
        raise _unreadable(server) from None
    if release != RELEASE:
        difference = f"the release of CompFedRL is {RELEASE!r} here, and {release!r:.40} there"
    elif theirs.shape != own.shape:
        difference = f"the shape (states, actions) is {own.shape} here, and {theirs.shape} there"
    elif (theirs.observations, theirs.actions) != (own.observations, own.actions):
        here, there = (f"{spec.observations} and {spec.actions}" for spec in (own, theirs))
        difference = f"the observations and actions are {here} here, and {there:.200} there"
    elif own.feasible is not None and (differs := own.feasible != theirs.feasible).any():
        pair = divmod(int(differs.argmax()), own.shape[1])
        where = "here, and not there" if own.feasible[pair] else "there, and not here"
        advice = f"; give {server} the mask of feasible pairs" if terms["feasible"] is None else ""
        difference = f"the feasible actions differ: (s, a) = {pair} is feasible {where}{advice}"
    else:
        return
    raise ValueError(f"{agent} does not fit {server}: {difference}")


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(np.ascontiguousarray(value, "<f8").tobytes()).hexdigest()[:16]
        return f"<array {value.shape} {digest}>"
    return without_addresses(value) if isinstance(value, str) else json.loads(json.dumps(value))


def _unreadable(server: str) -> ValueError:
    return ValueError(f"these are not the terms of {server}, or are those of another release")
