"""`cfrl.evaluate` on logs: matching a policy's labels with theirs, and warning where they are too thin."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.errors import warn_caller
from cfrl.problems.logs.estimate import FEW, estimate
from cfrl.problems.logs.labels import Labels, as_label
from cfrl.problems.logs.log import Log
from cfrl.problems.policies import action_probabilities

MOST_LOST = 0.01
MOST_THIN = 0.05
FEWEST_EPISODES = 30


def evaluate_on_logs(
    logs: Sequence[Log], policy: Any, gamma: float
) -> tuple[float, tuple[float, float], int, float]:
    """Return the value, its interval, the logs' episodes and their coverage."""
    if gamma > 1 - 1e-6:
        raise ValueError(f"gamma must be at most 0.999999 for an estimate from logs, got {gamma}")
    found = estimate(logs, _in_numbering(policy, logs[0]), gamma)
    reasons = {
        f"{found.lost:.1%} of its episodes, discounted, come to a step that the logs lack": found.lost
        > MOST_LOST,
        f"{found.thin:.0%} of its steps were seen fewer than {FEW} times": found.thin > MOST_THIN,
        f"they have fewer than {FEWEST_EPISODES} episodes": found.episodes < FEWEST_EPISODES,
    }
    if any(reasons.values()):
        listed = "; ".join(reason for reason, holds in reasons.items() if holds)
        warn_caller(
            f"the logs' coverage of this policy is too thin to trust the estimate or its interval: {listed}"
        )
    return found.value, found.interval, found.episodes, found.coverage


def _in_numbering(policy: Any, log: Log) -> NDArray[np.float64]:
    """Return the policy's probabilities. A last column stands for actions that the logs do not know."""
    learnt = getattr(policy, "coverage", None)
    chances = np.zeros((log.states, log.actions + 1))
    if learnt is not None or isinstance(policy, Mapping):
        if learnt is None:
            own = Labels.given("the keys of policy", list(policy), log._state_labels.columns)
            chosen = log._action_labels.numbers(map(as_label, policy.values()))
        else:
            own, chosen = learnt.states, log._action_labels.numbers(learnt.actions.values)[policy.policy]
        if (states := own.numbers(log._state_labels.values)).max() < 0:
            raise ValueError(f"policy is for the states {own.describe()}, and the logs have none of them")
        chances[np.arange(log.states), np.where(states < 0, -1, chosen[states])] = 1
        return chances
    if policy is None:
        raise TypeError("policy must be a result, an action for each state, or their probabilities, got None")
    given = np.asarray(getattr(policy, "policy", policy))
    shape = [log.states, log.actions]
    # Ids that were not given may go on beyond the highest in the logs.
    if log._state_labels.open_ended and given.ndim:
        shape[0] = max(shape[0], len(given))
    if log._action_labels.open_ended and given.size and given.dtype.kind in "iuf":
        shape[1] = max(
            shape[1],
            given.shape[1]
            if given.ndim == 2
            else int(given.clip(0, 2**16).max(initial=0, where=given >= 0)) + 1,
        )
    wide = action_probabilities(given, np.ones(shape, np.bool_))[: log.states]
    chances[:, :-1], chances[:, -1] = wide[:, : log.actions], wide[:, log.actions :].sum(axis=1)
    return chances
