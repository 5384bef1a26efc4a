"""FedAsynQ's default steps, from γ, the table's size, a survey of the world, the agents and the compressors.

An environment that is stepped in Python takes 10 to 50 µs a step, so the run is as short as a good policy
allows. The constants are measured, on Gymnasium's toy-text environments and on noisy maps.

Noisy rewards call for a longer and calmer run. The max over noisy values is too high, and a loop collects
that bias for H = 1/(1 − γ) steps. A greedy agent then stays in the loop, and never learns of the goal.
A world without ends whose rewards stand out from their noise at every step only gets more steps.
"""

import math
from typing import NamedTuple

from cfrl.algorithms.fedasynq.stability import stable_server_rate
from cfrl.algorithms.schedule import BEARABLE_CUT, largest_step, round_up
from cfrl.algorithms.tabular import SERVER_RATE, two_digits
from cfrl.federation.coarseness import Coarseness, coarseness
from cfrl.federation.setup import Setup
from cfrl.problems.spec import RewardSurvey

FIRST_RATE = 0.5
EXPLORATION = 0.5  # ε. At random alone, agents hardly ever come to a far goal
_WIDE_EXPLORATION = 0.9  # where a greedy agent may be caught by noise, or by a small reward nearby

_MOST_STEPS, _MOST_NOISY_STEPS, _MOST_STEPS_IN_A_MODEL = 2e7, 1e7, 1e9
_MOST_ROUNDS_IN_A_MODEL = 20_000
_SLACK = 1.5  # a run that is cut by no more than this factor only lowers its rate sooner
_LOCAL_STEPS, _STEPS_IF_LEVELS_DIFFER = 1000, 100
_USUAL_STEPS, _USUAL_AGENTS, _USUAL_HORIZON = 560_000, 8, 100
_FEWEST_STEPS_A_PAIR, _MOST_STEPS_A_PAIR = 300, 30_000
_WITHOUT_ENDS = 3  # times the steps, since no end cuts the horizon short
_NOISE_WITHOUT_ENDS = 9  # so many times more, if the rewards are all noise
_STEPS_A_PAIR_AND_DEPTH = 30  # an update lowers a value by at most one step's cost
_DROWNED = 0.5  # the share of noise in the rewards
_SMALL_TABLE = 56  # pairs. Each then has 10,000 of the usual steps, so that few of them need be greedy
_STEPS_A_PAIR_IN_A_MODEL = 3000
_MOST_VISITS_A_ROUND = 4
_NOISY_STEPS_A_PAIR = 10  # times the noise, H² and the steps to a goal
_MOST_OF_THE_WAY = 0.75  # η times a pair's visits in a round
_FOLDS = 6  # by which the first table's error shrinks, at a pair with its even share of the visits


class Schedule(NamedTuple):
    """The rate falls over `decay_rounds`. `wanted_local_steps` ignores the limit on steps."""

    first_rate: float
    server_rate: float
    exploration: float
    local_steps: int
    rounds: int
    decay_rounds: int
    wanted_local_steps: int

    @property
    def falls_short(self) -> bool:
        """Whether the limit on steps has taken so much that the policy may be poor."""
        return self.rounds < self.decay_rounds or self.wanted_local_steps > BEARABLE_CUT * self.local_steps


def usual_schedule(setup: Setup, server_rate: float | None, local_steps: int | None) -> Schedule:
    """Return the schedule, around the user's `server_rate` and `local_steps` if given."""
    links, agents = coarseness(setup, tracked=False), setup.agents * setup.links.presence
    survey, steps = _survey(setup), _usual_steps(setup)
    has_clear_rewards = survey.lasting_reward and survey.reward_noise < _DROWNED
    if _noisy_steps(setup) > steps and not has_clear_rewards:
        return _noisy_schedule(setup, links, steps, server_rate, local_steps)

    # The fewer steps a round has, the fewer entries a compressor must carry. A lower β spares it as well.
    short_round = _LOCAL_STEPS / math.sqrt(links.delay * links.variance)
    server_rate = server_rate or stable_server_rate(setup, short_round, _LOCAL_STEPS)
    slowing = max(SERVER_RATE.default / server_rate, 1)
    steps *= slowing
    each = local_steps or round_up(min(short_round * slowing, _LOCAL_STEPS))
    if survey.has_models and setup.spec.agents_differ and not local_steps:
        # With many visits in a round, importance averaging gives a pair's whole weight to one agent's world.
        each = min(each, round_up(_MOST_VISITS_A_ROUND * setup.pairs))
    if survey.levels_differ and not local_steps:
        # Each agent pulls the pairs that it visits towards its own level, further the longer a round is.
        each = min(each, _STEPS_IF_LEVELS_DIFFER)
    steps_a_round = min(agents, _USUAL_AGENTS) * each  # more than a few agents do not shorten a run
    most_rounds = max(_MOST_STEPS / steps_a_round, _MOST_ROUNDS_IN_A_MODEL * survey.has_models)
    rounds, wanted = round_up(min(steps / steps_a_round, most_rounds)), round_up(steps / steps_a_round)
    if wanted <= _SLACK * rounds:
        wanted = rounds
    if survey.has_models and not (local_steps or survey.levels_differ) and links == (1, 1):
        # A model's steps are cheap, so longer rounds also learn the pairs that a good policy avoids.
        ample = min(
            _STEPS_A_PAIR_IN_A_MODEL * setup.pairs / steps_a_round, _MOST_STEPS_IN_A_MODEL / agents / each
        )
        each = round_up(each * max(1.0, ample / rounds))
    is_trap = setup.pairs <= _SMALL_TABLE and survey.pays_to_stay
    exploration = _WIDE_EXPLORATION if is_trap else EXPLORATION
    return Schedule(FIRST_RATE, server_rate, exploration, each, rounds, wanted, each)


def _survey(setup: Setup) -> RewardSurvey:
    return setup.spec.survey or RewardSurvey()


def _usual_steps(setup: Setup) -> float:
    """Return the steps of all agents together, without compression."""
    survey, horizon = _survey(setup), 1 / (1 - setup.gamma)
    steps: float = max(_USUAL_STEPS, _FEWEST_STEPS_A_PAIR * setup.pairs)
    if survey.lasting_reward is not None:
        steps *= _WITHOUT_ENDS + _NOISE_WITHOUT_ENDS * survey.reward_noise
    steps = max(steps, _STEPS_A_PAIR_AND_DEPTH * setup.pairs * survey.depth)
    return min(steps, _MOST_STEPS_A_PAIR * setup.pairs) * max(1.0, horizon / _USUAL_HORIZON)


def _noisy_steps(setup: Setup) -> float:
    """Return the steps of all agents together that the noise calls for. A small map has no far goal."""
    horizon = 1 / (1 - setup.gamma)
    distance = min(horizon, 2 * math.sqrt(setup.spec.shape[0]))
    return _NOISY_STEPS_A_PAIR * _survey(setup).reward_noise * setup.pairs * horizon**2 * distance


def _noisy_schedule(
    setup: Setup, links: Coarseness, fewest_steps: float, server_rate: float | None, local_steps: int | None
) -> Schedule:
    # At so low a learning rate, an uplink that favours large entries bears the usual β.
    server_rate = server_rate or stable_server_rate(setup, 1, 1)
    agents = setup.agents * setup.links.presence
    wanted = _noisy_steps(setup) * max(links.variance, SERVER_RATE.default / server_rate)
    most = _MOST_STEPS_IN_A_MODEL if _survey(setup).has_models else _MOST_NOISY_STEPS
    # Over the run, the steps βη of one agent's visits to a pair add up to this, at the first rate.
    total_step = 2 * _FOLDS / (1 - setup.gamma)
    # Fewer steps each need a larger rate, whose noise biases an agent's own table before any averaging.
    wanted_each = max(wanted, fewest_steps) / min(agents, math.sqrt(_USUAL_AGENTS * agents))
    steps_each = min(wanted_each, most / agents)
    if local_steps:
        rounds, decay_rounds = round_up(steps_each / local_steps), round_up(wanted_each / local_steps)
        wanted_local_steps = local_steps
    else:
        step = min(2 * largest_step(links, agents), _MOST_OF_THE_WAY * server_rate)
        rounds = decay_rounds = round_up(total_step / step)
        local_steps, wanted_local_steps = round_up(steps_each / rounds), round_up(wanted_each / rounds)
    rate = two_digits(min(total_step * setup.pairs / (server_rate * local_steps * decay_rounds), FIRST_RATE))
    return Schedule(
        rate, server_rate, _WIDE_EXPLORATION, local_steps, rounds, decay_rounds, wanted_local_steps
    )
