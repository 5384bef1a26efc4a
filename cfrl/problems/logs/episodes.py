"""Putting a table's rows in order, and finding where its episodes begin and end.

What the table leaves open is refused, with the option that settles it. Nothing rests on a column's name.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags
from cfrl.problems.logs.cells import FLAG_WORDS, Cells
from cfrl.problems.logs.columns import unused_columns
from cfrl.words import listed

_MOST_NAMED = 5  # columns in a message
_NAMELESS = ("", "Unnamed: 0")


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The rows' order, which is a slice if it is the table's own. The other arrays are in that order."""

    order: Any
    episode: NDArray[np.int32] | None  # rising; None if the table names no episodes
    restart: Flags  # the row's episode is another than that of the row above, or its step is no later
    first: Flags  # the row does not continue the one above: there is a restart, or that one has ended

    @property
    def last(self) -> Flags:
        """The rows that no other continues."""
        return np.roll(self.first, -1)

    def row(self, index: int | np.intp) -> int:
        """Return the table's row that stands at an index of this order."""
        return int(index if isinstance(self.order, slice) else self.order[index])


def arrange(cells: Cells, ends: Flags, closing: Flags) -> Arrangement:
    """Sort the rows by episode and step. A `closing` row holds only the last state of its episode."""
    episode, step = cells.episodes(), cells.steps()
    order: Any = slice(None)
    restart = np.zeros(len(ends), np.bool_)
    if episode is not None:
        np.not_equal(episode[1:], episode[:-1], out=restart[1:])
        unsorted = (episode[1:] < episode[:-1]).any()
        if unsorted or (step is not None and ((step[1:] <= step[:-1]) & ~restart[1:]).any()):
            order = np.lexsort([episode] if step is None else [step, episode])
            restart[1:] = np.diff(episode[order]) != 0
            if step is not None and (twice := (np.diff(step[order]) == 0) & ~restart[1:]).any():
                cells.refuse(order[twice.argmax() + 1], "step", "its episode already has this step")
        episode = restart.cumsum(dtype=np.int32)
    elif step is not None:
        restart[1:] = step[1:] <= step[:-1]
    restart[0] = True

    ends, closing = ends[order], closing[order]
    first = restart.copy()
    first[1:] |= ends[:-1] & ~closing[1:]
    if episode is None:
        first[1:] |= closing[:-1]
    elif closing.any():
        first[1:] |= (closing & ~first & np.roll(ends, 1))[:-1]
    return Arrangement(order, episode, restart, first)


def close_episodes(cells: Cells, rows: Arrangement, closing: Flags, terminated: Flags) -> None:
    """Check the rows without an action. One that is marked as terminated marks the step that led to it."""
    if (wrong := closing[rows.order] & ~rows.last).any():
        problem = "the action is blank, but only an episode's last row may lack one"
        cells.refuse(rows.row(wrong.argmax()), "action", problem)
    marked = np.flatnonzero((closing & terminated)[rows.order] & ~rows.first)
    terminated[np.arange(len(closing))[rows.order][marked - 1]] = True


def lone_rows(cells: Cells, rows: Arrangement, ends: Flags) -> Flags:
    """Return the rows that seem to be whole episodes only since the next row's step is no later."""
    if "episode" in cells.found or "step" not in cells.found:
        return np.zeros(len(ends), np.bool_)
    lone: Flags = rows.first & rows.last & ~ends[rows.order]
    lone[-1] = False
    return lone


def refuse_unsorted_steps(cells: Cells, rows: Arrangement, ends: Flags) -> None:
    """Without a column of episodes, the rows of each must stand together, with the earliest first."""
    if (lone := lone_rows(cells, rows, ends)).any():
        cells.refuse(
            rows.row(lone.argmax() + 1),
            "step",
            "the step is no later than that of the row above; name the column that says whose row it is "
            "with columns={'episode': ...}, or sort each episode's rows with the earliest first",
        )


def refuse_unused_columns(cells: Cells, rows: Arrangement) -> None:
    """Where only their order links the rows, refuse a column that changes from one linked row to the next.

    It might say whose row it is, when it was taken, or that a record stops.
    """
    needs_episode = cells.is_open("episode")
    needs_step = cells.is_open("step")
    linked = ~rows.first[1:]
    if not (needs_episode or needs_step) or not linked.any():
        return
    suspects = []
    for position in unused_columns(len(cells.header), cells.found):
        codes = cells.table.distinct(position)[0][rows.order]
        changes = int(np.count_nonzero((codes[1:] != codes[:-1]) & linked))
        if "episode" not in cells.found and not needs_episode:
            # The user has said that the rows run on, so only a time could still contradict that.
            changes = changes if 2 * changes > np.count_nonzero(linked) else 0
        if changes and not _numbers_the_rows(cells, position):
            suspects.append(position)
    if not suspects:
        return

    flags = [position for position in suspects if _is_flag(cells, position)]
    others = [position for position in suspects if position not in flags]
    time = _likeliest_time(cells, rows, others) if needs_step else None
    advice = []
    if needs_episode:
        steady = [c for c in unused_columns(len(cells.header), cells.found) if c not in suspects]
        owners = [c for c in others + steady if c != time and cells.header[c] not in _NAMELESS]
        owner = next((c for c in owners if cells.column(c).astype(str).nunique() > 1), None)
        advice.append(f"whose row it is, {_naming(cells, 'episode', owner)}")
    if needs_step:
        advice.append(f"when it was taken, {_naming(cells, 'step', time)}")
    if flags and cells.is_open("truncated"):
        advice.append(f"that a record stops, {_naming(cells, 'truncated', flags[0])}")
    names = listed([f"{cells.header[position]!r:.40}" for position in suspects], _MOST_NAMED)
    nothing = {role: None for role in ("episode", "step") if cells.is_open(role)}
    raise ValueError(
        f"{cells.table.name}: only their order links the rows, and it has columns that are not used: "
        f"{names}. If one says {'; if '.join(advice)}. If none "
        f"does, and each row leads to the next, pass columns={nothing}"
    )


def _naming(cells: Cells, role: str, position: int | None) -> str:
    name = "..." if position is None else repr(cells.header[position][:60])
    return f"pass columns={{{role!r}: {name}}}"


def _numbers_the_rows(cells: Cells, position: int) -> bool:
    """Tell the index that pandas and R write before the first column, with no name."""
    if cells.header[position] not in _NAMELESS:
        return False
    labels = cells.coded(position)
    if not all(isinstance(label, int) for label in labels.labels):
        return False
    return bool((np.diff(np.array(labels.labels)[labels.codes]) > 0).all())


def _is_flag(cells: Cells, position: int) -> bool:
    """Tell a column of yes and no in which yes is rare, as the ends of episodes are."""
    coded = cells.coded(position).as_numbers()
    if not all(label is None or str(label).lower() in FLAG_WORDS for label in coded.labels):
        return False
    yes = coded.where(lambda label: FLAG_WORDS.get(str(label).lower(), False))
    return bool(yes.mean() <= 0.5)


def _likeliest_time(cells: Cells, rows: Arrangement, positions: list[int]) -> int | None:
    """Return the column that runs most steadily one way from row to row, for the advice to name."""
    steadiness = {}
    for position in positions:
        with suppress(ValueError):
            signs = np.sign(np.diff(cells.times(position)[rows.order]))[~rows.first[1:]]
            steadiness[position] = abs(signs.mean())
    best = max(steadiness, key=steadiness.__getitem__, default=None)
    return best if best is not None and (steadiness[best] > 0.3 or "episode" in cells.found) else None


def refuse_padding(
    cells: Cells, rows: Arrangement, terminated: Flags, closing: Flags, reward: NDArray[np.float64]
) -> None:
    """Refuse rows that go on after their episode has terminated, unless they are plainly further episodes.

    One patient may have several stays. But some of those would take several steps, some would end, and their
    rewards would vary. All arrays are in the order of `rows`.
    """
    if not (terminated[:-1] & ~rows.restart[1:] & ~closing[1:]).any() or (terminated | closing).all():
        return
    named = "episode" in cells.found or np.count_nonzero(rows.restart) > 1
    restart = rows.restart if named else _regular_starts(terminated)
    if restart is None:
        return
    ended_before = terminated.cumsum() - terminated
    late = (ended_before > ended_before[restart][restart.cumsum() - 1]) & ~closing
    if not late.any():
        return
    repeated = (reward[late] == np.roll(reward, 1)[late]).all()
    filler = (repeated or not reward[late].any()) and np.ptp(reward[~closing]) > 0
    uniform = terminated[late].all() or not terminated[late].any()
    if filler or (named and uniform):
        raise ValueError(
            f"{cells.table.place(rows.row(late.argmax()))}: this row comes after its episode has terminated. "
            "If such rows are padding, delete them; if they are out of order, name the column of times with "
            "columns={'step': ...}; and if they are episodes of their own, give each its own name in the "
            "column of episodes"
        )


def _regular_starts(terminated: Flags) -> Flags | None:
    """Return where the episodes begin, if all fill the same number of rows, as padded ones do."""
    starts = np.flatnonzero(terminated[:-1] & ~terminated[1:]) + 1
    length = int(np.gcd.reduce(np.append(starts, len(terminated))))
    if length < 3 or not len(starts):
        return None
    restart = np.arange(len(terminated)) % length == 0
    # Without names, a row that terminates an episode of one step looks the same; only padding never ends.
    return restart if terminated.reshape(-1, length)[:, -1].all() else None


def cut_at_time_limit(first: Flags, breaks: Flags) -> bool:
    """Tell whether all `breaks`, at which a row does not go on from the one above, come of one time limit."""
    starts = np.flatnonzero(first | breaks)
    lengths = np.diff(starts, append=len(first))
    cut = lengths[:-1][breaks[starts[1:]]]
    return bool(cut.min() == lengths.max() > 1)
