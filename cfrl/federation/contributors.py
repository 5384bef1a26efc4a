"""Whose data a result holds."""

from dataclasses import dataclass, field
from typing import Any, Self

from cfrl.arguments import check_integer
from cfrl.federation.findings import Section
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.words import listed

Site = int | str  # an agent's number in one process, and its name on a hub


@dataclass(frozen=True)
class Contributors(Section):
    """The sites of a run.

    Attributes
    ----------
    present : those whose data are in the result.
    absent : the others.
    left : for each site that was revoked during the run, the rounds that had ended by then.
    """

    kind = "contributors"
    present: tuple[Site, ...]
    absent: tuple[Site, ...] = ()
    left: dict[Site, int] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = [f"{len(self.present):,} of {len(self.present) + len(self.absent):,} sites"]
        if self.absent:
            parts.append(f"nothing from {listed(self.absent)}")
        else:
            parts[0] += f": {listed(self.present)}"
        departures = [f"{site} left after round {rounds:,}" for site, rounds in self.left.items()]
        if departures:
            parts.append(listed(departures))
        return "; ".join(parts)

    def lines(self, policy: Policy) -> dict[str, str]:
        return {"sites": str(self)}

    def figures(self, policy: Policy) -> dict[str, Any]:
        return {"contributors": list(self.present), "absent": list(self.absent)}

    def stored(self) -> tuple[Any, Arrays]:
        return {"present": self.present, "absent": self.absent, "left": list(self.left.items())}, {}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        left = {_site(site): check_integer("a round", rounds, 0) for site, rounds in entry["left"]}
        return cls(tuple(map(_site, entry["present"])), tuple(map(_site, entry["absent"])), left)


def _site(site: object) -> Site:
    return site if isinstance(site, str) else check_integer("a site", site, 0)
