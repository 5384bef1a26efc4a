"""The facts of a finished run, from which its text, its file and its picture are made."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.offline.coverage import Coverage, Guarantee
from cfrl.algorithms.offline.evidence import Evidence
from cfrl.algorithms.returns import Returns, Score, TableScore
from cfrl.arrays import Floats, Numbers
from cfrl.errors import Notice
from cfrl.federation.contributors import Contributors, Site
from cfrl.federation.findings import BaselineBits, Section
from cfrl.federation.links import asked_agents
from cfrl.federation.personal import Personal, PersonalPolicy
from cfrl.federation.robust.suspects import Suspects
from cfrl.federation.series import PLAY_SERIES
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.policies.learner_policy import LearnerPolicy
from cfrl.policies.table import TablePolicy
from cfrl.privacy.accounting import Privacy
from cfrl.problems.logs.gain import Gain, Verdict
from cfrl.results.config import Config
from cfrl.results.policy_value import PolicyValue, Valuation

SomeSection = TypeVar("SomeSection", bound=Section)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record:
    """The data of a `Result`, which describes each field: a policy, series, and the method's sections."""

    _policy: Policy
    q_star: NDArray[np.float64] | None
    config: Config
    rmse: Numbers | None
    max_error: Numbers | None
    update_size: Numbers
    uplink_bits: Numbers
    downlink_bits: Numbers
    samples: Numbers
    name: str
    layout: tuple[str, ...] | None
    engine: str
    warnings: tuple[Notice, ...] = ()
    _sections: tuple[Section, ...] = ()
    _valuation: Valuation | None = None  # if there is a model
    _baseline: BaselineBits | None = None  # if not a whole table each way, for each participant in each round
    _round_name: str = "round"
    _own_settings: tuple[str, ...] = ()  # the fields of a user's algorithm, among `config`

    def _section(self, kind: type[SomeSection]) -> SomeSection | None:
        """Return the section of this class, if the run has one."""
        return next((section for section in self._sections if isinstance(section, kind)), None)

    @property
    def _policy_value(self) -> PolicyValue | None:
        return self._valuation.policy_value if self._valuation else None

    @property
    def q(self) -> Floats:
        """The last table; or, where there is none, the flat vector of the weights that did best."""
        return self._policy.params

    @property
    def weights(self) -> Arrays | None:
        """A copy of the weights of a user's own learner, by their names."""
        policy = self._policy
        return policy.weights.with_vector(policy.params).arrays if isinstance(policy, LearnerPolicy) else None

    @property
    def policy(self) -> NDArray[np.intp]:
        """The greedy action in each state; of equal ones, the lowest."""
        if not isinstance(self._policy, TablePolicy):
            raise AttributeError(
                "policy lists an action for each state of a table, and this result has no table; "
                "use result.act(observation)"
            )
        return self._policy.actions

    @property
    def value(self) -> float | None:
        """The greedy policy's exact value from the start, as a mean over the agents; None without a model."""
        return self._policy_value.value if self._policy_value else None

    @property
    def optimal_value(self) -> float | None:
        """The mean of the agents' best values in their own worlds; None without a model."""
        return self._policy_value.optimal_value if self._policy_value else None

    @property
    def by_agent(self) -> NDArray[np.float64] | None:
        """The policy's value in each world of a list, or one entry without a list; None without a model."""
        found = self._policy_value
        return np.array(found.by_agent) if found and found.by_agent else None

    @property
    def rounds(self) -> int:
        """The number of rounds that were run."""
        return len(self.uplink_bits) - 1

    @property
    def total_bits(self) -> Numbers:
        """The bits up plus down so far, after each round, as a mean over the agents."""
        return self.uplink_bits + self.downlink_bits

    @property
    def total_saving(self) -> float | None:
        """The same run's bits up plus down with no compression, over this one's; None if it sent none."""
        plain, bits = baseline_of(self), float(self.total_bits[-1])
        return (plain.uplink_bits + plain.downlink_bits) / bits if bits else None

    @property
    def returns(self) -> Numbers | None:
        """The mean return of the episodes that ended in each round; None for a table."""
        section = self._section(Returns)
        return section.returns if section else None

    @property
    def evaluations(self) -> Numbers | None:
        """The greedy policy's mean return after each round in which it was evaluated; None for a table."""
        section = self._section(Returns)
        return section.evaluations if section else None

    @property
    def metrics(self) -> dict[str, Numbers]:
        """The user's own series by name: those of `metrics=`, and what a `Learner` returned."""
        every = {name: series for section in self._sections for name, series in section.series().items()}
        return {name: series for name, series in every.items() if name not in PLAY_SERIES}

    @property
    def personal(self) -> tuple[PersonalPolicy, ...] | None:
        """With `personal=True`, each agent's own policy; at a hub's site, that site's alone."""
        section = self._section(Personal)
        return section.policies if section else None

    @property
    def score(self) -> Score | None:
        """What the policy earned in fresh episodes at the end of the run; None if it played none."""
        section = self._section(Returns) or self._section(TableScore)
        return section.score if section else None

    @property
    def coverage(self) -> Coverage | None:
        """From logs: the labels of the states and actions, and each pair's count."""
        return self._section(Coverage)

    @property
    def verdict(self) -> Verdict | None:
        """From logs: whether the policy is better than practice, or why that cannot be judged."""
        section = self._section(Evidence)
        return section.verdict if section else None

    @property
    def gain(self) -> Gain | None:
        """From logs: the policy's gain over practice; None where they cannot support one."""
        return self.verdict.gain if self.verdict else None

    @property
    def own_gain(self) -> Gain | None:
        """At a site: the gain on that site's rows alone."""
        section = self._section(Evidence)
        return section.own.gain if section and section.own else None

    @property
    def privacy(self) -> Privacy | None:
        """The guarantee of a run with `epsilon`."""
        section = self._section(Guarantee)
        return section.privacy if section else None

    @property
    def contributors(self) -> list[Site]:
        """The sites whose data are in the result: their names on a hub, and else the agents' numbers."""
        section = self._section(Contributors)
        return list(section.present if section else range(self.config.agents))

    @property
    def suspects(self) -> dict[int, float]:
        """The agents that a robust aggregator cut far more often than chance, each with the share cut."""
        section = self._section(Suspects)
        return section.shares if section else {}


def library_settings(result: Record) -> Config:
    """Return the settings whose meaning is known. A user's `samples` or `learning_rate` may be anything."""
    return Config({name: value for name, value in result.config.items() if name not in result._own_settings})


def baseline_of(result: Record) -> BaselineBits:
    """Return what the run's savings are measured against."""
    agents = result.config.agents
    share = asked_agents(result.config.get("participation", 1.0), agents) / agents
    tables = 32 * result.q.size * result.rounds * share
    return result._baseline or BaselineBits(tables, tables)
