"""The part of PettingZoo's parallel interface that this package's environments share."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from cfrl.arguments import check_integer

Observations = dict[str, Any]
Infos = dict[str, dict[str, Any]]
Outcome = tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]


def make_if_named(env: Any, **keywords: Any) -> Any:
    """Return `env` or, if it is a Gymnasium id, a new environment."""
    try:
        return gymnasium.make(env, **keywords) if isinstance(env, str) else env
    except gymnasium.error.Error as error:
        raise ValueError(f"env: {error}") from error


class SharedWorld(ParallelEnv):  # type: ignore[misc]  # PettingZoo ships no types.
    """An environment whose parties all begin and end an episode together.

    A party that only observes has the action space Discrete(1), and may be left out of `step`'s actions.
    """

    render_mode = None

    def __init__(self, seen: Mapping[str, spaces.Space[Any]], done: Mapping[str, spaces.Space[Any]]) -> None:
        self.possible_agents = list(seen)
        self.agents: list[str] = []
        self.observation_spaces = dict(seen)
        self.action_spaces = {name: done.get(name, spaces.Discrete(1)) for name in seen}
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def _begin(self, seed: int | None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(check_integer("seed", seed, 0))
        self.agents = list(self.possible_agents)

    def _action(self, actions: Mapping[str, Any], name: str) -> Any:
        if not self.agents:
            raise ResetNeeded("call reset() before step()")
        if name not in actions:
            raise ValueError(f"actions has no entry for {name!r}")
        return actions[name]

    def _outcome(
        self,
        seen: Observations,
        rewards: Mapping[str, float],
        terminated: bool,
        truncated: bool,
        infos: Infos,
    ) -> Outcome:
        names = self.possible_agents
        if terminated or truncated:
            self.agents = []
        paid = {name: rewards.get(name, 0.0) for name in names}
        return seen, paid, dict.fromkeys(names, terminated), dict.fromkeys(names, truncated), infos
