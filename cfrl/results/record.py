"""The facts of a finished run, from which its text, its file and its picture are made."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cfrl.federation.baseline import BaselineBits
from cfrl.federation.links import active_agents
from cfrl.policies.approximation import Approximation
from cfrl.privacy.accounting import Privacy
from cfrl.problems.logs.agreement import Coverage
from cfrl.problems.tables import Table
from cfrl.results.config import Config
from cfrl.results.worth import Appraisal

Series = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record:
    """The data of a `Result`, which describes each field."""

    q: Table
    q_star: NDArray[np.float64] | None
    config: Config
    rmse: Series | None
    max_error: Series | None
    update_size: Series
    uplink_bits: Series
    downlink_bits: Series
    samples: Series
    name: str
    layout: tuple[str, ...] | None
    engine: str
    _baseline: BaselineBits | None = None  # if not a whole table each way, for each participant in each round
    _round_name: str = "round"
    _own_settings: tuple[str, ...] = ()  # the fields of a user's algorithm, among `config`
    coverage: Coverage | None = None
    privacy: Privacy | None = None
    suspects: dict[int, float] = field(default_factory=dict)
    _approximation: Approximation | None = None  # what `q` means, if it is not a table
    returns: Series | None = None
    evaluations: Series | None = None
    _appraisal: Appraisal | None = None  # if there is a model
    warnings: tuple[str, ...] = ()

    @property
    def value(self) -> float | None:
        """The greedy policy's exact value from the start; None without a model."""
        return worth.value if self._appraisal and (worth := self._appraisal.worth) else None

    @property
    def optimal_value(self) -> float | None:
        """The best policy's value from the start; None without a model."""
        return worth.optimal_value if self._appraisal and (worth := self._appraisal.worth) else None

    @property
    def rounds(self) -> int:
        """The number of rounds that were run."""
        return len(self.uplink_bits) - 1

    @property
    def total_bits(self) -> Series:
        """The bits up plus down so far, after each round, as a mean over the agents."""
        return self.uplink_bits + self.downlink_bits

    @property
    def total_saving(self) -> float | None:
        """The same run's bits up plus down with no compression, over this one's; None if it sent none."""
        plain, bits = baseline_of(self), float(self.total_bits[-1])
        return (plain.uplink_bits + plain.downlink_bits) / bits if bits else None

    @property
    def policy(self) -> NDArray[np.intp]:
        """The greedy action in each state; of equal ones, the lowest."""
        if self._approximation:
            raise AttributeError(
                "policy lists an action for each state of a table, and this result has no table, since its "
                "observations are continuous; use result.act(observation)"
            )
        actions: NDArray[np.intp] = self.q.argmax(axis=1)
        return actions


def library_settings(result: Record) -> Config:
    """Return the settings whose meaning is known. A user's `samples` or `learning_rate` may be anything."""
    return Config({name: value for name, value in result.config.items() if name not in result._own_settings})


def baseline_of(result: Record) -> BaselineBits:
    """Return what the run's savings are measured against."""
    agents = result.config.agents
    share = active_agents(result.config.get("participation", 1.0), agents) / agents
    tables = 32 * result.q.size * result.rounds * share
    return result._baseline or BaselineBits(tables, tables)
