"""What a sweep gives back."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from cfrl.algorithms.returns import PLAY_SERIES
from cfrl.arguments import check_choice, check_number
from cfrl.experiments import latex
from cfrl.experiments.grid import Combination
from cfrl.experiments.job import DIVERGED, FAILED, FINISHED, Job, Outcome
from cfrl.experiments.labels import Cells, curve_labels, settings_cells
from cfrl.io.files import PathLike, atomic_write, check_destination
from cfrl.io.table import write_table
from cfrl.results.history import DISTANCES
from cfrl.results.result import Result
from cfrl.results.summary import summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Column: its name in a result's summary. `rounds` and `samples` are also settings.
_FIGURES = {
    "rounds_run": "rounds",
    **{name: name for name in (*DISTANCES, "optimal_share", "uplink_bits", "downlink_bits")},
    "samples_drawn": "samples",
    **{name: name for name in ("total_bits", "total_saving", "value", "optimal_value", "best_return")},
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
        labels = self._labels[:_MOST_LINES]
        for label, outcomes in zip(labels, self._groups.values(), strict=False):
            lines.append(f"  {label:<{max(map(len, labels))}}  {_line(outcomes)}")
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

    @cached_property
    def _labels(self) -> list[str]:
        labels = curve_labels(list(self._cells.values()), [combination.named for combination in self._cells])
        return [label or cells["env"] for label, cells in zip(labels, self._cells.values(), strict=True)]

    def to_frame(self, target: float | None = None, error: str = "rmse") -> "pd.DataFrame":
        """Return a row for each run: its settings, its status, and its final errors and costs.

        With a `target`, `rounds_to_target` tells when the `error` ("rmse" or "max_error") was first at most
        that, and `bits_to_target` and `total_bits_to_target` the bits up, and both ways; NaN if never.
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
    ) -> str:
        """Return a `tabular` of each combination's means and 95% confidence intervals; write it to `path`.

        `columns` are figures of `to_frame(target, error)`. By default they are the RMSE, the policy's value
        and the return, where known, and the total bits. Only finished runs count, and a cell says so.
        """
        destination = None if path is None else check_destination("path", path)
        frame = self.to_frame(target, error)
        figures = frame.iloc[:, list(frame).index("status") :]
        if columns is None:
            usual = ("rmse", "value", "returns", "total_bits", "total_bits_to_target")
            columns = [name for name in usual if name in figures and figures[name].notna().any()]
        known = [name for name in latex.HEADINGS if name in figures]
        names = [
            check_choice("columns", name, known)
            for name in ([columns] if isinstance(columns, str) else columns)
        ]
        values = figures[names].where(figures.status == FINISHED).to_numpy(float)
        groups = values.reshape(len(self._groups), len(self) // len(self._groups), len(names))
        by_env: dict[str, list[tuple[str, list[str]]]] = {}
        for label, cells, group in zip(self._labels, self._cells.values(), groups, strict=True):
            by_env.setdefault(cells["env"], []).append((label, list(map(latex.interval, group.T))))
        text = latex.tabular(names, [row for rows in by_env.values() for row in rows], groups.shape[1])
        if destination is not None:
            with atomic_write(destination) as file:
                file.write(text.encode())
        return text

    def plot(
        self,
        x: str = "rounds",
        y: str | None = None,
        *,
        ax: "Axes | None" = None,
        size: str | tuple[float, float] | None = None,
    ) -> "Figure":
        """Return a figure of each combination's mean over the seeds, in its 95% confidence band.

        Parameters
        ----------
        x : "rounds", "samples", "total_bits", "bits" (uplink only) or "downlink_bits"
        y : "rmse", "max_error", "update_size", "returns", "evaluations" or "value"
            By default the RMSE; where Q* is unknown, the returns or else the size of the update. A run has
            one value, its last policy's, so a curve joins the runs that differ only in `rounds` or `samples`.
        ax : matplotlib.axes.Axes, optional
            Where to draw all the curves, in place of a new figure with a panel for each environment.
        size : "column", or (width, height) in inches
        """
        from cfrl.experiments.plot import Curve, plot_panels

        x, y = check_axes(x, y)
        if not any(self.results):
            raise ValueError(f"there is nothing to plot, as every run failed: {self._outcomes[0].message}")
        joined = dict.fromkeys(("env", "rounds", "samples") if y == "value" else ("env",))
        labels = curve_labels(
            [cells | joined for cells in self._cells.values()], [c.named for c in self._cells]
        )
        panels: dict[str, dict[str, list[list[Outcome]]]] = {}
        for label, (combination, outcomes) in zip(labels, self._groups.items(), strict=True):
            groups = panels.setdefault(self._cells[combination]["env"], {}).setdefault(label, [])
            groups += [outcomes] * (y == "value" or not groups)  # equal labels are otherwise equal runs
        curves = {title: [Curve(*item) for item in panel.items()] for title, panel in panels.items()}
        return plot_panels(curves, x, y, ax, size)


def check_axes(x: object, y: object) -> tuple[str, str | None]:
    """Return the series that the arguments of `Sweep.plot` name."""
    from cfrl.results.plots.style import X_AXES

    heights = (*DISTANCES, *PLAY_SERIES, "value")
    return X_AXES[check_choice("x", x, X_AXES)], None if y is None else check_choice("y", y, heights)


def first_round_within(errors: Any, target: float) -> int | None:
    """Return the first round whose error is at most `target`."""
    reached = errors <= target
    return int(reached.argmax()) if reached.any() else None


def _figures(result: Result | None, target: float | None, error: str) -> dict[str, float]:
    final = {} if result is None else summary(result)
    row = {column: np.nan if final.get(name) is None else final[name] for column, name in _FIGURES.items()}
    returns = None if result is None else result.returns
    ended = np.empty(0) if returns is None else returns[~np.isnan(returns)]
    row["returns"] = float(np.mean(ended[-max(1, len(ended) // 10) :])) if len(ended) else np.nan
    if target is not None:
        row |= dict.fromkeys(("rounds_to_target", "bits_to_target", "total_bits_to_target"), np.nan)
        errors = getattr(result, error, None)
        if result and errors is not None and (round := first_round_within(errors, target)) is not None:
            row |= {"rounds_to_target": round, "bits_to_target": float(result.uplink_bits[round])}
            row["total_bits_to_target"] = float(result.total_bits[round])
    return row


def _line(outcomes: Sequence[Outcome]) -> str:
    """Return the mean figures of one combination, and what went wrong."""
    words = []
    if rows := [_figures(o.result, None, "") for o in outcomes if o.status == FINISHED]:
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        shown = {"RMSE": "rmse", "return": "returns", "last update": "update_size"}
        name = next((name for name in shown if not np.isnan(columns[shown[name]]).any()), "last update")
        finals = columns[shown[name]]
        words.append(f"{name} {np.mean(finals):.3g} ({min(finals):.3g} to {max(finals):.3g})")
        if not np.isnan(best := columns["best_return"].mean()):
            words[0] += " while exploring" * (name == "return") + f", {best:.3g} at the best evaluation"
        if not np.isnan(value := columns["value"].mean()):
            words[0] += f", value {value:.4g} (optimal {columns['optimal_value'].mean():.4g})"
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
