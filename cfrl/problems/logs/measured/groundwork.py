"""What both learning and judging a policy begin with: a unit for values, the features, and practice."""

from dataclasses import dataclass

from cfrl.problems.logs.inquiry import Inquiry, Notes
from cfrl.problems.logs.measured.features import Features
from cfrl.problems.logs.measured.habits import AskChoices
from cfrl.problems.logs.measured.histograms import AskCounts, AskMagnitudes
from cfrl.problems.logs.measured.moments import AskMoments, Moments, find_features, find_moments
from cfrl.problems.logs.measured.practice import AskPractice, AskUnusual, Practice, find_practice
from cfrl.problems.logs.measured.relevance import AskRelevance
from cfrl.problems.logs.tabular.judging import HIGHEST_DISCOUNT
from cfrl.problems.logs.tabular.survey import AskSurvey, Survey, take_survey

QUESTIONS = (
    AskSurvey,
    AskMagnitudes,
    AskCounts,
    AskRelevance,
    AskMoments,
    AskChoices,
    AskUnusual,
    AskPractice,
)


@dataclass(frozen=True, eq=False)
class Groundwork:
    """No return can lie outside `value_range`. The moments and the values of practice are in `unit`."""

    survey: Survey
    value_range: tuple[float, float]
    features: Features
    moments: list[Moments]
    practice: Practice

    @property
    def unit(self) -> float:
        """That of the survey, which no reward exceeds."""
        return self.survey.unit

    @property
    def episodes(self) -> float:
        """How many the logs have."""
        return float(self.survey.totals["episodes"])


def lay_groundwork(notes: Notes, gamma: float, seed: int) -> Inquiry[Groundwork]:
    """Return the groundwork for all the sites' logs. The seed draws the features."""
    survey = yield from take_survey(notes)
    features = yield from find_features(notes, survey.unit, seed)
    moments = yield from find_moments(notes, features, survey.unit)
    practice = yield from find_practice(notes, moments, features.linear, survey.unit)
    return Groundwork(survey, survey.value_range(min(gamma, HIGHEST_DISCOUNT)), features, moments, practice)
