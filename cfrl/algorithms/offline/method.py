"""Learning from the sites' logs, by pessimistic value iteration.

The server sends the state values V. Each site answers with sums, for each pair, of r + γV(s') over its rows.
Sums add up, so the federation learns what the pooled logs would teach, and no row leaves its site.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cfrl.algorithms.offline.coverage import Coverage, Guarantee
from cfrl.algorithms.offline.learners import LogSums, PrivateSums
from cfrl.algorithms.offline.messages import Seen, SumsSender
from cfrl.algorithms.offline.pessimism import Pessimism, SparsePessimism
from cfrl.algorithms.offline.policy import LabelledPolicy
from cfrl.algorithms.offline.private_pessimism import PrivatePessimism
from cfrl.arguments import check_integer, check_number
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import Downlink, ValuesDownlink
from cfrl.federation.findings import BaselineBits, Findings
from cfrl.federation.learner import BatchLearner, Worlds
from cfrl.federation.method import Needs
from cfrl.federation.round_method import ROUNDS, RoundMethod
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Sender
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.privacy.accounting import DEFAULT_DELTA, MAX_EPSILON, MIN_DELTA, MIN_EPSILON, Privacy
from cfrl.privacy.noise import Noise
from cfrl.problems import Log, World
from cfrl.problems.logs.agreement import Agreement, Range, check_private
from cfrl.problems.mdp.outcomes import MAX_REWARD
from cfrl.problems.spec import Access
from cfrl.settings import Interval, Number, setting, shared_setting, values_of

PRIVATE_ROUNDS = 12
MOST_PRIVATE_ROUNDS = 10_000
PRIVATE_LIMITS = 1e6, 1e12
MOST_USUAL_ROUNDS = 10**6
RESTLESS_ROUNDS = 200
HORIZONS = 40  # of 1 / (1 − γ) rounds each, after which less than 1e-17 of any error is left


@dataclass(frozen=True, eq=False, kw_only=True)
class Offline(RoundMethod):
    """The settings of `algorithm="offline"`. docs/logs.md describes them."""

    name = "offline"
    needs = Needs(
        (Access.LOG,),
        # The table is a ratio of sums, and a lossy code would void the noise's calibration.
        exact_updates=True,
        mean_only="its sites send sums over the pairs that each has seen, which cannot be compared",
    )

    rounds: int = shared_setting(
        ROUNDS, default=None, usual=f"until it converges, or {PRIVATE_ROUNDS} with epsilon"
    )
    pessimism: float = setting(Number(0, 1e6, "[]"), 0.25, "C", "how far to distrust what was seldom seen")
    value_range: Range = setting(
        Interval(MAX_REWARD / 2),
        None,
        "LOW,HIGH",
        "the least and the most that an episode can return",
        usual="from the rewards",
    )
    epsilon: float | None = setting(
        Number(MIN_EPSILON, MAX_EPSILON, "[]"),
        None,
        "EPSILON",
        "differential privacy for each episode",
    )
    delta: float | None = setting(
        Number(MIN_DELTA, 1, "[)"),
        None,
        "DELTA",
        "the chance that goes with epsilon",
        usual=str(DEFAULT_DELTA),
    )

    def checked(self, setup: Setup) -> Self:
        values = values_of(self)
        if self.epsilon is None:
            _complete_plain(setup, values)
        else:
            _complete_private(setup, values)
        return replace(self, **values)

    def config(self) -> dict[str, Any]:
        return super().config() | {"value_range": list(self.value_range)}

    def check_world(self, world: World) -> None:
        if self.epsilon is not None and isinstance(world, Log):
            check_private(world)

    def privacy(self, setup: Setup) -> Privacy | None:
        """Return the guarantee of the whole run."""
        if self.epsilon is None or self.delta is None:
            return None
        return Privacy.calibrated(self.epsilon, self.delta, self.rounds * (2 if _recounts(setup) else 1))

    def _vectors(self, setup: Setup) -> int:
        """Return how many numbers a site sends for each pair."""
        if self.epsilon is None:
            return 3
        return 2 if _recounts(setup) else 1

    def _deviation(self, setup: Setup) -> float:
        """Alone, a site adds all the noise. Under masks the fewest sites in a sum add it between them."""
        privacy = self.privacy(setup)
        assert privacy
        sharers = setup.fewest_in_a_sum if setup.links.secure else 1
        return privacy.noise_multiplier / math.sqrt(sharers)

    def start(self, setup: Setup) -> Vector:
        low, high = self.value_range
        return np.where(setup.feasible.ravel(), (low + high) / 2 if self.epsilon else low, 0).astype(
            np.float32
        )

    def downlink(self, setup: Setup) -> Downlink:
        return ValuesDownlink(setup.link_down(), self.start(setup), setup.feasible)

    def update_size(self, setup: Setup) -> int:
        return self._vectors(setup) * setup.size

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> BatchLearner:
        if self.epsilon is None:
            return LogSums(_logs(worlds), setup.gamma, self.value_range, setup.links.secure, threads)
        privacy = self.privacy(setup)
        assert privacy
        noises = {agent: Noise(self._deviation(setup), privacy.releases) for agent in worlds}
        return PrivateSums(_logs(worlds), setup.gamma, self.value_range, noises, _recounts(setup))

    def sender(self, setup: Setup, worlds: Worlds) -> Sender:
        if self.epsilon or setup.links.secure:
            return super().sender(setup, worlds)
        seen = {site: Seen(log._tally.pairs, log._tally.counts) for site, log in _logs(worlds).items()}
        return SumsSender(setup.link_up(self.update_size(setup)), setup.size, seen)

    def aggregator(self, setup: Setup) -> Aggregator:
        if self.epsilon:
            return PrivatePessimism(
                setup, self.pessimism, self.value_range, self.rounds, self._deviation(setup), _recounts(setup)
            )
        return (Pessimism if setup.links.secure else SparsePessimism)(setup, self.pessimism, self.value_range)

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return 0

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        states, actions = setup.feasible.shape
        sites = 16 * self._vectors(setup) * setup.agents if self.epsilon or setup.links.secure else 0
        what = f"the sums of {states:,} states and {actions:,} actions"
        return {
            f"{what}; if the logs' numbers are codes, list them in states= and actions=": (160 + sites)
            * setup.size
        }

    def divergence_hint(self) -> str:
        return "the rewards lie far outside value_range; widen it"

    def policy(self, setup: Setup, params: Vector, state: Arrays) -> Policy:
        labels = _labels(setup)
        return LabelledPolicy(setup.for_user(params), labels.states, labels.actions)

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        labels, privacy = _labels(setup), self.privacy(setup)
        low, high = self.value_range
        floor = float(np.float32(low)) if self.pessimism and low < high else None
        counts, converged = np.array(state["counts"]), bool(state["converged"])
        coverage = Coverage(labels.states, labels.actions, counts, converged, floor, privacy is not None)
        vectors = self._vectors(setup) * rounds if privacy else 2 * rounds + 1
        asked = 32 * setup.links.asked / setup.agents
        baseline = BaselineBits(
            asked * setup.size * vectors, asked * len(setup.feasible) * rounds, "with dense sums"
        )
        return Findings((coverage, Guarantee(privacy)) if privacy else (coverage,), baseline=baseline)


def _labels(setup: Setup) -> Agreement:
    return setup.spec.labels or Agreement.by_number(*setup.spec.shape)


def _recounts(setup: Setup) -> bool:
    """Return whether sites may be absent. Counts must cover the same sites as sums, and are then resent."""
    return setup.links.lossy or setup.links.participation < 1


def _logs(worlds: Worlds) -> dict[int, Log]:
    return {agent: world for agent, world in worlds.items() if isinstance(world, Log)}


def _complete_plain(setup: Setup, values: dict[str, Any]) -> None:
    if values["delta"] is not None:
        raise ValueError("delta gives no privacy without epsilon")
    if values["value_range"] is None:
        if setup.spec.labels is None or setup.spec.labels.value_range is None:
            raise ValueError(
                "value_range must be given, as (low, high), unless env is a log for each site; "
                "cfrl.read_log reads one, and cfrl.collect makes one"
            )
        values["value_range"] = Offline.settings()["value_range"].check(
            "the logs' range of values", setup.spec.labels.value_range
        )
    share = setup.links.presence
    usual = min(math.ceil(HORIZONS / (1 - setup.gamma) / share**2) + 100, MOST_USUAL_ROUNDS)
    # Under masks an absent site's last sums cannot stand in, so the values never come to rest.
    values["rounds"] = values["rounds"] or (RESTLESS_ROUNDS if setup.links.secure and share < 1 else usual)


def _complete_private(setup: Setup, values: dict[str, Any]) -> None:
    if values["value_range"] is None or values["value_range"][0] == values["value_range"][1]:
        raise ValueError(
            "with epsilon, give value_range=(low, high), low < high: the logs' own would reveal a reward"
        )
    values["rounds"] = check_integer(
        "rounds", values["rounds"] or PRIVATE_ROUNDS, 2, MOST_PRIVATE_ROUNDS, note="with epsilon"
    )
    # A site refuses and rounds its own sums, which have only a share of the noise: neither may tell of them.
    if setup.links.secure_limit is not None:
        check_number("with epsilon, secure_limit", setup.links.secure_limit, *PRIVATE_LIMITS, "[]")
    values["delta"] = values["delta"] or DEFAULT_DELTA
