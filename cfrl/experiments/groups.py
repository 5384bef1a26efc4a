"""A sweep's runs in groups: those of one combination of settings, or of its baseline, over the seeds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.experiments import baselines
from cfrl.experiments.baselines import ALONE, OF_THE_FEDERATION, OPTIMUM, POOLED, WORDS
from cfrl.experiments.grid import Combination
from cfrl.experiments.identity import Identities
from cfrl.experiments.job import FINISHED, Job, Outcome
from cfrl.experiments.labels import Cells, curve_labels, is_of_the_problem, settings_cells
from cfrl.federation.series import last_known
from cfrl.results.result import Result
from cfrl.results.summary import summary

# Column: its name in a result's summary. `rounds` and `samples` are also settings.
FIGURES = {
    "rounds_run": "rounds",
    **{name: name for name in ("rmse", "max_error", "update_size", "optimal_share")},
    **{name: name for name in ("uplink_bits", "downlink_bits")},
    "samples_drawn": "samples",
    **{name: name for name in ("total_bits", "total_saving", "value", "optimal_value", "best_return")},
}
_BITS = (
    "uplink_bits",
    "downlink_bits",
    "total_bits",
    "total_saving",
    "bits_to_target",
    "total_bits_to_target",
)
_OF_A_RUN = ("seed", "agent", "status", "message", "baseline")  # columns that no metric may replace


@dataclass(frozen=True, eq=False)
class Group:
    """One curve of a figure, or one row of a table.

    Attributes
    ----------
    combination : the settings that the user gave. For a baseline, those of its federation.
    cells : the settings as a table shows them.
    jobs : seed by seed. The baseline of agents alone has one for each world within each seed.
    """

    combination: Combination
    baseline: str | None
    cells: Cells
    jobs: Sequence[Job]
    outcomes: Sequence[Outcome] = field(default=())

    @property
    def seeds(self) -> int:
        """How many there are."""
        return len({job.seed for job in self.jobs})

    @property
    def statuses(self) -> list[str]:
        """What came of each run."""
        return [outcome.status for outcome in self.outcomes]

    def rows(self, target: float | None = None, error: str = "rmse") -> list[dict[str, float]]:
        """Return each run's final figures. A baseline's bits mean nothing, and are NaN."""
        rows = [final_figures(outcome.result, target, error) for outcome in self.outcomes]
        if self.baseline:
            return [row | {name: np.nan for name in _BITS if name in row} for row in rows]
        return rows

    def by_seed(self, column: str, target: float | None = None, error: str = "rmse") -> NDArray[np.float64]:
        """Return a final figure for each seed: NaN unless it finished, and of several runs their mean."""
        figures = [
            row.get(column, np.nan) if status == FINISHED else np.nan
            for row, status in zip(self.rows(target, error), self.statuses, strict=True)
        ]
        means: NDArray[np.float64] = np.reshape(figures, (self.seeds, -1)).mean(axis=1)
        return means


def make_groups(
    combinations: Sequence[Combination], seeds: Sequence[int], names: Sequence[str]
) -> list[Group]:
    """Return a group for each combination, and then those of the baselines with these names."""
    identities, cells = Identities(), settings_cells(combinations)
    instances = {each: [each.for_seed(seed) for seed in seeds] for each in combinations}

    def group(combination: Combination, baseline: str | None, cells: Cells) -> Group:
        runs = {each: _runs_of(each, baseline) for each in dict.fromkeys(instances[combination])}
        then_pooled = baseline == POOLED and baselines.counts_its_samples(combination)
        suffix = f"-{POOLED}" if then_pooled else ""
        jobs = [
            Job(
                run,
                seed,
                f"{identities[run]}{suffix}-{seed}",
                agent if baseline == ALONE else None,
                then_pooled,
            )
            for seed, instance in zip(seeds, instances[combination], strict=True)
            for agent, run in enumerate(runs[instance])
        ]
        return Group(combination, baseline, cells, jobs)

    groups = [group(combination, None, own) for combination, own in zip(combinations, cells, strict=True)]
    for baseline in (name for name in names if name != OPTIMUM):
        distinct: dict[str, tuple[Combination, Cells]] = {}  # federations may differ only in their links
        for combination, own in zip(combinations, cells, strict=True):
            kept = {name: value for name, value in own.items() if name not in OF_THE_FEDERATION}
            distinct.setdefault(repr(kept), (combination, kept | {"baseline": baseline}))
        groups += [group(combination, baseline, kept) for combination, kept in distinct.values()]
    return groups


def _runs_of(combination: Combination, baseline: str | None) -> list[Combination]:
    if baseline is None:
        return [combination]
    return baselines.alone(combination) if baseline == ALONE else [baselines.pooled(combination)]


def group_labels(
    groups: Sequence[Group], without: Collection[str] = (), given_only: bool = False
) -> list[str]:
    """Return a few words that tell each group from the others, apart from the settings `without`.

    With `given_only`, defaults tell nothing either: they may follow from one of those settings.
    """

    def shown(group: Group, given_only: bool) -> Cells:
        given = group.combination.keywords
        return {
            name: value
            for name, value in group.cells.items()
            if name not in without and (not given_only or name in given or is_of_the_problem(name))
        }

    def words_for(some: Sequence[Group], given_only: bool) -> list[str]:
        cells = [shown(group, given_only) for group in some]
        return curve_labels(cells, [group.combination.named for group in some])

    labels: dict[Group, str] = {}
    for baseline in dict.fromkeys(group.baseline for group in groups):
        some = [group for group in groups if group.baseline == baseline]
        words = words_for(some, given_only)
        if baseline and len(set(words)) > len(set(words_for(some, given_only=True))):
            # They differ only in the defaults that their federations' links have led to.
            federations = {group.combination: own for group, own in labels.items() if not group.baseline}
            words = [
                f"as for {federations.get(group.combination, own)}"
                for group, own in zip(some, words, strict=True)
            ]
        for group, own in zip(some, words, strict=True):
            labels[group] = f"{WORDS[baseline]}, {own}".removesuffix(", ") if baseline else own
    unnamed = "federated" if any(group.baseline for group in groups) else ""
    return [labels[group] or unnamed for group in groups]


def with_outcomes(groups: Sequence[Group], outcomes: dict[str, Outcome]) -> list[Group]:
    """Return the groups with what came of their jobs, which is given by key."""
    return [replace(group, outcomes=[outcomes[job.key] for job in group.jobs]) for group in groups]


def first_round_within(errors: Any, target: float) -> int | None:
    """Return the first round whose error is at most `target`."""
    reached = errors <= target
    return int(reached.argmax()) if reached.any() else None


def final_figures(result: Result | None, target: float | None, error: str) -> dict[str, float]:
    """Return a run's columns, with NaN for what is unknown."""
    final = {} if result is None else summary(result)
    row = {column: final.get(name) for column, name in FIGURES.items()}
    if "personal_value" in final:
        row["personal_value"] = final["personal_value"]
    returns = None if result is None else result.returns
    ended = np.empty(0) if returns is None else returns[~np.isnan(returns)]
    row["returns"] = float(np.mean(ended[-max(1, len(ended) // 10) :])) if len(ended) else None
    for name, series in ({} if result is None else result.metrics).items():
        row[f"{name}_metric" if name in _OF_A_RUN else name] = last_known(series)
    if target is not None:
        row |= dict.fromkeys(("rounds_to_target", "bits_to_target", "total_bits_to_target"))
        errors = getattr(result, error, None)
        if result and errors is not None and (round := first_round_within(errors, target)) is not None:
            row |= {"rounds_to_target": round, "bits_to_target": float(result.uplink_bits[round])}
            row["total_bits_to_target"] = float(result.total_bits[round])
    return {name: np.nan if value is None else value for name, value in row.items()}
