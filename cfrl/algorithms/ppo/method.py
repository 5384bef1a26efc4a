"""Federated PPO: its settings, and the parts that they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete

from cfrl.algorithms import playing
from cfrl.algorithms.episode_method import EpisodeMethod
from cfrl.algorithms.network_downlink import DOWNLINK_FEEDBACK, step_and_rounds
from cfrl.algorithms.ppo.aggregator import PPOAggregator, Queries
from cfrl.algorithms.ppo.learner import LearnerSettings, PPOLearner
from cfrl.algorithms.ppo.moments import Moments
from cfrl.algorithms.scoring import FINAL_EPISODES, EpisodeLearner, returns_section
from cfrl.arguments import check_integer
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import Downlink
from cfrl.federation.findings import Findings
from cfrl.federation.learner import Worlds
from cfrl.federation.method import Needs
from cfrl.federation.round_method import ROUNDS
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.policies.actor_critic import MAX_HIDDEN_UNITS, ActorCritic, ActorPolicy
from cfrl.policies.base import Policy
from cfrl.problems import Problem, World
from cfrl.problems.spec import Access, Spec
from cfrl.settings import Count, Number, setting, shared_setting

# More numbers in an observation take more steps. With 8 agents the most rounds make 1.8 million.
_ROUNDS_AN_INPUT, _FEWEST_ROUNDS, _MOST_ROUNDS = 40, 120, 450
# The mean of several agents' steps is less noisy than one, and so the server can go further along it.
_SEVERAL_AGENTS, _LONG_STEP = 4, 1.5
_ENTROPY_BONUS = 0.01  # for finite actions. A Box's deviations would only grow with it


@dataclass(frozen=True, eq=False, kw_only=True)
class PPO(EpisodeMethod):
    """Agents play by one stochastic policy, improve it by the clipped objective, and send the change."""

    name = "ppo"
    needs = Needs((Access.STEP,), observations=(Box,), actions=(Discrete, Box))
    link_defaults = MappingProxyType(playing.ROUNDING_BOTH_WAYS)
    extensible = False  # the learning rate falls over the whole run

    rounds: int = shared_setting(ROUNDS, default=None, usual="from the observations and the downlink")
    copies: int = shared_setting(playing.COPIES)
    local_steps: int = shared_setting(playing.LOCAL_STEPS, default=64)
    local_epochs: int = setting(Count(1, 10**4), 4, "K", "an agent's passes over a round's steps")
    minibatches: int = shared_setting(playing.MINIBATCHES)
    learning_rate: float = shared_setting(playing.LEARNING_RATE, default=0.004)
    server_rate: float = setting(
        Number(0, 2, "(]"),
        None,
        "BETA",
        "the server's step",
        usual="from the agents and the downlink",
    )
    trace_decay: float = shared_setting(playing.TRACE_DECAY, default=0.95)
    clip_range: float = setting(Number(0, 1, "(]"), 0.2, "EPSILON", "of the ratio of new to old chances")
    entropy_bonus: float = setting(
        Number(0, 1, "[]"), None, "X", "the entropy's weight in the loss", usual="0.01, or 0 for a Box"
    )
    hidden_units: int = setting(Count(1, MAX_HIDDEN_UNITS), 64, "N", "in each of a network's two layers")
    downlink_feedback: bool = shared_setting(DOWNLINK_FEEDBACK)
    final_episodes: int = shared_setting(FINAL_EPISODES)

    @classmethod
    def parameters(cls, problem: Problem, seed: int, given: Mapping[str, Any]) -> int:
        playing.check_vector_problem(problem, given)
        return _layout(problem.spec, given.get("hidden_units", cls.hidden_units)).size

    @classmethod
    def defaults(cls, setup: Setup, values: Mapping[str, Any]) -> dict[str, Any]:
        rounds = min(max(_ROUNDS_AN_INPUT * setup.spec.shape[0], _FEWEST_ROUNDS), _MOST_ROUNDS)
        rate = _LONG_STEP if setup.links.asked >= _SEVERAL_AGENTS else 1.0
        if values["server_rate"] is None:
            rate, rounds = step_and_rounds(setup, values["downlink_feedback"], rate, rounds)
        return {
            "rounds": rounds,
            "server_rate": rate,
            "downlink_feedback": not setup.links.downlink.unbiased,
            "entropy_bonus": 0.0 if isinstance(setup.spec.actions, Box) else _ENTROPY_BONUS,
        }

    def checked(self, setup: Setup) -> Self:
        steps = self.copies * self.local_steps
        check_integer("minibatches", self.minibatches, 1, steps, note="copies x local_steps")
        return self

    def queries(self, setup: Setup) -> Queries:
        return Queries.of(setup.spec.shape[0], self.final_episodes)

    def start(self, setup: Setup) -> Vector:
        return _layout(setup.spec, self.hidden_units).initial(np.random.default_rng(setup.seed))

    def downlink(self, setup: Setup) -> Downlink:
        return Downlink(
            setup.link_down(), self.start(setup), setup.infeasible, feedback=self.downlink_feedback
        )

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> EpisodeLearner:
        settings = LearnerSettings._make(getattr(self, name) for name in LearnerSettings._fields)
        return PPOLearner(setup, worlds, threads, settings, _layout(setup.spec, self.hidden_units))

    def aggregator(self, setup: Setup) -> Aggregator:
        return PPOAggregator(setup, self.queries(setup), self.server_rate, self.rounds)

    def policy(self, setup: Setup, params: Vector, state: Arrays) -> Policy:
        layout = _layout(setup.spec, self.hidden_units)
        scale = Moments.unknown(layout.inputs).restored(state).scale
        return ActorPolicy(
            params.copy(),
            layout,
            scale.standardiser,
            own_spaces=setup.spec.own_spaces,
            reward_unit=scale.reward_unit,
        )

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        return Findings(sections=(returns_section(state, rounds),))

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.copies * self.local_steps

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        a_step = 40 * sum(setup.spec.shape) + 16 * self.hidden_units
        a_copy = playing.BYTES_A_COPY + self.local_steps * a_step
        steps = setup.agents * self.copies * a_copy
        return super().memory_needs(setup, worlds) | {
            f"the steps of agents={setup.agents}; lower copies or local_steps": steps,
            f"the networks and optimisers of agents={setup.agents}": 32 * setup.size * setup.agents,
        }

    def divergence_hint(self) -> str:
        return "lower learning_rate, or compress less"


def _layout(spec: Spec, hidden_units: int) -> ActorCritic:
    inputs, outputs = spec.shape
    return ActorCritic(inputs, hidden_units, outputs, continuous=isinstance(spec.actions, Box))
