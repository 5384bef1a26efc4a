"""The settings of a round's links: what is compressed how, and whose answers arrive."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

from cfrl.arguments import check_integer
from cfrl.compressors import Compressor, Identity, names
from cfrl.settings import (
    Choice,
    Count,
    Declaration,
    Flag,
    Number,
    check_settings,
    declared,
    setting,
    values_of,
)

_COMPRESSORS = Choice(names.BUILT_IN, objects=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Links:
    """Both directions between a server and its `agents`."""

    agents: int
    compressor: Compressor = setting(_COMPRESSORS, "none", "NAME", "of the agents' updates")
    downlink: Compressor = setting(_COMPRESSORS, "none", "NAME", "of the broadcast")
    error_feedback: bool = setting(
        Flag(), None, "", "remember what was not sent", usual="for biased compressors"
    )
    participation: float = setting(Number(0, 1, "(]"), 1.0, "SHARE", "of the agents, asked in each round")
    dropout: float = setting(Number(0, 1, "[)"), 0.0, "CHANCE", "that an answer is lost on its way")
    quorum: int | None = setting(
        Count(), None, "N", "the fewest answers with which a round counts", usual="all, or 1 with dropout"
    )
    secure: bool = setting(Flag(), False, "", "let the server learn only sums", usual="no")
    secure_limit: float | None = setting(
        Number(1e-30, 1e30, "[]"),
        None,
        "X",
        "the largest entry of an update that a secure sum takes",
        usual="any",
    )

    @classmethod
    def settings(cls) -> dict[str, Declaration]:
        """Return the keywords, with the arguments of the compressors."""
        return declared(cls) | names.arguments("compressor") | names.arguments("downlink")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], agents: int, size: int, tracked: bool) -> Self:
        """Check the keywords, for vectors of `size` entries. On a `tracked` uplink nothing may get lost."""
        values = check_settings(cls.settings(), keywords)
        for link in names.LINKS:
            arguments = {keyword: values.pop(keyword) for keyword in names.arguments(link)}
            values[link] = names.as_compressor(values[link], arguments, link, size)
        if values["error_feedback"] is None:
            lossless = isinstance(values["compressor"], Identity)
            values["error_feedback"] = not (lossless if tracked else values["compressor"].unbiased)
        asked = asked_agents(values["participation"], agents)
        if values["secure"] and values["dropout"] and values["quorum"] is None:
            values["quorum"] = asked // 2 + 1
        if values["quorum"] is not None:
            check_integer("quorum", values["quorum"], 1, asked, note="the agents that take part in a round")
        return cls(agents=agents, **values)

    def config(self) -> dict[str, Any]:
        """Return the keywords that give these links, as plain values."""
        up, down = (names.describe(getattr(self, link), link) for link in names.LINKS)
        others = {name: value for name, value in values_of(self).items() if name not in names.LINKS}
        return up | down | others

    @property
    def lossy(self) -> bool:
        """Whether an answer may turn out not to count."""
        return self.dropout > 0 or self.quorum is not None

    @cached_property
    def asked(self) -> int:
        """How many agents take part in each round."""
        return asked_agents(self.participation, self.agents)

    @property
    def presence(self) -> float:
        """The chance that an agent is asked in a round, that its answer arrives, and enough others too."""
        enough_others = chance_of_answers((self.quorum or 1) - 1, self.dropout, self.asked - 1)
        return self.asked / self.agents * (1 - self.dropout) * enough_others


def asked_agents(participation: float, agents: int) -> int:
    """Return ⌈participation · agents⌉ for the fraction that was meant: 0.14 · 50 is 7, not just above it."""
    return max(1, math.ceil(Fraction(participation).limit_denominator(10**12) * agents))


def chance_of_answers(least: int, dropout: float, asked: int) -> float:
    """Return the chance that at least so many of a round's answers arrive."""
    if least == 0 or dropout == 0:
        return 1.0
    from scipy.special import bdtr

    return float(bdtr(asked - least, asked, dropout))
