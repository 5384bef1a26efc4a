"""The text of report.md."""

from collections.abc import Iterable, Sequence

import numpy as np

from cfrl import version
from cfrl.arrays import Numbers
from cfrl.experiments.paper import settings
from cfrl.experiments.paper.figures import FIGURES
from cfrl.experiments.paper.verdicts import Finding

_INTRODUCTION = """\
# CompFedRL, reproduced

The experiments of Beikmohammadi, Khirirat and Magnússon, *Compressed Federated Reinforcement Learning with a
Generative Model* (arXiv 2404.10635), from {runs:,} runs of CompFedRL {release}, with seeds 0 to {last_seed}.
{diverged} of the runs diverged.

## Claims

Each claim is measured in several cases: on each map, and for each variant that the paper's figures show. A
case holds if every seed meets the rule. A claim *holds* if all its cases do, *holds under a condition* if
some do, and *fails* if none does, or if it says "always" and has an exception. The value is the median over
cases and seeds, with the least and the most.

The *residual error* is the mean RMSE over the last tenth of the rounds, and ∞ for a run that diverged. The
*common error* of two runs is 1.5 times the larger of their residual errors; a run that ends no lower than
two thirds of its first error never reaches it.

{table}

## Values that we chose

The paper's text does not give these. docs/reproduction.md lists every other interpretation.

- Compression: k = {levels}, with T·K = 10,000. Sparsified-K uses probabilities in proportion to magnitude.
- Agents: I = {agents} at K = 1 and 10; and (I, η) = {pairs}.
- β = {server_rates}; η = {learning_rates}.
- The walls of 5x5w, 6x6w and 17x17w.

## Figures

A line is the mean over the seeds, in its 95% confidence band.
"""


def figure_file(number: int) -> str:
    """Return the name of a figure's picture."""
    return f"figure-{number:02}.png"


def report_text(findings: Sequence[Finding], runs: int, diverged: int, seeds: int) -> str:
    """Return the whole report."""
    parts = [
        _INTRODUCTION.format(
            runs=runs,
            release=version.RELEASE,
            last_seed=seeds - 1,
            diverged=diverged or "None",
            table=claims_table(findings),
            levels=_listed(settings.LEVELS),
            agents=_listed(settings.AGENTS),
            pairs=_listed(settings.AGENTS_AND_RATES),
            server_rates=_listed(settings.SERVER_RATES),
            learning_rates=_listed(settings.LEARNING_RATES),
        )
    ]
    for number, figure in FIGURES.items():
        parts.append(f"![Figure {number}: {figure.title}]({figure_file(number)})\n")
    parts.append("## Every case\n\nThe median over the seeds, with their range. ✗: a seed breaks the rule.\n")
    for number, finding in enumerate(findings, start=1):
        parts.append(f"### {number}. {finding.text}\n")
        parts.append(f"Measured: {finding.measured}. Rule: {finding.rule.text}.\n\n{_cases_table(finding)}\n")
    return "\n".join(parts)


def claims_table(findings: Sequence[Finding]) -> str:
    """Return a row for each claim."""
    rows = [
        [
            str(number),
            f"{finding.text} (§{finding.section})",
            finding.measured,
            finding.rule.text,
            _spread(np.concatenate(list(finding.values.values()))),
            f"{len(finding.holding)} of {len(finding.values)}",
            f"**{finding.verdict}**" + (f": {finding.condition}" if finding.condition else ""),
        ]
        for number, finding in enumerate(findings, start=1)
    ]
    return _table(["", "Claim", "Measured", "Rule", "Value", "Cases", "Verdict"], rows)


def _cases_table(finding: Finding) -> str:
    maps, variants = (list(dict.fromkeys(names)) for names in zip(*finding.values, strict=True))
    holding = finding.holding
    cells = {
        case: _spread(values) + ("" if case in holding else " ✗") for case, values in finding.values.items()
    }
    return _table(["", *maps], ([variant, *(cells[map, variant] for map in maps)] for variant in variants))


def _spread(values: Numbers) -> str:
    defined = np.sort(values[~np.isnan(values)])
    if not defined.size:
        return "undefined"
    low, middle, high = (_number(x) for x in (defined[0], np.median(defined), defined[-1]))
    text = middle if low == high else f"{middle} ({low} to {high})"
    return text if defined.size == values.size else f"{text}, {values.size - defined.size} undefined"


def _number(value: float) -> str:
    return "∞" if np.isinf(value) else f"{float(f'{value:.3g}'):,g}"


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
