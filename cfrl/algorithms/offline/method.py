"""Learning from the sites' logs, by pessimistic value iteration.

The server sends the state values V. Each site answers with sums, for each pair, of r + γV(s') over its rows.
Sums add up, so the federation learns what the pooled logs would teach, and no row leaves its site.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cfrl.algorithms.offline.learners import LogSums, PrivateSums
from cfrl.algorithms.offline.messages import Seen, SumsSender
from cfrl.algorithms.offline.pessimism import Pessimism, SparsePessimism
from cfrl.algorithms.offline.private_pessimism import PrivatePessimism
from cfrl.arguments import check_integer, check_number
from cfrl.compressors.base import Vector
from cfrl.compressors.link import Link
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.baseline import BaselineBits
from cfrl.federation.downlink import Downlink, ValuesDownlink
from cfrl.federation.learner import Learner, Worlds
from cfrl.federation.links import Links, presence_of
from cfrl.federation.round import RoundAlgorithm
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Sender
from cfrl.privacy.accounting import DEFAULT_DELTA, MAX_EPSILON, MIN_DELTA, MIN_EPSILON, Privacy
from cfrl.privacy.noise import Noise
from cfrl.problems import Log, World
from cfrl.problems.logs.agreement import Agreement, Coverage, Range, check_private
from cfrl.problems.mdp.outcomes import MAX_REWARD
from cfrl.settings import Declaration, Interval, Number, check_settings, declared, setting, with_default

PRIVATE_ROUNDS = 12
MOST_PRIVATE_ROUNDS = 10_000
PRIVATE_LIMITS = 1e6, 1e12
MOST_USUAL_ROUNDS = 10**6
RESTLESS_ROUNDS = 200
HORIZONS = 40  # of 1 / (1 − γ) rounds each, after which less than 1e-17 of any error is left

# Sums must arrive whole: the table is a ratio of them, and a lossy code would void the noise's calibration.
_NO_CHOICE = ("compressor", "downlink", "error_feedback")


@dataclass(frozen=True, eq=False, kw_only=True)
class Offline(RoundAlgorithm):
    """The settings of `algorithm="offline"`. docs/logs.md describes them."""

    name = "offline"
    mean_only = "its sites send sums over the pairs that each has seen, which add up but cannot be compared"

    rounds: int = with_default(
        Links, "rounds", None, usual=f"until it converges, or {PRIVATE_ROUNDS} with epsilon"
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
        optional=True,
    )
    delta: float | None = setting(
        Number(MIN_DELTA, 1, "[)"),
        None,
        "DELTA",
        "the chance that goes with epsilon",
        usual=str(DEFAULT_DELTA),
        optional=True,
    )

    @classmethod
    def settings(cls) -> dict[str, Declaration]:
        return {name: one for name, one in declared(cls).items() if name not in _NO_CHOICE}

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        values = super().complete(setup, check_settings(Links.settings(), {}) | values)
        (_complete_plain if values["epsilon"] is None else _complete_private)(setup, values)
        return values

    def config(self) -> dict[str, Any]:
        config = {name: value for name, value in super().config().items() if name not in _NO_CHOICE}
        return config | {"value_range": list(self.value_range)}

    def check_world(self, world: World) -> None:
        if not isinstance(world, Log):
            raise ValueError(
                f"algorithm 'offline' learns from logs, and {world.name} is none; cfrl.collect makes one"
            )
        if self.epsilon is not None:
            check_private(world)

    @cached_property
    def privacy(self) -> Privacy | None:
        """The guarantee of the whole run."""
        if self.epsilon is None or self.delta is None:
            return None
        return Privacy.calibrated(self.epsilon, self.delta, self.rounds * (1 + self._recount))

    @property
    def _recount(self) -> bool:
        """Whether sites may be absent. Counts must cover the same sites as sums, so they are sent afresh."""
        return self.lossy or self.participation < 1

    @property
    def _vectors(self) -> int:
        return 3 if self.privacy is None else 1 + self._recount

    def _deviation(self, setup: Setup) -> float:
        """Alone, a site adds all the noise. Under masks the fewest sites in a sum add it between them."""
        assert self.privacy
        return self.privacy.noise_multiplier / math.sqrt(
            (self.quorum or self.active(setup)) if self.secure else 1
        )

    def start(self, setup: Setup) -> Vector:
        low, high = self.value_range
        return np.where(setup.feasible.ravel(), (low + high) / 2 if self.privacy else low, 0).astype(
            np.float32
        )

    def make_downlink(self, setup: Setup) -> Downlink:
        return ValuesDownlink(self.link_down(setup), self.start(setup), setup.feasible)

    def link_up(self, setup: Setup) -> Link:
        return dataclasses.replace(super().link_up(setup), size=self.summand_size(setup, 0))

    def summand_size(self, setup: Setup, round: int) -> int:
        return self._vectors * setup.size

    def make_learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> Learner:
        if self.privacy is None:
            return LogSums(_logs(worlds), setup.gamma, self.value_range, self.secure, threads)
        noises = {agent: Noise(self._deviation(setup), self.privacy.releases) for agent in worlds}
        return PrivateSums(_logs(worlds), setup.gamma, self.value_range, noises, self._recount)

    def make_sender(self, setup: Setup, worlds: Worlds) -> Sender:
        if self.privacy or self.secure:
            return super().make_sender(setup, worlds)
        seen = {site: Seen(log._tally.pairs, log._tally.counts) for site, log in _logs(worlds).items()}
        return SumsSender(self.link_up(setup), setup.size, seen)

    def make_aggregator(self, setup: Setup) -> Aggregator:
        if self.privacy:
            return PrivatePessimism(
                setup, self.pessimism, self.value_range, self.rounds, self._deviation(setup), self._recount
            )
        return (Pessimism if self.secure else SparsePessimism)(setup, self.pessimism, self.value_range)

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return 0

    def memory_needs(self, setup: Setup) -> dict[str, int]:
        states, actions = setup.feasible.shape
        sites = 16 * self._vectors * setup.agents if self.privacy or self.secure else 0
        what = f"the sums of {states:,} states and {actions:,} actions"
        return {
            f"{what}; if the logs' numbers are codes, list them in states= and actions=": (160 + sites)
            * setup.size
        }

    def remedy(self) -> str:
        return "the rewards lie far outside value_range; widen it"

    def facts(self, setup: Setup, rounds: int, server: Mapping[str, Any]) -> dict[str, Any]:
        labels = setup.agreement or Agreement.by_number(*setup.feasible.shape)
        low, high = self.value_range
        floor = float(np.float32(low)) if self.pessimism and low < high else None
        coverage = Coverage(
            labels.states, labels.actions, np.array(server["counts"]), bool(server["converged"]), floor
        )
        vectors = self._vectors * rounds if self.privacy else 2 * rounds + 1
        asked = 32 * self.active(setup) / setup.agents
        baseline = BaselineBits(
            asked * setup.size * vectors, asked * len(setup.feasible) * rounds, "with dense sums"
        )
        return {"coverage": coverage, "privacy": self.privacy, "_baseline": baseline}


def _logs(worlds: Worlds) -> dict[int, Log]:
    return {agent: world for agent, world in worlds.items() if isinstance(world, Log)}


def _complete_plain(setup: Setup, values: dict[str, Any]) -> None:
    if values["delta"] is not None:
        raise ValueError("delta gives no privacy without epsilon")
    if values["value_range"] is None:
        if setup.agreement is None or setup.agreement.value_range is None:
            raise ValueError(
                "value_range must be given, as (low, high), unless env is a log for each site; "
                "cfrl.read_log reads one, and cfrl.collect makes one"
            )
        values["value_range"] = Offline.settings()["value_range"].check(
            "the logs' range of values", setup.agreement.value_range
        )
    share = presence_of(values, setup.agents)
    usual = min(math.ceil(HORIZONS / (1 - setup.gamma) / share**2) + 100, MOST_USUAL_ROUNDS)
    # Under masks an absent site's last sums cannot stand in, so the values never come to rest.
    values["rounds"] = values["rounds"] or (RESTLESS_ROUNDS if values["secure"] and share < 1 else usual)


def _complete_private(setup: Setup, values: dict[str, Any]) -> None:
    if values["value_range"] is None or values["value_range"][0] == values["value_range"][1]:
        raise ValueError(
            "with epsilon, give value_range=(low, high), low < high: the logs' own would reveal a reward"
        )
    values["rounds"] = check_integer(
        "rounds", values["rounds"] or PRIVATE_ROUNDS, 2, MOST_PRIVATE_ROUNDS, note="with epsilon"
    )
    # A site refuses and rounds its own sums, which have only a share of the noise: neither may tell of them.
    check_number("with epsilon, secure_limit", values["secure_limit"], *PRIVATE_LIMITS, "[]")
    values["delta"] = values["delta"] or DEFAULT_DELTA
