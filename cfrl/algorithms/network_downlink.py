"""The downlink of "deep" and "ppo", which may do without feedback, and the step that its noise allows."""

import math

from cfrl.algorithms.schedule import round_up
from cfrl.federation.coarseness import loss_of
from cfrl.federation.setup import Setup
from cfrl.settings import Declaration, Flag

DOWNLINK_FEEDBACK = Declaration(
    Flag(), None, "", "send later what a broadcast leaves out", usual="by the compressor"
)
_BEARABLE_DEVIATION = 3  # of a broadcast, in mean updates; measured on Pendulum and Acrobot


def step_and_rounds(setup: Setup, feedback: bool | None, step: float, rounds: int) -> tuple[float, int]:
    """Return them as they are; or, for a noisy broadcast, a shorter step and more rounds.

    The step is in mean updates at the usual learning rate.
    """
    downlink = setup.links.downlink
    if feedback or not downlink.unbiased:
        return step, rounds
    bearable = min(step, round(_BEARABLE_DEVIATION / math.sqrt(loss_of(downlink, setup.size)), 3))
    return bearable, round_up(rounds * math.sqrt(step / bearable))
