"""Where a model's episodes can go."""

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.mdp.model import FiniteMDP


def reachable_states(model: FiniteMDP) -> NDArray[np.bool_]:
    """Return, for each state, whether an episode can act in it before it terminates or its time is up."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    onward = (model.probability > 0) & ~model.terminated
    first_outcomes = model.offsets[:: model.actions]
    rows = np.append(0, np.cumsum(onward))[first_outcomes].astype(np.int32)
    moves = csr_array((np.ones(rows[-1]), model.next_state[onward], rows), (model.states, model.states))
    limit = np.inf if model.max_steps is None else model.max_steps - 1
    steps = dijkstra(moves, indices=np.flatnonzero(model.start), unweighted=True, limit=limit, min_only=True)
    reachable: NDArray[np.bool_] = np.isfinite(steps)
    return reachable
