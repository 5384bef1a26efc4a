"""The gain of a policy that was learnt from all the episodes, with no episode judging what it taught.

The episodes are split in two. Each half gives a policy, by the same method, and the other half judges it.
Half the episodes teach less than all, so the estimate leans low.
"""

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.offline.improvement import learn
from cfrl.io.archive import Arrays
from cfrl.policies.records import LEFT_TO_PRACTICE
from cfrl.problems.logs.inquiry import Inquiry, Notes
from cfrl.problems.logs.tabular.pooled import pool
from cfrl.problems.logs.tabular.site import HALVES
from cfrl.problems.logs.tabular.survey import Survey


def learn_halves(
    notes: Notes, survey: Survey, gamma: float, sites: int, pessimism: float
) -> Inquiry[NDArray[np.int64]]:
    """Return each half's action in each state, (2, S), or `LEFT_TO_PRACTICE`."""
    policies = []
    for half in HALVES:
        pooled = yield from pool(notes, half, gamma, survey.unit, sites)
        learnt: Arrays = yield from learn(pooled, pessimism)
        policies.append(np.where(pooled.logged, learnt["actions"], LEFT_TO_PRACTICE))
    return np.array(policies, np.int64)
