"""The stored settings of one of a hub's runs, and the hub's plan that follows from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from cfrl.algorithms.offline.method import BERNSTEIN
from cfrl.arguments import check_integer, check_number
from cfrl.engines.plan import Plan
from cfrl.io import upgrade
from cfrl.io.documents import read_document
from cfrl.network.announcement import Announcement, Stage
from cfrl.network.keywords import Packed, check_packed, pack_value, unpack_value
from cfrl.policies.weights import Weights
from cfrl.problems import Problem
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.logs.labels import Labels
from cfrl.problems.logs.options import ReadingOptions
from cfrl.problems.mdp.outcomes import check_size
from cfrl.problems.spec import RewardSurvey, Spec
from cfrl.runs.planning import make_plan
from cfrl.screening import refuse_above
from cfrl.transport.folder import ROUNDS, HubFolder, check_sites

VERSION = 2  # 1 had only the keywords that were given
LARGEST_UPDATE = 1e30  # by default: no unit of rewards comes near it, and no sum of such numbers overflows


@dataclass(frozen=True, eq=False, kw_only=True)
class RunSettings:
    """What `cfrl init` or `cfrl next` has settled.

    Attributes
    ----------
    sites : the members of this run, in the order of their numbers.
    keywords : those of `cfrl.run`, with every default filled in, so that no later release changes the run.
    given : those that the user named. The next run begins from these.
    spec : None where the sites' logs settle the shape.
    labels : the states and the actions of the logs, as far as they were given.
    reading : the other options with which the sites read their logs.
    judged : the name of a file in the run's folder, if the run only evaluates that policy.
    sites_before : the members of the run before this one.
    """

    sites: list[str]
    keywords: Packed
    given: Packed
    spec: Spec | None
    labels: dict[str, Labels]
    reading: ReadingOptions
    q_star: Any
    deadline: float | None
    max_update: float | None
    judged: str | None = None
    sites_before: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.deadline is not None:
            check_number("deadline", self.deadline, 0, 10**7, "(]")
        if self.max_update is not None:
            check_number("max_update", self.max_update, 0, math.inf, "(]")

    @property
    def from_logs(self) -> bool:
        """Whether the sites bring logs."""
        return bool(self.keywords["plain"].get("algorithm") == "offline")

    @property
    def masked(self) -> bool:
        """Whether the hub learns only sums."""
        return bool(self.keywords["plain"].get("secure"))

    @property
    def needs_range(self) -> bool:
        """Whether each site must tell the least and the most that an episode of its log can return."""
        plain = self.keywords["plain"]
        return self.from_logs and plain["penalty"] == BERNSTEIN and not plain.get("value_range")

    @property
    def roll_call_quorum(self) -> int | None:
        """The fewest sites with which a run on logs may begin at its deadline."""
        quorum: int | None = self.given["plain"].get("quorum") if self.from_logs else None
        return quorum

    @property
    def fewest_sites(self) -> int:
        """How many must remain for the run to go on without the others."""
        majority = max(2, len(self.sites) // 2 + 1)
        return min(majority, len(self.sites), self.roll_call_quorum or majority)

    def announcement(self, run: int) -> Announcement:
        """Return what the sites are told before anything has happened."""
        plain = self.keywords["plain"]
        labels: dict[str, Any] = {name: one.to_json()["labels"] for name, one in self.labels.items()}
        return Announcement(
            run=run,
            attempt=1,
            stage=Stage.ROLL_CALL if self.from_logs else Stage.ROUNDS,
            sites=self.sites,
            absent=[],
            quorum=self.roll_call_quorum,
            masked=self.masked,
            epsilon=plain.get("epsilon") if self.from_logs else None,
            delta=plain.get("delta") if self.from_logs else None,
            reading=replace(self.reading, **labels) if self.from_logs else None,
            gamma=plain["gamma"] if self.needs_range else None,
            sites_before=self.sites_before,
        )

    def plan(self, keywords: Mapping[str, Any], agents: int, agreement: Agreement | None) -> Plan:
        """Return the hub's plan for these keywords, unpacked. `agreement` is what the roll call came to."""
        spec = self.spec
        if spec is None:
            assert agreement
            spec = all_pairs(len(agreement.states), len(agreement.actions))
        name = "the sites' logs" if agreement else "the sites' problems"
        plan = make_plan(Problem.unseen(name, spec.with_labels(agreement)), agents=agents, **keywords)
        if self.deadline is not None and plan.links.quorum is None and self.roll_call_quorum is None:
            raise ValueError(
                "deadline needs quorum, the fewest answers with which a round may close"
                if "quorum" in plan.method.settings()
                else f"deadline cannot be used: the algorithm {plan.method.name} needs every answer"
            )
        if self.deadline is not None and plan.links.secure and plan.config.get("dropout"):
            raise ValueError(
                "with secure=True and a deadline, leave dropout out: real losses would come on top of it"
            )
        screen = refuse_above(self.max_update or LARGEST_UPDATE)
        return replace(plan, setup=replace(plan.setup, screen=screen))

    def to_json(self) -> dict[str, Any]:
        """Return plain values."""
        return {
            "version": VERSION,
            "sites": self.sites,
            "keywords": self.keywords,
            "given": self.given,
            **({"shape": None} if self.spec is None else self.spec.to_json()),
            **({"weights": self.spec.weights.to_json()} if self.spec and self.spec.weights else {}),
            **({"survey": self.spec.survey._asdict()} if self.spec and self.spec.survey else {}),
            "labels": {name: labels.to_json() for name, labels in self.labels.items()},
            "reading": self.reading.to_json(),
            "q_star": pack_value(self.q_star),
            "deadline": self.deadline and float(self.deadline),
            "max_update": self.max_update and float(self.max_update),
            "judged": self.judged,
            "sites_before": self.sites_before,
        }

    @classmethod
    def from_json(cls, plain: Mapping[str, Any], sites: Sequence[str]) -> Self:
        """Undo `to_json`. `sites` are for version 1, which does not list them."""
        if check_integer("the version of its settings", plain.get("version", 1), 1, VERSION) == 1:
            plain = upgrade.hub_settings_of_0_2({**plain, "keywords": check_packed(plain["keywords"])}, sites)
        keywords = check_packed(plain["keywords"])
        check_sites(plain["sites"])
        has_shape = plain["shape"] is not None or keywords["plain"]["algorithm"] != "offline"
        spec = Spec.from_json(plain) if has_shape else None
        if spec and spec.is_for_learner:
            spec = replace(spec, weights=Weights.from_json(plain["weights"]))
        if spec and "survey" in plain:
            spec = replace(spec, survey=RewardSurvey.from_json(plain["survey"]))
        return cls(
            sites=list(plain["sites"]),
            keywords=keywords,
            given=check_packed(plain["given"]),
            spec=spec,
            labels={name: Labels.from_json(name, one) for name, one in plain["labels"].items()},
            reading=ReadingOptions.of(plain["reading"]),
            q_star=unpack_value(plain["q_star"]),
            deadline=plain["deadline"],
            max_update=plain["max_update"],
            judged=plain["judged"] and str(plain["judged"]),
            sites_before=list(map(str, plain["sites_before"])),
        )

    @classmethod
    def of(cls, hub: HubFolder) -> Self:
        """Return those of a hub's latest run."""
        if hub.kind != ROUNDS:
            raise ValueError(
                f"{hub.path} is a hub of the kind {hub.kind!r:.40}, which has a single run; `cfrl serve` "
                "starts it, and Ctrl-C stops it"
            )
        with read_document(hub.path / "hub.json", "hub") as content:
            return cls.from_json(content["settings"], hub.sites)

    def store(self, hub: HubFolder, run: int) -> None:
        """Make this the hub's run."""
        hub.set_run(run, self.to_json(), self.announcement(run).to_json())


def all_pairs(states: int, actions: int) -> Spec:
    """Return the spec of logs with so many labels."""
    check_size(states, actions)
    return Spec.of_shape(states, actions)
