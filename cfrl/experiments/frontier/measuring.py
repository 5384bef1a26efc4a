"""From a study to its table: tune on one seed, and measure on others."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cfrl.arguments import check_integer
from cfrl.experiments.folder import check_folder
from cfrl.experiments.frontier.drawing import ALONE, POOLED, draw
from cfrl.experiments.frontier.study import PAPER, STUDY, UNTUNED, Comparison, Point
from cfrl.experiments.frontier.tuning import Schedule, climb, first_guesses
from cfrl.experiments.grid import MOST_RUNS
from cfrl.experiments.job import FAILED, FINISHED
from cfrl.experiments.sweeping import sweep
from cfrl.io.files import PathLike, atomic_write, check_destination, make_folder
from cfrl.results.plots.style import save_figure

TUNING_SEED = MOST_RUNS  # above every seed that is shown

Row = dict[str, Any]


def frontier(
    out: PathLike,
    seeds: int,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> list[Path]:
    """Write frontier.png and frontier.csv into a sweep's folder. Return the two files."""
    most_seeds = MOST_RUNS // (2 * len(STUDY.points()) + (len(UNTUNED) + 1) * len(STUDY.tasks))
    seeds, folder = check_integer("seeds", seeds, 1, most_seeds), check_folder("out", out)
    make_folder(folder)
    picture, listing = (check_destination("out", folder / f"frontier.{suffix}") for suffix in ("png", "csv"))
    table = measure(STUDY, seeds, out=folder, executor=executor, threads=threads, progress=progress)
    with atomic_write(listing) as file:
        file.write(table.to_csv(index=False, float_format="%.6g", lineterminator="\n").encode())
    save_figure(draw(STUDY, table, seeds), picture)
    return [picture, listing]


def measure(study: Comparison, seeds: int, **options: Any) -> pd.DataFrame:
    """Return a row for each point, with means over the seeds. `options` are for `cfrl.sweep`."""
    planned: list[tuple[Row, Row]] = []
    for task in study.tasks:
        for label, algorithm in UNTUNED.items():
            keywords = study.shared(task) | {"algorithm": algorithm, "samples": study.samples}
            planned.append(({"problem": task.title, "method": label}, keywords))
        paper = Point(task, PAPER, *PAPER.epochs)
        planned.append((_names(paper), study.keywords(paper)))
    for (point, kind), schedule in _tune(study, options).items():
        names = _names(point) | {"schedule": kind, "learning_rate": str(schedule)}
        planned.append((names, _keywords(study, point, schedule)))
    figures = _run([keywords for _, keywords in planned], list(range(seeds)), options)
    rows = [names | found for (names, _), found in zip(planned, figures, strict=True)]

    for task in study.tasks:
        for method, agents in ((POOLED, study.agents), (ALONE, 1)):
            keywords = study.shared(task) | {"agents": agents, "samples": study.samples}
            [found] = _run([keywords | {"algorithm": "pooled"}], list(range(seeds)), options)
            errors = {name: value for name, value in found.items() if name.endswith("rmse")}
            rows.append({"problem": task.title, "method": method, **errors})
    table = pd.DataFrame(rows).astype({"epochs": "Int64"})
    names_first = ["problem", "method", "epochs", "schedule", "learning_rate"]
    return table[[*names_first, *table.columns.drop(names_first)]]


def _tune(study: Comparison, options: Row) -> dict[tuple[Point, str], Schedule]:
    def errors(trials: Sequence[tuple[tuple[Point, str], Schedule]]) -> list[float]:
        runs = [
            _keywords(study, point, schedule) | {"agents": point.method.tuning_agents or study.agents}
            for (point, _), schedule in trials
        ]
        return [found["rmse"] for found in _run(runs, [TUNING_SEED], options)]

    starts = {
        (point, guess.kind): guess
        for point in study.points()
        for guess in first_guesses(point.task.gamma, study.samples)
    }
    return climb(starts, errors)


def _names(point: Point) -> Row:
    return {"problem": point.task.title, "method": point.method.label, "epochs": point.epochs}


def _keywords(study: Comparison, point: Point, schedule: Schedule) -> Row:
    keywords = study.keywords(point)
    rate = schedule.learning_rate(keywords["rounds"], point.epochs)
    return keywords | {"learning_rate": rate, "server_rate": 1.0}


def _run(runs: Sequence[Row], seeds: list[int], options: Row) -> list[Row]:
    """Return each run's figures over the seeds. A run that diverged has an infinite error."""
    grids = [{keyword: [value] for keyword, value in keywords.items()} for keywords in runs]
    frame = sweep(None, grids, seeds, **options).to_frame()
    if len(failed := frame[frame.status == FAILED]):
        raise RuntimeError(
            f"{len(failed)} of {len(frame)} runs failed, the first with {failed.message.iloc[0]}. "
            "The others are saved, so the same command does only these again"
        )
    frame["rmse"] = frame.rmse.where(frame.status == FINISHED, math.inf)
    costs = ["uplink_bits", "downlink_bits", "samples_drawn", "total_bits"]
    return [
        _spread(list(group.rmse)) | {name: group[name].mean() for name in costs}
        for _, group in frame.groupby(np.arange(len(frame)) // len(seeds))
    ]


def _spread(errors: Sequence[float]) -> Row:
    return {"rmse": sum(errors) / len(errors), "least_rmse": min(errors), "most_rmse": max(errors)}
