"""The settings of a round's aggregation: the rule that makes one update of all, and a study's attack."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from cfrl.arguments import check_integer
from cfrl.federation.robust.attacks import ATTACKS, Attack
from cfrl.federation.robust.rules import RULES, TRIM, OfEstimates
from cfrl.settings import Choice, Count, Number, check_settings, declared, setting, values_of


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """How the agents' updates become one."""

    aggregator: str | OfEstimates = setting(
        Choice(RULES, objects=True), "mean", "RULE", "how the agents' updates become one"
    )
    trim: float = setting(Number(0, 0.5, "[)"), TRIM, "SHARE", "of the agents, cut from each end by trimmed")
    attack: str | OfEstimates | None = setting(
        Choice(("none", *ATTACKS), objects=True),
        None,
        "NAME",
        "a Byzantine attack, for studies",
        usual="none",
    )
    attackers: int | None = setting(
        Count(0), None, "N", "how many agents attack, from agent 0 on", usual="none"
    )

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], agents: int) -> Self:
        """Check the keywords."""
        rule = cls(**check_settings(declared(cls), keywords))
        _check_word_or_function("aggregator", rule.aggregator, RULES)
        if rule.attack is not None:
            _check_word_or_function("attack", rule.attack, tuple(ATTACKS))
        if rule.attackers is not None:
            check_integer("attackers", rule.attackers, 0, agents - 1, note="one must be honest")
        return rule

    def config(self) -> dict[str, Any]:
        """Return the keywords that give this rule, with a description in place of a function."""
        config = values_of(self)
        for name, value in config.items():
            if callable(value):
                config[name] = f"function {getattr(value, '__qualname__', type(value).__name__)}"
        return config

    @property
    def is_robust(self) -> bool:
        """Whether it is anything but the mean."""
        return self.aggregator != "mean"

    @property
    def simulated_attack(self) -> Attack | None:
        """The attack, if there is one."""
        if self.attack is None or self.attack == "none" or not self.attackers:
            return None
        return Attack(self.attack, self.attackers)


def _check_word_or_function(name: str, value: object, words: tuple[str, ...]) -> None:
    if not isinstance(value, str) and not callable(value):
        raise TypeError(
            f"{name} must be one of {', '.join(map(repr, words))}, or a function of an (n, d) array, "
            f"got {value!r:.60}"
        )
