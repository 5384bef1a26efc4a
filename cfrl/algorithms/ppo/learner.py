"""The agents of PPO (Schulman et al., 2017). Those of one process share every pass of the networks.

Each has its own Adam, whose moments stay with it from round to round and are never sent.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.playing import PlayingLearner, Rngs
from cfrl.algorithms.ppo.adam import Adam, clip_norm
from cfrl.algorithms.ppo.aggregator import Queries
from cfrl.algorithms.ppo.loss import Batch, advantages, loss_gradient, normalised
from cfrl.algorithms.ppo.moments import Scale, samples_for_scale, scores_report, survey_report
from cfrl.algorithms.scoring import SCORE
from cfrl.arrays import Flags, Floats
from cfrl.compressors.base import Vector
from cfrl.federation.batches import Rows
from cfrl.federation.learner import Learnt, Worlds
from cfrl.federation.query import Request
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.policies.actor_critic import ActorCritic, ActorPolicy, Networks
from cfrl.policies.base import Chooser, Policy
from cfrl.policies.distributions import Categorical, Gaussian
from cfrl.problems.envs.rollout import Behaviour, Rollout

_LARGEST_GRADIENT = 0.5  # the norm of the actor's, and that of the critic's


class LearnerSettings(NamedTuple):
    """Those of `PPO` that the agents need."""

    rounds: int
    copies: int
    local_steps: int
    local_epochs: int
    minibatches: int
    learning_rate: float
    trace_decay: float
    clip_range: float
    entropy_bonus: float
    final_episodes: int


class PPOLearner(PlayingLearner):
    """In a round an agent plays by the policy that it holds, and improves its copy on those steps."""

    def __init__(
        self, setup: Setup, worlds: Worlds, threads: Threads, settings: LearnerSettings, layout: ActorCritic
    ) -> None:
        super().__init__(setup, worlds, threads, settings.copies)
        self._settings, self._layout = settings, layout
        self._scale = Scale.neutral(layout.inputs)
        self._adam = Adam.new(len(worlds), layout.size)
        copies = next(iter(self.players.values())).count
        self.arrays = {
            "adam_first": self._adam.first,
            "adam_second": self._adam.second,
            "adam_steps": self._adam.steps,
            "discounted": np.zeros((len(worlds), copies)),  # the return of each copy's episode so far
        }

    def chooser(self, params: Vector) -> Chooser:
        return ActorPolicy(params, self._layout, self._scale.standardiser).choose

    def adopt(self, policy: Policy) -> Request:
        assert isinstance(policy, ActorPolicy)
        mean = np.append(policy.standardiser.mean, 0)
        std = np.append(policy.standardiser.std, policy.reward_unit)
        self._scale = Scale(np.array([mean, std], np.float32))
        queries = Queries.of(self._layout.inputs, self._settings.final_episodes)
        return Request(queries.learn, {"scale": self._scale.array})

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        if request.arguments is not None:
            self._scale = Scale(request.arguments["scale"])
        elif request.query.arguments.itemsize:
            raise ValueError("it lacks the scale of the observations")
        if request.query.name == SCORE:
            return self.score(params, agents, self._settings.final_episodes)

        networks, rows = self._layout.networks(params[None]), [self.row_of[agent] for agent in agents]
        with np.errstate(over="ignore", invalid="ignore"):
            rollout, rngs = self.play(
                round, agents, self._settings.local_steps, partial(self._draw, networks)
            )
            samples = samples_for_scale(rollout.observations[:, 1:], self._discounted_returns(rows, rollout))
            statistics = rollout.tally.statistics()
            if not request.query.update:
                return Learnt(None, statistics | {"moments": survey_report(samples)})
            updates = self._improve(round, params, rows, self._batch(networks, rollout), rngs)
        return Learnt(updates, statistics | {"moments": scores_report(samples, self._scale)})

    def _draw(self, networks: Networks, rngs: Rngs, steps: int, copies: int) -> Behaviour:
        """Return the behaviour that draws each action from the policy."""
        distribution = Gaussian if self._layout.continuous else Categorical
        noise = np.array([distribution.noise(rng, (steps, copies, self._layout.outputs)) for rng in rngs])
        standardise = self._scale.standardiser

        def choose(step: int, observations: Floats, masks: Flags) -> NDArray[Any]:
            return networks.policy(standardise(observations), masks).sample(noise[:, step])

        return choose

    def _discounted_returns(self, rows: list[int], rollout: Rollout) -> NDArray[np.float64]:
        """Return R_t = γ R_{t−1} + r_t within each episode. Its deviation is the unit of the rewards."""
        returns, running = np.empty(rollout.rewards.shape), self.arrays["discounted"][rows]
        for t in range(rollout.rewards.shape[1]):
            returns[:, t] = self.gamma * running + rollout.rewards[:, t]
            running = returns[:, t] * ~rollout.ended[:, t]
        self.arrays["discounted"][rows] = running
        return returns

    def _batch(self, networks: Networks, rollout: Rollout) -> Batch:
        """Return the steps with their advantages, and the returns that the critic is to learn."""
        standardise, unit = self._scale.standardiser, self._scale.reward_unit
        agents, steps, copies = rollout.rewards.shape

        def critic(observations: Floats, masks: Flags) -> Floats:
            return networks.value(standardise(observations)[:, None])[:, 0]

        def flat(array: NDArray[Any]) -> NDArray[Any]:
            return array[:, :steps].reshape(agents, steps * copies, *array.shape[3:])

        rollout = rollout.bootstrapped(critic, self.gamma * unit)
        inputs = standardise(rollout.observations)
        values = networks.value(inputs.reshape(agents, -1, inputs.shape[-1])).reshape(agents, -1, copies)
        rewards = rollout.rewards / np.float32(unit)
        estimates = advantages(
            rewards, values, rollout.terminated, rollout.valid, self.gamma, self._settings.trace_decay
        )
        inputs, masks, actions = flat(inputs), flat(rollout.masks), flat(rollout.actions)
        valid = flat(rollout.valid)[..., None]
        return Batch(
            inputs=inputs,
            masks=masks,
            actions=actions,
            old_log_probs=networks.policy(inputs, masks).log_prob(actions),
            advantages=normalised(flat(estimates)[..., None], valid),
            returns=flat(estimates + values[:, :-1])[..., None],
            valid=valid,
        )

    def _improve(self, round: int, params: Vector, rows: list[int], batch: Batch, rngs: Rngs) -> Rows:
        """Return how far some epochs of Adam on the clipped loss move each agent's parameters."""
        settings, layout, steps = self._settings, self._layout, batch.valid.shape[1]
        rate = settings.learning_rate * (1 - round / settings.rounds)
        local, adam = np.tile(params, (len(rows), 1)), self._adam[rows]
        gradient = np.empty_like(local)
        networks, gradients = layout.networks(local), layout.networks(gradient)
        for _ in range(settings.local_epochs):
            order = np.array([rng.permutation(steps) for rng in rngs])
            for chosen in np.array_split(order, min(settings.minibatches, steps), axis=1):
                minibatch = batch.take(chosen)
                loss_gradient(networks, minibatch, settings.clip_range, settings.entropy_bonus, gradients)
                clip_norm(gradient[:, : layout.actor_size], _LARGEST_GRADIENT)
                clip_norm(gradient[:, layout.actor_size :], _LARGEST_GRADIENT)
                adam.step(local, gradient, rate)
        self._adam[rows] = adam
        local -= params
        return local

    def restore(self, agent: int, state: Arrays) -> None:
        if (state["adam_steps"] < 0).any() or (state["adam_second"] < 0).any():
            raise ValueError("adam_steps and adam_second must not be negative")
        super().restore(agent, state)
