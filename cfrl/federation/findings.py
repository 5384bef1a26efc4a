"""What a method tells of a run, beside its policy."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.errors import Notice
from cfrl.io.stored import Storable
from cfrl.policies.base import Policy

UNSETTLED = "unsettled"  # the code of a warning that the run ended too early


class Section(Storable):
    """A part of a result that only some runs have. It brings its own text, figures and stored form."""

    def lines(self, policy: Policy) -> dict[str, str]:
        """Return lines of the summary, by their headings."""
        return {}

    def figures(self, policy: Policy) -> dict[str, Any]:
        """Return the plain values that `--json` prints."""
        return {}

    def series(self) -> dict[str, NDArray[np.float64]]:
        """Return columns of `to_frame()`, with an entry for round 0 and for each round."""
        return {}

    def opening(self) -> dict[str, str]:
        """Return lines with which the summary begins, by their headings."""
        return {}

    def for_members(self) -> Self:
        """Return the section as a hub sends it to its sites."""
        return self


class BaselineBits(NamedTuple):
    """What a run's saving is measured against: bits as a mean over the agents, and words to follow "than"."""

    uplink_bits: float
    downlink_bits: float
    name: str = "with no compression"


@dataclass(frozen=True)
class Findings:
    """A method's part of a result. Without a `baseline`, it is a whole vector each way in each round."""

    sections: tuple[Section, ...] = ()
    warnings: tuple[Notice, ...] = ()
    baseline: BaselineBits | None = None
