"""What a sweep gives back."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from cfrl.arguments import check_choice, check_number
from cfrl.experiments.grid import Combination
from cfrl.experiments.job import DIVERGED, FAILED, FINISHED, Job, Outcome
from cfrl.experiments.labels import Cells, curve_labels, settings_cells
from cfrl.io.files import PathLike, check_destination
from cfrl.io.table import write_table
from cfrl.results.history import DISTANCES
from cfrl.results.result import Result
from cfrl.results.summary import summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# Column: its name in a result's summary. `rounds` and `samples` are also settings.
_FIGURES = {
    "rounds_run": "rounds",
    **{name: name for name in (*DISTANCES, "optimal_share", "uplink_bits", "downlink_bits")},
    "samples_drawn": "samples",
}
_X_AXES = {"rounds": "round", "bits": "uplink_bits"} | {
    name: name for name in ("round", "uplink_bits", "downlink_bits", "samples")
}
_MOST_LINES = 30


class Sweep:
    """The runs of a sweep, combination by combination and then seed by seed. It prints as a short table.

    Attributes
    ----------
    results : list
        A `Result` for each row of `to_frame()`: the run so far if it diverged, and None if it failed.
    reused : int
        How many runs were found in `out`, and not done again.
    """

    def __init__(self, jobs: Sequence[Job], outcomes: Sequence[Outcome], reused: int) -> None:
        self._jobs, self._outcomes = jobs, outcomes
        self.results: list[Result | None] = [outcome.result for outcome in outcomes]
        self.reused = reused

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        counts = Counter(outcome.status for outcome in self._outcomes)
        tally = ", ".join(f"{counts[s]:,} {s}" for s in (FINISHED, DIVERGED, FAILED) if counts[s])
        lines = [
            f"Sweep of {len(self):,} runs: {tally}" + (f"; {self.reused:,} reused" if self.reused else "")
        ]
        groups = list(self._groups.items())[:_MOST_LINES]
        labels = curve_labels(list(self._cells.values()), [c.named for c in self._cells])[:_MOST_LINES]
        for label, (combination, outcomes) in zip(labels, groups, strict=True):
            name = label or combination.plan.problem.name
            lines.append(f"  {name:<{max(map(len, labels))}}  {_line(outcomes)}")
        if len(self._groups) > _MOST_LINES:
            lines.append(f"  and {len(self._groups) - _MOST_LINES:,} more combinations")
        return "\n".join(lines)

    @cached_property
    def _groups(self) -> dict[Combination, list[Outcome]]:
        groups: dict[Combination, list[Outcome]] = {}
        for job, outcome in zip(self._jobs, self._outcomes, strict=True):
            groups.setdefault(job.combination, []).append(outcome)
        return groups

    @cached_property
    def _cells(self) -> dict[Combination, Cells]:
        return dict(zip(self._groups, settings_cells(list(self._groups)), strict=True))

    def to_frame(self, target: float | None = None, error: str = "rmse") -> "pd.DataFrame":
        """Return a row for each run: its settings, its status, and its final errors and costs.

        With a `target`, `rounds_to_target` and `bits_to_target` tell when the `error` ("rmse" or
        "max_error") was first at most that, and the uplink bits per agent until then; NaN if never.
        """
        import pandas as pd

        error = check_choice("error", error, ("rmse", "max_error"))
        if target is not None:
            target = check_number("target", target, 0, ends="[)")
        rows = [self._cells[job.combination] for job in self._jobs]
        settings = {}
        for column in dict.fromkeys(column for row in self._cells.values() for column in row):
            cells = [row.get(column) for row in rows]
            kinds = set(map(type, cells))
            if kinds != {NoneType}:  # gaps must not turn whole numbers into floats
                settings[column] = pd.Series(cells, dtype="Int64" if kinds == {int, NoneType} else None)
        runs = pd.DataFrame(
            {
                "seed": job.seed,
                "status": outcome.status,
                **_figures(outcome.result, target, error),
                "message": outcome.message,
            }
            for job, outcome in zip(self._jobs, self._outcomes, strict=True)
        )
        return pd.concat([pd.DataFrame(settings), runs], axis=1)

    def to_csv(self, path: PathLike, target: float | None = None, error: str = "rmse") -> None:
        """Write `to_frame(target, error)`. Text is quoted, and gets a leading ' if it could be a formula."""
        destination = check_destination("path", path)
        write_table(self.to_frame(target, error), destination)

    def plot(self, x: str = "rounds", y: str | None = None) -> "Figure":
        """Return a figure of each combination's mean over the seeds, in a band from the least to the most.

        Parameters
        ----------
        x : "rounds", "bits" (uplink, per agent), "downlink_bits" or "samples"
        y : "rmse", "max_error" or "update_size"
            By default the RMSE, or the size of the update where Q* is unknown.
        """
        from cfrl.experiments.plot import Curve, plot_panels

        x = _X_AXES[check_choice("x", x, _X_AXES)]
        y = None if y is None else check_choice("y", y, DISTANCES)
        if not any(self.results):
            raise ValueError(f"there is nothing to plot, as every run failed: {self._outcomes[0].message}")
        rows = [{**cells, "env": None} for cells in self._cells.values()]
        labels = curve_labels(rows, [combination.named for combination in self._cells])
        panels: dict[str, list[Curve]] = {}
        for label, (combination, outcomes) in zip(labels, self._groups.items(), strict=True):
            panels.setdefault(self._cells[combination]["env"], []).append(Curve(label, outcomes))
        return plot_panels(panels, x, y)


def first_round_within(errors: Any, target: float) -> int | None:
    """Return the first round whose error is at most `target`."""
    reached = errors <= target
    return int(reached.argmax()) if reached.any() else None


def _figures(result: Result | None, target: float | None, error: str) -> dict[str, float]:
    final = {} if result is None else summary(result)
    row = {column: np.nan if final.get(name) is None else final[name] for column, name in _FIGURES.items()}
    if target is not None:
        row |= {"rounds_to_target": np.nan, "bits_to_target": np.nan}
        errors = getattr(result, error, None)
        if result and errors is not None and (round := first_round_within(errors, target)) is not None:
            row |= {"rounds_to_target": round, "bits_to_target": float(result.uplink_bits[round])}
    return row


def _line(outcomes: Sequence[Outcome]) -> str:
    """Return the mean figures of one combination, and what went wrong."""
    words = []
    if results := [o.result for o in outcomes if o.result and o.status == FINISHED]:
        name, finals = "RMSE", [result.rmse[-1] for result in results if result.rmse is not None]
        if not finals:
            name, finals = "last update", [result.update_size[-1] for result in results]
        bits = np.mean([result.uplink_bits[-1] for result in results])
        words.append(
            f"{name} {np.mean(finals):.3g} ({min(finals):.3g} to {max(finals):.3g}), {bits:,.0f} bits up"
        )
    for status in (DIVERGED, FAILED):
        if others := [outcome for outcome in outcomes if outcome.status == status]:
            words.append(f"{len(others)} {status}: {others[0].message:.200}")
    return "; ".join(words)
