"""After the last round on live environments: what the table's policy earns in fresh episodes."""

from dataclasses import replace
from itertools import islice

import numpy as np

from cfrl.algorithms.returns import Score, TableScore
from cfrl.algorithms.scoring import means_differ
from cfrl.confidence import mean_and_margin
from cfrl.engines.plan import Plan
from cfrl.problems import Episodic
from cfrl.problems.cloning import reseeded_copy
from cfrl.problems.envs.episodes import LONGEST_EPISODE, Trajectory, best_of
from cfrl.results.result import Result
from cfrl.streams import FINAL_SCORE

_SHARE_OF_STEPS = 0.05  # of the run's, after which no further episodes begin
_MOST_EPISODES = 1000  # of an agent


def with_score(plan: Plan, result: Result) -> Result:
    """Return the result with a score, if its agents stepped environments and it has the steps to spare."""
    steps_left = _SHARE_OF_STEPS * float(result.samples[-1]) * plan.setup.agents
    if not plan.method.plays_episodes or steps_left < LONGEST_EPISODE:
        return result
    if not (trajectories := _in_copies(plan)):
        return result
    choose, cut = best_of(result.q), 0
    turns: list[list[float]] = []  # in a turn, each agent plays one episode
    while len(turns) < 2 or (steps_left > 0 and len(turns) < _MOST_EPISODES):
        episodes = [list(islice(one.episode(choose), LONGEST_EPISODE)) for one in trajectories]
        turns.append([sum(step.reward for step in episode) for episode in episodes])
        steps_left -= sum(map(len, episodes))
        cut += sum(not episode[-1].over for episode in episodes)
    returns = np.array(turns)
    value, margin = map(float, mean_and_margin(returns.mean(axis=1)))
    differs = plan.setup.spec.agents_differ and means_differ(returns.T)
    score = Score(value, (value - margin, value + margin), returns.size, cut, returns.mean(axis=0), differs)
    return replace(result, _sections=(*result._sections, TableScore(score)))


def _in_copies(plan: Plan) -> list[Trajectory]:
    """Return one for each agent; or none, unless every world is an environment that can be copied."""
    trajectories = []
    for agent in range(plan.setup.agents):
        world, rng = plan.world_of(agent), plan.setup.streams.generator(FINAL_SCORE, agent, 0)
        if not isinstance(world, Episodic):
            return []
        try:
            twin = replace(world, env=reseeded_copy(world.env, rng))
        except Exception:  # whatever a lock, a socket or a window raises
            return []
        trajectories.append(Trajectory.of(twin, rng))
    return trajectories
