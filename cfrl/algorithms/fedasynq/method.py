"""FedAsynQ (Woo, Joshi and Chi, 2023), with compressed updates: federated Q-learning from plain trajectories.

In each round every agent takes the server's table Q̄ through `local_steps` steps of its own trajectory,

    Q(s, a) ← (1 − η) Q(s, a) + η (r + γ max_a' Q(s', a')),    without the max if the step terminated,

and the server adds β Σ_i α_i (Q_i − Q̄), with α_i = 1/n for each of n agents, or as in `importance.py`.
An agent compresses n α_i (Q_i − Q̄), of which the server takes the plain mean. So whatever error feedback
holds back already has its weight, and nothing is lost when the weights change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cfrl.algorithms.fedasynq import schedule
from cfrl.algorithms.fedasynq.behaviour import Behaviour, check_behaviour
from cfrl.algorithms.fedasynq.importance import ImportanceMean
from cfrl.algorithms.fedasynq.learner import LocalSteps, WeightedLocalSteps
from cfrl.algorithms.fedasynq.samplers import check_playable
from cfrl.algorithms.fedasynq.survey import survey_rewards
from cfrl.algorithms.schedule import warn_of_limit
from cfrl.algorithms.tabular import (
    DECAY_ROUNDS,
    DERIVED,
    LEARNING_RATE,
    Q0,
    SERVER_RATE,
    FirstTable,
    LearningRate,
    check_learning_rate,
    check_q0,
    first_table,
    rates_of,
    usual_q0,
)
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Mean
from cfrl.federation.findings import BaselineBits, Findings
from cfrl.federation.learner import Worlds
from cfrl.federation.method import GENERATIVE, Needs
from cfrl.federation.round_method import ROUNDS, RoundMethod
from cfrl.federation.setup import Setup
from cfrl.federation.sides import ExchangeName
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.problems import Problem, World
from cfrl.problems.spec import Access, Spec
from cfrl.settings import Array, Choice, Count, setting, shared_setting


@dataclass(frozen=True, eq=False, kw_only=True)
class FedAsynQ(RoundMethod):
    """Federated asynchronous Q-learning."""

    name = "fedasynq"
    plays_episodes = True
    needs = Needs(
        (*GENERATIVE, Access.STEP),
        mean_only="its agents learn from different states, so honest updates differ as much as attacks do, "
        "and are 0 at most entries",
    )

    rounds: int = shared_setting(ROUNDS, default=None, usual=DERIVED)
    learning_rate: LearningRate = shared_setting(
        LEARNING_RATE, usual=f"{schedule.FIRST_RATE}, or less if rewards are noisy"
    )
    decay_rounds: int = shared_setting(DECAY_ROUNDS)
    server_rate: float = shared_setting(SERVER_RATE, default=None, usual="from the links")
    q0: FirstTable = shared_setting(Q0)
    local_steps: int = setting(
        Count(1, 10**9), None, "N", "steps in each environment in each round", usual=DERIVED
    )
    behaviour: Behaviour = setting(
        Array(or_number=True, or_words=("uniform",)),
        None,
        "POLICY",
        "uniform, an epsilon for epsilon-greedy, or an .npy file of probabilities",
        usual=f"{schedule.EXPLORATION}, or more if rewards could trap an agent",
    )
    averaging: str = setting(Choice(("importance", "equal")), "importance", "NAME", "how agents are weighed")

    @classmethod
    def surveyed(cls, problem: Problem, values: Mapping[str, Any]) -> Spec:
        if problem.spec.survey or not problem.worlds or values.get("learning_rate") is not None:
            return problem.spec
        return replace(problem.spec, survey=survey_rewards(problem))

    @classmethod
    def defaults(cls, setup: Setup, values: Mapping[str, Any]) -> dict[str, Any]:
        server_rate = values["server_rate"]
        if values["learning_rate"] is not None:
            server_rate = server_rate or SERVER_RATE.default
        usual = schedule.usual_schedule(setup, server_rate, values["local_steps"])
        steps = {
            "local_steps": usual.local_steps,
            "behaviour": usual.exploration,
            "server_rate": usual.server_rate,
        }
        if values["learning_rate"] is not None:
            rates = check_learning_rate(values["learning_rate"], values["rounds"])
            rounds = values["decay_rounds"] or max(usual.rounds, ROUNDS.default)
            return steps | {"decay_rounds": 0, "rounds": rounds if isinstance(rates, float) else len(rates)}
        if usual.falls_short and values["rounds"] is None:
            _warn_of_limit(setup, usual)
        return steps | {
            "q0": usual_q0(setup),
            "learning_rate": usual.first_rate,
            "decay_rounds": usual.decay_rounds,
            "rounds": values["decay_rounds"] or usual.rounds,
        }

    def checked(self, setup: Setup) -> Self:
        return replace(
            self,
            behaviour=check_behaviour(self.behaviour, setup),
            learning_rate=check_learning_rate(self.learning_rate, self.rounds),
            q0=check_q0(self.q0, setup),
        )

    def why_sums_fall_short(self) -> str | None:
        if self.averaging == "equal":
            return None
        return "importance averaging needs the largest of the agents' visit counts; set averaging='equal'"

    def exchanges(self, setup: Setup) -> tuple[ExchangeName, ...]:
        if self.averaging == "equal":
            return super().exchanges(setup)
        return ExchangeName.VISITS, ExchangeName.UPDATE

    def start(self, setup: Setup) -> Vector:
        return first_table(self.q0, setup)

    def rate(self, round: int) -> float:
        """Return η for one round."""
        return float(rates_of(self.learning_rate, self.decay_rounds, round, round + 1)[0])

    def last_step(self) -> float:
        return self.rate(self.rounds - 1) * self.server_rate

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> LocalSteps:
        kind = LocalSteps if self.averaging == "equal" else WeightedLocalSteps
        return kind(setup, worlds, threads, self.local_steps, self.rate, self.behaviour, setup.links.asked)

    def aggregator(self, setup: Setup) -> Mean:
        if self.averaging == "equal":
            return Mean(self.server_rate)
        return ImportanceMean(self.server_rate, setup.size, self.local_steps, self.rate, setup.links.asked)

    def check_world(self, world: World) -> None:
        check_playable(world)

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.local_steps

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        needs = super().memory_needs(setup, worlds)
        if isinstance(self.behaviour, np.ndarray):
            needs["the policies in behaviour"] = self.behaviour.nbytes
        if self.averaging == "importance":
            what = f"the visit counts of agents={setup.agents}; use fewer, or averaging='equal'"
            needs[what] = 80 * setup.agents * min(self.local_steps, setup.size)
        return needs

    def divergence_hint(self) -> str:
        return "lower learning_rate, server_rate or local_steps, or compress less"

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        """Without compression, the visit counts and their normalisers would travel all the same."""
        tables = 32 * setup.size * rounds * setup.links.asked
        up, down = (tables + state.get("weighing_bits", np.zeros(2))) / setup.agents
        return Findings(baseline=BaselineBits(float(up), float(down)))


def _warn_of_limit(setup: Setup, usual: schedule.Schedule) -> None:
    factor = usual.wanted_local_steps * usual.decay_rounds / (usual.local_steps * usual.rounds)
    enough = f"local_steps={usual.wanted_local_steps} with rounds={usual.decay_rounds}"
    warn_of_limit(setup.gamma, setup.pairs, factor, enough, "A world whose episodes reach few of its states")
