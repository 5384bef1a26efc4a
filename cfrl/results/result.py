"""What a run gives back."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cfrl.io.files import PathLike, check_destination
from cfrl.io.table import write_table
from cfrl.results.coverage import counts_behind, policy_frame
from cfrl.results.history import SERIES
from cfrl.results.record import Record
from cfrl.results.storage import read_record, write_record
from cfrl.results.summary import summary_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Result(Record):
    """A finished run. It prints as a short summary.

    Attributes
    ----------
    q : (S, A) float32 array
        The server's last table, with -inf for infeasible actions.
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
    privacy : Privacy or None
        The guarantee of a run with `epsilon`.
    name : str
        The problem's name.
    engine : str
        What ran the rounds: "fused" is the compiled loop, "local" the agent-and-server loop, and "dask" the
        same with the agents on a cluster.
    """

    def __repr__(self) -> str:
        return summary_text(self)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each round, from round 0. Unknown errors are NaN."""
        import pandas as pd

        columns = {name: np.nan if (values := getattr(self, name)) is None else values for name in SERIES}
        return pd.DataFrame({"round": np.arange(self.rounds + 1), **columns})

    @property
    def counts(self) -> NDArray[np.float64] | None:
        """For each state, how often the logs hold it with its chosen action; None without logs."""
        return None if self.coverage is None else counts_behind(self.coverage, self.policy)

    def policy_table(self) -> "pd.DataFrame":
        """Return a row for each state, in the logs' labels: the action, its value, its count, and `guess`."""
        if self.coverage is None:
            raise ValueError("only a run on logs has a policy table; result.policy has the actions")
        return policy_frame(self.coverage, self.q)

    def save_policy(self, path: PathLike) -> None:
        """Write `policy_table()` as CSV, in which every label stays text for a spreadsheet."""
        write_table(self.policy_table(), check_destination("path", path))

    def plot(self) -> "Figure":
        """Return a figure of the error against rounds and bits and, for a grid, the values and the policy."""
        from cfrl.results.plots.curves import plot_result

        return plot_result(self)

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file at exactly this path, for `cfrl.load`. An old file stays until then."""
        write_record(self, path)


def load(path: PathLike) -> Result:
    """Read a result that `Result.save` wrote, in this release or an earlier one.

    A damaged file, or one of another kind, is a ValueError. Nothing in the file is ever run.
    """
    return Result(**vars(read_record(path)))
