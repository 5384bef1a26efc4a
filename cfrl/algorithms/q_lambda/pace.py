"""The defaults of "linear", which allows for coarse compressors by more rounds that each do less.

A run that is slowed by some factor has so many times the rounds, and each moves the weights so many times
less. As far as it can, it gets there by playing fewer steps in a round, which keeps the samples as they
were. The constants are measured on MountainCar.
"""

import math
from collections.abc import Mapping
from typing import Any

from cfrl.algorithms.q_lambda.method import QLambda
from cfrl.algorithms.schedule import round_up
from cfrl.algorithms.tabular import two_digits
from cfrl.compressors import Compressor, Sign, Sparsified
from cfrl.compressors.names import built_in
from cfrl.errors import warn_caller
from cfrl.federation.coarseness import downlink_delay, loss_of, picks_at_random
from cfrl.federation.setup import Setup

_ROUNDS = QLambda.rounds  # if the run is not slowed
_MOST_ROUNDS, _MOST_WORK = 26_000, 5e8  # the work is in rounds of one weight
_OVERRUN = 2  # times those limits, for a run that then gets all the rounds that it needs
_FEWEST_LOCAL_STEPS = 8  # in which a λ-return still carries a reward some way back
_SIGN_LAG = 64  # most entries of an update are 0, which a sign cannot say
_BEARABLE_VARIANCE = 0.7  # of the mean update, relative to its size


def paced_settings(setup: Setup, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults. If `rounds` is given, the run is slowed only as far as those leave room for."""
    lag, noise = _lag_and_noise(setup)
    rounds = given["rounds"] or _affordable_rounds(round_up(_ROUNDS * max(lag, noise)), setup.size)
    slowness = max(1.0, min(max(lag, noise), rounds / _ROUNDS))

    # Each step's noise is the same however the steps are shared out, so only a lower rate helps with it.
    calming = min(noise, slowness)
    left = slowness / calming
    local_steps, left = _cut(QLambda.local_steps, given["local_steps"], left, _FEWEST_LOCAL_STEPS)
    copies, left = _cut(QLambda.copies, given["copies"], left, 1)
    return {
        "rounds": rounds,
        "local_steps": local_steps,
        "copies": copies,
        "learning_rate": two_digits(QLambda.learning_rate / (calming * left)),
        "evaluate_every": round(QLambda.evaluate_every * slowness),
    }


def _lag_and_noise(setup: Setup) -> tuple[float, float]:
    """Return the slowness that late entries call for, and that for entries which are picked at random."""
    up, down, size = setup.links.compressor, setup.links.downlink, setup.size
    # An unbiased downlink holds back large entries as long as small ones, and needs twice its delay.
    wait = 2 * downlink_delay(down, size) - 1 if down.unbiased else _lag(down, size)
    if up.unbiased and picks_at_random(up):
        variance = (loss_of(up, size) - 1) / (setup.agents * setup.links.presence)
        return wait, max(1.0, variance / _BEARABLE_VARIANCE)
    return wait + _lag(up, size) - 1, 1.0


def _lag(compressor: Compressor, size: int) -> float:
    """One that favours large entries spends nothing on the many that are 0."""
    if isinstance(built_in(compressor), Sign):
        return _SIGN_LAG
    loss = loss_of(compressor, size)
    favours_large = not compressor.unbiased or isinstance(built_in(compressor), Sparsified)
    return math.sqrt(loss) if favours_large else loss


def _affordable_rounds(wanted: int, size: int) -> int:
    rounds = max(_ROUNDS, min(_MOST_ROUNDS, round_up(_MOST_WORK / size)))
    if wanted <= _OVERRUN * rounds:
        return wanted
    warn_caller(
        f"these compressors can call for {wanted / rounds:,.1f} times the rounds that a default run is "
        f"limited to, so the policy may be poor; rounds={wanted} allows for them in full. The default "
        f"compressors need only {_ROUNDS}"
    )
    return rounds


def _cut(usual: int, given: int | None, factor: float, fewest: int) -> tuple[int, float]:
    """Return a count that is up to `factor` times smaller, unless it is given; and what is left of that."""
    count = given or max(fewest, math.ceil(usual / factor))
    return count, max(1.0, factor * min(count, usual) / usual)
