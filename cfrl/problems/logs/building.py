"""From a table's rows to transitions: finding each step's next state, and whether it terminates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags
from cfrl.errors import warn_caller
from cfrl.problems.logs import episodes
from cfrl.problems.logs.cells import Cells
from cfrl.problems.logs.columns import LABELLED
from cfrl.problems.logs.episodes import Arrangement
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.options import ReadingOptions
from cfrl.problems.logs.spaces import Numbered, Use, read_actions, read_states


def build_log(name: str, cells: Cells, options: ReadingOptions) -> Log:
    """Return the transitions in a table."""
    if not len(cells.table):
        raise ValueError(f"{cells.table.name} has no rows below its header")
    cells = cells.with_blanks()
    labelled = {position for role in LABELLED for position in cells.found.get(role, [])}
    cells.table.prepare([position for position in labelled if cells.column(position).dtype.kind == "O"])
    actions, closing = read_actions(cells, options)  # a closing row holds only an episode's last state
    reward = cells.rewards(closing)
    if closing.any() and (wrong := closing & (np.abs(reward) > 0)).any():
        problem = "the action is blank, but the row has a reward; if it is a total or a remark, delete it"
        cells.refuse(wrong.argmax(), "action", problem)
    propensity = cells.propensities(closing)
    rows, terminated, truncated = _find_ends(cells, options.ends, closing)
    has_next = "next_state" in cells.found
    if not has_next:
        episodes.refuse_unused_columns(cells, rows)
        episodes.refuse_unsorted_steps(cells, rows, terminated | truncated | closing)
    states = read_states(cells, options, _uses(rows, has_next, closing, terminated))

    order = rows.order
    stopped = (terminated | truncated | closing) if has_next else terminated
    terminated, closing, reward = terminated[order], closing[order], reward[order]
    state = states.numbers[0][order]
    measured = states.measurements[0][order] if states.measurements else None
    first, starts_known, kept = rows.first, True, ~closing
    if has_next:
        next_state = states.numbers[1][order]
        next_measured = states.measurements[1][order] if states.measurements else None
        first, starts_known = _follow_chain(cells, rows, states, stopped)
    else:
        last = rows.last
        next_state = _following(state, last, -1)
        next_measured = None if measured is None else _following(measured, last, np.nan)
        kept &= terminated | ~last
    if options.ends == "last" and not starts_known:
        raise ValueError(
            f"{cells.table.name}: ends='last' needs the rows in order, but one's next state is not the state "
            "of the next; name the columns that order them with columns={'episode': ..., 'step': ...}"
        )
    if starts_known or terminated[rows.last].all():
        episodes.refuse_padding(cells, rows, terminated, closing, reward)
    dropped = _count_dropped(cells, kept, closing)
    all_kept = kept.all()

    def of_kept(column: NDArray[Any] | None) -> Any:
        return column if column is None or all_kept else column[kept]

    return Log(
        name=name,
        _state_labels=states.labels,
        _action_labels=actions.labels,
        state=of_kept(state),
        action=of_kept(actions.numbers[0][order]),
        reward=np.array(of_kept(reward)),  # never a view of the user's frame
        next_state=of_kept(next_state),
        terminated=of_kept(terminated),
        _first=of_kept(first),
        _episode=of_kept(rows.episode),
        _source_row=None if isinstance(order, slice) else of_kept(order.astype(np.int32)),
        measurements=of_kept(measured),
        next_measurements=of_kept(next_measured),
        propensity=None if propensity is None else np.array(of_kept(propensity[order])),
        starts_known=starts_known,
        dropped=dropped,
    )


def _find_ends(cells: Cells, ends: str | None, closing: Flags) -> tuple[Arrangement, Flags, Flags]:
    """Return the rows' order; and in the table's order, those that terminate and those that are truncated."""
    if ends is None and cells.is_open("terminated"):
        raise ValueError(
            f"{cells.table.name}: there is no column 'terminated', so say where episodes end: ends='last' if "
            "the last row of each ends it, ends='every' if every row is a decision of its own, "
            "columns={'terminated': None} if none ends and the records only stop, or "
            "columns={'terminated': ...} to name the column"
        )
    terminated, truncated = cells.flags("terminated", closing), cells.flags("truncated", closing)
    stated = "terminated" in cells.found
    if ends == "every" and not stated:
        terminated = ~closing
    rows = episodes.arrange(cells, terminated | truncated, closing)
    if ends == "last" and not stated:
        if cells.is_open("episode") and "step" not in cells.found and not closing.any():
            raise ValueError(
                f"{cells.table.name}: ends='last' needs the column that says whose row it is; name it with "
                "columns={'episode': ...}, or pass columns={'episode': None} if all rows are one episode"
            )
        cut = truncated[rows.order]
        cut = cut | (closing[rows.order] & ~rows.first & np.roll(cut, 1))
        terminated = _in_table_order(rows, rows.last & ~cut)
    if closing.any():
        episodes.close_episodes(cells, rows, closing, terminated)
    if ends is not None and stated:
        _check_ends(cells, rows, ends, (terminated | truncated | closing)[rows.order])
    return rows, terminated, truncated


def _check_ends(cells: Cells, rows: Arrangement, ends: str, stopped: Flags) -> None:
    """Sites may share their options, and one may have the column that the others lack. The two must agree."""
    wrong = ~stopped if ends == "every" else rows.last & ~stopped
    if wrong.any():
        problem = f"the row does not terminate, but ends={ends!r} says that it does; leave that option out"
        cells.refuse(rows.row(wrong.argmax()), "terminated", problem)


def _uses(rows: Arrangement, has_next: bool, closing: Flags, terminated: Flags) -> list[Use]:
    """Return the columns of states, with the rows in which a state is needed."""
    if has_next:
        return [Use("state", ~closing), Use("next_state", ~(closing | terminated))]
    if not closing.any():
        return [Use("state", ~closing)]
    reached = ~rows.first & ~np.roll(terminated[rows.order], 1)
    return [Use("state", ~closing | _in_table_order(rows, reached))]


def _follow_chain(cells: Cells, rows: Arrangement, states: Numbered, stopped: Flags) -> tuple[Flags, bool]:
    """Return the rows that begin a trajectory, and whether those are the episodes' starts."""
    if "episode" in cells.found and "step" in cells.found:
        return rows.first, True
    state, next_state = (numbers[rows.order] for numbers in states.numbers)
    breaks = np.zeros(len(state), np.bool_)
    breaks[1:] = state[1:] != next_state[:-1]
    if states.measurements:
        now, then = (values[rows.order] for values in states.measurements)
        breaks[1:] |= ~np.isclose(now[1:], then[:-1], rtol=1e-6, atol=0, equal_nan=True).all(axis=1)
    breaks &= ~rows.first
    if episodes.lone_rows(cells, rows, stopped).any():
        return rows.first | breaks, False
    if not breaks.any():
        return rows.first, True
    unnamed = "episode" not in cells.found and "step" not in cells.found
    return rows.first | breaks, unnamed and episodes.cut_at_time_limit(rows.first, breaks)


def _following(values: NDArray[Any], last: Flags, missing: float) -> NDArray[Any]:
    """Return what the next row holds, or `missing` where none follows."""
    following = np.roll(values, -1, axis=0)
    np.copyto(following.T, missing, where=last, casting="unsafe")
    return following


def _in_table_order(rows: Arrangement, flags: Flags) -> Flags:
    unsorted = np.empty_like(flags)
    unsorted[rows.order] = flags
    return unsorted


def _count_dropped(cells: Cells, kept: Flags, closing: Flags) -> int:
    if not kept.any():
        raise ValueError(f"{cells.table.name} has no transition: no step terminates or has a next state")
    dropped = len(kept) - int(np.count_nonzero(kept | closing))
    if dropped:
        warn_caller(
            f"{cells.table.name}: dropped the last step of {dropped:,} of its episodes, which neither "
            "terminates nor has a next state; to keep it, add a row with only the last state"
        )
    return dropped
