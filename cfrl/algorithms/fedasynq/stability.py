"""The server's rate β with which FedAsynQ's table stays stable behind its compressors.

A low learning rate is not enough: a pair that is visited often goes all the way to its target in one round.
Nor do many agents help, since importance averaging gives most of a pair's weight to one of them. The bounds
are measured, on tables of 64 to 1,200 pairs.
"""

import math

from cfrl.algorithms.tabular import SERVER_RATE, two_digits
from cfrl.compressors import Compressor, Rounding, Sign, TopK
from cfrl.compressors.names import built_in
from cfrl.federation.coarseness import downlink_delay, loss_of, picks_at_random
from cfrl.federation.setup import Setup

_USUAL: float = SERVER_RATE.default
_SIGNS_A_ROUND = 40  # entries. Few of a large table change at once, and signs pass little of that on
_BY_SIZE = 4.5  # times the variance that is borne of a compressor that favours large entries


def stable_server_rate(setup: Setup, short_round: float, long_round: float) -> float:
    """Return β. A round has the fewer steps if β stays as usual, and else up to the larger number."""
    down, compressor = _behind_downlink(setup.links.downlink, setup.size), setup.links.compressor
    up = _behind_uplink(compressor, setup.size, short_round)
    if min(up, down) < _USUAL:
        up = _behind_uplink(compressor, setup.size, long_round)
    return two_digits(1 / (1 / up + 1 / down - 1 / _USUAL))


def _behind_downlink(compressor: Compressor, size: int) -> float:
    delay = downlink_delay(compressor, size)
    if isinstance(built_in(compressor), Sign):
        delay = max(delay, size / _SIGNS_A_ROUND)
    if isinstance(built_in(compressor), TopK | Sign | Rounding):  # large errors do not wait long
        return _USUAL / math.sqrt(delay)
    return min(_USUAL, 1 / delay)


def _behind_uplink(compressor: Compressor, size: int, steps: float) -> float:
    """An unbiased compressor sends an entry seldom, and then many times over."""
    if not compressor.unbiased:
        return _USUAL
    if picks_at_random(compressor):
        return min(_USUAL, 1 / loss_of(compressor, size))
    entries = min(size, math.ceil(steps))  # an update is 0 at the others
    return min(_USUAL, _BY_SIZE / loss_of(compressor, entries))
