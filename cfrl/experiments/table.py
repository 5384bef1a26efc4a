"""What a sweep gives back."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from types import NoneType
from typing import TYPE_CHECKING

import numpy as np

from cfrl.arguments import check_choice, check_number
from cfrl.experiments import latex
from cfrl.experiments.groups import Group, group_labels
from cfrl.experiments.job import DIVERGED, FAILED, FINISHED
from cfrl.experiments.labels import Labels, renamed
from cfrl.io.files import PathLike, atomic_write, check_destination
from cfrl.io.spreadsheet import write_table
from cfrl.results.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LINES = 30


class Sweep:
    """The runs of a sweep, combination by combination and then seed by seed; then the baselines'.

    It prints as a short table.

    Attributes
    ----------
    results : list
        A `Result` for each row of `to_frame()`: the run so far if it diverged, and None if it failed.
    reused : int
        How many runs were found in `out`, and not done again.
    """

    def __init__(self, groups: Sequence[Group], reused: int, optimum: bool) -> None:
        self._groups, self._shows_optimum = groups, optimum
        self._jobs = [job for group in groups for job in group.jobs]
        self._outcomes = [outcome for group in groups for outcome in group.outcomes]
        self.results: list[Result | None] = [outcome.result for outcome in self._outcomes]
        self.reused = reused

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        counts = Counter(outcome.status for outcome in self._outcomes)
        tally = ", ".join(f"{counts[s]:,} {s}" for s in (FINISHED, DIVERGED, FAILED) if counts[s])
        lines = [
            f"Sweep of {len(self):,} runs: {tally}" + (f"; {self.reused:,} reused" if self.reused else "")
        ]
        labels = self._labels[:_MOST_LINES]
        for label, group in zip(labels, self._groups, strict=False):
            lines.append(f"  {label:<{max(map(len, labels))}}  {_line(group)}")
        if len(self._groups) > _MOST_LINES:
            lines.append(f"  and {len(self._groups) - _MOST_LINES:,} more combinations")
        return "\n".join(lines)

    @cached_property
    def _labels(self) -> list[str]:
        labels = group_labels(self._groups)
        return [label or group.cells["env"] for label, group in zip(labels, self._groups, strict=True)]

    def to_frame(self, target: float | None = None, error: str = "rmse") -> "pd.DataFrame":
        """Return a row for each run: its settings, its status, and its final errors and costs.

        With a `target`, `rounds_to_target` tells when the `error` ("rmse" or "max_error") was first at most
        that, and `bits_to_target` and `total_bits_to_target` the bits up, and both ways; NaN if never.
        """
        import pandas as pd

        target, error = _check_target(target, error)
        rows = [group.cells | {"agent": job.agent} for group in self._groups for job in group.jobs]
        settings = {}
        for column in dict.fromkeys(column for row in rows for column in row):
            cells = [row.get(column) for row in rows]
            kinds = set(map(type, cells))
            if kinds != {NoneType}:  # gaps must not turn whole numbers into floats
                settings[column] = pd.Series(cells, dtype="Int64" if kinds == {int, NoneType} else None)
        figures = [row for group in self._groups for row in group.rows(target, error)]
        runs = pd.DataFrame(
            {"seed": job.seed, "status": outcome.status, **row, "message": outcome.message}
            for job, outcome, row in zip(self._jobs, self._outcomes, figures, strict=True)
        )
        taken = {name: f"{name}_setting" for name in runs}  # a user's algorithm may have a field of any name
        return pd.concat([pd.DataFrame(settings).rename(columns=taken), runs], axis=1)

    def to_csv(self, path: PathLike, target: float | None = None, error: str = "rmse") -> None:
        """Write `to_frame(target, error)`. Text is quoted, and gets a leading ' if it could be a formula."""
        destination = check_destination("path", path)
        write_table(self.to_frame(target, error), destination)

    def to_latex(
        self,
        path: PathLike | None = None,
        *,
        columns: Sequence[str] | None = None,
        target: float | None = None,
        error: str = "rmse",
        labels: Labels = None,
    ) -> str:
        """Return a `tabular` of each combination's means and 95% confidence intervals; write it to `path`.

        Several environments stand side by side. `columns` are figures of `to_frame(target, error)`: by
        default the RMSE, the policy's value and the return, where known, and the total bits; with several
        environments only the value, or else the return. `labels` is as for `plot`.
        """
        destination = None if path is None else check_destination("path", path)
        target, error = _check_target(target, error)
        environments = dict.fromkeys(group.cells["env"] for group in self._groups)
        words = (
            self._labels if len(environments) == 1 else group_labels(self._groups, ["env"], given_only=True)
        )
        words = renamed(words, [group.cells for group in self._groups], labels)
        rows = list(dict.fromkeys(words))
        group_at = {
            (label, group.cells["env"]): group for label, group in zip(words, self._groups, strict=True)
        }
        cells = {}
        for environment in environments:
            groups = [group_at.get((label, environment)) for label in rows]
            for name in self._columns(columns, target, error, several=len(environments) > 1):
                values = [list(group.by_seed(name, target, error)) if group else [] for group in groups]
                cells[environment, name] = latex.column_cells(values)
        text = latex.tabular(rows, cells, self._groups[0].seeds)
        if destination is not None:
            with atomic_write(destination) as file:
                file.write(text.encode())
        return text

    def _columns(
        self, asked: Sequence[str] | None, target: float | None, error: str, several: bool
    ) -> list[str]:
        """Return the figures of a table. By default a value stands beside its optimum."""
        rows = [row for group in self._groups for row in group.rows(target, error)]
        if asked is not None:
            every = dict.fromkeys(name for row in rows for name in row)
            return [
                check_choice("columns", name, every)
                for name in ([asked] if isinstance(asked, str) else asked)
            ]
        known = {name for row in rows for name, value in row.items() if not np.isnan(value)}
        values: list[str] = [name for name in ("value", "personal_value", "optimal_value") if name in known]
        others: list[str] = [
            name for name in ("rmse", "returns", "total_bits", "total_bits_to_target") if name in known
        ]
        if several:
            return values or others[:1]
        return [*others[:1], *values, *others[1:]]

    def plot(
        self,
        x: str = "rounds",
        y: str | None = None,
        *,
        labels: Labels = None,
        ax: "Axes | None" = None,
        size: str | tuple[float, float] | None = None,
    ) -> "Figure":
        """Return a figure of each combination's mean over the seeds, in its 95% confidence band.

        Parameters
        ----------
        x : "rounds", "samples", "total_bits", "bits" (uplink only) or "downlink_bits"; or any setting
            Against a setting, a curve joins the final figures of the runs that differ only in that.
        y : any figure of `to_frame()`, "evaluations", or the name of a metric
            By default the RMSE; where Q* is unknown, the returns or else the size of the update.
        labels : list, dict or function, optional
            Your names for the curves: in their order, by their present labels, or from their settings.
        ax : matplotlib.axes.Axes, optional
            Where to draw all the curves, in place of a new figure with a panel for each environment.
        size : "column", or (width, height) in inches
        """
        from cfrl.experiments.panels import make_panels
        from cfrl.experiments.plot import plot_panels

        if not any(self.results):
            raise ValueError(f"there is nothing to plot, as every run failed: {self._outcomes[0].message}")
        panels = make_panels(self._groups, x, y, labels, self._shows_optimum)
        return plot_panels(panels, self._groups[0].seeds, ax, size)


def _check_target(target: float | None, error: str) -> tuple[float | None, str]:
    error = check_choice("error", error, ("rmse", "max_error"))
    return None if target is None else check_number("target", target, 0, ends="[)"), error


def _line(group: Group) -> str:
    """Return the mean figures of one group, and what went wrong."""
    words, outcomes = [], group.outcomes
    if rows := [row for row, status in zip(group.rows(), group.statuses, strict=True) if status == FINISHED]:
        columns = {name: np.array([row.get(name, np.nan) for row in rows]) for name in rows[0]}
        shown = {"RMSE": "rmse", "return": "returns", "last update": "update_size"}
        name = next((name for name in shown if not np.isnan(columns[shown[name]]).any()), "last update")
        finals = columns[shown[name]]
        words.append(f"{name} {np.mean(finals):.3g} ({min(finals):.3g} to {max(finals):.3g})")
        if not np.isnan(best := columns["best_return"].mean()):
            if name == "return":
                words[0] += " while exploring"
            words[0] += f", {best:.3g} by the result's policy"
        if not np.isnan(value := columns["value"].mean()):
            words[0] += f", value {value:.4g} (optimal {columns['optimal_value'].mean():.4g})"
        if "personal_value" in columns and not np.isnan(personal := columns["personal_value"].mean()):
            words[0] += f", personal {personal:.4g}"
        if not group.baseline:
            up, down = (columns[name].mean() for name in ("uplink_bits", "downlink_bits"))
            words[0] += f", {up:,.0f} bits up and {down:,.0f} down"
    if warned := [
        o.result.warnings for o in outcomes if o.status == FINISHED and o.result and o.result.warnings
    ]:
        words.append(f"{len(warned)} warned: {warned[0][0]:.200}")
    for status in (DIVERGED, FAILED):
        if others := [outcome for outcome in outcomes if outcome.status == status]:
            words.append(f"{len(others)} {status}: {others[0].message:.200}")
    return "; ".join(words)
