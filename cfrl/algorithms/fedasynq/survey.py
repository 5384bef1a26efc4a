"""What short walks show of the worlds' rewards. FedAsynQ's defaults follow from it."""

from collections import defaultdict

import numpy as np

from cfrl.algorithms.fedasynq.level import clearly_pays, is_endless, lasting_reward
from cfrl.algorithms.fedasynq.walk import TERMINATED, Walk, walk
from cfrl.arrays import Flags, Numbers
from cfrl.problems import Problem, World
from cfrl.problems.spec import Access, RewardSurvey

_STEPS = 2000
# The further walk, which is to try everything.
_STEPS_A_PAIR, _FEWEST_STEPS, _MOST_STEPS, _AT_RANDOM = 10, 10_000, 50_000, 0.05
_APART = 0.1  # of the largest level
_RARELY = 0.01  # of the steps
_FEWEST_REPEATS = 4
_FREQUENT = 20  # times in a walk


def survey_rewards(problem: Problem) -> RewardSurvey:
    """Walk in the first, the middle and the last world, and return what the hardest of them calls for."""
    # If the agents' worlds are parts of one, an end may lie in a part that is not walked in.
    fewest_states = len(problem.feasible) // 2 if len(problem.worlds) > 3 else 0
    last = len(problem.worlds) - 1
    found = [
        _survey_of(problem.worlds[place], problem.feasible, fewest_states)
        for place in sorted({0, last // 2, last})
    ]
    levels = [one.lasting_reward for one in found]
    return RewardSurvey(
        reward_noise=max(one.reward_noise for one in found),
        has_models=problem.spec.access == Access.MODEL,
        pays_to_stay=any(one.pays_to_stay for one in found),
        lasting_reward=_common_level(levels),
        levels_differ=_differ([level for level in levels if level]),
        depth=max(one.depth for one in found),
    )


def _common_level(levels: list[float | None]) -> float | None:
    """Return None if episodes end in any of the worlds, 0 if any is best begun from zeros, or the mean."""
    known = [level for level in levels if level is not None]
    if len(known) < len(levels):
        return None
    return float(np.mean(known)) if all(known) else 0.0


def _differ(levels: list[float]) -> bool:
    return bool(levels and np.ptp(levels) > _APART * np.abs(levels).max())


def _survey_of(world: World, feasible: Flags, fewest_states: int) -> RewardSurvey:
    """Walk at random, and then further if episodes rarely end. A level needs to have seen `fewest_states`."""
    first = walk(world, feasible, _STEPS, at_random=1.0)
    found = RewardSurvey(_reward_noise(first, 0), pays_to_stay=_pays_to_stay(first))
    if not _rarely_ends(first) or not _rarely_ends(further := _walk_further(world, feasible)):
        return found
    found, seen = found._replace(depth=_depth(further)), len(np.unique(further.state))
    if seen > 1 and not np.ptp(further.state[len(further.state) // 2 :]):
        raise ValueError(
            f"an episode of {world.name} came to state {further.state[-1]} and did not leave it, "
            "so the agents would learn nothing more. Let it terminate there, or give it a time limit, as "
            "with gymnasium.wrappers.TimeLimit; or give learning_rate, to run it as it is"
        )
    level = lasting_reward(further, len(feasible)) if seen >= fewest_states else None
    if level is None:
        return found if TERMINATED in further.next_state else found._replace(lasting_reward=0.0)
    return found._replace(reward_noise=_reward_noise(first, level), lasting_reward=level)


def _walk_further(world: World, feasible: Flags) -> Walk:
    """Try everything, in the longest walk if a shorter one neither finds an end nor rules it out."""
    steps = max(_STEPS_A_PAIR * int(feasible.sum()), _FEWEST_STEPS)
    if steps < _MOST_STEPS:
        shorter = walk(world, feasible, steps, _AT_RANDOM)
        if TERMINATED in shorter.next_state or is_endless(shorter):
            return shorter
    return walk(world, feasible, _MOST_STEPS, _AT_RANDOM)


def _depth(steps: Walk) -> int:
    """Return the fewest of these steps from a start to an end; or, without one, to the farthest state."""
    successors = defaultdict(set)
    for state, next_state in zip(steps.state.tolist(), steps.next_state.tolist(), strict=True):
        successors[state].add(next_state)
    frontier = set(steps.state[steps.state != np.append(TERMINATED, steps.next_state[:-1])].tolist())
    reached, depth = set(frontier), 0
    while frontier and TERMINATED not in frontier:
        frontier = set().union(*(successors[state] for state in frontier)) - reached
        reached |= frontier
        depth += bool(frontier)
    return depth


def _rarely_ends(steps: Walk) -> bool:
    return bool(np.sum(steps.next_state == TERMINATED) < _RARELY * len(steps.state))


def _pays_to_stay(steps: Walk) -> bool:
    """Return whether a frequent step that leaves the state as it is has a mean reward clearly above 0."""
    return any(
        clearly_pays(drawn)
        for (state, _, next_state), drawn in _rewards(steps).items()
        if state == next_state and len(drawn) >= _FREQUENT
    )


def _reward_noise(steps: Walk, level: float) -> float:
    """Return the variance of a typical transition's reward, as a share of the mean square around `level`.

    Steps that terminate do not count, since no policy can collect their noise twice.
    """
    repeated = [drawn - level for drawn in _rewards(steps).values() if len(drawn) >= _FEWEST_REPEATS]
    if not repeated or not (variance := np.median([(drawn - drawn[0]).var(ddof=1) for drawn in repeated])):
        return 0.0
    return float(f"{min(variance / np.square(np.concatenate(repeated)).mean(), 1):.1g}")


def _rewards(steps: Walk) -> dict[tuple[int, int, int], Numbers]:
    """Return the rewards of each state, action and next state, leaving out the steps that terminate."""
    rewards = defaultdict(list)
    for state, action, reward, next_state in zip(*(column.tolist() for column in steps), strict=True):
        if next_state != TERMINATED:
            rewards[state, action, next_state].append(reward)
    return {transition: np.array(drawn) for transition, drawn in rewards.items()}
