"""Every empirical claim of the paper's Section 6 and Appendix C, as data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cfrl.arrays import Numbers
from cfrl.experiments.job import Outcome
from cfrl.experiments.paper import settings
from cfrl.experiments.paper.measures import (
    Runs,
    bits,
    bits_saved,
    optimal_share,
    residual,
    rounds_saved,
    rounds_to_halve,
)
from cfrl.experiments.paper.settings import (
    AGENTS,
    AGENTS_AND_RATES,
    FAMILIES,
    LEVELS,
    LOCAL_EPOCHS,
    MAIN_MAP,
    Configuration,
    by_learning_rate,
    by_server_rate,
    compression,
    setup,
    speedup,
)
from cfrl.experiments.paper.verdicts import Criterion, Finding, PaperClaim

RunsBySetting = Sequence[Sequence[Outcome]]
Variants = dict[str, Sequence[Configuration]]

MORE = Criterion("at least 1.1", low=1.1)
ABOUT_AS_LOW = Criterion("at most 1.25", high=1.25)
ALL = Criterion("1", low=1)


def _ratio(measure: Callable[[Sequence[Outcome]], Numbers]) -> Callable[[RunsBySetting], Numbers]:
    """Return the measure of one setting over that of the next; the least of these, if there are several."""
    return lambda group: np.min([measure(a) / measure(b) for a, b in pairwise(group)], axis=0)


def _ratio_of_rises(group: RunsBySetting) -> Numbers:
    """Return how much more the residual error differs between the first two settings than the last two."""
    a, b, c, d = (residual(runs) for runs in group)
    return np.abs(b - a) / np.abs(d - c)


def _operators(map: str, epochs: int) -> list[Configuration]:
    return [compression(map, epochs, family, k) for family in FAMILIES for k in LEVELS]


def _against_no_compression(map: str) -> Variants:
    return {run.operator: [compression(map, 1), run] for run in _operators(map, 1)}


def _more_epochs(map: str) -> Variants:
    runs = [compression(map, 1), *_operators(map, 1)]
    return {"FedRL" if run.k is None else run.operator: [replace(run, local_epochs=10), run] for run in runs}


def _against_top_k(map: str, family: str) -> Variants:
    return {
        f"k={k} at K={epochs}": [
            compression(map, epochs, family, None if family == "none" else k),
            compression(map, epochs, "topk", k),
        ]
        for k in LEVELS
        for epochs in LOCAL_EPOCHS
    }


def _fewer_entries(map: str) -> Variants:
    return {f"K={K}": [compression(map, K, "sparsified", k) for k in sorted(LEVELS)] for K in LOCAL_EPOCHS}


def _epochs_by_agents(map: str) -> Variants:
    return {f"I={agents}": [setup(map, agents, epochs) for epochs in LOCAL_EPOCHS] for agents in AGENTS}


def _agents_by_epochs(map: str) -> Variants:
    return {f"K={epochs}": [setup(map, agents, epochs) for agents in AGENTS] for epochs in LOCAL_EPOCHS}


def _against_one_agent(map: str) -> Variants:
    alone, *others = (speedup(map, *pair) for pair in AGENTS_AND_RATES)
    return {f"I={run.agents} at η={run.learning_rate}": [alone, run] for run in others}


def _trade_off(symbol: str, curves: Callable[[str, str], list[Configuration]]) -> list[PaperClaim]:
    def rising(map: str) -> Variants:
        return {name: curves(map, family) for family, name in FAMILIES.items()}

    steps = f"the least over the steps of {symbol}"
    return [
        PaperClaim(
            "6.4",
            f"A larger {symbol} converges faster",
            f"rounds to halve the error, smaller {symbol} over larger; {steps}",
            MORE,
            rising,
            _ratio(rounds_to_halve),
        ),
        PaperClaim(
            "6.4",
            f"A larger {symbol} ends less accurate",
            f"residual error, larger {symbol} over smaller; {steps}",
            MORE,
            rising,
            lambda group: _ratio(residual)(group[::-1]),
        ),
    ]


def _a_tenth_of_each(map: str) -> Variants:
    return {name: [by_server_rate(map, f)[0], by_learning_rate(map, f)[0]] for f, name in FAMILIES.items()}


def _ends(runs: Sequence[Configuration]) -> list[Configuration]:
    return [runs[0], runs[-1]]


def _both_families(map: str) -> Variants:
    return {
        symbol: [*_ends(curves(map, "sparsified")), *_ends(curves(map, "topk"))]
        for symbol, curves in (("η", by_learning_rate), ("β", by_server_rate))
    }


def _without_feedback(map: str) -> Variants:
    runs = _ends(by_learning_rate(map, "topk"))
    return {"η": [*(replace(run, error_feedback=False) for run in runs), *runs]}


CLAIMS = (
    PaperClaim(
        "6.2",
        "Top-K and Sparsified-K cut the payload",
        "bits of a whole run, FedRL over compressed",
        MORE,
        _against_no_compression,
        _ratio(bits),
    ),
    PaperClaim(
        "6.2",
        "K=10 converges as K=1 does, in a tenth of the rounds",
        "residual error, K=10 over K=1",
        ABOUT_AS_LOW,
        _more_epochs,
        _ratio(residual),
    ),
    PaperClaim(
        "6.2",
        "Top-K ends at a lower error than Sparsified-K",
        "residual error, Sparsified-k over Top-k",
        MORE,
        lambda map: _against_top_k(map, "sparsified"),
        _ratio(residual),
    ),
    PaperClaim(
        "6.2",
        "Top-K ends about where FedRL does",
        "residual error, Top-k over FedRL",
        ABOUT_AS_LOW,
        lambda map: _against_top_k(map, "none"),
        lambda group: _ratio(residual)(group[::-1]),
    ),
    PaperClaim(
        "6.2",
        "Sparsified-K ends at a higher error when it compresses more",
        "residual error, Sparsified-5 over Sparsified-50",
        MORE,
        _fewer_entries,
        _ratio(residual),
    ),
    PaperClaim(
        "6.3",
        "K=10 sends a tenth of the bits of K=1",
        "bits of a whole run, K=1 over K=10",
        Criterion("at least 10", low=10),
        _epochs_by_agents,
        _ratio(bits),
    ),
    PaperClaim(
        "6.3",
        "Local epochs improve performance",
        "bits to a common error, K=1 over K=10",
        MORE,
        _epochs_by_agents,
        lambda group: bits_saved(*group),
    ),
    PaperClaim(
        "6.3",
        "At a fixed η, more agents end at a lower error",
        "residual error, fewer agents over more; the lesser of I=1 over 10 and 10 over 50",
        MORE,
        _agents_by_epochs,
        _ratio(residual),
    ),
    PaperClaim(
        "6.3",
        "More agents reach almost the same accuracy with a larger η",
        "residual error, over that of I=1 at η=0.01",
        ABOUT_AS_LOW,
        _against_one_agent,
        lambda group: _ratio(residual)(group[::-1]),
    ),
    PaperClaim(
        "6.3",
        "With that larger η they converge faster",
        "rounds to a common error, I=1 at η=0.01 over the larger federation",
        MORE,
        _against_one_agent,
        lambda group: rounds_saved(*group),
    ),
    *_trade_off("η", by_learning_rate),
    *_trade_off("β", by_server_rate),
    PaperClaim(
        "6.4",
        "η affects the residual error more than β does",
        "residual error, with a tenth of β over with a tenth of η, from η=0.1 and β=0.8",
        MORE,
        _a_tenth_of_each,
        _ratio(residual),
    ),
    PaperClaim(
        "6.4",
        "Top-K is more robust to η and β than Sparsified-K",
        "change of the residual error from the least rate to the largest, Sparsified over Top",
        MORE,
        _both_families,
        _ratio_of_rises,
    ),
    PaperClaim(
        "6.4",
        "Top-K owes that robustness to error feedback",
        "the same change for Top-K and η, without error feedback over with it",
        MORE,
        _without_feedback,
        _ratio_of_rises,
    ),
    PaperClaim(
        "C.2",
        "The learnt policy is optimal on every map",
        "share of the states with a choice whose greedy action is optimal, in Figure 6's runs",
        ALL,
        lambda map: {"Top": [settings.policy(map)]},
        lambda group: optimal_share(group[0]),
        universal=True,
    ),
)


def judge(runs: Runs, maps: Sequence[str]) -> list[Finding]:
    """Return a finding for each claim, and last for the claim that the other maps agree with the main one."""
    findings = [claim.judge(runs, maps) for claim in CLAIMS]
    confirmed = [
        (finding, variant)
        for finding in findings
        for map, variant in finding.holding
        if map == MAIN_MAP and finding.section.startswith("6")
    ]
    shares = {
        (map, "all"): np.mean([f.rule.met(f.values[map, variant]) for f, variant in confirmed], axis=0)
        for map in maps
        if map != MAIN_MAP
    }
    text = f"The other four maps agree entirely with {MAIN_MAP}"
    measured = f"of Section 6's cases that hold on {MAIN_MAP}, the share that hold on the other map"
    return [*findings, Finding("C.2", text, measured, ALL, shares, universal=True)]
