"""The settings of a round's links: what is compressed how, and whose answers arrive."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_integer
from cfrl.compressors import Compressor, names
from cfrl.compressors.link import Link
from cfrl.compressors.payload import Payload
from cfrl.federation.combinations import chance_of_answers, check_quorum, check_secure
from cfrl.federation.downlink import shrinkage
from cfrl.federation.method import BaseAlgorithm
from cfrl.federation.setup import Setup
from cfrl.settings import Choice, Count, Declaration, Flag, Number, declared, setting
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
    secure: bool = setting(Flag(), False, "", "let the server learn only sums", usual="no", optional=True)
    secure_limit: float = setting(
        Number(1e-30, 1e30, "[]"),
        1e6,
        "X",
        "the largest entry of an update that a secure sum takes",
        optional=True,
    )

    @classmethod
    def from_keywords(cls, setup: Setup, **keywords: Any) -> Self:
        if declared(cls)["secure"].check("secure", keywords.get("secure", False)):
            keywords.setdefault("compressor", "none")
        return super().from_keywords(setup, **keywords)

    @classmethod
    def settings(cls) -> dict[str, Declaration]:
        return super().settings() | names.arguments("compressor") | names.arguments("downlink")

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        for link in ("compressor", "downlink"):
            keywords = {keyword: values.pop(keyword) for keyword in names.arguments(link)}
            values[link] = names.as_compressor(values[link], keywords, link, setup.size)
        shrinkage(values["downlink"], setup.size)
        if values["error_feedback"] is None:
            values["error_feedback"] = not values["compressor"].unbiased
        asked = active_agents(values["participation"], setup.agents)
        if values["secure"]:
            if values["dropout"] and values["quorum"] is None:
                values["quorum"] = asked // 2 + 1
            check_secure(values, setup.agents, asked)
        if values["quorum"] is not None:
            check_integer("quorum", values["quorum"], 1, asked, note="the agents that take part in a round")
            check_quorum(values["quorum"], values["dropout"], asked)
        return values

    def config(self) -> dict[str, Any]:
        others = {name: value for name, value in super().config().items() if name != "downlink"}
        up, down = names.describe(self.compressor), names.describe(self.downlink, "downlink")
        return (
            up | others | up | ({} if declared(type(self))["downlink"].is_implied(down["downlink"]) else down)
        )

    def length(self) -> int:
        return self.rounds

    @property
    def plain_exchanges(self) -> int:
        """The exchanges of a round without a secure sum."""
        return 1

    @property
    def secure_steps(self) -> tuple[str, ...]:
        """The exchanges of a round with one."""
        return ("hello", "share", "mask", "confirm", "reveal") if self.quorum else ("hello", "mask")

    @property
    def exchanges(self) -> int:
        return len(self.secure_steps) if self.secure else self.plain_exchanges

    @property
    def update_exchange(self) -> int:
        return self.secure_steps.index("mask") if self.secure else super().update_exchange

    def summand(self, setup: Setup, round: int, agent: int, payload: Payload) -> NDArray[np.floating[Any]]:
        """Return an agent's plain answer as the numbers of which the server needs only the sum."""
        return self.link_up(setup).decode(payload, agent, round)

    def summand_size(self, setup: Setup, round: int) -> int:
        """Return how many those are."""
        return setup.size

    def link_up(self, setup: Setup) -> Link:
        """Return the agents' link to the server."""
        return Link(self.compressor, setup.size, setup.streams, COMPRESSION, setup.screen)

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

    def presence(self, setup: Setup) -> float:
        """Return the chance that an agent is asked in a round, and that its answer counts."""
        return presence_of(vars(self), setup.agents)

    def participants(self, setup: Setup, round: int) -> Sequence[int]:
        if self.participation == 1 or (count := self.active(setup)) == setup.agents:
            return range(setup.agents)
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


def presence_of(values: Mapping[str, Any], agents: int) -> float:
    """Return `Links.presence` for these settings. An answer must arrive, and enough others for a quorum."""
    asked, dropout = active_agents(values["participation"], agents), values["dropout"]
    return float(
        asked / agents * (1 - dropout) * chance_of_answers((values["quorum"] or 1) - 1, dropout, asked - 1)
    )


@lru_cache(64)
def active_agents(participation: float, agents: int) -> int:
    """Return ⌈participation · agents⌉ for the fraction that was meant: 0.14 · 50 is 7, not just above it."""
    return max(1, math.ceil(Fraction(participation).limit_denominator(10**12) * agents))
