"""Learning from the sites' logs, which stay where they are: the settings, and the choice of an approach."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from cfrl.algorithms.offline.approach import Approach, Logs
from cfrl.algorithms.offline.bernstein.approach import Bernstein, PrivateBernstein, sites_may_miss
from cfrl.algorithms.offline.measured.approach import FunctionJudging, FunctionLearning
from cfrl.algorithms.offline.tables import TableJudging, TableLearning
from cfrl.arguments import check_integer
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import Downlink
from cfrl.federation.findings import Findings
from cfrl.federation.learner import BatchLearner, Worlds
from cfrl.federation.method import Needs
from cfrl.federation.personal import PersonalPolicy, SharedRun
from cfrl.federation.query import Query
from cfrl.federation.round_method import ROUNDS, RoundMethod
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Sender
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.privacy.accounting import DEFAULT_DELTA, MAX_EPSILON, MIN_DELTA, MIN_EPSILON, Privacy
from cfrl.problems import Log, Problem, World
from cfrl.problems.logs.agreement import NO_PRIVATE_MEASUREMENTS, Agreement, Range, check_private
from cfrl.problems.logs.measured.features import FEATURES
from cfrl.problems.logs.measured.site import BYTES_A_ROW, shape_of
from cfrl.problems.mdp.outcomes import MAX_REWARD
from cfrl.problems.spec import Access
from cfrl.settings import Choice, Interval, Number, setting, shared_setting, values_of

RELATIVE, BERNSTEIN = "relative", "bernstein"
MOST_QUESTIONS = 100_000
PRIVATE_ROUNDS = 12
MOST_PRIVATE_ROUNDS = 10_000
MOST_BERNSTEIN_ROUNDS = 10**6
RESTLESS_ROUNDS = 200
HORIZONS = 40  # of 1 / (1 − γ) rounds each, after which less than 1e-17 of any error is left


@dataclass(frozen=True, eq=False, kw_only=True)
class Offline(RoundMethod):
    """The settings of `algorithm="offline"`. docs/logs-reference.md describes them.

    `judged` is no setting, and only the server has it: a policy to judge, in place of learning one.
    """

    name = "offline"
    needs = Needs(
        (Access.LOG,),
        # The table is a ratio of sums, and a lossy code would void the noise's calibration.
        exact_updates=True,
        undiscounted=True,
        mean_only="its sites send sums over the pairs that each has seen, which cannot be compared",
    )

    rounds: int = shared_setting(
        ROUNDS, default=None, usual=f"until it has its answer, or {PRIVATE_ROUNDS} with epsilon"
    )
    pessimism: float = setting(Number(0, 1e6, "[]"), 0.25, "C", "how far to distrust what was seldom seen")
    penalty: str = setting(
        Choice((RELATIVE, BERNSTEIN)),
        None,
        "NAME",
        "for departing from practice, or for every step",
        usual=f"{RELATIVE}, or {BERNSTEIN} with epsilon",
    )
    value_range: Range | None = setting(
        Interval(MAX_REWARD / 2),
        None,
        "LOW,HIGH",
        "the least and the most that an episode can return, for epsilon and the penalty bernstein",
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
    judged: Any = None

    @classmethod
    def needs_everybody(cls, given: Mapping[str, Any]) -> bool:
        """Only a run that names the penalty "bernstein" lets sites miss rounds."""
        return given.get("penalty") != BERNSTEIN

    @classmethod
    def parameters(cls, problem: Problem, seed: int, given: Mapping[str, Any]) -> int | None:
        labels = Agreement.of(problem.logs[0], None) if problem.logs else problem.spec.labels
        if labels is None or not labels.states.measurements:
            return None
        _check_for_measurements(given)
        _, _, actions, _ = shape_of(labels.states, labels.actions)
        return actions * FEATURES

    def checked(self, setup: Setup) -> Self:
        if setup.personal and setup.parameters:
            raise ValueError(
                "personal=True is for logs whose states are labels; with measurements, add a column that "
                "names the site to the state"
            )
        values = values_of(self)
        values["penalty"] = _penalty(values)
        if self.epsilon is None and self.delta is not None:
            raise ValueError("delta gives no privacy without epsilon")
        if values["penalty"] == BERNSTEIN and setup.gamma == 1:
            raise ValueError(f"gamma must be below 1 with epsilon, and with penalty={BERNSTEIN!r}")
        if self.epsilon is not None:
            _complete_private(values)
        elif values["penalty"] == BERNSTEIN:
            _complete_bernstein(setup, values)
        else:
            _check_own_range(setup)
            values["rounds"] = self.rounds or _enough_questions(setup.gamma)
        return replace(self, **values)

    def config(self) -> dict[str, Any]:
        return super().config() | {"value_range": self.value_range and list(self.value_range)}

    def check_world(self, world: World) -> None:
        if self.epsilon is not None and isinstance(world, Log):
            check_private(world)

    def privacy(self, setup: Setup) -> Privacy | None:
        if self.epsilon is None or self.delta is None:
            return None
        return Privacy.calibrated(self.epsilon, self.delta, self.rounds * (2 if sites_may_miss(setup) else 1))

    def _approach(self, setup: Setup) -> Approach:
        if self.penalty == BERNSTEIN:
            if self.judged is not None:
                raise ValueError(
                    f"a run that judges a policy takes neither epsilon nor penalty={BERNSTEIN!r}"
                )
            assert self.value_range
            if privacy := self.privacy(setup):
                return PrivateBernstein(setup, self.pessimism, self.value_range, self.rounds, privacy)
            return Bernstein(setup, self.pessimism, self.value_range)
        if setup.parameters:  # the states have measurements
            if self.judged is not None:
                return FunctionJudging(setup, self.judged)
            return FunctionLearning(setup, self.pessimism)
        if self.judged is not None:
            return TableJudging(setup, self.judged)
        return TableLearning(setup, self.pessimism)

    def queries(self, setup: Setup) -> tuple[Query, ...]:
        return self._approach(setup).queries()

    def start(self, setup: Setup) -> Vector:
        return self._approach(setup).start()

    def downlink(self, setup: Setup) -> Downlink:
        return self._approach(setup).downlink()

    def update_size(self, setup: Setup) -> int:
        return self._approach(setup).update_size()

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> BatchLearner:
        return self._approach(setup).learner(_logs(worlds), threads)

    def sender(self, setup: Setup, worlds: Worlds) -> Sender:
        return self._approach(setup).sender(_logs(worlds)) or super().sender(setup, worlds)

    def aggregator(self, setup: Setup) -> Aggregator:
        return self._approach(setup).aggregator()

    def policy(self, setup: Setup, params: Vector, state: Arrays) -> Policy:
        return self._approach(setup).policy(params, state)

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        return self._approach(setup).findings(rounds, state)

    def personalise(
        self, setup: Setup, worlds: Worlds, threads: Threads, shared: SharedRun
    ) -> list[PersonalPolicy]:
        approach = self._approach(setup)
        assert isinstance(approach, TableLearning)
        return approach.personalise(_logs(worlds), shared)

    def why_no_personal_policies(self) -> str | None:
        return None if self.penalty == RELATIVE else f"it needs the penalty {RELATIVE!r}, and so no epsilon"

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return 0

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        if setup.parameters:
            rows = sum(len(world) for world in worlds if isinstance(world, Log))
            return {f"the features of {rows:,} rows": self._approach(setup).memory() + BYTES_A_ROW * rows}
        states, actions = setup.spec.shape
        what = f"the sums of {states:,} states and {actions:,} actions"
        advice = "if the logs' numbers are codes, list them in states= and actions="
        return {f"{what}; {advice}": self._approach(setup).memory()}

    def divergence_hint(self) -> str:
        return "the rewards lie far outside value_range; widen it"


def _penalty(given: Mapping[str, Any]) -> str:
    penalty: str = given.get("penalty") or (RELATIVE if given.get("epsilon") is None else BERNSTEIN)
    return penalty


def _enough_questions(gamma: float) -> int:
    """Return a limit that a run hardly ever reaches, though it iterates up to nine times."""
    horizon = 1 / (1 - gamma) if gamma < 1 else math.inf
    return round(min(1000 + 5 * HORIZONS * horizon, MOST_QUESTIONS))


def _check_for_measurements(given: Mapping[str, Any]) -> None:
    if given.get("epsilon") is not None:
        raise ValueError(NO_PRIVATE_MEASUREMENTS)
    if _penalty(given) == BERNSTEIN:
        raise ValueError(f"penalty={BERNSTEIN!r} is for tables, and these logs' states have measurements")


def _logs(worlds: Worlds) -> Logs:
    return {agent: world for agent, world in worlds.items() if isinstance(world, Log)}


def _check_own_range(setup: Setup) -> Range | None:
    """Return the range of values that the logs have told, if they have. It must fit a table of float32."""
    told = setup.spec.labels and setup.spec.labels.value_range
    checked: Range | None = Offline.settings()["value_range"].check("the logs' range of values", told)
    return checked


def _complete_bernstein(setup: Setup, values: dict[str, Any]) -> None:
    values["value_range"] = values["value_range"] or _check_own_range(setup)
    if values["value_range"] is None:
        raise ValueError(
            f"with penalty={BERNSTEIN!r}, value_range must be given, as (low, high), unless env is a log for "
            "each site"
        )
    share = setup.links.presence
    usual = min(math.ceil(HORIZONS / (1 - setup.gamma) / share**2) + 100, MOST_BERNSTEIN_ROUNDS)
    # Under masks an absent site's last sums cannot stand in, so the values never come to rest.
    values["rounds"] = values["rounds"] or (RESTLESS_ROUNDS if setup.links.secure and share < 1 else usual)


def _complete_private(values: dict[str, Any]) -> None:
    if values["penalty"] != BERNSTEIN:
        raise ValueError(f"with epsilon, penalty must be {BERNSTEIN!r} or left out: no other is private")
    if values["value_range"] is None or values["value_range"][0] == values["value_range"][1]:
        raise ValueError(
            "with epsilon, give value_range=(low, high), low < high: the logs' own would reveal a reward"
        )
    values["rounds"] = check_integer(
        "rounds", values["rounds"] or PRIVATE_ROUNDS, 2, MOST_PRIVATE_ROUNDS, note="with epsilon"
    )
    values["delta"] = values["delta"] or DEFAULT_DELTA
