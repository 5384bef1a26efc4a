"""From measurements to verdicts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.experiments.job import Outcome
from cfrl.experiments.paper.measures import Runs
from cfrl.experiments.paper.settings import Configuration

HOLDS, CONDITIONAL, FAILS = "holds", "holds under a condition", "fails"

Case = tuple[str, str]  # a map, and a variant of the claim on it


@dataclass(frozen=True)
class Criterion:
    """The values that agree with a claim. An undefined one, as when both runs diverge, does not."""

    text: str
    low: float = -np.inf
    high: float = np.inf

    def met(self, values: Numbers) -> NDArray[np.bool_]:
        """Return which values agree."""
        return (self.low <= values) & (values <= self.high)


@dataclass(frozen=True)
class PaperClaim:
    """One statement of the paper, in our words, and how it is put to the test.

    `variants(map)` names the groups of runs to look at, and `measure` turns a group into a number for
    each seed. A `universal` claim says "always", so one exception refutes it.
    """

    section: str
    text: str
    measured: str
    rule: Criterion
    variants: Callable[[str], Mapping[str, Sequence[Configuration]]]
    measure: Callable[[Sequence[Sequence[Outcome]]], Numbers]
    universal: bool = False

    def settings(self, maps: Iterable[str]) -> list[Configuration]:
        """Return the runs that the claim needs."""
        return [setting for map in maps for group in self.variants(map).values() for setting in group]

    def judge(self, runs: Runs, maps: Iterable[str]) -> "Finding":
        """Measure every case."""
        with np.errstate(divide="ignore", invalid="ignore"):
            values = {
                (map, variant): self.measure([runs[setting] for setting in group])
                for map in maps
                for variant, group in self.variants(map).items()
            }
        return Finding(self.section, self.text, self.measured, self.rule, values, self.universal)


@dataclass(frozen=True)
class Finding:
    """A claim with its measurements. A case holds if every seed meets the rule."""

    section: str
    text: str
    measured: str
    rule: Criterion
    values: Mapping[Case, Numbers]
    universal: bool = False

    @property
    def holding(self) -> list[Case]:
        """The cases that hold."""
        return [case for case, values in self.values.items() if self.rule.met(values).all()]

    @property
    def verdict(self) -> str:
        """Holds in every case, in some, or in none."""
        if len(self.holding) == len(self.values):
            return HOLDS
        return CONDITIONAL if self.holding and not self.universal else FAILS

    @property
    def condition(self) -> str:
        """Where the claim holds, if that is not everywhere or nowhere: the shorter way to say it."""
        holding = self.holding
        others = [case for case in self.values if case not in holding]
        if not holding or not others:
            return ""
        return min(f"true only {self._describe(holding)}", f"false {self._describe(others)}", key=len)

    def _describe(self, cases: Sequence[Case]) -> str:
        maps = list(dict.fromkeys(map for map, _ in self.values))
        whole = [map for map in maps if all(case in cases for case in self.values if case[0] == map)]
        variants_by_maps: dict[str, list[str]] = {}
        for variant in dict.fromkeys(variant for map, variant in cases if map not in whole):
            places = [map for map in maps if (map, variant) in cases]
            rest = ", ".join(map for map in places if map not in whole)
            variants_by_maps.setdefault("" if places == maps else f" on {rest}", []).append(variant)
        parts = [f"on {', '.join(whole)}"] if whole else []
        parts += [f"for {' and '.join(variants)}{where}" for where, variants in variants_by_maps.items()]
        return parts[0] if len(parts) == 1 else f"{'; '.join(parts[:-1])}; and {parts[-1]}"
