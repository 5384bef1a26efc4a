"""FedAsynQ's default steps, from γ, the table's size, the agents and the compressors.

An environment that is stepped in Python takes 10 to 50 µs a step, so the run is as short as a good policy
allows. The constants are measured, on Gymnasium's toy-text environments.
"""

import math

from cfrl.algorithms.schedule import round_up
from cfrl.federation.coarseness import Coarseness

FIRST_RATE = 0.5
EXPLORATION = 0.5  # ε. At random alone, agents hardly ever come to a far goal
MOST_STEPS = 20_000_000

_LOCAL_STEPS = 1000
_USUAL_STEPS, _USUAL_AGENTS, _USUAL_HORIZON = 560_000, 8, 100
_FEWEST_STEPS_A_PAIR, _MOST_STEPS_A_PAIR = 300, 10_000


def usual_local_steps(links: Coarseness) -> int:
    """Return an agent's steps in a round. The fewer they are, the fewer entries a compressor must carry."""
    return round_up(_LOCAL_STEPS / math.sqrt(links.delay * links.variance))


def steps_wanted(gamma: float, pairs: int) -> float:
    """Return the steps of all agents together."""
    steps = min(max(_USUAL_STEPS, _FEWEST_STEPS_A_PAIR * pairs), _MOST_STEPS_A_PAIR * pairs)
    return steps * max(1, 1 / (1 - gamma) / _USUAL_HORIZON)


def rounds_for(steps: float, agents: float, local_steps: int) -> int:
    """Return the rounds in which `agents` take these steps. More than a few do not make a run shorter."""
    return round_up(steps / min(agents, _USUAL_AGENTS) / local_steps)
