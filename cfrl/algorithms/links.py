"""The settings of a round's links: what is compressed how, and whose answers arrive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

from cfrl.algorithms.base import BaseAlgorithm
from cfrl.arguments import check_integer
from cfrl.compressors import Compressor, names
from cfrl.compressors.downlink import shrinkage
from cfrl.compressors.link import Link
from cfrl.problems.setup import Setup
from cfrl.settings import Choice, Count, Flag, Number, Setting, declared, setting
from cfrl.streams import COMPRESSION, DOWNLINK, DROPOUT

MOST_ROUNDS = 10**12

_COMPRESSORS = Choice(names.BUILT_IN, objects=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Links(BaseAlgorithm):
    """What every algorithm on the one round takes."""

    compressor: Compressor = setting(_COMPRESSORS, "none", "NAME", "of the agents' updates")
    downlink: Compressor = setting(_COMPRESSORS, "none", "NAME", "of the broadcast", optional=True)
    rounds: int = setting(Count(1, MOST_ROUNDS), 1000, "T", "rounds of communication")
    error_feedback: bool = setting(
        Flag(), None, "", "remember what was not sent", usual="for biased compressors"
    )
    participation: float = setting(Number(0, 1, "(]"), 1.0, "SHARE", "of the agents, asked in each round")
    dropout: float = setting(
        Number(0, 1, "[)"), 0.0, "CHANCE", "that an answer is lost on its way", optional=True
    )
    quorum: int | None = setting(
        Count(),
        None,
        "N",
        "the fewest answers with which a round counts",
        usual="all, or 1 with dropout",
        optional=True,
    )

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        return super().settings() | names.arguments("compressor") | names.arguments("downlink")

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        for link in ("compressor", "downlink"):
            keywords = {keyword: values.pop(keyword) for keyword in names.arguments(link)}
            values[link] = names.as_compressor(values[link], keywords, link, setup.size)
        shrinkage(values["downlink"], setup.size)
        if values["error_feedback"] is None:
            values["error_feedback"] = not values["compressor"].unbiased
        if values["quorum"] is not None:
            asked = active_agents(values["participation"], setup.agents)
            check_integer("quorum", values["quorum"], 1, asked, note="the agents that take part in a round")
        return values

    def config(self) -> dict[str, Any]:
        others = {name: value for name, value in super().config().items() if name != "downlink"}
        up, down = names.describe(self.compressor), names.describe(self.downlink, "downlink")
        return (
            up | others | up | ({} if declared(type(self))["downlink"].is_implied(down["downlink"]) else down)
        )

    def length(self) -> int:
        return self.rounds

    def link_up(self, setup: Setup) -> Link:
        """Return the agents' link to the server."""
        return Link(self.compressor, setup.size, setup.streams, COMPRESSION)

    def link_down(self, setup: Setup) -> Link:
        """Return the server's link to the agents."""
        return Link(self.downlink, setup.size, setup.streams, DOWNLINK)

    @property
    def lossy(self) -> bool:
        """Whether an answer may turn out not to count."""
        return self.dropout > 0 or self.quorum is not None

    def fewest_answers(self) -> int | None:
        return self.quorum

    def active(self, setup: Setup) -> int:
        """Return how many agents take part in each round."""
        return active_agents(self.participation, setup.agents)

    def participants(self, setup: Setup, round: int) -> Sequence[int]:
        count = self.active(setup)
        if count == setup.agents:
            return range(count)
        chosen: list[int] = setup.streams.participants(round, setup.agents, count).tolist()
        return chosen

    def dropped(self, setup: Setup, round: int) -> set[int]:
        """Return the agents whose answers `dropout` takes: all of them, if too few would be left.

        The losses follow from the seed, so both sides know them without a message.
        """
        if not self.dropout:
            return set()
        asked = self.participants(setup, round)
        chances = setup.streams.of_agents(DROPOUT, asked, round).uniform().tolist()
        lost = {agent for agent, chance in zip(asked, chances, strict=True) if chance < self.dropout}
        return lost if len(asked) - len(lost) >= (self.quorum or 1) else set(asked)

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        what = f"the error memory of agents={setup.agents}; use fewer, or error_feedback=False"
        padded = -(-setup.size // 64) * 64  # as the kernels lay it out
        return {what: 4 * padded * setup.agents * (1 + self.lossy)} if self.error_feedback else {}


@lru_cache(64)
def active_agents(participation: float, agents: int) -> int:
    """Return ⌈participation · agents⌉ for the fraction that was meant: 0.14 · 50 is 7, not just above it."""
    return max(1, math.ceil(Fraction(participation).limit_denominator(10**12) * agents))
