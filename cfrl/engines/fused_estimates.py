"""The fused kernel's robust rule, with the state that the agent-and-server loop has."""

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.compfedrl import CompFedRL
from cfrl.federation.robust.estimates import ESTIMATES, LAST_HEARD
from cfrl.federation.robust.suspects import TALLY
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cython_ext.estimates import Estimates


class FusedEstimates:
    """Both ends at once: an agent's G is the server's too. The states are views of the kernel's arrays."""

    def __init__(self, method: CompFedRL, setup: Setup, threads: int) -> None:
        tracking, robust = method.tracking(setup), method.robust_aggregation(setup)
        cut, tallied = robust.cuts(setup.agents)
        self._method, self._setup, self._robust = method, setup, robust
        self._whole, self._keeps_tally = tracking.whole, tallied > 0
        self.kernel = Estimates(
            setup.agents,
            setup.size,
            cut=cut,
            tallied=tallied,
            patience=min(robust.patience, 2**62),
            fewest=robust.fewest(setup.agents),
            factor=float(tracking.factor),
            whole=tracking.whole,
            threads=threads,
        )

    def newest_shares(self, rates: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the weight of each round's update in the agents' running means."""
        distinct, places = np.unique(rates, return_inverse=True)
        shares = [self._method.newest_share(self._setup, rate) for rate in distinct.tolist()]
        return np.array(shares, np.float32)[places]

    def check_enough(self, round: int) -> None:
        """Raise TooFewEstimatesError if that is why the kernel has stopped in this round."""
        self._robust.counted(round, self.kernel.last_heard)

    def server_state(self) -> Arrays:
        """Return the state of the server's `Estimates`."""
        state: Arrays = {LAST_HEARD: self.kernel.last_heard, ESTIMATES: self.kernel.tracked}
        if self._keeps_tally:
            state[TALLY] = self.kernel.tally
        return state

    def agent_state(self, agent: int) -> Arrays:
        """Return an agent's state in a `Momentum` and a `Tracker`."""
        state: Arrays = {"momentum": self.kernel.momentum[agent]}
        if not self._whole:
            state["tracked"] = self.kernel.tracked[agent]
        return state
