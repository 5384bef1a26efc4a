"""What `cfrl init` settles about a run, and the hub's plan that follows from it."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from cfrl.arguments import check_integer, check_number
from cfrl.engines.plan import Plan
from cfrl.io import upgrade
from cfrl.network.keywords import pack_keywords, pack_value, unpack_keywords, unpack_value
from cfrl.problems import Problem, as_problem
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.logs.labels import Labels, as_label
from cfrl.problems.mdp.outcomes import check_size
from cfrl.problems.spec import Spec
from cfrl.runs.planning import make_plan, resumed_keywords
from cfrl.runs.running import check_fits, make_reference
from cfrl.runs.sides import as_shape
from cfrl.runs.terms import LABELLED
from cfrl.screening import refuse_above

VERSION = 2  # 1 had only the keywords that were given
_NAME = "the sites' problems"


@dataclass(frozen=True, eq=False)
class RunSettings:
    """`spec` is None where the sites' logs settle the shape. `labels` has those that were given."""

    keywords: dict[str, Any]  # packed, with every default filled in
    spec: Spec | None
    labels: dict[str, Labels]
    q_star: Any
    deadline: float | None
    max_update: float

    def __post_init__(self) -> None:
        if self.deadline is not None:
            check_number("deadline", self.deadline, 0, 10**7, "(]")
        check_number("max_update", self.max_update, 0, math.inf, "(]")

    @classmethod
    def checked(
        cls, env: Any, sites: int, keywords: dict[str, Any], deadline: float | None, max_update: float
    ) -> Self:
        """Take the arguments of `init`, and refuse all that `serve` would."""
        q_star, given = keywords.pop("q_star", None), {name: keywords.pop(name, None) for name in LABELLED}
        labels = {name: _labels(name, values) for name, values in given.items() if values is not None}
        if keywords.pop("agents", None) not in (None, sites):
            raise ValueError(f"agents must be left out: each of the {sites} sites is one")
        if keywords.get("seed") is None:
            keywords["seed"] = secrets.randbits(53)
        offline = keywords["algorithm"] == "offline"
        if labels and not offline:
            raise ValueError(
                f"{next(iter(labels))} are the labels in logs, and go with the algorithm offline"
            )
        if env is None and not offline:
            raise ValueError(
                "the hub needs the shape of the sites' problem: give --shape, --feasible or --env"
            )
        spec = None if env is None else _spec_of(env)
        if spec is None and len(labels) == len(LABELLED):
            spec = _all_pairs(*(len(labels[name]) for name in LABELLED))
        if offline and spec is not None:
            for name, count in zip(LABELLED, spec.shape, strict=True):
                if len(labels.setdefault(name, _labels(name, count))) != count:
                    raise ValueError(
                        f"{name} must have {count} labels, as the shape says, got {len(labels[name])}"
                    )
        settings = cls({}, spec, labels, q_star, deadline, max_update)
        trial = Agreement.by_number(*((1, 1) if spec is None else spec.shape)) if offline else None
        plan = settings._plan(keywords, sites, trial and replace(trial, value_range=(0.0, 1.0)))
        make_reference(plan, q_star)
        # The sites' logs settle the range of values later, unless it is given.
        chosen = {name: value for name, value in plan.config.items() if name not in ("agents", "value_range")}
        return replace(settings, keywords=pack_keywords(resumed_keywords(keywords, chosen)))

    @property
    def needs_proposals(self) -> bool:
        """Whether the sites must first tell the labels or the range of values of their logs."""
        plain = self.keywords["plain"]
        return plain.get("algorithm") == "offline" and (self.spec is None or not plain.get("value_range"))

    @property
    def question(self) -> dict[str, Any]:
        """The arguments of `Agreement.of` for those proposals."""
        plain = self.keywords["plain"]
        gamma = None if plain.get("value_range") else plain["gamma"]
        return {"gamma": gamma, "private": plain.get("epsilon") is not None}

    def plan(self, sites: int, own: Mapping[str, Any], agreement: Agreement | None = None) -> Plan:
        """Return the hub's plan. `agreement` is what the proposals came to."""
        if agreement is None and self.labels:
            agreement = Agreement(self.labels["states"], self.labels["actions"])
        return self._plan(unpack_keywords(self.keywords, own, "the hub"), sites, agreement)

    def _plan(self, keywords: dict[str, Any], sites: int, agreement: Agreement | None) -> Plan:
        spec = self.spec
        if spec is None:
            assert agreement
            spec = _all_pairs(len(agreement.states), len(agreement.actions))
        plan = make_plan(Problem.unseen(_NAME, spec.with_labels(agreement)), agents=sites, **keywords)
        check_fits(plan, {f"the answers of {sites} sites": 8 * sites * plan.setup.size}, agents_here=False)
        if self.deadline is not None and plan.links.quorum is None:
            raise ValueError(
                "deadline needs quorum, the fewest answers with which a round may close"
                if "quorum" in plan.method.settings()
                else f"deadline cannot be used: the algorithm {plan.method.name} needs every answer"
            )
        if self.deadline is not None and plan.links.secure and plan.config.get("dropout"):
            raise ValueError(
                "with secure and a deadline, leave dropout out: real losses would come on top of it"
            )
        return replace(plan, setup=replace(plan.setup, screen=refuse_above(self.max_update)))

    def to_json(self) -> dict[str, Any]:
        """Return plain values."""
        return {
            "version": VERSION,
            "keywords": self.keywords,
            **({"shape": None} if self.spec is None else self.spec.to_json()),
            "labels": {name: labels.to_json() for name, labels in self.labels.items()},
            "q_star": pack_value(self.q_star),
            "deadline": self.deadline and float(self.deadline),
            "max_update": float(self.max_update),
        }

    @classmethod
    def from_json(cls, plain: Mapping[str, Any], sites: int) -> Self:
        """Undo `to_json`."""
        version = check_integer("the version of its settings", plain.get("version", 1), 1, VERSION)
        keywords = {part: dict(plain["keywords"][part]) for part in ("plain", "own", "fields")}
        for value in (*keywords["plain"].values(), *keywords["fields"].values()):
            unpack_value(value)
        if version == 1:
            keywords["plain"] = upgrade.hub_keywords_of_0_2(keywords["plain"], keywords["own"], sites)
        labels = {name: Labels.from_json(name, one) for name, one in plain["labels"].items()}
        spec = None
        if plain["shape"] is not None or keywords["plain"]["algorithm"] != "offline":
            spec = Spec.from_json(plain)
        return cls(
            keywords, spec, labels, unpack_value(plain["q_star"]), plain["deadline"], plain["max_update"]
        )


def check_labels(name: str, site: Labels, hub: Labels) -> None:
    """Refuse a site's states or actions unless the hub has them all, in whatever order."""
    used = site.values[: len(hub) + 1] if site.seen is None else list(site.seen)
    if (numbers := hub.numbers(used)).min(initial=0) < 0:
        label = used[int(numbers.argmin())]
        raise ValueError(
            f"its log has the label {label!r:.60}, which is not among the hub's {name}: {hub.describe()}"
        )


def _spec_of(env: Any) -> Spec:
    problem = as_problem(as_shape(env))
    if problem.logs:
        raise ValueError(
            "logs stay at their sites; leave env out, and give states and actions if you know them"
        )
    return problem.spec


def _all_pairs(states: int, actions: int) -> Spec:
    check_size(states, actions)
    return Spec.of_shape(states, actions)


def _labels(name: str, values: Any) -> Labels:
    first = as_label(values[0]) if isinstance(values, list | tuple) and values else 0
    columns = [f"{name[:-1]}_{part + 1}" for part in range(len(first))] if isinstance(first, tuple) else []
    return Labels.given(name, values, tuple(columns) or (name[:-1],))
