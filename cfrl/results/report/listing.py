"""A table on the page, and the words for what stands in its cells."""

from collections.abc import Sequence
from dataclasses import dataclass

from cfrl.algorithms.offline.coverage import UNDER_FEW
from cfrl.problems.logs.gain import FEW
from cfrl.problems.logs.labels import Label, parts_of

LEFT = "left to practice"
MOST_ROWS = 1000


@dataclass(frozen=True)
class Listing:
    """The first `rows` of `total`, as text. The last `numeric` columns hold numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    total: int
    numeric: int = 0


def count_text(count: float) -> str:
    """Return a count of rows. A small one could point to a person, and the page goes to many."""
    return UNDER_FEW if count < FEW else f"{count:,.0f}"


def label_text(label: Label | None) -> str:
    """Return an action or a state as the logs write it."""
    return LEFT if label is None else ", ".join(map(str, parts_of(label)))


def share_text(share: float) -> str:
    """Return a share that is never rounded to all or to nothing."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"
