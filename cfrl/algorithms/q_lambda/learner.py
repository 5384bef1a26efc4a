"""What the linear and the deep learner share: ε-greedy play, the schedules, and the answers to queries."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from cfrl.algorithms.playing import PlayingLearner, Rngs
from cfrl.algorithms.q_lambda.queries import BEST_ROUND, Queries, agents_keep_best
from cfrl.algorithms.q_lambda.scale import SURVEY_STEPS, Scale, own_scale
from cfrl.algorithms.scoring import NO_SCORE, SCORE
from cfrl.arrays import Flags, Floats
from cfrl.compressors.base import Vector
from cfrl.federation.batches import Rows
from cfrl.federation.learner import Learnt, Worlds
from cfrl.federation.query import Arguments, Request
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Actions, Chooser, Policy, greedy
from cfrl.policies.greedy import GreedyPolicy
from cfrl.policies.q_function import QFunction, Values
from cfrl.problems.envs.rollout import Behaviour, Rollout

Function = TypeVar("Function", bound=QFunction)

_EXPLORING = 0.2  # the share of the rounds in which ε falls from 1 to its last value


class LearnerSettings(NamedTuple):
    """Those of `QLambda` that the agents need, and the scale as far as the settings fix it."""

    rounds: int
    copies: int
    local_steps: int
    learning_rate: float
    trace_decay: float
    exploration: float
    exploration_steps: int
    evaluation_episodes: int
    final_episodes: int
    given_scale: Scale


def epsilon_greedy(
    q_values: Values, actions: int, epsilon: float, hold: int, rngs: Rngs, steps: int, copies: int
) -> Behaviour:
    """Return the behaviour of a rollout. Whether to explore, and how, is drawn anew every `hold` steps."""
    shape = -(-steps // hold), copies, 1 + actions
    draws = np.array([rng.random(shape, np.float32) for rng in rngs])
    # Where a copy explores, random scores stand in for the Q-values, so that its mask still holds.
    explores, random_scores = draws[..., :1] < epsilon, draws[..., 1:]

    def choose(step: int, observations: Floats, masks: Flags) -> Actions:
        scores = q_values(observations.reshape(-1, observations.shape[-1])).reshape(masks.shape)
        return greedy(np.where(explores[:, step // hold], random_scores[:, step // hold], scores), masks)

    return choose


class QLambdaLearner(PlayingLearner, Generic[Function]):
    """In a round every agent plays `local_steps` steps in each of its copies, by the parameters it holds."""

    def __init__(
        self, setup: Setup, worlds: Worlds, threads: Threads, settings: LearnerSettings, function: Function
    ) -> None:
        super().__init__(setup, worlds, threads, settings.copies)
        self.settings, self.function, self._actions = settings, function, setup.spec.shape[1]
        self.scale = settings.given_scale
        self._take_scale(self.scale)
        self._learn_query = Queries.of(setup, self.scale, settings.final_episodes).learn
        self._keeps_best = agents_keep_best(setup, settings.final_episodes)
        # The parameters of the best and the last evaluation, by round.
        self._evaluated: dict[int, Vector] = {}

    @abstractmethod
    def improve(self, round: int, params: Vector, agents: Sequence[int]) -> tuple[Rows, Rollout]:
        """Play and learn. Return the agents' updates, and their steps."""

    def chooser(self, params: Vector) -> Chooser:
        return self.function.greedy(params)

    def adopt(self, policy: Policy) -> Request:
        assert isinstance(policy, GreedyPolicy)
        self._take_scale(Scale(policy.range.bounds, policy.reward_unit, policy.range.usual))
        return Request(self._learn_query)

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        query, arguments = request.query.name, request.arguments
        if arguments is not None:
            self._take_scale(self.settings.given_scale.filled(arguments["scale"]).checked())
        if query == SCORE:
            return self._score_best(agents, arguments)
        if self.scale.is_agreed == (query == "survey"):
            raise ValueError("it does not fit what this agent knows of the observations' range")
        if query == "survey":
            return self._survey(round, agents)

        updates, rollout = self.improve(round, params, agents)
        statistics = rollout.tally.statistics()
        if query == "evaluate":
            trials = [self.players[agent].fixed_trials(self.settings.evaluation_episodes) for agent in agents]
            episodes = self.play_trials(params, agents, trials)
            statistics["samples"] = statistics["samples"] + episodes.steps.sum(axis=1)
            statistics["evaluation"] = episodes.returns.mean(axis=1)
            if self._keeps_best and arguments is not None:
                self._keep(round, params, int(arguments[BEST_ROUND]))
        return Learnt(updates, statistics)

    def rate(self, round: int) -> float:
        """Return the learning rate, which falls linearly towards 0."""
        return self.settings.learning_rate * (1 - round / self.settings.rounds)

    def explore(self, round: int, agents: Sequence[int], q_values: Values) -> tuple[Rollout, Rngs]:
        """Play this round's steps ε-greedily. `q_values` is called once for each step, in their order."""
        settings = self.settings
        early = max(0.0, 1 - round / (_EXPLORING * settings.rounds))
        epsilon = settings.exploration + early * (1 - settings.exploration)
        behaviour = partial(epsilon_greedy, q_values, self._actions, epsilon, settings.exploration_steps)
        return self.play(round, agents, settings.local_steps, behaviour)

    def _take_scale(self, scale: Scale) -> None:
        """Take a scale, unless it is still open: another agent of this process may have heard it."""
        if scale.is_agreed:
            self.scale, self.function.range = scale, scale.range

    def _survey(self, round: int, agents: Sequence[int]) -> Learnt:
        def zeros(observations: Floats) -> Floats:
            return np.zeros((len(observations), self._actions), np.float32)

        at_random = partial(epsilon_greedy, zeros, self._actions, 1.0, self.settings.exploration_steps)
        rollout, _ = self.play(round, agents, SURVEY_STEPS, at_random)
        given, reports = self.settings.given_scale, []
        for row, agent in enumerate(agents):
            seen = rollout.observations[row], rollout.rewards[row], rollout.valid[row]
            scale = own_scale(self.players[agent].world.bounds, *seen, stretch=given.usual is not None)
            reports.append(given.open_entries(scale))
        return Learnt(None, rollout.tally.statistics() | {"scale": reports})

    def _keep(self, round: int, params: Vector, best_round: int) -> None:
        kept = {best_round: self._evaluated[best_round]} if best_round in self._evaluated else {}
        self._evaluated = kept | {round: params}

    def _score_best(self, agents: Sequence[int], arguments: Arguments | None) -> Learnt:
        if arguments is None:
            return NO_SCORE
        best = self._evaluated.get(int(arguments[BEST_ROUND])) if self._keeps_best else arguments["params"]
        return NO_SCORE if best is None else self.score(best, agents, self.settings.final_episodes)

    def state(self, agent: int) -> Arrays:
        state = super().state(agent) | {"scale": self.scale.flat()}
        return state | {f"evaluated.{round}": params for round, params in self._evaluated.items()}

    def restore(self, agent: int, state: Arrays) -> None:
        scale, like = self.settings.given_scale.saved(state), np.zeros(self.function.size, np.float32)
        evaluated = {
            int(name.removeprefix("evaluated.")): saved_array(state, name, like)
            for name in state
            if name.startswith("evaluated.")
        }
        super().restore(agent, state)
        self._take_scale(scale)
        self._evaluated = evaluated
