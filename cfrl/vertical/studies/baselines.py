"""The learners that a federation is compared with: the same one, in which no party tells the others anything.

"jointly" still trains on the team's TD error, and "alone" on each party's own reward. "centralised" is
"jointly" in a world in which every party sees all observations.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import Tensor, nn

from cfrl.vertical.learning.q_learning import loss_slope
from cfrl.vertical.protocol.federation import Federation
from cfrl.vertical.protocol.links import PartyStep
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.settings import Settings
from cfrl.vertical.training import new_federation
from cfrl.vertical.worlds.environment import Infos, Observations
from cfrl.vertical.worlds.microgrid import CLOCK_COLUMNS, Microgrid


def new_baseline(kind: str, env: ParallelEnv, settings: Settings, rng: np.random.Generator) -> Federation:
    """Return an untrained baseline. It has nothing to hide, so it adds no noise."""
    settings = dataclasses.replace(settings, noise=0, error_noise=0)
    encoders = {str(agent): _Silence(settings.width) for agent in env.possible_agents}
    return new_federation(env, settings, encoders, None, rng, _LoneParty if kind == "alone" else Party)


class _Silence(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, observations: Tensor) -> Tensor:
        return observations.new_zeros(len(observations), self.width)


class _LoneParty(Party):
    def _loss_slopes(self, term: Tensor) -> PartyStep[Tensor]:
        yield from super()._loss_slopes(term)
        return loss_slope(term, self.settings.twins)


class PooledMicrogrid(Microgrid):
    """A microgrid in which every party sees its own observation, and then what all parties see."""

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        sizes = {name: math.prod(space.shape or ()) for name, space in self.observation_spaces.items()}
        return spaces.Box(-np.inf, np.inf, (sizes[agent] + sum(sizes.values()) - CLOCK_COLUMNS * len(sizes),))

    def _observe(self) -> tuple[Observations, Infos]:
        seen, infos = super()._observe()
        pooled = np.concatenate([own[CLOCK_COLUMNS:] for own in seen.values()])
        return {name: np.concatenate([own, pooled]) for name, own in seen.items()}, infos
