"""Federated PQN: Q(λ) with a neural network. PyTorch is imported only when a run asks for this."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from cfrl.algorithms.q_lambda.method import Approximate
from cfrl.arguments import check_integer
from cfrl.errors import require_extra
from cfrl.federation.learner import Learner, Worlds
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.settings import Choice, Count, ValueKind, setting, with_default


class _Device(ValueKind):
    def check(self, name: str, value: object) -> str:
        require_extra("deep", "torch")
        from cfrl.policies.networks import check_device

        return check_device(value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Deep(Approximate):
    """A small perceptron, or the user's module."""

    name = "deep"
    scales_rewards = True
    copies: int = with_default(Approximate, "copies", 16)
    learning_rate: float = with_default(Approximate, "learning_rate", 0.01)
    evaluate_every: int = with_default(Approximate, "evaluate_every", 10)
    network: Any = setting(Choice(("perceptron",), objects=True), "perceptron", "NAME", "the Q-network")
    minibatches: int = setting(Count(), 4, "N", "an agent's gradient steps in each round")
    device: str = setting(_Device(), "cpu", "NAME", "PyTorch's, such as cuda")

    @classmethod
    def family(cls, values: Mapping[str, Any]) -> tuple[str, Any]:
        network = values["network"]
        return (network, None) if isinstance(network, str) else ("network", network)

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        steps = values["copies"] * values["local_steps"]
        check_integer("minibatches", values["minibatches"], 1, steps, note="copies x local_steps")
        return super().complete(setup, values)

    def make_learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> Learner:
        from cfrl.algorithms.q_lambda.deep_learner import DeepLearner
        from cfrl.policies.networks import Network

        network = cast(Network, self.make_function(setup, vars(self)))
        return DeepLearner(setup, worlds, threads, self, network, self.minibatches)

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        what = f"the networks and optimisers of agents={setup.agents}"
        return super().memory_needs(setup) | {what: 8 * setup.size * setup.agents}
