"""Which agents are trimmed far more often than chance."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_integer, check_number
from cfrl.federation.findings import Section
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.words import listed

TALLY = "trimmed"  # its name in the server's state

_SIGMAS = 4
_MOST_NAMED = 20
_LEAST_EXCESS, _MOST_EXCESS = 1 / 3, 0.9  # of the way from chance to always


def new_tally(agents: int) -> NDArray[np.float64]:
    """Return three sums for each agent: its entries that were cut, that chance would cut, and all."""
    return np.zeros((agents, 3))


def suspects(server: Mapping[str, Any]) -> dict[int, float]:
    """Return those agents, each with the share of its entries that was cut, from the server's state.

    An agent's estimates may be much the same in every round, so only a table's entries count as trials.
    """
    found = {}
    for agent, (cut, expected, entries) in enumerate(server[TALLY].tolist() if TALLY in server else ()):
        if 0 < expected < entries:
            chance = expected / entries
            sigma = math.sqrt(chance / (1 - chance) / server["q"].size)
            if cut - expected > (entries - expected) * min(max(_LEAST_EXCESS, _SIGMAS * sigma), _MOST_EXCESS):
                found[agent] = min(cut / entries, 1.0)
    return found


@dataclass(frozen=True)
class Suspects(Section):
    """The part of a result with a robust rule: `suspects`, which may be none."""

    kind = "suspects"
    shares: dict[int, float]

    def lines(self, policy: Policy) -> dict[str, str]:
        shares = self.shares
        if not shares:
            return {}
        named = listed(list(shares), _MOST_NAMED)
        who = f"agent {named} is" if len(shares) == 1 else f"agents {named} are"
        least, most = f"{min(shares.values()):.0%}", f"{max(shares.values()):.0%}"
        span = least if least == most else f"{least} to {most}"
        return {"suspect": f"{who} trimmed far more often than chance, at {span} of the entries"}

    def figures(self, policy: Policy) -> dict[str, Any]:
        return {"suspects": list(self.shares)}

    def stored(self) -> tuple[Any, Arrays]:
        return list(self.shares.items()), {}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        return cls(
            {
                check_integer("a suspect", agent, 0): check_number("a suspect's share", share, 0, 1, "[]")
                for agent, share in entry
            }
        )
