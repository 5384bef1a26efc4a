"""An agent's play: rollouts that go on from round to round, and episodes apart from those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cfrl.errors import warn_caller
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Actions, Flags, Floats, greedy
from cfrl.policies.q_function import Values
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.copies import Copies, as_copies, make_copies
from cfrl.problems.envs.lockstep import Lockstep
from cfrl.streams import SAMPLING, Streams

_NO_ROUND = 2**64 - 1  # the streams of this round and the two before are free to make environments


@dataclass(frozen=True)
class Rollout:
    """Arrays of (agents, steps, copies, ...), with one more step of `observations` and `masks`.

    A step is not `valid` if it only began an episode. `cuts` are the truncated steps that the next episode
    followed at once: each one's place in the arrays, and the observation and the mask that it really led to.
    """

    observations: Floats
    masks: Flags
    actions: Actions
    rewards: Floats
    terminated: Flags
    valid: Flags
    cuts: Sequence[tuple[tuple[int, int, int], Floats, Flags]] = ()

    def bootstrapped(self, values: Values, discount: float) -> Self:
        """Return this with each of `cuts` as a step that terminates, and also pays for what would follow."""
        if not self.cuts:
            return self
        places, seen, masks = map(np.array, zip(*self.cuts, strict=True))
        rewards, terminated, where = self.rewards.copy(), self.terminated.copy(), tuple(places.T)
        rewards[where] += discount * np.where(masks, values(seen), -np.inf).max(axis=1)
        terminated[where] = True
        return replace(self, rewards=rewards, terminated=terminated, cuts=())


class EpisodePlayer:
    """One agent's copies of its world, made when they are first played."""

    turns = 1  # the steps that a copy takes for each of `local_steps`

    def __init__(self, world: Continuous, streams: Streams, agent: int, copies: int, spare: int) -> None:
        copies = world.copies or copies
        self.world, self._streams, self._agent, self._counts = world, streams, agent, (copies, spare)
        self.over = np.zeros(copies, np.bool_)
        self.earned = np.zeros(copies)  # in each copy's episode so far

    def generator(self, round: int) -> np.random.Generator:
        """Return the agent's stream in a round."""
        return self._streams.generator(SAMPLING, self._agent, round)

    def begin(self, round: int) -> np.random.Generator:
        """Get ready to play on, and return that stream."""
        return self.generator(round)

    @cached_property
    def copies(self) -> Copies:
        """Those that it learns in."""
        copies, seed = self._new_copies()
        copies.reset(seed)
        return copies

    def trials(self) -> list[tuple[Copies, int]]:
        """Return the copies and the seed for each turn of an evaluation.

        The seeds never change, so that a better score means a better policy and not better luck.
        """
        return [(self._spare, int(self.generator(_NO_ROUND - 2).integers(2**31)))]

    @cached_property
    def _spare(self) -> Copies:
        """Whole episodes must not break off those that it learns in."""
        return make_copies(self.world, self._counts[1], self.generator(_NO_ROUND - 1))

    def _new_copies(self) -> tuple[Copies, int]:
        rng = self.generator(_NO_ROUND)
        seed = int(rng.integers(2**31))
        return make_copies(self.world, self._counts[0], rng), seed

    def state(self) -> Arrays:
        """Return how to get back to this place in the episodes, and what is seen there."""
        seen = Lockstep([self.copies], self.over[None]).observe()[0][0]
        return {"seen": seen, "over": self.over, "earned": self.earned} | self.copies.history()

    def restore(self, state: Arrays) -> None:
        """Replay the current episodes. If they come out otherwise, warn, and begin new ones."""
        over, earned = saved_array(state, "over", self.over), saved_array(state, "earned", self.earned)
        seen = saved_array(state, "seen", np.zeros((len(over), self.world.states), np.float32))
        copies, seed = self._new_copies()
        copies.replay(seed, state)
        if not np.array_equal(Lockstep([copies], np.ones_like(over)[None]).observe()[0][0], seen):
            warn_caller(
                f"{self.world.name} does not repeat an episode from its seed and actions, so the run goes on "
                "with new episodes, and will differ from one that was never stopped"
            )
            copies.reset(seed)
            over, earned = np.zeros_like(over), np.zeros_like(earned)
        self.copies, self.over, self.earned = copies, over, earned


class LivePlayer(EpisodePlayer):
    """Plays the user's environment itself, which may be a real plant, and so is neither copied nor replayed.

    A single one takes in turn the steps of all the copies. An evaluation or a restart breaks off its episode.
    """

    def __init__(self, world: Continuous, streams: Streams, agent: int, copies: int, spare: int) -> None:
        super().__init__(world, streams, agent, 1, spare)
        self.copies, self._broken_off = as_copies(world), True
        self.turns, self._trials = (1, 1) if world.copies else (copies, spare)

    def begin(self, round: int) -> np.random.Generator:
        rng = self.generator(round)
        if self._broken_off:
            self.copies.reset(int(rng.integers(2**31)))
            self.over, self.earned = np.zeros_like(self.over), np.zeros_like(self.earned)
        self._broken_off = False
        return rng

    def trials(self) -> list[tuple[Copies, int]]:
        self._broken_off = True
        seeds = self.generator(_NO_ROUND - 2).integers(2**31, size=self._trials).tolist()
        return [(self.copies, seed) for seed in seeds]

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Arrays) -> None:
        self._broken_off = True


def roll_out(
    players: Sequence[EpisodePlayer],
    rngs: Sequence[np.random.Generator],
    values: Values,
    steps: int,
    exploration: float,
    hold: int = 1,
) -> tuple[Rollout, NDArray[np.float64]]:
    """Play ε-greedily. Return the steps, and each agent's (steps, episodes ended, their total return).

    Whether to explore, and by which action, is drawn anew after every `hold` steps.
    """
    batch = Lockstep([player.copies for player in players], np.array([player.over for player in players]))
    (agents, copies), world = batch.shape, players[0].world
    # Where an agent explores, these random scores stand in for the values.
    shape = -(-steps // hold), copies, 1 + world.actions
    draws = np.array([rng.random(shape, np.float32) for rng in rngs])[:, np.arange(steps) // hold]
    explores, scores = draws[..., :1] < exploration, draws[..., 1:]
    observations = np.empty((agents, steps + 1, copies, world.states), np.float32)
    masks = np.empty((agents, steps + 1, copies, world.actions), np.bool_)
    actions = np.empty((agents, steps, copies), np.int64)
    rewards = np.empty((agents, steps, copies), np.float32)
    terminated, truncated, idle = np.empty((3, agents, steps, copies), np.bool_)
    cuts, all_idle = [], batch.idles.all()
    for t in range(steps + 1):
        observations[:, t], masks[:, t] = seen, allowed = batch.observe()
        worth = values(seen.reshape(-1, world.states)).reshape(allowed.shape)
        if t < steps:
            actions[:, t] = chosen = greedy(np.where(explores[:, t], scores[:, t], worth), allowed)
            idle[:, t] = batch.over
            rewards[:, t], terminated[:, t], truncated[:, t] = batch.step(chosen)
            if not all_idle:
                for agent, index in np.argwhere(truncated[:, t] & ~terminated[:, t] & ~batch.idles).tolist():
                    cuts.append(((agent, t, index), *batch.last(agent, index)))

    ended = terminated | truncated
    earned = np.array([player.earned for player in players])
    sums = earned[:, None] + rewards.cumsum(axis=1, dtype=np.float64)
    last = steps - 1 - ended[:, ::-1].argmax(axis=1)
    finished = np.take_along_axis(sums, last[:, None], axis=1)[:, 0] * ended.any(axis=1)
    for player, over, left in zip(players, batch.over, sums[:, -1] - finished, strict=True):
        player.over, player.earned = over, left
    counts = np.column_stack([(~idle).sum(axis=(1, 2)), ended.sum(axis=(1, 2)), finished.sum(axis=1)])
    return Rollout(observations, masks, actions, rewards, terminated, ~idle, cuts), counts
