"""The settings of a round's aggregation: the rule, the liars of a study, and the parts that they need."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cfrl.arguments import check_integer
from cfrl.compressors.base import Vector
from cfrl.compressors.dense import Identity
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.combinations import check_attack, check_rule, check_tracking
from cfrl.federation.learner import Worlds
from cfrl.federation.links import Links
from cfrl.federation.robust.attacks import ATTACKS, Attack, Attacked
from cfrl.federation.robust.claims import Claims, Defence, SummedClaims
from cfrl.federation.robust.rules import RULES, TRIM, OfClaims
from cfrl.federation.robust.suspects import suspects
from cfrl.federation.setup import Setup
from cfrl.federation.tracking import Tracking
from cfrl.federation.uplink import Sender
from cfrl.settings import Choice, Count, Number, setting

_PATIENCE = 20  # in turns that an agent would have had. By chance it misses them all once in e²⁰ times


@dataclass(frozen=True, eq=False, kw_only=True)
class Aggregation(Links):
    """How the agents' messages become one. `combinations.py` refuses what cannot work."""

    # Whether what the learner returns is an agent's estimate of the table, and not a step from it.
    claims_tables: ClassVar[bool] = False
    # Why an honest agent's update cannot be told from a lie, or None if it can.
    mean_only: ClassVar[str | None] = (
        "its agents learn from different states, so honest updates differ as much as lies do, and are 0 "
        "at most entries"
    )

    aggregator: str | OfClaims = setting(
        Choice(RULES, objects=True), "mean", "RULE", "how the agents' claims become one", optional=True
    )
    trim: float = setting(
        Number(0, 0.5, "[)"), TRIM, "SHARE", "of the agents, cut from each end by trimmed", optional=True
    )
    attack: str | OfClaims | None = setting(
        Choice(("none", *ATTACKS), objects=True),
        None,
        "NAME",
        "a lie, for studies",
        usual="none",
        optional=True,
    )
    attackers: int | None = setting(
        Count(0), None, "N", "how many agents lie, from agent 0 on", usual="none", optional=True
    )

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        for name, words in (("aggregator", RULES), ("attack", ATTACKS)):
            if not (
                isinstance(given := values[name], str)
                or callable(given)
                or given is None is getattr(cls, name)
            ):
                raise TypeError(
                    f"{name} must be one of {', '.join(map(repr, words))}, or a function of an (n, d) array, "
                    f"got {given!r:.60}"
                )
        if values["attackers"] is not None:
            check_integer("attackers", values["attackers"], 0, setup.agents - 1, note="one must be honest")
        automatic, values = values["error_feedback"] is None, super().complete(setup, values)
        mean_only = cls.mean_only and f"algorithm {cls.name!r} can only take the mean: {cls.mean_only}"
        check_attack(values, mean_only)
        check_rule(values, setup.agents, mean_only)
        if cls.claims_tables or values["aggregator"] != "mean":
            if automatic:
                values["error_feedback"] = not isinstance(values["compressor"], Identity)
            check_tracking(values, setup.size, cls.name if cls.claims_tables else "a robust aggregator")
        return values

    def config(self) -> dict[str, Any]:
        functions = {
            name: given for name in ("aggregator", "attack") if callable(given := getattr(self, name))
        }
        return super().config() | {
            name: f"function {getattr(function, '__qualname__', type(function).__name__)}"
            for name, function in functions.items()
        }

    def start(self, setup: Setup) -> Vector:
        """Return the flat table before round 0, which everybody knows."""
        return np.zeros(setup.size, np.float32)

    @property
    def tracks(self) -> bool:
        """Whether the server needs a dense claim of every agent, and not only a round's messages."""
        return self.claims_tables or self.aggregator != "mean"

    @property
    def lie(self) -> Attack | None:
        """The attack, if anybody lies."""
        if self.attack is None or self.attack == "none" or not self.attackers:
            return None
        return Attack(self.attack, self.attackers)

    def tracking(self, setup: Setup) -> Tracking:
        """Return what both ends of an uplink that `tracks` begin with."""
        link = self.link_up(setup)
        start = self.start(setup) if self.claims_tables else np.zeros(link.size, np.float32)
        whole = isinstance(link.built_in, Identity) and not self.secure
        return Tracking(link, start, whole, setup.infeasible)

    def make_sender(self, setup: Setup, worlds: Worlds) -> Sender:
        """Return these agents' end of the uplink."""
        if self.tracks:
            return self.tracking(setup).sender(list(worlds), self.lossy)
        return Sender(self.link_up(setup), list(worlds), self.error_feedback, self.lossy)

    def behind_rule(self, setup: Setup, step: Aggregator) -> Aggregator:
        """Return the algorithm's own aggregator, behind the attack and the rule."""
        if not self.tracks:
            return Attacked(self.lie, step) if self.lie else step
        if self.secure:
            return SummedClaims(step, self.tracking(setup), setup.agents)
        defence = Defence(self.aggregator, self.trim, self.lie, math.ceil(_PATIENCE / self.presence(setup)))
        return Claims(step, self.tracking(setup), setup.agents, defence)

    def facts(self, setup: Setup, rounds: int, server: Mapping[str, Any]) -> dict[str, Any]:
        return {"suspects": suspects(server)}

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        if not (self.tracks or self.lie):
            return super().memory_needs(setup)
        tables = 4 + self.lossy + 3 * (self.aggregator != "mean") + 4 * bool(self.lie)
        return {f"the claims of agents={setup.agents}": 4 * tables * setup.size * setup.agents}
