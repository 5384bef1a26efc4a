"""A sweep's settings as cells of a table: plain values, with different text for different things."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cfrl.compressors.names import KEYWORDS
from cfrl.experiments.digest import digest
from cfrl.experiments.grid import Combination
from cfrl.results.config import brief

Cells = dict[str, Any]
Labels = Sequence[str] | Mapping[str, str] | Callable[[Cells], str] | None

_BARE = ("env", "algorithm", "compressor")  # their values need no name in a label


class _Names:
    """Numbers the things in one column that would read the same: "MDP", "MDP #2"."""

    def __init__(self) -> None:
        self._things: dict[tuple[str, str], dict[object, int]] = {}

    def __call__(self, column: str, text: str, identity: object) -> str:
        things = self._things.setdefault((column, text), {})
        number = things.setdefault(identity, len(things) + 1)
        return text if number == 1 else f"{text} #{number}"

    def cell(self, column: str, value: object) -> Any:
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, np.generic):
            return value.item()
        text = getattr(value, "__name__", None) or brief(value)
        return self(column, _short(text), digest(value) or id(value))


def _short(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."


def settings_cells(combinations: Sequence[Combination]) -> list[Cells]:
    """Return each combination's environment, its arguments as `env_NAME`, and every setting but the seed."""
    names, rows = _Names(), []
    for combination in combinations:
        problem, given = combination.plan.problem, combination.keywords
        arguments = {f"env_{name}": names.cell(name, value) for name, value in combination.env_kwargs.items()}
        # Problems that differ in their arguments, or in their number of worlds, are told apart by those.
        label = names(
            f"env {arguments} {len(problem.worlds)}",
            problem.name,
            problem.fingerprint or (*map(id, problem.worlds),),
        )
        row = {"env": label, **arguments}
        row |= {name: names.cell(name, value) for name, value in combination.plan.config.items()}
        for name, code in combination.users_settings.items():
            if isinstance(description := combination.plan.config.get(name), str):
                # An algorithm's fields have columns of their own.
                is_instance = name == "algorithm" and not isinstance(code, type)
                row[name] = names(name, _short(description), type(code) if is_instance else id(code))
        for name in {"q_star", "callback", "callback_every"}.intersection(combination.named):
            row[name] = names.cell(name, given[name])
        del row["seed"]
        rows.append(row)
    return rows


def is_of_the_problem(column: str) -> bool:
    """Return whether a column names the environment, or holds one of its arguments."""
    return column == "env" or column.startswith("env_")


def renamed(words: Sequence[str], rows: Sequence[Cells], labels: Labels) -> list[str]:
    """Return the user's names for rows with these labels. Rows that had one label still have."""
    settings = dict(reversed(list(zip(words, rows, strict=True))))  # of the first row with each label
    ours = list(dict.fromkeys(words))
    theirs: Mapping[str, object]
    if labels is None:
        theirs = {}
    elif isinstance(labels, Mapping):
        theirs = labels
        if unknown := [label for label in labels if label not in ours]:
            raise ValueError(f"labels renames {unknown[0]!r}, but the labels are {ours}")
    elif callable(labels):
        theirs = {label: labels(dict(settings[label])) for label in ours if "baseline" not in settings[label]}
    elif isinstance(labels, Sequence) and not isinstance(labels, str):
        named = (
            ours if len(labels) == len(ours) else [each for each in ours if "baseline" not in settings[each]]
        )
        if len(labels) != len(named):
            raise ValueError(f"labels must have a name for each of {named}, got {len(labels)}")
        theirs = dict(zip(named, labels, strict=True))
    else:
        raise TypeError(f"labels must be a list, a dict or a function of the settings, got {labels!r:.60}")
    names = {label: str(theirs.get(label, label)) for label in ours}
    if len(set(names.values())) < len(names):
        raise ValueError(f"labels must tell {ours} apart, got {list(names.values())}")
    return [names[label] for label in words]


def varying(rows: Sequence[Cells]) -> list[str]:
    """Return the columns in which some rows differ."""
    columns = dict.fromkeys(column for row in rows for column in row)
    return [column for column in columns if len({row.get(column) for row in rows}) > 1]


def curve_labels(rows: Sequence[Cells], named: Sequence[Sequence[str]]) -> list[str]:
    """Return a few words that tell each row from the others, from the keywords that its grid `named`."""
    differing, labels, rows = varying(rows), [], _rounded(rows)
    # What only one compressor has, always with the same value, tells nothing.
    links = (*KEYWORDS, *(f"downlink_{name}" for name in KEYWORDS))
    arguments = {"k", *(name for name in links if len({row.get(name) for row in rows} - {None}) > 1)}
    for row, keywords in zip(rows, named, strict=True):
        shown = {*_BARE, *arguments, *keywords, *(name for name in row if name.startswith("env_"))}
        labels.append(_words(row, [name for name in differing if name in shown]))
    # Where that is not enough, say everything that differs.
    meanings: dict[str, set[str]] = {}
    for label, row in zip(labels, rows, strict=True):
        meanings.setdefault(label, set()).add(_words(row, differing))
    labels = [
        label if label and len(meanings[label]) == 1 else _words(row, differing)
        for label, row in zip(labels, rows, strict=True)
    ]
    return [label or "defaults" for label in labels] if any(labels) else labels


def _rounded(rows: Sequence[Cells]) -> list[Cells]:
    """Round each column's floats to 4 significant digits, or to as many as keep them apart."""
    rounded = [dict(row) for row in rows]
    for column in varying(rows):
        floats = {value for row in rows if type(value := row.get(column)) is float}
        digits = next((n for n in range(4, 17) if len({f"{x:.{n}g}" for x in floats}) == len(floats)), 17)
        for row in rounded:
            if type(row.get(column)) is float:
                row[column] = float(f"{row[column]:.{digits}g}")
    return rounded


def _words(row: Cells, columns: Sequence[str]) -> str:
    words = []
    for name in columns:
        if (value := row.get(name)) is None:
            continue
        if name in _BARE:
            words.append("no compression" if (name, value) == ("compressor", "none") else value)
        else:
            words.append(f"{name.removeprefix('env_')}={value}")
    return ", ".join(words)
