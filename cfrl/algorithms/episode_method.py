"""A method whose agents play episodes: it ends with a score, and can give each agent a policy of its own."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial

import numpy as np

from cfrl.algorithms.scoring import FINAL_EPISODES, EpisodeLearner
from cfrl.compressors.base import Vector
from cfrl.errors import NotFiniteError
from cfrl.federation.learner import Worlds
from cfrl.federation.personal import PersonalPolicy, SharedRun
from cfrl.federation.round_method import RoundMethod
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.policies.base import Policy

_STAGES = 5  # at which an agent that learns on by itself tries its weights
# The keys of its trials. A choice flatters what was chosen, so each has episodes of its own.
_AMONG_STAGES, _AGAINST_SHARED, _REPORTED = 1, 2, 3


class EpisodeMethod(RoundMethod):
    """A subclass declares `final_episodes` among its settings, from `FINAL_EPISODES`."""

    final_episodes: int

    @abstractmethod
    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> EpisodeLearner: ...

    def closing_rounds(self) -> int:
        return 1 if self.final_episodes else 0

    def personalise(
        self, setup: Setup, worlds: Worlds, threads: Threads, shared: SharedRun
    ) -> list[PersonalPolicy]:
        """Each agent learns on from the shared weights for as many rounds again, and keeps the better."""
        episodes, policies = self.final_episodes or FINAL_EPISODES.default, []
        for agent, world in worlds.items():
            alone = _Alone(self.learner(setup, {agent: world}, threads), agent, shared.policy)
            stages = [*alone.learn_on(shared.rounds)] or [shared.policy.params]
            own = max(reversed(stages), key=partial(alone.mean_return, episodes, _AMONG_STAGES))
            # Of equal ones `max` takes the first, and so the shared weights.
            own = max(
                [shared.policy.params, own], key=partial(alone.mean_return, 2 * episodes, _AGAINST_SHARED)
            )
            reported = partial(alone.mean_return, 2 * episodes, _REPORTED)
            shared_value = reported(shared.policy.params)
            value = shared_value if own is shared.policy.params else reported(own)
            policy = self.at_hand(shared.policy.with_params(own), world)
            policies.append(PersonalPolicy(agent, policy, value, shared_value, setup.gamma, alone.samples))
        return policies


class _Alone:
    """One agent that goes on from a result's policy, with no server."""

    def __init__(self, learner: EpisodeLearner, agent: int, shared: Policy) -> None:
        self._learner, self._agent, self._start = learner, agent, shared.params
        self._request = learner.adopt(shared)
        self.samples = 0.0

    def learn_on(self, rounds: int) -> Iterator[Vector]:
        """Yield the weights at some stages, unless they blow up."""
        params = self._start
        for stage in np.array_split(np.arange(rounds), min(_STAGES, max(rounds, 1))):
            for round in stage.tolist():
                try:
                    updates, statistics = self._learner.learn(round, params, [self._agent], self._request)
                except NotFiniteError:
                    return
                assert updates is not None
                self.samples += float(np.sum(statistics["samples"]))
                params = params + updates[0]
                if not np.isfinite(params).all():
                    return
            yield params

    def mean_return(self, episodes: int, key: int, params: Vector) -> float:
        """Play by these weights. With one key, all weights meet the same starts."""
        returns, steps, _ = self._learner.play_episodes(params, [self._agent], episodes, key)
        if key != _REPORTED:
            self.samples += float(steps.sum())
        return float(returns.mean())
