"""What a federation and the learners that it is compared with have in common."""

import abc
import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pettingzoo import ParallelEnv
from torch import nn

from cfrl.arguments import check_choice
from cfrl.vertical.settings import Settings
from cfrl.vertical.worlds.copies import Step, Views, look, stack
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

    def act(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None = None,
        agents: Collection[Any] | None = None,
    ) -> dict[Any, int]:
        """Return the best actions for `env.step`, given what a PettingZoo environment returned.

        Pass `env.agents` as `agents` if some end before others: they get a last observation and no action.
        """
        if isinstance(agents, str) or not isinstance(agents, Collection | None):
            raise TypeError(f"agents must be a list such as env.agents, got {agents!r:.60}")
        names = [role.name for role in self.roles]
        if not isinstance(observations, Mapping):
            raise TypeError(f"observations must be a dict by party, got {type(observations).__name__}")
        keys = {str(agent): agent for agent in observations if str(agent) in names}
        if not keys:
            raise ValueError(f"observations must be keyed by the parties {names}, got {list(observations)}")
        if len(keys) < len(names):
            # A party that is absent has left, unless its name is misspelt. "common" is PettingZoo's own key.
            for key in observations.keys() - {"common"}:
                check_choice("a key of observations", str(key), names)
        present = [agent for agent in keys.values() if agents is None or agent in agents]
        sight = look(self.roles, [keys.get(name, name) for name in names], observations, infos or {}, present)
        actions = self.choose(stack(self.roles, [sight]), explore=False)
        return {agent: int(actions[str(agent)][0]) for agent in present}

    def play(
        self,
        env: ParallelEnv,
        starts: Sequence[dict[str, Any]],
        watch: Callable[[Views], object] | None = None,
    ) -> list[ParallelEnv]:
        """Play a greedy episode for each of the reset options `starts`, and return the finished copies."""
        envs = [copy.deepcopy(env) for _ in starts]
        live, agents = envs, env.possible_agents
        sights = []
        for row, each in enumerate(envs):
            seen, infos = each.reset(seed=row, options=starts[row])
            sights.append(look(self.roles, agents, seen, infos, each.agents))
        while live:
            views = stack(self.roles, sights)
            if watch is not None:
                watch(views)
            actions, sights = self.choose(views, explore=False), []
            for row, each in enumerate(live):
                seen, *_, infos = each.step({agent: int(actions[str(agent)][row]) for agent in each.agents})
                if each.agents:
                    sights.append(look(self.roles, agents, seen, infos, each.agents))
            live = [each for each in live if each.agents]
        return envs
