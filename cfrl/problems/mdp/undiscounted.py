"""Solving for γ = 1: the total reward, by policy iteration among the policies whose episodes end.

A state from which one can go on for ever at no reward is given one more action, which ends the episode
there. A policy that ends, improved only where that strictly gains, then ends too, or else has found a loop
that pays for ever (Bertsekas and Tsitsiklis 1991, on stochastic shortest paths).
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags
from cfrl.problems.mdp.discounted import ROUNDING, SCALE, optimal_values
from cfrl.problems.mdp.linear import Evaluator
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.outcomes import offsets_of
from cython_ext.solver import Bellman

NEARLY_ONE = 1 - 1e-6  # the discount whose policy is the first guess
TIE = 1e-13  # relative: a smaller gain may be rounding
CLEAR = 1e-9  # relative: a larger one is not

Choices = NDArray[np.int32]


class EndlessError(ValueError):
    """The total reward is not finite. The arguments are a state, and what an episode from there does."""

    def __str__(self) -> str:
        state, fate = self.args
        return f"the total reward is not finite: from state {state} an episode {fate}; use gamma < 1"


def total_q(mdp: FiniteMDP) -> NDArray[np.float64]:
    """Return Q*, whose `argmax` is an optimal policy; or raise a ValueError that names a state."""
    idle = _idle_actions(mdp)
    problem = _with_stops(mdp, idle >= 0)
    bellman = Bellman(problem, 1, SCALE)
    way_out = _reach(bellman, problem.feasible)
    policy, discounted = _first_guess(problem)
    loops = _loops(problem, bellman, policy)
    _refuse_paying_loop(problem, bellman, policy, loops, discounted)
    if (way_out < 0).any():
        raise EndlessError(
            int(np.argmax((way_out < 0) & (loops >= 0))), "cannot end, and its rewards never stop"
        )

    guess = policy.copy()
    lost = _reach(bellman, _pairs(problem, policy)) < 0
    policy[lost] = way_out[lost]
    values = _iterate(problem, bellman, policy)
    _refuse_swinging_loop(bellman, guess, loops, values)

    resting = (idle >= 0) & ((policy == mdp.actions) | (np.abs(values[:-1]) <= TIE * np.abs(values).max()))
    policy[resting] = idle[resting]
    return _break_ties(Bellman(mdp, 1, SCALE).finish(values) / SCALE, policy)


def total_values(chain: FiniteMDP) -> NDArray[np.float64]:
    """Return the values of an MDP of one action: NaN where endless, unless an episode can get there."""
    problem = _with_stops(chain, _idle_actions(chain) >= 0)
    bellman = Bellman(problem, 1)
    stuck = _reach(bellman, problem.feasible) < 0
    if not stuck.any():
        return total_q(chain)[:, 0]
    needed = np.append(~stuck, True).astype(np.int32)
    lost = bellman.attract(problem.feasible.view(np.uint8), needed) != -1
    if (starts := lost & (chain.start > 0)).any():
        raise EndlessError(int(starts.argmax()), "may never end under this policy, nor its rewards stop")
    cut = replace(chain, terminated=chain.terminated | np.repeat(lost, np.diff(chain.offsets)))
    return np.where(lost, np.nan, total_q(cut)[:, 0])


def _idle_actions(mdp: FiniteMDP) -> Choices:
    """Return for each state an action with which no reward need ever come again, or -1."""
    bellman = Bellman(mdp, 1, SCALE)
    terms = Bellman(replace(mdp, reward=np.abs(mdp.reward)), 1, SCALE).mean_rewards()
    free = np.abs(bellman.mean_rewards()) <= ROUNDING * terms
    needed = np.append(free.sum(axis=1), 1).astype(np.int32)
    forced = bellman.attract(free.view(np.uint8), needed) != -1
    safe = free & (Bellman(mdp, 1, 0).finish(np.append(forced, 0.0)) == 0)
    return np.where(forced, -1, safe.argmax(axis=1)).astype(np.int32)


def _with_stops(mdp: FiniteMDP, states: Flags) -> FiniteMDP:
    """Return the MDP with one more action, which in these states ends the episode and pays nothing."""
    counts = np.column_stack([np.diff(mdp.offsets).reshape(mdp.states, -1), states])
    places = mdp.offsets[mdp.actions :: mdp.actions][states]
    return replace(
        mdp,
        actions=mdp.actions + 1,
        offsets=offsets_of(counts),
        probability=np.insert(mdp.probability, places, 1),
        next_state=np.insert(mdp.next_state, places, np.flatnonzero(states)),
        reward=np.insert(mdp.reward, places, 0),
        terminated=np.insert(mdp.terminated, places, True),
    )


def _first_guess(mdp: FiniteMDP) -> tuple[Choices, NDArray[np.float64]]:
    bellman = Bellman(mdp, NEARLY_ONE, SCALE)
    values = optimal_values(mdp, bellman, NEARLY_ONE)
    return bellman.gains(values).argmax(axis=1).astype(np.int32), values[:-1]


def _pairs(mdp: FiniteMDP, policy: Choices) -> Flags:
    chosen: Flags = np.arange(mdp.actions) == policy[:, None]
    return chosen


def _reach(bellman: Bellman, allowed: Flags) -> Choices:
    """Return for each state an allowed action that may bring the end nearer, or -1."""
    return bellman.attract(allowed.view(np.uint8), np.append(np.ones(len(allowed)), 0).astype(np.int32))


def _loops(mdp: FiniteMDP, bellman: Bellman, policy: Choices) -> NDArray[Any]:
    """Label the classes of states that the policy never leaves; the other states get -1."""
    chosen = _pairs(mdp, policy)
    lost = _reach(bellman, chosen) < 0
    if not lost.any():
        return np.full(mdp.states, -1)
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    counts = np.diff(mdp.offsets).reshape(chosen.shape)
    heads = mdp.next_state[np.repeat(chosen & lost[:, None], counts.ravel())]
    tails = np.repeat(np.arange(mdp.states), counts[chosen] * lost)
    graph = sparse.csr_array((np.ones(tails.size), (tails, heads)), (mdp.states, mdp.states))
    graph.sum_duplicates()  # SciPy 1.13.0 keeps them, and its search then never ends
    labels = connected_components(graph, connection="strong")[1]
    return np.where(lost & ~np.isin(labels, labels[tails[labels[tails] != labels[heads]]]), labels, -1)


def _refuse_paying_loop(
    mdp: FiniteMDP, bellman: Bellman, policy: Choices, loops: NDArray[Any], discounted: NDArray[np.float64]
) -> None:
    """A loop's mean reward for each step is 1 − γ times a mean of its discounted values."""
    rewards = np.abs(bellman.mean_rewards()[np.arange(mdp.states), policy])
    largest = np.zeros(mdp.states + 1)
    np.maximum.at(largest, loops, rewards)
    doubtful = np.unique(loops[discounted <= largest[loops]])
    _refuse_gain((loops >= 0) & (rewards > 0) & ~np.isin(loops, doubtful))


def _refuse_swinging_loop(
    bellman: Bellman, policy: Choices, loops: NDArray[Any], values: NDArray[np.float64]
) -> None:
    """A loop whose rewards cancel, through a state of negative value, beats ending, but has no total."""
    pairs, tolerance = (np.arange(policy.size), policy), CLEAR * np.abs(values).max()
    gaining = loops[bellman.mean_rewards()[pairs] > 0]
    losing = loops[bellman.gains(values)[pairs] < -tolerance]
    cancelling = (loops >= 0) & np.isin(loops, np.setdiff1d(gaining, losing))
    if (swinging := cancelling & (values[:-1] < -tolerance)).any():
        raise EndlessError(int(swinging.argmax()), "can go on with gains and losses that never settle")


def _iterate(mdp: FiniteMDP, bellman: Bellman, policy: Choices) -> NDArray[np.float64]:
    """Improve a policy that ends, in place, and return the optimal values and a last 0."""
    states, evaluator = np.arange(mdp.states), Evaluator(bellman, True)
    values, highest = np.zeros(mdp.states + 1), np.full(mdp.states, -np.inf)
    orders = [bellman.backward_order(), states.astype(np.int32), states.astype(np.int32)[::-1]]
    while True:
        correction = evaluator.refine(policy, values)
        error, size = np.abs(correction).max(), np.abs(values).max()
        gains = bellman.gains(values)
        if not max(error, np.abs(gains[states, policy]).max()) <= CLEAR * size:
            raise ValueError(
                f"from state {np.abs(correction).argmax()} episodes last too long for the total reward at "
                "gamma=1 to be solved in float64; use gamma < 1"
            )
        better, gain = gains.argmax(axis=1), gains.max(axis=1)
        switching = gain > max(TIE * size, 4 * error)
        if not switching.any() or (values[:-1] <= highest + TIE * size).all():
            return values
        np.maximum(highest, values[:-1], out=highest)
        before = policy.copy()
        policy[switching] = better[switching]
        while (looping := _loops(mdp, bellman, policy) >= 0).any():
            _refuse_gain(looping & (gain > CLEAR * size))
            policy[looping] = before[looping]
        _look_ahead(mdp, bellman, policy, values.copy(), orders)


def _look_ahead(
    mdp: FiniteMDP, bellman: Bellman, policy: Choices, values: NDArray[np.float64], orders: list[Choices]
) -> None:
    """Improve the policy further by sweeps, which carry a gain along a whole path, if it then still ends."""
    for order in orders:
        bellman.sweep(values, order, 1)
    gains, size = bellman.gains(values), np.abs(values).max()
    gain = gains.max(axis=1)
    switching = gain > gains[np.arange(mdp.states), policy] + TIE * size
    bolder = np.where(switching, gains.argmax(axis=1), policy).astype(np.int32)
    looping = _loops(mdp, bellman, bolder) >= 0
    _refuse_gain(looping & (gain > CLEAR * size))
    if not looping.any():
        policy[:] = bolder


def _refuse_gain(paying: Flags) -> None:
    if paying.any():
        raise EndlessError(int(paying.argmax()), "can go on gaining for ever")


def _break_ties(q: NDArray[np.float64], policy: Choices) -> NDArray[np.float64]:
    """Without a discount, dawdling ties with progress. Lower its last digit, so that `argmax` gets there."""
    tied = np.flatnonzero(q.argmax(axis=1) != policy)
    best = q[tied, policy[tied]]
    q[tied] = np.minimum(q[tied], np.nextafter(best, -np.inf)[:, None])
    q[tied, policy[tied]] = best
    return q
