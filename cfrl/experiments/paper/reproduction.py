"""The paper's experiments, from one sweep to the pictures and the report."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from cfrl.arguments import check_integer
from cfrl.experiments.folder import check_folder
from cfrl.experiments.job import DIVERGED, FAILED
from cfrl.experiments.paper.claims import CLAIMS, judge
from cfrl.experiments.paper.drawing import draw
from cfrl.experiments.paper.figures import FIGURES
from cfrl.experiments.paper.measures import Runs
from cfrl.experiments.paper.report import figure_file, report_text
from cfrl.experiments.paper.settings import BUDGETS, Configuration
from cfrl.experiments.paper.verdicts import Finding
from cfrl.experiments.sweeping import sweep
from cfrl.io.files import PathLike, atomic_write, make_folder
from cfrl.io.progress import Progress
from cfrl.results.plots.style import save_figure

_DPI = 200


def reproduce(
    out: PathLike,
    figures: Sequence[int] | None,
    seeds: int,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> tuple[list[Path], list[Finding]]:
    """Draw some figures, or with None all of them and the report. Return the files and the findings."""
    numbers = sorted({check_integer("figure", number, 1, max(FIGURES)) for number in figures or FIGURES})
    seeds, folder = check_integer("seeds", seeds), check_folder("out", out)
    needed = [setting for number in numbers for setting in FIGURES[number].settings()]
    if figures is None:
        needed += [setting for claim in CLAIMS for setting in claim.settings(BUDGETS)]
    runs = collect(needed, seeds=seeds, out=folder, executor=executor, threads=threads, progress=progress)

    make_folder(folder)
    files = [folder / figure_file(number) for number in numbers]
    with Progress(len(numbers), "figure", progress) as bar:
        for done, (number, path) in enumerate(zip(numbers, files, strict=True), start=1):
            save_figure(draw(number, FIGURES[number], runs), path, _DPI)
            bar.update(done)
    if figures is not None:
        return files, []
    findings = judge(runs, list(BUDGETS))
    statuses = [outcome.status for outcomes in runs.values() for outcome in outcomes]
    with atomic_write(report := folder / "report.md") as file:
        file.write(report_text(findings, len(statuses), statuses.count(DIVERGED), seeds).encode())
    return [*files, report], findings


def collect(settings: Iterable[Configuration], **options: Any) -> Runs:
    """Return each setting's runs, from one sweep with these options."""
    distinct = list(dict.fromkeys(settings))
    if not distinct:
        return {}
    study = sweep(None, [setting.grid() for setting in distinct], **options)
    if failed := [outcome for outcome in study._outcomes if outcome.status == FAILED]:
        raise RuntimeError(
            f"{len(failed)} of {len(study)} runs failed, the first with {failed[0].message}. "
            "The others are saved, so the same command does only these again"
        )
    return dict(zip(distinct, (list(group.outcomes) for group in study._groups), strict=True))
