"""Federated PQN: Q(λ) with a neural network. PyTorch is imported only when a run asks for this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

from cfrl.algorithms.network_downlink import DOWNLINK_FEEDBACK, step_and_rounds
from cfrl.algorithms.playing import COPIES, LEARNING_RATE, MINIBATCHES
from cfrl.algorithms.q_lambda.method import EVALUATE_EVERY, EXPLORATION_STEPS, QLambda
from cfrl.algorithms.scoring import EpisodeLearner
from cfrl.algorithms.tabular import two_digits
from cfrl.arguments import check_integer
from cfrl.compressors import TopK
from cfrl.compressors.names import built_in
from cfrl.errors import require_extra
from cfrl.federation.downlink import Downlink
from cfrl.federation.learner import Worlds
from cfrl.federation.round_method import ROUNDS
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.policies.greedy import NetworkPolicy
from cfrl.problems import World
from cfrl.settings import Choice, ValueKind, setting, shared_setting

_LEARNING_RATE = 0.01


class _Device(ValueKind):
    def check(self, name: str, value: object) -> str:
        require_extra("deep", "torch")
        from cfrl.policies.networks import check_device

        return check_device(value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Deep(QLambda):
    """A small perceptron, or the user's module."""

    name = "deep"
    policy_class = NetworkPolicy
    scales_rewards = True

    rounds: int = shared_setting(ROUNDS, default=None, usual="from the downlink")
    copies: int = shared_setting(COPIES, default=16)
    learning_rate: float = shared_setting(LEARNING_RATE, default=None, usual="from the downlink")
    # Linear weights start at 0, which draws them to untried actions. A network explores by ε alone.
    exploration_steps: int = shared_setting(EXPLORATION_STEPS, default=4)
    evaluate_every: int = shared_setting(EVALUATE_EVERY, default=10)
    network: Any = setting(Choice(("perceptron",), objects=True), "perceptron", "NAME", "the Q-network")
    minibatches: int = shared_setting(MINIBATCHES)
    downlink_feedback: bool = shared_setting(DOWNLINK_FEEDBACK)
    device: str = setting(_Device(), "cpu", "NAME", "PyTorch's, such as cuda")

    @classmethod
    def defaults(cls, setup: Setup, values: Mapping[str, Any]) -> dict[str, Any]:
        downlink, step, rounds = setup.links.downlink, 1.0, QLambda.rounds
        if values["learning_rate"] is None:
            step, rounds = step_and_rounds(setup, values["downlink_feedback"], step, rounds)
        return {
            "rounds": rounds,
            "learning_rate": two_digits(step * _LEARNING_RATE),
            # Targets from weights that lag do more harm than the entries that Top-K drops.
            "downlink_feedback": not (downlink.unbiased or isinstance(built_in(downlink), TopK)),
        }

    def checked(self, setup: Setup) -> Self:
        steps = self.copies * self.local_steps
        check_integer("minibatches", self.minibatches, 1, steps, note="copies x local_steps")
        return super().checked(setup)

    def downlink(self, setup: Setup) -> Downlink:
        return Downlink(
            setup.link_down(), self.start(setup), setup.infeasible, feedback=self.downlink_feedback
        )

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> EpisodeLearner:
        from cfrl.algorithms.q_lambda.deep_learner import DeepLearner
        from cfrl.policies.networks import Network

        network = cast(Network, self.q_function(setup, self.device))
        return DeepLearner(setup, worlds, threads, self.learner_settings(setup), network, self.minibatches)

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        what = f"the networks and optimisers of agents={setup.agents}"
        return super().memory_needs(setup, worlds) | {what: 8 * setup.size * setup.agents}
