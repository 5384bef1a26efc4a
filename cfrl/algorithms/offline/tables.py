"""Logs whose states are labels: learning a table and judging it, or judging a policy that is given."""

from functools import cached_property
from typing import Any

import numpy as np

from cfrl.algorithms.offline.approach import Logs
from cfrl.algorithms.offline.coverage import Coverage
from cfrl.algorithms.offline.cross_fitting import learn_halves
from cfrl.algorithms.offline.evidence import UNFINISHED, Evidence
from cfrl.algorithms.offline.improvement import as_table, learn
from cfrl.algorithms.offline.inquiring import LEARNT, Inquiring
from cfrl.algorithms.offline.personal import PooledMeans, personal_policy
from cfrl.arrays import Numbers
from cfrl.compressors.base import Vector
from cfrl.federation.findings import Section
from cfrl.federation.personal import PersonalPolicy, SharedRun
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Policy
from cfrl.problems.logs.candidate import Candidate
from cfrl.problems.logs.evaluation import unwrapped
from cfrl.problems.logs.gain import Assessment, Verdict, objection
from cfrl.problems.logs.inquiry import Inquiry, Notes, Question, outcome
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.policy import LabelledPolicy
from cfrl.problems.logs.tabular import levels, pooled, values
from cfrl.problems.logs.tabular.assessment import (
    AskKnown,
    as_actions,
    as_chances,
    assess_candidate,
    assess_halves,
)
from cfrl.problems.logs.tabular.influence import AskInfluence
from cfrl.problems.logs.tabular.site import ALL_EPISODES, SiteLog
from cfrl.problems.logs.tabular.survey import AskSurvey, take_survey

_QUESTIONS = (
    AskSurvey,
    pooled.AskCounts,
    pooled.AskNext,
    pooled.AskNextSquares,
    levels.AskDisagreement,
    levels.AskResiduals,
    levels.AskProduct,
    levels.AskTwoResiduals,
    levels.AskFourProducts,
    levels.AskLinks,
    values.AskChains,
    values.AskRandomChains,
    AskInfluence,
    AskKnown,
)


class _Tables(Inquiring[Assessment | Verdict]):
    """What both have in common. They find an assessment, or else the verdict that none is possible."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.setup.feasible.shape

    @property
    def questions(self) -> tuple[type[Question], ...]:
        has_moves = self.setup.size * self.shape[0] <= pooled.MOST_MOVES
        return (*_QUESTIONS, pooled.AskMoves) if has_moves else _QUESTIONS

    def site(self, log: Log) -> SiteLog:
        return SiteLog(log, self.setup.gamma)

    def sections(
        self, notes: Notes, found: Assessment | Verdict | None, learning_rounds: int
    ) -> tuple[Section, ...]:
        if isinstance(found, Assessment):
            evidence = Evidence(found.verdict, learning_rounds, found.value, found.interval)
        else:
            evidence = Evidence(found or UNFINISHED, learning_rounds)
        labels, survey = self.labels, outcome(take_survey(notes))
        converged, dropped = bool(notes.read(LEARNT)), survey.dropped if survey else 0
        coverage = Coverage(labels.states, labels.actions, self._counts(notes), converged, dropped=dropped)
        return evidence, coverage

    def _counts(self, notes: Notes) -> Numbers:
        whole = outcome(pooled.pool(notes, ALL_EPISODES, self.setup.gamma, 1.0, self.sites))
        return whole.counts if whole else np.zeros(self.shape)


class TableLearning(_Tables):
    """The default: `improvement.py` learns from all rows, and the halves then judge each other."""

    def __init__(self, setup: Setup, pessimism: float) -> None:
        super().__init__(setup)
        self._pessimism = pessimism

    def inquiry(self, notes: Notes, sites: int) -> Inquiry[Assessment | Verdict]:
        gamma = self.setup.gamma
        survey = yield from take_survey(notes)
        whole = yield from pooled.pool(notes, ALL_EPISODES, gamma, survey.unit, sites)

        def show(learnt: Arrays) -> None:
            notes.write("table", {"q": as_table(learnt, whole, self.setup.feasible)})

        if not notes.read("table"):
            practice = {"actions": whole.counts.argmax(axis=1), "q": np.zeros(self.shape)}
            show(practice | {"point": np.zeros(self.shape[0])})
        learnt = yield from learn(whole, self._pessimism, show)
        if not notes.read(LEARNT):
            show(learnt)
            means = {"values": survey.unit * learnt["point"], "means": survey.unit * learnt["mean"]}
            notes.write(LEARNT, {"marks": survey.marks} | means)

        if reason := objection(survey.totals, gamma, cross_fitted=True):
            return Verdict(reason=reason)
        halves = yield from learn_halves(notes, survey, gamma, sites, self._pessimism)
        notes.write("halves", {"actions": halves})
        width = self.shape[1] + 1
        chances = as_chances(np.where(whole.logged, learnt["actions"], -1), width)
        return (yield from assess_halves(notes, survey, gamma, sites, as_chances(halves, width), chances))

    def sections(
        self, notes: Notes, found: Assessment | Verdict | None, learning_rounds: int
    ) -> tuple[Section, ...]:
        sections, learnt = super().sections(notes, found, learning_rounds), notes.read(LEARNT)
        if not (self.setup.personal and learnt):
            return sections
        return (*sections, PooledMeans(learnt["values"], self._counts(notes), learnt["means"]))

    def personalise(self, logs: Logs, shared: SharedRun) -> list[PersonalPolicy]:
        policy, gamma = shared.policy, self.setup.gamma
        means = next((section for section in shared.sections if isinstance(section, PooledMeans)), None)
        if means is None or not isinstance(policy, LabelledPolicy):  # the run ended before it had learnt
            return [PersonalPolicy(site, policy, None, None, gamma) for site in logs]
        return [
            personal_policy(site, log, gamma, self._pessimism, policy, means) for site, log in logs.items()
        ]

    def params(self, notes: Notes) -> Vector:
        nothing = np.zeros(self.setup.size, np.float32)
        return saved_array(table, "q", nothing) if (table := notes.read("table")) else nothing

    def policy_so_far(self, params: Vector, notes: Notes) -> Policy:
        labels, counts = self.labels, self._counts(notes)
        return LabelledPolicy(
            self.setup.for_user(params),
            labels.states,
            labels.actions,
            counts,
            acted=counts.sum(axis=1) > 0,
            halves=notes.read("halves").get("actions"),
            marks=notes.read(LEARNT).get("marks"),
        )


class TableJudging(_Tables):
    """A run that learns nothing. Its table holds the probabilities of the policy that it judges."""

    def __init__(self, setup: Setup, policy: Any) -> None:
        super().__init__(setup)
        self._policy = policy

    @cached_property
    def _candidate(self) -> Candidate:
        return Candidate.of(unwrapped(self._policy)[0], self.labels.states, self.labels.actions)

    def inquiry(self, notes: Notes, sites: int) -> Inquiry[Assessment | Verdict]:
        notes.write(LEARNT, {"given": True})
        return assess_candidate(notes, self.setup.gamma, sites, self._candidate)

    def params(self, notes: Notes) -> Vector:
        return self._candidate.chances[:, :-1].astype(np.float32).ravel()

    def policy_so_far(self, params: Vector, notes: Notes) -> Policy:
        labels, halves = self.labels, self._candidate.halves
        return LabelledPolicy(
            self.setup.for_user(params),
            labels.states,
            labels.actions,
            self._counts(notes),
            acted=params.reshape(self.shape).sum(axis=1) > 0,
            halves=None if halves is None else as_actions(halves[:, :, :-1]),
            marks=self._candidate.marks,
            holds_chances=True,
        )
