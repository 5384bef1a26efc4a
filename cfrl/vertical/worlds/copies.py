"""Copies of an environment, stepped side by side, as arrays for each party.

This is the simulator of the world, and no member of the federation: it stands for the parties' own sensors
and switches.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pettingzoo import ParallelEnv

from cfrl.arrays import Flags, Floats
from cfrl.policies.base import Actions
from cfrl.vertical.worlds.role import Role

# An evaluation plays so many episodes, each for at most so many steps.
EVALUATION_EPISODES, EVALUATION_STEPS = 64, 1000

# For each party, its observations and its action masks, a row for each copy.
Views = dict[str, tuple[Floats, Flags]]
# One copy's observation and action mask, for each party in turn.
Sight = list[tuple[Floats, ArrayLike]]


class Step(NamedTuple):
    """One step of every copy. An episode has `ended` if it has `terminated` or is cut off."""

    before: Views
    actions: Mapping[str, Actions]
    rewards: dict[str, Floats]
    after: Views
    terminated: Flags
    ended: Flags

    def of(self, name: str) -> tuple[Floats, Flags, Actions, Floats, Floats, Flags, Flags]:
        """Return one party's side, in the order of `Party.record`."""
        return *self.before[name], self.actions[name], self.rewards[name], *self.after[name], self.terminated


def look(
    roles: Sequence[Role],
    agents: Sequence[Any],
    observations: Mapping[Any, Any],
    infos: Mapping[Any, Any],
    present: Container[Any],
) -> Sight:
    """Return what each party sees of one environment. An agent that is not `present` has left."""
    return [
        role.copy_view(observations.get(agent) if agent in present else None, infos.get(agent, {}))
        for role, agent in zip(roles, agents, strict=True)
    ]


def stack(roles: Sequence[Role], sights: Sequence[Sight]) -> Views:
    """Return what each party sees of all the environments."""
    views = {}
    for role, own in zip(roles, zip(*sights, strict=True), strict=True):
        rows, masks = zip(*own, strict=True)
        views[role.name] = role.check_observations(rows), role.check_masks(masks, len(rows))
    return views


def episode_seeds(rng: np.random.Generator, copies: int, twins: int) -> list[np.random.Generator]:
    """Return for each copy a source of its episodes' seeds. Those of twins are equal."""
    return [np.random.default_rng(seed) for seed in rng.integers(2**63, size=copies // twins).repeat(twins)]


def mean_returns(advance: Callable[[], Step]) -> dict[str, float]:
    """Step until every copy has ended its first episode, and return each party's mean return in those."""
    returns: dict[str, float] = {}
    running: Any = True
    for _ in range(EVALUATION_STEPS):
        step = advance()
        for name, rewards in step.rewards.items():
            returns[name] = returns.get(name, 0) + float((rewards * running).mean(dtype=float))
        running = running & ~step.ended
        if not running.any():
            break
    return returns


class WorldCopies:
    """Steps `envs` together, and starts each again when all its agents are done.

    With `twins`, every episode is seeded, so that what one twin draws cannot part it from the others.
    """

    def __init__(self, envs: Sequence[ParallelEnv], rng: np.random.Generator, twins: int = 1) -> None:
        self._envs, self._agents, env = envs, list(envs[0].possible_agents), envs[0]
        self._roles = [Role.of(str(a), env.observation_space(a), env.action_space(a)) for a in self._agents]
        self._returns = np.zeros(len(envs))
        self._seeds = episode_seeds(rng, len(envs), twins) if twins > 1 else None
        sights = [self._reset(row, rng) for row in range(len(envs))]
        self.views = stack(self._roles, sights)

    def step(self, actions: Mapping[str, Actions]) -> tuple[Step, list[float]]:
        """Return the step, and the sum of all rewards for each episode that it ended."""
        chosen = {agent: actions[str(agent)].tolist() for agent in self._agents}
        sights, paid = [], []
        terminated = np.zeros(len(self._envs), dtype=bool)
        for row, env in enumerate(self._envs):
            seen, rewards, ended, _, infos = env.step({agent: chosen[agent][row] for agent in env.agents})
            # When the episode is cut off, those who were still in it see where it would have gone on.
            present = env.agents or [agent for agent in seen if not ended.get(agent)] or seen
            sights.append(look(self._roles, self._agents, seen, infos, present))
            paid.append([rewards.get(agent, 0.0) for agent in self._agents])
            # A time limit is no terminal state: the team's value goes on while anyone was merely cut off.
            terminated[row] = not env.agents and all(ended.values())
        table = np.array(paid, dtype=np.float32)
        after = stack(self._roles, sights)
        is_over = np.array([not env.agents for env in self._envs])
        step = Step(self.views, actions, dict(zip(after, table.T, strict=True)), after, terminated, is_over)

        self._returns += table.sum(1)
        over = np.flatnonzero(is_over).tolist()
        returns = self._returns[over].tolist()
        self._returns[over] = 0
        for row in over:
            sights[row] = self._reset(row, None)
        self.views = stack(self._roles, sights) if over else after
        return step, returns

    def _reset(self, row: int, rng: np.random.Generator | None) -> Sight:
        env, rng = self._envs[row], self._seeds[row] if self._seeds else rng
        seen, infos = env.reset() if rng is None else env.reset(seed=int(rng.integers(2**31)))
        return look(self._roles, self._agents, seen, infos, env.agents)
