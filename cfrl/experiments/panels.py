"""Which curves a sweep's figure has, for the axes that were asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cfrl.arguments import check_choice
from cfrl.experiments.baselines import ALONE, OPTIMUM, WORDS
from cfrl.experiments.curves import Curve, course_of, finals, is_number, level, shown_results
from cfrl.experiments.groups import Group, group_labels
from cfrl.experiments.job import FINISHED
from cfrl.experiments.labels import Labels, renamed
from cfrl.federation.series import DISTANCES, PLAY_SERIES
from cfrl.results.plots.curves import series
from cfrl.results.plots.style import X_AXES
from cfrl.results.result import Result

SPEED_UP = "1/√I"

_WIDE_RANGE = 8  # places on an axis that lie further apart than this factor make it logarithmic
_LENGTHS = ("rounds", "samples")
_NEEDS = {
    **dict.fromkeys(("value", "optimal_value"), "needs a model, and there is none for {}"),
    **dict.fromkeys((*PLAY_SERIES, "best_return"), "needs agents that play episodes, and some on {} do not"),
    **dict.fromkeys(
        ("rmse", "max_error", "optimal_share"), "needs Q*, which is unknown for {}; give q_star="
    ),
}


@dataclass(frozen=True)
class Panel:
    """The curves of one environment. `guides` are no runs: the optimum, and the line of linear speed-up."""

    title: str
    x: str
    y: str
    curves: Sequence[Curve]
    guides: Sequence[Curve]
    logarithmic: bool


def make_panels(groups: Sequence[Group], x: object, y: object, labels: Labels, optimum: bool) -> list[Panel]:
    """Return a panel for each environment, after checking the arguments of `Sweep.plot`."""
    settings = {name: name for group in groups for name in group.cells if name != "baseline"}
    arguments = {name.removeprefix("env_"): name for name in settings if name.startswith("env_")}
    axes = arguments | settings | X_AXES
    across = axes[check_choice("x", x, axes)]
    is_setting = across not in X_AXES.values()
    results = [result for group in groups for result in shown_results(group.outcomes)]
    in_every_round = {*DISTANCES, *PLAY_SERIES, "value", *(name for r in results for name in r.metrics)}
    columns = dict.fromkeys(name for group in groups for row in group.rows() for name in row)
    height = None if y is None else check_choice("y", y, [*columns, *sorted(in_every_round - {*columns})])

    lengths_vary = any(name in group.combination.named for group in groups for name in _LENGTHS)
    is_course = not is_setting and (height is None or height in in_every_round)
    is_course &= not (height == "value" and lengths_vary)
    joined: tuple[str, ...] = ()  # the settings along which a curve runs
    if not is_course:
        joined = (across,) if is_setting else _LENGTHS
    words = group_labels(groups, ("env", *joined), given_only=not is_course)
    words = renamed(words, [group.cells for group in groups], labels)

    by_title: dict[str, dict[str, list[Group]]] = {}
    for group, label in zip(groups, words, strict=True):
        title = "" if across == "env" else group.cells["env"]
        by_title.setdefault(title, {}).setdefault(label, []).append(group)
    panels = []
    for title, by_label in by_title.items():
        name = _height(title, [group for some in by_label.values() for group in some], height, is_course)
        panel = _courses(by_label, across, name) if is_course else _finals(by_label, across, name, is_setting)
        if not optimum:
            panel = replace(panel, guides=[guide for guide in panel.guides if guide.label != WORDS[OPTIMUM]])
        panels.append(replace(panel, title=title))
    return panels


def is_wide(places: Sequence[float]) -> bool:
    """Return whether these places need a logarithmic axis."""
    return bool(places) and max(places) > _WIDE_RANGE * min(places) > 0


def _height(title: str, groups: Sequence[Group], y: str | None, is_course: bool) -> str:
    """Return what to show in a panel."""
    results = [result for group in groups if not group.baseline for result in shown_results(group.outcomes)]

    def is_known(name: str, result: Result) -> bool:
        if name in (*DISTANCES, *PLAY_SERIES):
            return series(result, name) is not None
        return name not in ("value", "optimal_value") or name in result.metrics or result.value is not None

    if y == "evaluations" and not is_course:
        raise ValueError("y='evaluations' is a series; against a setting, take y='best_return'")
    candidates = [y] if y else ["rmse", "returns", "update_size"]
    for name in candidates:
        if all(is_known(name, result) for result in results):
            return name
    raise ValueError(f"y={y!r} {_NEEDS[name].format(title or 'some environment')}")


def _courses(by_label: Mapping[str, Sequence[Group]], x: str, y: str) -> Panel:
    """A baseline is a level, but for agents alone against their rounds or samples."""
    groups = {label: some[0] for label, some in by_label.items()}  # equal labels are equal runs
    ends = [
        series(outcome.result, x)[-1]
        for group in groups.values()
        for outcome in group.outcomes
        if outcome.result and outcome.status == FINISHED and not group.baseline
    ]
    curves = []
    for label, group in groups.items():
        if group.baseline is None or (group.baseline == ALONE and x in ("round", "samples")):
            curves.append(course_of(label, group, x, y, is_wide(ends)))
        elif y in group.rows()[0]:
            curves.append(level(label, group, y))
    personal, guides = _of_the_value(by_label, lambda label, some, column: level(label, some[0], column), y)
    return Panel("", x, y, [*curves, *personal], guides, is_wide(ends))


def _finals(by_label: Mapping[str, Sequence[Group]], x: str, y: str, is_setting: bool) -> Panel:
    def curve(label: str, groups: Sequence[Group], column: str) -> Curve:
        if groups[0].baseline and not is_setting and x not in ("round", "samples"):  # it sends no bits
            return level(label, groups[0], column)
        if is_setting and x not in groups[0].cells:
            return level(label, groups[0], column)
        return finals(label, groups, x, column, is_setting)

    curves = [curve(label, groups, y) for label, groups in by_label.items()]
    personal, guides = _of_the_value(by_label, curve, y)
    places = [place for each in curves for place in (() if each.xs is None else each.xs)]
    logarithmic = all(map(is_number, places)) and is_wide(places)
    if x == "agents" and y in ("rmse", "max_error") and curves[0].means.size:
        agents = np.array(sorted({*places}), np.float64)
        first = curves[0]  # to which the line is fitted, on logarithmic axes
        scaled = first.means * np.sqrt(np.array(first.xs, np.float64))
        line = np.exp(np.nanmean(np.log(scaled.clip(np.finfo(np.float64).tiny)))) / np.sqrt(agents)
        guides.append(Curve(SPEED_UP, agents, line, np.full(len(agents), np.nan)))
        logarithmic = True
    return Panel("", x, y, [*curves, *personal], guides, logarithmic)


def _of_the_value(
    by_label: Mapping[str, Sequence[Group]], curve: Callable[[str, Sequence[Group], str], Curve], y: str
) -> tuple[list[Curve], list[Curve]]:
    """Return what goes with the policy's value: that of personal policies, and each distinct optimum."""
    personal, optima = [], {}
    for label, groups in by_label.items():
        if y not in ("value", "personal_value") or groups[0].baseline:
            continue
        if y == "value" and groups[0].cells.get("personal"):
            words = "personal" if label in ("", "federated") else f"{label}, personal"
            personal.append(curve(words, groups, "personal_value"))
        optimum = curve(WORDS[OPTIMUM], groups, "optimal_value")
        optima[str([f"{mean:.6g}" for mean in optimum.means])] = replace(
            optimum, margins=np.full(len(optimum.means), np.nan), statuses=()
        )
    return personal, list(optima.values())
