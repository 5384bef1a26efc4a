"""The agents of a user's learner: each is given the shared weights, and tells their change."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from cfrl.algorithms.own_learner import numbers
from cfrl.algorithms.own_learner.tracking import Counts, EpisodeTracker, tracked
from cfrl.algorithms.scoring import NO_SCORE, PLAY, SCORE, EpisodeLearner, Episodes
from cfrl.compressors.base import Vector
from cfrl.errors import blame, warn_caller
from cfrl.federation.learner import Learnt, Worlds
from cfrl.federation.query import Query, Request
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.io.state import json_array, saved_array
from cfrl.policies.base import Policy
from cfrl.policies.learner import Learner, global_generators_seeded, make_learner
from cfrl.policies.learner_policy import action_space_of, checked_action
from cfrl.policies.weights import Weights, as_arrays
from cfrl.problems.envs.episodes import LONGEST_EPISODE
from cfrl.problems.given import Given, play_by
from cfrl.streams import SAMPLING, Streams

# An agent tells once that it has been restarted without all that it had.
LOSSES = ("lost_state", "lost_episode")
LEARN = Query("learn", np.dtype([*PLAY, *((loss, "u1") for loss in LOSSES), *numbers.FIELDS]), sparse=True)

# Rounds that no run reaches, whose streams are free for other uses. Trials count down by their key.
_MAKING, _TRIALS = 2**64 - 1, 2**64 - 2


@dataclass(frozen=True, eq=False)
class Recipe:
    """A user's class, and the keywords that each of its objects gets."""

    code: type[Learner]
    keywords: Mapping[str, Any]

    def name_of(self, method: str) -> str:
        """Return what errors call one of its methods."""
        return f"{self.code.__name__}.{method}"

    def first_weights(self, world: Given, seed: int, tries_act: bool) -> Arrays:
        """Return those of a new object of agent 0. A faulty `act` had best show now, and not at the end."""
        own_seed, rng = seed_and_stream(Streams(seed), 0)
        env = world.instance(rng)
        learner = make_learner(self.code, tracked(env, own_seed, replays=False), own_seed, self.keywords)
        weights = Weights.checked(learner.get_weights(), self.name_of("get_weights"))
        if tries_act and world.can_be_copied:
            with global_generators_seeded(own_seed):
                act = partial(checked_action, learner, action_space_of(env))
                play_by(act, env, episodes=1, limit=1, gamma=1.0, rng=rng)
        return weights.arrays


def seed_and_stream(streams: Streams, agent: int) -> tuple[int, np.random.Generator]:
    """Return the seed that an agent's learner gets, and the stream from which its environment is made."""
    rng = streams.generator(SAMPLING, agent, _MAKING)
    return int(rng.integers(2**31)), rng


class _Agent:
    """One user's object, with its environment."""

    def __init__(self, recipe: Recipe, setup: Setup, agent: int, world: Given) -> None:
        self._recipe, self._streams, self._number, self._world = recipe, setup.streams, agent, world
        self._keeps_state = hasattr(recipe.code, "state")
        self._is_live = (setup.live and not world.registered) or not world.can_be_copied
        seed, rng = seed_and_stream(setup.streams, agent)
        self._source = world.source if self._is_live else world.instance(rng)
        env = tracked(self._source, seed, replays=self._keeps_state and not self._is_live)
        self._tracking = env if isinstance(env, EpisodeTracker) else None
        self._learner = make_learner(recipe.code, env, seed, recipe.keywords)
        self._weights = self._read_weights(like=setup.spec.weights)
        self._has_learnt = False
        self._losses = dict.fromkeys(LOSSES, False)

    def learn(self, round: int, params: Vector) -> tuple[Vector, dict[str, ArrayLike]]:
        """Return the change of the weights, and the statistics of `LEARN`."""
        seed = int(self._streams.generator(SAMPLING, self._number, round).integers(2**31))
        if self._tracking:
            self._tracking.action_space.seed(seed)
        with global_generators_seeded(seed):
            self._learner.set_weights(self._weights.with_vector(params).arrays)
            returned = self._learner.learn()
            self._weights = self._read_weights(like=self._weights)
        counts = self._tracking.tally.take() if self._tracking else Counts()
        own_numbers = numbers.pack_numbers(returned, self._recipe.name_of("learn"))
        losses, self._losses, self._has_learnt = self._losses, dict.fromkeys(LOSSES, False), True
        with np.errstate(over="ignore"):
            return self._weights.vector() - params, {**counts.statistics(), **losses, **own_numbers}

    def play(self, params: Vector, episodes: int, key: int) -> Any:
        """Return `play_by`'s figures for these parameters, from another environment if there can be one."""
        rng = self._streams.generator(SAMPLING, self._number, _TRIALS - key)
        env = self._source if self._is_live else self._world.instance(rng)
        act = partial(checked_action, self._learner, action_space_of(env))
        with global_generators_seeded(int(rng.integers(2**31))):
            self._learner.set_weights(self._weights.with_vector(params).arrays)
            played = play_by(act, env, episodes, self._world.time_limit or LONGEST_EPISODE, 1.0, rng)
        if not np.isfinite(played[0]).all():
            raise ValueError(f"the rewards of {self._world.name} are not finite")
        if self._is_live and self._tracking:
            self._tracking.break_off()
        return played

    def _read_weights(self, like: Weights | None) -> Weights:
        return Weights.checked(self._learner.get_weights(), self._recipe.name_of("get_weights"), like)

    def state(self) -> Arrays:
        """A user's names may hold any letters, so their arrays go by their places."""
        flags = np.array([self._has_learnt, *self._losses.values()])
        state = {"flags": flags} | self._weights.stored_counters()
        if self._tracking:
            state |= self._tracking.saved_place()
        if self._keeps_state and self._has_learnt:
            own = as_arrays(cast(Any, self._learner).state(), self._recipe.name_of("state"), kinds="biufcU")
            state["own_names"] = json_array(list(own))
            state |= {f"own.{place}": array for place, array in enumerate(own.values())}
        return state

    def restore(self, state: Arrays) -> None:
        """A learner that has not learnt yet is as its class made it."""
        has_learnt, *losses = saved_array(state, "flags", np.zeros(1 + len(LOSSES), np.bool_)).tolist()
        self._has_learnt, self._losses = has_learnt, dict(zip(LOSSES, losses, strict=True))
        self._weights = self._weights.with_counters(state)
        if not has_learnt:
            return
        if not self._keeps_state or "own_names" not in state:
            self._losses["lost_state"] = True
            if self._tracking:
                self._tracking.skip_to(state)
            return
        if self._tracking and not self._tracking.return_to(state):
            self._losses["lost_episode"] = True
        names = json.loads(state["own_names"].tobytes())
        own = {name: np.array(state[f"own.{place}"]) for place, name in enumerate(names)}
        cast(Any, self._learner).restore(own)


class OwnAgents(EpisodeLearner):
    """The agents of one process, which learn one after the other."""

    def __init__(self, recipe: Recipe, setup: Setup, worlds: Worlds, threads: Threads, episodes: int) -> None:
        super().__init__(worlds)
        self._worlds, self._threads, self._final_episodes = cast(dict[int, Given], worlds), threads, episodes
        _check_enough_environments(list(self._worlds.values()))
        for world in self._worlds.values():
            if setup.personal and not world.is_environment:
                raise ValueError(
                    f"personal=True compares policies by their returns, and {world.name} is no environment"
                )
        self._agents = {}
        for agent, world in self._worlds.items():
            with blame(agent):
                self._agents[agent] = _Agent(recipe, setup, agent, world)

    def adopt(self, policy: Policy) -> Request:
        return Request(LEARN)

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        if request.query.name == SCORE:
            return _joined([self._score_or_warn(params, agent) for agent in agents])
        answers = []
        for agent in agents:
            self._threads.check_cancelled()
            with blame(agent):
                update, statistics = self._agents[agent].learn(round, params)
            answers.append(Learnt(update[None], statistics))
        return _joined(answers)

    def play_episodes(self, params: Vector, agents: Sequence[int], episodes: int, key: int) -> Episodes:
        played = []
        for agent in agents:
            with blame(agent):
                played.append(self._agents[agent].play(params, episodes, key))
        return Episodes._make(np.array(column) for column in zip(*played, strict=True))

    def _score_or_warn(self, params: Vector, agent: int) -> Learnt:
        """A whole run's learning is worth more than its score."""
        if self._worlds[agent].is_environment:
            try:
                return self.score(params, [agent], self._final_episodes)
            except Exception as error:  # whatever the user's code raises
                warn_caller(f"agent {agent} cannot score the result: {type(error).__name__}: {error}")
        return Learnt(None, {**NO_SCORE.statistics, "returns": np.zeros(self._final_episodes)})

    def state(self, agent: int) -> Arrays:
        return self._agents[agent].state()

    def restore(self, agent: int, state: Arrays) -> None:
        self._agents[agent].restore(state)


def _check_enough_environments(worlds: Sequence[Given]) -> None:
    """Several agents that stepped one environment would break off each other's episodes."""
    for world, agents in Counter(worlds).items():
        if agents > 1 and world.is_environment and not world.can_be_copied:
            raise ValueError(
                f"{world.name} cannot be copied for each of {agents} agents; give a list with an environment "
                "for each, or register it with gymnasium.register and give its id"
            )


def _joined(answers: Sequence[Learnt]) -> Learnt:
    """Return single agents' answers as one."""
    updates = [answer.updates for answer in answers if answer.updates is not None]
    statistics = {
        name: np.array([np.squeeze(answer.statistics[name]) for answer in answers])
        for name in answers[0].statistics
    }
    return Learnt(np.concatenate(updates) if updates else None, statistics)
