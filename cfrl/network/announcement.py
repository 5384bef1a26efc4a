"""What a hub says of its run to each site that connects, before the site has sent anything."""

import enum
from dataclasses import dataclass, replace
from typing import Any, Self

from cfrl.algorithms.offline.method import Offline
from cfrl.arguments import check_flag, check_integer, check_number
from cfrl.network.messages import Kind
from cfrl.privacy.accounting import DEFAULT_DELTA
from cfrl.problems.logs.options import ReadingOptions
from cfrl.transport.folder import check_sites
from cfrl.transport.messages import pack_json


class Stage(enum.StrEnum):
    """What the hub wants from the site next."""

    ROLL_CALL = "roll call"  # the labels of its log
    ROUNDS = "rounds"
    ENDED = "ended"  # that it fetches the result


@dataclass(frozen=True, kw_only=True)
class Announcement:
    """All of it is the hub's word. Before it answers a round, a site checks the plan itself.

    Attributes
    ----------
    attempt : counts how often the run has begun from its first round, which it does to lose a site.
    sites : their names, by the agents' numbers.
    absent : those of them without whom the rounds have begun.
    quorum : the fewest sites with which a roll call may close; None if it waits for all.
    reading : how to read a log; None if the run does not learn from logs.
    gamma : the discount, if the roll call asks each site for the range of its episodes' returns.
    sites_before : the sites of the run before this one.
    """

    run: int
    attempt: int
    stage: Stage
    sites: list[str]
    absent: list[str]
    quorum: int | None
    masked: bool
    epsilon: float | None
    delta: float | None
    reading: ReadingOptions | None
    gamma: float | None
    sites_before: list[str]

    @property
    def private(self) -> bool:
        """Whether the run has differential privacy."""
        return self.epsilon is not None

    @property
    def privacy(self) -> tuple[float, float] | None:
        """Its ε and δ, if it has."""
        return None if self.epsilon is None else (self.epsilon, self.delta or DEFAULT_DELTA)

    @property
    def present(self) -> list[str]:
        """The sites that are in the rounds, or that the roll call waits for."""
        absent = set(self.absent)
        return [site for site in self.sites if site not in absent]

    @property
    def has_fixed_length(self) -> bool:
        """Whether the run takes all its rounds. Logs without noise end as soon as they have their answer."""
        return self.reading is None or self.private

    def check_same_terms(self, earlier: Self) -> None:
        """Refuse what a hub may not change within a run. Only its stage and its sites can change."""
        for name in ("masked", "epsilon", "delta", "reading", "gamma", "quorum"):
            if self.to_json()[name] != earlier.to_json()[name]:
                raise ValueError(
                    f"the hub has changed {name!r} in the middle of run {self.run}; it must end that run "
                    "with `cfrl stop`"
                )

    def without(self, site: str) -> Self:
        """Return the announcement for a site that is not in the rounds."""
        return replace(self, absent=[site]) if site in self.present else self

    def pack(self) -> bytes:
        """Return the message."""
        return pack_json(Kind.ANNOUNCEMENT, self.to_json())

    def to_json(self) -> dict[str, Any]:
        """Return plain values."""
        return vars(self) | {"reading": None if self.reading is None else self.reading.to_json()}

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `to_json`, with checks."""
        sites, absent = list(plain["sites"]), list(plain["absent"])
        check_sites(sites)
        if not set(absent) <= set(sites):
            raise ValueError("an absent site is none of the run's")
        return cls(
            run=check_integer("the run", plain["run"], 1, 10**9),
            attempt=check_integer("the attempt", plain["attempt"], 1, 10**9),
            stage=Stage(plain["stage"]),
            sites=sites,
            absent=absent,
            quorum=None if plain["quorum"] is None else check_integer("the quorum", plain["quorum"]),
            masked=check_flag("masked", plain["masked"]),
            epsilon=Offline.settings()["epsilon"].check("epsilon", plain["epsilon"]),
            delta=Offline.settings()["delta"].check("delta", plain["delta"]),
            reading=None if plain["reading"] is None else ReadingOptions.of(dict(plain["reading"])),
            gamma=plain["gamma"] and check_number("gamma", plain["gamma"], 0, 1, "[)"),
            sites_before=list(map(str, plain["sites_before"])),
        )
