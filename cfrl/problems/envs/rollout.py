"""An agent's play: rollouts that go on from round to round, and episodes apart from those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags, Floats
from cfrl.errors import warn_caller
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.copies import Copies, as_copies, make_copies
from cfrl.problems.envs.lockstep import Lockstep
from cfrl.streams import SAMPLING, Streams

# From a step's number, the observations (agents, copies, inputs) and their masks to the actions.
Behaviour = Callable[[int, Floats, Flags], NDArray[Any]]

# Rounds that no run reaches, whose streams are free for other uses. Fresh trials count down by their key.
_LEARNING_COPIES, _SPARE_COPIES, _FIXED_TRIALS, _FRESH_TRIALS = (2**64 - place for place in (1, 2, 3, 4))
_MOST_TRIAL_COPIES = 64


class Tally(NamedTuple):
    """For each agent: the steps taken, the episodes ended, and the total return of those."""

    steps: NDArray[np.int64]
    episodes: NDArray[np.int64]
    earned: NDArray[np.float64]

    def statistics(self) -> dict[str, NDArray[Any]]:
        """Return it under the names that queries use."""
        return {"samples": self.steps, "episodes": self.episodes, "return": self.earned}


@dataclass(frozen=True)
class Rollout:
    """Arrays of (agents, steps, copies, ...), with one more step of `observations` and `masks`.

    A step is not `valid` if it only began an episode. It has `ended` if it terminated or was truncated.
    `cuts` are the truncated steps that the next episode followed at once: each one's place in the arrays, and
    the observation and the mask that it really led to.
    """

    observations: Floats
    masks: Flags
    actions: NDArray[Any]
    rewards: Floats
    terminated: Flags
    ended: Flags
    valid: Flags
    tally: Tally
    cuts: Sequence[tuple[tuple[int, int, int], Floats, Flags]] = ()

    def bootstrapped(self, state_values: Callable[[Floats, Flags], Floats], discount: float) -> Self:
        """Return this with each of `cuts` as a step that terminates, and also pays for what would follow."""
        if not self.cuts:
            return self
        places, observations, masks = map(np.array, zip(*self.cuts, strict=True))
        rewards, terminated, where = self.rewards.copy(), self.terminated.copy(), tuple(places.T)
        rewards[where] += discount * state_values(observations, masks)
        terminated[where] = True
        return replace(self, rewards=rewards, terminated=terminated, cuts=())


class EpisodePlayer:
    """One agent's `count` copies of its world, made when they are first played."""

    turns = 1  # the steps that a copy takes for each of `local_steps`

    def __init__(self, world: Continuous, streams: Streams, agent: int, copies: int) -> None:
        self.world, self._streams, self._agent = world, streams, agent
        self.count = world.copies or copies
        self.over = np.zeros(self.count, np.bool_)
        self.earned = np.zeros(self.count)  # in each copy's episode so far
        self._spare: Copies | None = None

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

    def fixed_trials(self, episodes: int) -> list[tuple[Copies, int]]:
        """Return the copies and the seed for each turn of an evaluation that chooses among policies.

        The seeds never change, so that a better score means a better policy and not better luck. Whole
        episodes must not break off those that it learns in, so they have copies of their own.
        """
        if self._spare is None:
            self._spare = make_copies(self.world, episodes, self.generator(_SPARE_COPIES))
        return [(self._spare, int(self.generator(_FIXED_TRIALS).integers(2**31)))]

    def fresh_trials(self, episodes: int, key: int) -> list[tuple[Copies, int]]:
        """The same for at least so many episodes, whose seeds follow from `key` and serve nothing else."""
        rng = self.generator(_FRESH_TRIALS - key)
        copies = self._copies_for_trials(min(episodes, _MOST_TRIAL_COPIES), rng)
        return [(copies, seed) for seed in rng.integers(2**31, size=-(-episodes // copies.count)).tolist()]

    def _copies_for_trials(self, count: int, rng: np.random.Generator) -> Copies:
        return make_copies(self.world, count, rng)

    def _new_copies(self) -> tuple[Copies, int]:
        rng = self.generator(_LEARNING_COPIES)
        seed = int(rng.integers(2**31))
        return make_copies(self.world, self.count, rng), seed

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

    def __init__(self, world: Continuous, streams: Streams, agent: int, copies: int) -> None:
        super().__init__(world, streams, agent, 1)
        self.copies, self._broken_off = as_copies(world), True
        self.turns = 1 if world.copies else copies

    def begin(self, round: int) -> np.random.Generator:
        rng = self.generator(round)
        if self._broken_off:
            self.copies.reset(int(rng.integers(2**31)))
            self.over, self.earned = np.zeros_like(self.over), np.zeros_like(self.earned)
        self._broken_off = False
        return rng

    def fixed_trials(self, episodes: int) -> list[tuple[Copies, int]]:
        self._broken_off = True
        seeds = self.generator(_FIXED_TRIALS).integers(2**31, size=1 if self.world.copies else episodes)
        return [(self.copies, seed) for seed in seeds.tolist()]

    def _copies_for_trials(self, count: int, rng: np.random.Generator) -> Copies:
        self._broken_off = True
        return self.copies

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Arrays) -> None:
        self._broken_off = True


def roll_out(players: Sequence[EpisodePlayer], steps: int, choose: Behaviour) -> Rollout:
    """Play on for so many steps in every copy."""
    batch = Lockstep([player.copies for player in players], np.array([player.over for player in players]))
    (agents, copies), world = batch.shape, players[0].world
    observations = np.empty((agents, steps + 1, copies, world.states), np.float32)
    masks = np.empty((agents, steps + 1, copies, world.actions), np.bool_)
    rewards = np.empty((agents, steps, copies), np.float32)
    terminated, truncated, idle = np.empty((3, agents, steps, copies), np.bool_)
    actions, cuts, all_idle = [], [], batch.idles.all()
    for t in range(steps):
        observations[:, t], masks[:, t] = observed = batch.observe()
        actions.append(choose(t, *observed))
        idle[:, t] = batch.over
        rewards[:, t], terminated[:, t], truncated[:, t] = batch.step(actions[t])
        if not all_idle:
            for agent, index in np.argwhere(truncated[:, t] & ~terminated[:, t] & ~batch.idles).tolist():
                cuts.append(((agent, t, index), *batch.last(agent, index)))
    observations[:, steps], masks[:, steps] = batch.observe()

    ended, valid = terminated | truncated, ~idle
    for player, over in zip(players, batch.over, strict=True):
        player.over = over
    tally = Tally(valid.sum(axis=(1, 2)), ended.sum(axis=(1, 2)), _settle_returns(players, rewards, ended))
    taken = np.stack(actions, axis=1)
    return Rollout(observations, masks, taken, rewards, terminated, ended, valid, tally, cuts)


def _settle_returns(players: Sequence[EpisodePlayer], rewards: Floats, ended: Flags) -> NDArray[np.float64]:
    """Return each agent's total return of the episodes that ended. Leave the others' in `earned`."""
    earned_before = np.array([player.earned for player in players])
    running = earned_before[:, None] + rewards.cumsum(axis=1, dtype=np.float64)
    last_end = ended.shape[1] - 1 - ended[:, ::-1].argmax(axis=1)
    finished = np.take_along_axis(running, last_end[:, None], axis=1)[:, 0] * ended.any(axis=1)
    for player, unfinished in zip(players, running[:, -1] - finished, strict=True):
        player.earned = unfinished
    totals: NDArray[np.float64] = finished.sum(axis=1)
    return totals
