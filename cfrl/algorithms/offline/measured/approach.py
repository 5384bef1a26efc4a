"""Logs with measurements: learning a function and judging it, or judging a policy that is given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cfrl.algorithms.offline.evidence import UNFINISHED, Evidence
from cfrl.algorithms.offline.inquiring import LEARNT, Inquiring
from cfrl.algorithms.offline.measured.departures import AskDepartures, Departures
from cfrl.algorithms.offline.measured.iteration import AskSweep, iterate
from cfrl.arrays import Floats, Numbers
from cfrl.compressors.base import Vector
from cfrl.federation.findings import Section
from cfrl.federation.setup import Setup
from cfrl.policies.base import Policy
from cfrl.problems.logs.evaluation import unwrapped
from cfrl.problems.logs.gain import UNDECIDED, Assessment, Verdict, objection
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question, side_by_side
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.measured import groundwork, weighing
from cfrl.problems.logs.measured.assessment import AskFunctionGain, AskLabelsGain, Judged
from cfrl.problems.logs.measured.chances import AskMixture, find_mixtures
from cfrl.problems.logs.measured.conclusion import find_weighing
from cfrl.problems.logs.measured.function import Function
from cfrl.problems.logs.measured.policy import MeasuredPolicy
from cfrl.problems.logs.measured.site import WHOLE, MeasuredSite, shape_of, value_fields
from cfrl.problems.logs.measured.support import NEVER
from cfrl.problems.logs.tabular.assessment import AskKnown

USUAL_PESSIMISM = 0.25  # at which the penalties have the factor 1


@dataclass(frozen=True, eq=False)
class AskSweepAndMixture(AskSweep, AskMixture):
    """Both in one round, since neither needs the other."""

    name = "sweep and mixture"

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return AskSweep.arguments(*shape) + AskMixture.arguments(*shape)

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return AskSweep.statistics(*shape) + AskMixture.statistics(*shape)

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        return {**AskSweep.answer(self, site), **AskMixture.answer(self, site)}


@dataclass(frozen=True, eq=False)
class AskHalvesGain(weighing.AskWeighing):
    """The sums, with each half judging the policy that the other has just given."""

    name = "gain of the halves"
    weights: Floats
    penalties: Floats

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*super().arguments(*shape), *value_fields(shape[2])]

    def chances(self, site: MeasuredSite, number: int) -> Numbers:
        actions = site.decisions(number, 1 - number, self.weights, self.penalties)
        return weighing.as_chances(actions, site.log.actions)


_QUESTIONS = (
    *groundwork.QUESTIONS,
    AskSweep,
    AskMixture,
    AskSweepAndMixture,
    AskHalvesGain,
    AskDepartures,
    AskKnown,
    AskFunctionGain,
    AskLabelsGain,
)


class _Measurements(Inquiring[Assessment]):
    """What both have in common."""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.labels.states, self.labels.actions)

    @property
    def questions(self) -> tuple[type[Question], ...]:
        return _QUESTIONS

    def site(self, log: Log) -> MeasuredSite:
        return MeasuredSite(log, self.setup.gamma)

    def function(self, notes: Notes) -> Function | None:
        """Return the policy's function, once there is one."""
        raise NotImplementedError

    def params(self, notes: Notes) -> Vector:
        function = self.function(notes)
        return function.weights[WHOLE].flatten() if function else np.zeros(self.setup.size, np.float32)

    def policy_so_far(self, params: Vector, notes: Notes) -> Policy:
        function = self.function(notes) or Function.undecided(*self.shape[:3])
        return MeasuredPolicy(
            function, self.labels.states, self.labels.actions, notes.read(LEARNT).get("marks")
        )

    def sections(self, notes: Notes, found: Assessment | None, learning_rounds: int) -> tuple[Section, ...]:
        if found is None:
            return (Evidence(UNFINISHED, learning_rounds),)
        estimate = (found.value, found.interval) if found.verdict.gain else ()
        evidence = Evidence(found.verdict, learning_rounds, *estimate)
        if not (counts := notes.read("departures")):
            return (evidence,)
        dropped = round(float(notes.read("survey")["dropped"]))
        return evidence, Departures(**{name: own.round() for name, own in counts.items()}, dropped=dropped)


class FunctionLearning(_Measurements):
    """`iteration.py` learns from all episodes and from each half at once. The halves judge each other.

    A function that they find to be worse than practice makes no decision.
    """

    def __init__(self, setup: Setup, pessimism: float) -> None:
        super().__init__(setup)
        self._caution = math.sqrt(pessimism / USUAL_PESSIMISM)

    def inquiry(self, notes: Notes, sites: int) -> Inquiry[Assessment]:
        gamma = self.setup.gamma
        ground = yield from groundwork.lay_groundwork(notes, gamma, self.setup.seed)
        sweeps = partial(iterate, notes, ground, self._caution)
        yield from side_by_side(sweeps(), find_mixtures(notes, ground), AskSweepAndMixture)
        values = yield from sweeps()
        weights, penalties = values["weights"], values["penalties"]
        question = partial(AskHalvesGain, weights=weights, penalties=penalties)
        weighed = yield from find_weighing(notes, ground, question, cross_fitted=True)
        found = weighed.assessment(objection(ground.survey.totals, gamma, cross_fitted=True))
        loses = found.verdict.gain is not None and weighed.loses
        decides = weighed.explores and not loses
        notes.write(LEARNT, {"marks": ground.survey.marks, "decides": decides})
        yield from notes.ask("departures", AskDepartures(weights, penalties, decides))
        if loses:
            return replace(found, verdict=Verdict(reason=_why_withheld(found.verdict)))
        if found.verdict.reason == UNDECIDED:
            reason = f"{UNDECIDED}, since practice hardly explores, or the logs are too short"
            return replace(found, verdict=Verdict(reason=reason))
        return found

    def function(self, notes: Notes) -> Function | None:
        if not (values := notes.read("values")):
            return None
        function = Function.from_arrays(notes.read("features") | notes.read("practice") | values)
        # Until it is known that practice varies within the sites, the values may be only the sites' levels.
        decides = notes.read(LEARNT).get("decides", False)
        return function if decides else replace(function, floors=np.full_like(function.floors, NEVER))


class FunctionJudging(_Measurements):
    """A run that learns nothing. Its policy is the one that it judges, if that is a learnt function."""

    def __init__(self, setup: Setup, policy: Any) -> None:
        super().__init__(setup)
        self._policy = policy

    @cached_property
    def _judged(self) -> Judged:
        policy = unwrapped(self._policy)[0]
        if callable(policy):
            raise TypeError("a function cannot be sent to the sites; give a saved result, a table or a dict")
        return Judged(policy, self.labels.states, self.labels.actions)

    def inquiry(self, notes: Notes, sites: int) -> Inquiry[Assessment]:
        notes.write(LEARNT, {"given": True})
        return self._judged.assess(notes, self.setup.gamma, self.setup.seed)

    def function(self, notes: Notes) -> Function | None:
        return self._judged.function


def _why_withheld(verdict: Verdict) -> str:
    reason = f"{UNDECIDED}, since what was learnt may do harm"
    if verdict.seems_worse:
        return f"{reason}: it has a gain of {verdict.gain}"
    return (
        f"{reason}. Practice keeps to a rule that a smooth function cannot follow; add a column that says "
        "what the rule advises, or record practice's chances in a column 'propensity'"
    )
