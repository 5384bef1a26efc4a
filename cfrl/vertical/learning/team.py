"""What a federation and the learners that it is compared with have in common."""

import abc
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pettingzoo import ParallelEnv
from torch import nn

from cfrl.arguments import check_choice
from cfrl.vertical.settings import Settings
from cfrl.vertical.worlds.copies import Step, Views, stack
from cfrl.vertical.worlds.role import Actions, Role


class Team(abc.ABC):
    """Parties that act in one environment, and learn from it."""

    def __init__(self, label: str, roles: Sequence[Role], settings: Settings) -> None:
        if not any(role.acts for role in roles):
            raise ValueError("at least one party must have two or more actions")
        self.label, self.roles, self.settings = label, roles, settings
        self.history: list[tuple[int, float]] = []

    @abc.abstractmethod
    def choose(self, views: Views, *, explore: bool) -> dict[str, Actions]:
        """Return every party's actions, a row for each copy of the environment."""

    @abc.abstractmethod
    def record(self, step: Step) -> None:
        """Give each party its side of `step`."""

    @abc.abstractmethod
    def learn(self) -> None:
        """Make one update."""

    @abc.abstractmethod
    def networks(self) -> nn.Module:
        """Return all the networks that it acts with."""

    def act(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None) -> dict[Any, int]:
        """Return the best actions for `env.step`, given what a PettingZoo environment returned."""
        names = [role.name for role in self.roles]
        if not isinstance(observations, Mapping):
            raise TypeError(f"observations must be a dict by party, got {type(observations).__name__}")
        agents = {str(agent): agent for agent in observations if str(agent) in names}
        if not agents:
            raise ValueError(f"observations must be keyed by the parties {names}, got {list(observations)}")
        if len(agents) < len(names):
            # A party that is absent has left, unless its name is misspelt. "common" is PettingZoo's own key.
            for key in observations.keys() - {"common"}:
                check_choice("a key of observations", str(key), names)
        views = stack(self.roles, [(observations, infos or {})], [agents.get(name, name) for name in names])
        actions = self.choose(views, explore=False)
        return {agent: int(actions[name][0]) for name, agent in agents.items()}

    def play(
        self,
        env: ParallelEnv,
        starts: Sequence[dict[str, Any]],
        watch: Callable[[Views], object] | None = None,
    ) -> list[ParallelEnv]:
        """Play a greedy episode for each of the reset options `starts`, and return the finished copies."""
        envs = [copy.deepcopy(env) for _ in starts]
        sights = [each.reset(seed=row, options=starts[row]) for row, each in enumerate(envs)]
        live, agents = envs, env.possible_agents
        while live:
            views = stack(self.roles, sights, agents)
            if watch is not None:
                watch(views)
            actions = self.choose(views, explore=False)
            results = [e.step({a: int(actions[str(a)][row]) for a in e.agents}) for row, e in enumerate(live)]
            sights = [(result[0], result[4]) for e, result in zip(live, results, strict=True) if e.agents]
            live = [each for each in live if each.agents]
        return envs
