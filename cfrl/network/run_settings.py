"""What `cfrl init` settles about a run, and the hub's plan that follows from it."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_number
from cfrl.engines.plan import Plan
from cfrl.network.keywords import pack_keywords, pack_value, unpack_keywords, unpack_value
from cfrl.problems import as_problem
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.logs.labels import Labels, as_label
from cfrl.problems.mdp.outcomes import check_size
from cfrl.problems.problem import UnseenProblem
from cfrl.runs.options import DEFAULT_GAMMA
from cfrl.runs.planning import make_plan
from cfrl.runs.running import check_fits, make_reference
from cfrl.runs.sides import as_shape
from cfrl.runs.terms import LABELLED, pack_feasible, unpack_feasible
from cfrl.screening import refuse_above

_NAME = "the sites' problems"


@dataclass(frozen=True, eq=False)
class RunSettings:
    """`feasible` is None where the sites' logs settle the shape. `labels` has those that were given."""

    keywords: dict[str, Any]  # packed
    feasible: NDArray[np.bool_] | None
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
        feasible = None if env is None else _feasible_of(env)
        if feasible is None and len(labels) == len(LABELLED):
            feasible = _all_pairs(*(len(labels[name]) for name in LABELLED))
        if offline and feasible is not None:
            for name, count in zip(LABELLED, feasible.shape, strict=True):
                if len(labels.setdefault(name, _labels(name, count))) != count:
                    raise ValueError(
                        f"{name} must have {count} labels, as the shape says, got {len(labels[name])}"
                    )
        settings = cls({}, feasible, labels, q_star, deadline, max_update)
        trial = Agreement.by_number(*((1, 1) if feasible is None else feasible.shape)) if offline else None
        plan = settings._plan(keywords, sites, trial and replace(trial, value_range=(0.0, 1.0)))
        make_reference(plan, q_star)
        return replace(settings, keywords=pack_keywords(keywords))

    @property
    def needs_proposals(self) -> bool:
        """Whether the sites must first tell the labels or the range of values of their logs."""
        plain = self.keywords["plain"]
        return plain.get("algorithm") == "offline" and (self.feasible is None or not plain.get("value_range"))

    @property
    def question(self) -> dict[str, Any]:
        """The arguments of `Agreement.of` for those proposals."""
        plain = self.keywords["plain"]
        gamma = None if plain.get("value_range") else plain.get("gamma", DEFAULT_GAMMA)
        return {"gamma": gamma, "private": plain.get("epsilon") is not None}

    def plan(self, sites: int, own: Mapping[str, Any], agreement: Agreement | None = None) -> Plan:
        """Return the hub's plan. `agreement` is what the proposals came to."""
        if agreement is None and self.labels:
            agreement = Agreement(self.labels["states"], self.labels["actions"])
        return self._plan(unpack_keywords(self.keywords, own, "the hub"), sites, agreement)

    def _plan(self, keywords: dict[str, Any], sites: int, agreement: Agreement | None) -> Plan:
        feasible = self.feasible
        if feasible is None:
            assert agreement
            feasible = _all_pairs(len(agreement.states), len(agreement.actions))
        plan = make_plan(UnseenProblem.of(_NAME, feasible).agreed(agreement), agents=sites, **keywords)
        check_fits(plan, {f"the answers of {sites} sites": 8 * sites * plan.setup.size}, agents_here=False)
        if self.deadline is not None and plan.algorithm.fewest_answers() is None:
            raise ValueError(
                "deadline needs quorum, the fewest answers with which a round may close"
                if "quorum" in plan.algorithm.settings()
                else f"deadline cannot be used: the algorithm {plan.algorithm.name} needs every answer"
            )
        if self.deadline is not None and plan.config.get("secure") and plan.config.get("dropout"):
            raise ValueError(
                "with secure and a deadline, leave dropout out: real losses would come on top of it"
            )
        return replace(plan, setup=replace(plan.setup, screen=refuse_above(self.max_update)))

    def to_json(self) -> dict[str, Any]:
        """Return plain values."""
        return {
            "keywords": self.keywords,
            "shape": None if self.feasible is None else list(self.feasible.shape),
            "feasible": None if self.feasible is None else pack_feasible(self.feasible),
            "labels": {name: labels.to_json() for name, labels in self.labels.items()},
            "q_star": pack_value(self.q_star),
            "deadline": self.deadline and float(self.deadline),
            "max_update": float(self.max_update),
        }

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> Self:
        """Undo `to_json`."""
        keywords = {part: dict(plain["keywords"][part]) for part in ("plain", "own", "fields")}
        for value in (*keywords["plain"].values(), *keywords["fields"].values()):
            unpack_value(value)
        labels = {name: Labels.from_json(name, one) for name, one in plain["labels"].items()}
        feasible = None
        if plain["shape"] is not None or keywords["plain"]["algorithm"] != "offline":
            feasible = unpack_feasible(plain["feasible"], as_shape(plain["shape"]).feasible)
        return cls(
            keywords, feasible, labels, unpack_value(plain["q_star"]), plain["deadline"], plain["max_update"]
        )


def check_labels(name: str, site: Labels, hub: Labels) -> None:
    """Refuse a site's states or actions unless the hub has them all, in whatever order."""
    used = site.values[: len(hub) + 1] if site.seen is None else list(site.seen)
    if (numbers := hub.numbers(used)).min(initial=0) < 0:
        label = used[int(numbers.argmin())]
        raise ValueError(
            f"its log has the label {label!r:.60}, which is not among the hub's {name}: {hub.describe()}"
        )


def _feasible_of(env: Any) -> NDArray[np.bool_]:
    problem = as_problem(as_shape(env))
    if problem.logs:
        raise ValueError(
            "logs stay at their sites; leave env out, and give states and actions if you know them"
        )
    return problem.feasible


def _all_pairs(states: int, actions: int) -> NDArray[np.bool_]:
    check_size(states, actions)
    return np.ones((states, actions), np.bool_)


def _labels(name: str, values: Any) -> Labels:
    first = as_label(values[0]) if isinstance(values, list | tuple) and values else 0
    columns = [f"{name[:-1]}_{part + 1}" for part in range(len(first))] if isinstance(first, tuple) else []
    return Labels.given(name, values, tuple(columns) or (name[:-1],))
