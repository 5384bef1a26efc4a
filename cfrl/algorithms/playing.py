"""What the built-in methods for vector observations share: each agent plays some copies of its world."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, cast

import numpy as np

from cfrl.algorithms.scoring import EpisodeLearner, Episodes
from cfrl.compressors.base import Vector
from cfrl.federation.learner import Worlds
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.policies.base import Chooser
from cfrl.policies.vector_spaces import MAX_ACTIONS, MAX_INPUTS
from cfrl.problems import Problem
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.copies import Copies
from cfrl.problems.envs.episodes import LONGEST_EPISODE
from cfrl.problems.envs.lockstep import play_episodes
from cfrl.problems.envs.model_free import watching_global_generators
from cfrl.problems.envs.rollout import Behaviour, EpisodePlayer, LivePlayer, Rollout, roll_out
from cfrl.settings import Count, Declaration, Number

COPIES = Declaration(Count(1, 2**16), 8, "N", "of its environment, for each agent")
LOCAL_STEPS = Declaration(Count(1, 10**6), 32, "N", "in each copy, in each round")
LEARNING_RATE = Declaration(Number(0, 1, "(]"), 0.4, "ETA", "at first; it falls linearly to 0")
TRACE_DECAY = Declaration(Number(0, 1, "[]"), 0.9, "LAMBDA", "of the λ-returns")
MINIBATCHES = Declaration(Count(), 4, "N", "an agent's gradient steps in one pass over a round's steps")
# With 3 levels, dense updates would cost over 2 bits an entry.
ROUNDING_BOTH_WAYS = {"compressor": "rounding", "levels": 2, "downlink": "rounding", "downlink_levels": 2}

BYTES_A_COPY = 4000  # of a small environment

Rngs = list[np.random.Generator]  # each agent's stream in this round


def check_vector_problem(problem: Problem, given: Mapping[str, Any]) -> None:
    """Refuse spaces that are too large, and `copies` that a user's vector environment contradicts."""
    for world in problem.worlds:
        own = world.copies if isinstance(world, Continuous) else None
        if own and given.get("copies", own) != own:
            raise ValueError(f"copies must be left out, since the vector environment has its own {own}")
    inputs, actions = problem.spec.shape
    if inputs > MAX_INPUTS or actions > MAX_ACTIONS:
        raise ValueError(
            f"an observation may hold {MAX_INPUTS:,} numbers, with {MAX_ACTIONS:,} actions; "
            f"got {inputs:,} and {actions:,}"
        )


class PlayingLearner(EpisodeLearner):
    """The copies of all the agents in a process step together, so one pass of a policy serves them all."""

    def __init__(self, setup: Setup, worlds: Worlds, threads: Threads, copies: int) -> None:
        super().__init__(worlds)
        self.gamma, self.threads = setup.gamma, threads
        self.players: dict[int, EpisodePlayer] = {}
        for agent, world in cast(dict[int, Continuous], worlds).items():
            kind = LivePlayer if setup.live and not world.registered else EpisodePlayer
            self.players[agent] = kind(world, setup.streams, agent, copies)
        self._unwatched = not setup.live

    @abstractmethod
    def chooser(self, params: Vector) -> Chooser:
        """Return the policy that a result with these parameters would have."""

    def play(
        self, round: int, agents: Sequence[int], steps: int, behaviour: Callable[[Rngs, int, int], Behaviour]
    ) -> tuple[Rollout, Rngs]:
        """Play on for `steps` in each copy. Return them, and what is left of the agents' random streams.

        `behaviour` is called with those streams, and with the rollout's numbers of steps and of copies.
        """
        self.threads.check_cancelled()
        players = [self.players[agent] for agent in agents]
        rngs = [player.begin(round) for player in players]
        steps *= players[0].turns
        choose = behaviour(rngs, steps, players[0].count)
        watch, self._unwatched = self._unwatched, False
        with watching_global_generators(players[0].world.name) if watch else nullcontext():
            return roll_out(players, steps, choose), rngs

    def play_episodes(self, params: Vector, agents: Sequence[int], episodes: int, key: int) -> Episodes:
        trials = [self.players[agent].fresh_trials(episodes, key) for agent in agents]
        return Episodes._make(part[:, :episodes] for part in self.play_trials(params, agents, trials))

    def play_trials(
        self, params: Vector, agents: Sequence[int], trials: Sequence[Sequence[tuple[Copies, int]]]
    ) -> Episodes:
        """Play one episode in every copy of each agent's trials, which are copies with a seed."""
        choose = self.chooser(params)
        limits = [self.players[agent].world.time_limit or LONGEST_EPISODE for agent in agents]
        turns = []
        for turn in zip(*trials, strict=True):
            self.threads.check_cancelled()
            group, seeds = zip(*turn, strict=True)
            turns.append(play_episodes(group, seeds, choose, 1.0, limits))
        return Episodes._make(np.hstack(parts) for parts in zip(*turns, strict=True))

    def state(self, agent: int) -> Arrays:
        return super().state(agent) | self.players[agent].state()

    def restore(self, agent: int, state: Arrays) -> None:
        super().restore(agent, state)
        self.players[agent].restore(state)
