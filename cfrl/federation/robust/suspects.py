"""Which agents are trimmed far more often than chance."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.federation.uplink import Rows

TALLY = "trimmed"  # its name in the server's state

_SIGMAS = 4
_LEAST_EXCESS, _MOST_EXCESS = 1 / 3, 0.9  # of the way from chance to always


def new_tally(agents: int) -> NDArray[np.float64]:
    """Return three sums for each agent: its entries that were cut, that chance would cut, and all."""
    return np.zeros((agents, 3))


def tally_round(claims: Rows, ordered: Rows, cut: int) -> NDArray[np.float64]:
    """Return one round's tally of these claims. Entries on which all agree say nothing, and do not count."""
    disputed = ordered[0] != ordered[-1]
    tally, entries = new_tally(len(claims)), np.count_nonzero(disputed)
    for outer, inner, beyond in ((cut - 1, cut, np.less), (-cut, -1 - cut, np.greater)):
        edge = ordered[inner]
        outside = beyond(claims, edge)
        tally[:, 0] += np.bitwise_count(np.packbits(outside, axis=1)).sum(axis=1)
        # Equal values on the edge share what is cut of them, so that an agent's number plays no part.
        if (split := np.flatnonzero(disputed & (ordered[outer] == edge))).size:
            tied = claims[:, split] == edge[split]
            tally[:, 0] += (tied * ((cut - outside[:, split].sum(axis=0)) / tied.sum(axis=0))).sum(axis=1)
    tally[:, 1:] = entries * 2 * cut / len(claims), entries
    return tally


def suspects(server: Mapping[str, Any]) -> dict[int, float]:
    """Return those agents, each with the share of its entries that was cut, from the server's state.

    An agent's claims may be much the same in every round, so only a table's entries count as trials.
    """
    found = {}
    for agent, (cut, expected, entries) in enumerate(server[TALLY].tolist() if TALLY in server else ()):
        if 0 < expected < entries:
            chance = expected / entries
            sigma = math.sqrt(chance / (1 - chance) / server["q"].size)
            if cut - expected > (entries - expected) * min(max(_LEAST_EXCESS, _SIGMAS * sigma), _MOST_EXCESS):
                found[agent] = min(cut / entries, 1.0)
    return found
