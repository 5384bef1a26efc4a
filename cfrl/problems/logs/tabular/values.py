"""The values of a policy and of practice in the logs' own model, and how often each visits each state.

With n the sites' joint counts, a policy's chain is P(s, s′) = Σₐ π(a|s) n(s, a, s′) / n(s, a). Its values
solve V = r + γPV, and its discounted visits d = start + γPᵀd. The visits stop in a state in which nobody
acted. Such a state is left to practice, and is taken to be worth as much as the worst of the others, under
the policy or under practice.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question
from cfrl.problems.logs.tabular.iteration import iterate
from cfrl.problems.logs.tabular.pooled import PART, PooledLog
from cfrl.problems.logs.tabular.site import SiteLog

ACCURACY = 1e-3  # the estimate's error is the product of those of the values and of the visits
MOST_ROUNDS = 20_000
POLICY, PRACTICE = range(2)


@dataclass(frozen=True, eq=False)
class AskChains(Question):
    """One step of both chains, backwards for the values and forwards for the visits.

    `actions` lists the policy's actions in each state. Each row of such a pair carries `pair_flows` to its
    next state, and each row of a state carries `state_flows`. The sites are not sent the counts behind these.
    """

    name = "chains"
    part: int
    actions: NDArray[np.uint32]
    values: Numbers
    pair_flows: Numbers
    state_flows: Numbers

    @classmethod
    def width(cls, actions: int) -> int:
        """Return how many actions are listed for a state."""
        return 1

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        listed, both = (shape[0], cls.width(shape[1])), (2, shape[0])
        return [
            *PART,
            ("actions", "<u4", listed),
            ("values", "<f8", both),
            ("pair_flows", "<f8", listed),
            ("state_flows", "<f8", both),
        ]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        listed, both = (shape[0], cls.width(shape[1])), (2, shape[0])
        return [("pair_values", "<f8", listed), ("state_values", "<f8", both), ("arrivals", "<f8", both)]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        if self.actions.max() >= part.shape[1]:
            raise ValueError("it lists an action that the table lacks")
        later = [part.sum_next(values) for values in self.values]
        pair_flows = np.zeros(part.shape)
        np.put_along_axis(pair_flows, self.actions, self.pair_flows, axis=1)
        flows = self.state_flows[:, part.state]
        flows[POLICY] += part.own(pair_flows)
        return {
            "pair_values": np.take_along_axis(part.as_table(later[POLICY]), self.actions, axis=1),
            "state_values": np.array([part.by_state(sums) for sums in later]),
            "arrivals": (part.moves.T @ flows.T).T[:, :-1],
        }


@dataclass(frozen=True, eq=False)
class AskRandomChains(AskChains):
    """The same for a policy that may take any action."""

    name = "random chains"

    @classmethod
    def width(cls, actions: int) -> int:
        return actions


def exact_values(chain: Numbers, reward: Numbers, logged: NDArray[np.bool_], most: float = np.inf) -> Numbers:
    """Return V, given γP and the rewards. A state in which nobody acted is worth `most` at the most."""
    # V = known + lost · (the value of a state in which nobody acted), and that is the least of the others.
    right = np.column_stack([reward * logged, ~logged])
    known, lost = np.linalg.solve(np.eye(len(chain)) - chain, right).T
    values: Numbers = known + lost * (known[logged] / (1 - lost[logged])).min(initial=most)
    return values


def values_and_visits(notes: Notes, pooled: PooledLog, chances: Numbers, gamma: float) -> Inquiry[Arrays]:
    """Return "values" and "visits", each (2, S) for `POLICY` and `PRACTICE`, and whether they "converged".

    Where a row of `chances` sums to less than 1, practice makes up the rest.
    """
    chains = _Chains(pooled, chances, gamma)
    if pooled.moves is None and pooled.rounds_without_moves > 0:
        most = min(pooled.rounds_without_moves, MOST_ROUNDS)
        found = yield from notes.stage(
            "iterated", lambda notes: iterate(notes, chains.step, chains.guess(), most)
        )
        if found["converged"] or most == MOST_ROUNDS:
            values, visits = found["image"]
            return {"values": values, "visits": visits.clip(0), "converged": found["converged"]}
    moves = yield from pooled.ask_moves()
    return chains.solve(moves) | {"converged": np.array(True)}


class _Chains:
    def __init__(self, pooled: PooledLog, chances: Numbers, gamma: float) -> None:
        self._pooled, self._gamma = pooled, gamma
        left_to_practice = np.array([1 - chances.sum(axis=1), np.ones(len(chances))])
        # What one row of a pair, and one row of a state, count for.
        self._pair_weights = pooled.mean(chances)
        self._state_weights = left_to_practice * pooled.logged / pooled.state_counts.clip(1)
        self._rewards = left_to_practice * pooled.under_practice(pooled.reward)
        self._rewards[POLICY] += (chances * pooled.reward).sum(axis=1)
        self._start = pooled.starts / pooled.starts.sum()
        self._anywhere = pooled.state_counts / pooled.state_counts.sum()
        one_action = np.count_nonzero(chances, axis=1).max() <= 1
        self._ask = AskChains if one_action else AskRandomChains
        listed = chances.argmax(axis=1)[:, None] if one_action else np.indices(chances.shape)[1]
        self._actions = listed.astype(np.uint32)
        self._horizon = 1 / (1 - gamma * pooled.continuing.sum() / pooled.counts.sum())

    def solve(self, moves: Numbers) -> Arrays:
        values, visits = np.full((2, 2, len(moves)), np.inf)
        for who in (PRACTICE, POLICY):
            weights = self._state_weights[who][:, None] + (self._pair_weights if who == POLICY else 0)
            chain = self._gamma * (weights[:, :, None] * moves).sum(axis=1)
            values[who] = exact_values(chain, self._rewards[who], self._pooled.logged, values[PRACTICE].min())
            visits[who] = np.linalg.solve(np.eye(len(chain)) - chain.T, self._start).clip(0)
        return {"values": values, "visits": visits}

    def guess(self) -> Numbers:
        """Return a first point for `step`: the values and the visits."""
        average = self._anywhere @ self._rewards[PRACTICE]
        one_step: Numbers = np.array([np.full_like(self._rewards, average), [self._anywhere] * 2])
        return one_step * float(self._horizon)

    def step(self, point: Numbers) -> Inquiry[Arrays]:
        pooled, gamma = self._pooled, self._gamma
        values, visits = point
        size, mass = (np.abs(vectors).max(axis=1, keepdims=True).clip(1e-300) for vectors in point)
        pair_weights = np.take_along_axis(self._pair_weights, self._actions, axis=1)
        pair_flows = pair_weights * (visits / mass)[POLICY][:, None]
        question = self._ask(
            pooled.part, self._actions, values / size, pair_flows, self._state_weights * visits / mass
        )
        totals = yield question

        later = self._state_weights * totals["state_values"]
        later[POLICY] += (pair_weights * totals["pair_values"]).sum(axis=1)
        new_values = self._rewards + gamma * size * later
        worst = new_values[:, pooled.logged].min(axis=1)
        new_values[:, ~pooled.logged] = np.minimum(worst, worst[PRACTICE])[:, None]
        new_visits = self._start + gamma * mass * totals["arrivals"]
        # An error in a step adds up over the steps of an episode.
        tolerance = ACCURACY / np.abs(visits).sum(axis=1, keepdims=True).clip(1, 1e6) * np.array([size, mass])
        return {"image": np.array([new_values, new_visits]), "tolerance": tolerance}
