"""What a run gives back."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.offline.coverage import counts_behind, policy_frame
from cfrl.algorithms.offline.evidence import Evidence
from cfrl.federation.personal import Personal, PersonalPolicy
from cfrl.federation.series import SERIES
from cfrl.io.files import PathLike, check_destination
from cfrl.policies.base import Policy
from cfrl.policies.table import TablePolicy
from cfrl.problems.given import as_given
from cfrl.problems.logs.evaluation import assess_on
from cfrl.problems.logs.gain import FLATTERED
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.policy import LabelledPolicy
from cfrl.problems.logs.policy_table import is_json
from cfrl.results.record import Record
from cfrl.results.service import write_policy_csv, write_policy_json
from cfrl.results.storage import read_record, write_record
from cfrl.results.summary import summary_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Result(Record):
    """A finished run. It prints as a short summary.

    Attributes
    ----------
    q : (S, A) float32 array
        The server's last table, with -inf for infeasible actions. Where there is no table, the policy's
        weights as one flat vector.
    weights : dict of arrays, or None
        Those of a `Learner` of your own, by their names.
    q_star : (S, A) float64 array or None
        The table that the errors are measured against.
    config : mapping
        The run's keywords, also as attributes: `result.config.seed`.
    rmse, max_error : arrays of length rounds + 1, or None without `q_star`
        The error over all feasible pairs, from round 0.
    update_size : array of the same length
        The root mean square of each round's change to the table.
    uplink_bits, downlink_bits, samples : arrays of the same length
        The payloads' bits and the draws so far, as a mean over the agents.
    total_bits, total_saving : an array of the same length, and a number
        The bits up plus down; and how many times more the same run would take with no compression.
    coverage : Coverage or None
        From logs: the labels of the states and actions, and each pair's count.
    gain, own_gain : Gain or None
        From logs: the gain over practice, with its `interval`; and at a site, that on its own rows.
    verdict : Verdict or None
        The same in plain words, with the `reason` if there is no gain.
    privacy : Privacy or None
        The guarantee of a run with `epsilon`.
    contributors : list
        The sites whose data are in the result: their names on a hub, and else the agents' numbers.
    suspects : dict
        The agents that a robust aggregator cut far more often than chance, each with the share that it cut.
    returns, evaluations : arrays of the same length, or None for a table
        The mean return of the episodes that ended in each round; and of the greedy policy after each round
        in which it was evaluated. Both are undiscounted, and NaN where there is none.
    score : Score or None
        What a policy from live environments earned in fresh episodes, as `value` and `interval`.
    value, optimal_value : float, or None without a model
        The exact value from the start of the greedy policy, and of the best one. Where the agents' worlds
        differ, both are means over those. They are worked out when first asked for.
    by_agent : array, or None without a model
        The policy's value in each agent's own world, for a list of them; else one entry.
    metrics : dict of arrays of the same length
        The series of `metrics=`, with NaN for the rounds in which they were not called.
    personal : tuple, or None without `personal=True`
        A policy for each agent, with `act`, `policy`, `value` and `shared_value`.
    warnings : tuple of str
        What the run warned of, about its settings and its result.
    name : str
        The problem's name.
    layout : tuple of str, or None
        A grid's rows.
    engine : str
        What ran the rounds: "fused" is the compiled loop, "local" the agent-and-server loop, and "dask" and
        "hub" the same with the agents on a cluster or at sites.
    """

    def __repr__(self) -> str:
        return summary_text(self)

    def act(self, observation: Any, action_mask: Any = None, default: Any = None) -> Any:
        """Return the greedy action, among those that `action_mask` allows.

        From logs the action is a label, and `observation` is a state's label, a dict or a row; or a DataFrame
        of many, which gives a Series. A record outside the logs gets `default`: it is left to practice.
        """
        return self._policy.act_on(observation, action_mask, default)

    def _judged_by(self, log: Log) -> Self:
        """Return a site's copy, which has the verdict from that site's own log too."""
        evidence = self._section(Evidence)
        if evidence is None or evidence.verdict.gain is None:
            return self
        taught = evidence.learning_rounds > 0 or evidence.verdict.reason == FLATTERED
        found = assess_on([log], self._policy, self.config.gamma, taught)
        own = replace(evidence, own=found.verdict)
        return replace(self, _sections=tuple(own if one is evidence else one for one in self._sections))

    def _with_policy_of(self, own: PersonalPolicy) -> Self:
        """Return a copy that acts, and writes its table, by an agent's own policy from its log."""
        policy, coverage = own._policy, self.coverage
        assert isinstance(policy, LabelledPolicy)
        assert coverage is not None
        return replace(self, _policy=policy, _sections=(replace(coverage, counts=policy.counts),))

    def _at_hand(self, complete: Callable[[Policy, int], Policy]) -> Self:
        """Return the result after a function of each policy and its agent has given it the user's code."""
        sections = (one.at_hand(complete) if isinstance(one, Personal) else one for one in self._sections)
        return replace(self, _policy=complete(self._policy, 0), _sections=tuple(sections))

    def _for_members(self) -> Self:
        """Return the copy that a hub sends to its sites."""
        sections = tuple(section.for_members() for section in self._sections)
        return replace(self, _policy=self._policy.for_members(), _sections=sections)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each round, from round 0. Unknown errors are NaN."""
        import pandas as pd

        columns = {name: np.nan if (values := getattr(self, name)) is None else values for name in SERIES}
        for section in self._sections:
            columns |= section.series()
        return pd.DataFrame({"round": np.arange(self.rounds + 1), **columns})

    @property
    def counts(self) -> NDArray[np.float64] | None:
        """For each state, how often the logs hold it with its chosen action; None without logs."""
        return None if self.coverage is None else counts_behind(self.coverage, self.q)

    def policy_table(self) -> "pd.DataFrame":
        """Return a row for each state, in the logs' labels: the action, its value, its count, and `guess`."""
        if self.coverage is None or not isinstance(self._policy, LabelledPolicy):
            instead = "result.policy has" if isinstance(self._policy, TablePolicy) else "result.act gives"
            raise ValueError(f"only logs whose states are labels give a policy table; {instead} the actions")
        return policy_frame(self.coverage, self._policy)

    def save_policy(self, path: PathLike) -> None:
        """Write `policy_table()` as CSV, in which every label stays text for a spreadsheet.

        A path that ends in `.json` gets JSON for other programs, also of a table from an environment.
        """
        target = check_destination("path", path)
        if is_json(target):
            write_policy_json(self, target)
        else:
            write_policy_csv(self.policy_table(), target)

    def plot(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        ax: "Axes | None" = None,
        size: str | tuple[float, float] | None = None,
    ) -> "Figure":
        """Return a figure of the errors or returns and a grid's policy, or of the verdict; or one panel.

        Parameters
        ----------
        x : "rounds", "samples", "total_bits", "bits" (uplink only) or "downlink_bits"
        y : "rmse", "max_error", "update_size", "returns" or "evaluations"
            Or "map" for a grid's values and policy; from logs, "gain", or "coverage" for the data behind it.
        ax : matplotlib.axes.Axes, optional
            Where to draw, in place of a new figure.
        size : "column", or (width, height) in inches
        """
        from cfrl.results.plots.curves import plot_result

        return plot_result(self, x, y, ax, size)

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file at exactly this path, for `cfrl.load`. An old file stays until then."""
        write_record(self, path)


def load(
    path: PathLike, *, features: Any = None, network: Any = None, learner: Any = None, env: Any = None
) -> Result:
    """Read a result that `Result.save` wrote, in this release or an earlier one.

    A damaged file, or one of another kind, is a ValueError. Nothing in the file is ever run. So a result that
    was learnt with your own `features`, `network` or `learner` needs that again before it can act. The
    learner is made with `env`.
    """
    if env is not None and learner is None:
        raise ValueError("env is what a learner of your own is made with, so it needs learner=")
    result = Result(**vars(read_record(path)))
    make_env = None if env is None else as_given(env, {}).maker(seed=0)
    codes = {"features": features, "network": network, "learner": learner and (learner, make_env)}

    def with_codes(policy: Policy, agent: int) -> Policy:
        for keyword, code in codes.items():
            policy = policy if code is None else policy.with_code(keyword, code)
        return policy

    return result._at_hand(with_codes)
