"""What a run's saving is measured against."""

from typing import NamedTuple


class BaselineBits(NamedTuple):
    """The bits of a whole run, as a mean over the agents, and the words that follow "fewer bits than"."""

    uplink_bits: float
    downlink_bits: float
    name: str = "with no compression"
