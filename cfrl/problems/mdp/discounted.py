"""Solving for γ < 1: Gauss-Seidel sweeps where they converge fast, and policy iteration where not.

Sweeps that run backwards from the best outcome carry a value across a whole maze at once, but
where episodes go on for long they gain only a factor of about γ each. Policy iteration is Newton's
method on TV − V = 0: it adds (I − γP)⁻¹(TV − V), with the P of the greedy policy. It does not
care about γ, but learns of a distant reward only one step at a time. Each covers for the other.

Both stop on the residual, which bounds the error: ‖V − V*‖ ≤ ‖TV − V‖ / (1 − γ).
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.mdp.linear import Evaluator
from cfrl.problems.mdp.model import FiniteMDP
from cython_ext.solver import Bellman

# Rewards are multiplied by this, exactly, so that whatever float64 can hold is far from underflow.
SCALE = 2.0**256
ACCURACY = 1e-12  # relative, where float64 allows it
ROUNDING = 4 * float(np.finfo(np.float64).eps)  # the smallest residual that can be counted on
FIRST_SWEEPS = 7  # before the first Newton step, where episodes end
MAX_SWEEPS = 16  # between two Newton steps
SLOW_STEPS = 6  # Newton steps, after which a walk to the best outcomes is tried
PATIENCE = 200  # Newton steps without progress


def optimal_values(mdp: FiniteMDP, bellman: Bellman, gamma: float) -> NDArray[np.float64]:
    """Return V*, followed by the 0 that terminated outcomes lead to."""
    upwards = np.arange(mdp.states, dtype=np.int32)
    values = np.zeros(mdp.states + 1)
    policy = bellman.mean_rewards().argmax(axis=1).astype(np.int32)
    residual, size = bellman.mean_rewards()[upwards, policy], 1.0
    if gamma == 0 or not residual.any():
        return values
    # Each residual is measured against its own state's value, or a typical reward if that is
    # larger. So one huge penalty does not blur the other states.
    unit = _median(np.abs(residual[residual != 0]))
    target = max(ACCURACY * (1 - gamma), ROUNDING)
    orders = _sweep_orders(bellman, upwards)
    sweeps = FIRST_SWEEPS if mdp.terminated.any() else 0
    if sweeps:
        # From below, a state's max prefers the neighbours that a sweep has already reached.
        values[:-1] = min(_median(residual), 0) / (1 - gamma)
    # With few outcomes for each pair, no chain can mix fast.
    ordered = sweeps > 0 or mdp.reward.size < 1.5 * mdp.states * mdp.actions
    evaluator = Evaluator(bellman, ordered)
    progress = _Progress()

    for step in itertools.count():
        for _ in range(sweeps):
            if bellman.sweep(values, next(orders), unit) <= target:
                break
        if step or sweeps:
            residual, size = bellman.improve(values, policy, unit)
        if not progress.note(values, residual):
            raise ValueError(f"gamma={gamma} is too close to 1 for this problem to be solved in float64")
        if size <= ACCURACY * (1 - gamma):
            break
        # Rounding can hide what remains from a maximum, but not from one last exact step.
        last = size <= ROUNDING * 2 ** min(progress.stalled // 4, 8)
        correction = evaluator.solve(
            policy, residual, 1e-4 if last else progress.tolerance(0.02 * target / size)
        )
        if last:
            polished = values + np.append(correction, 0)
            return polished if bellman.improve(polished, policy, unit)[1] <= max(size, ROUNDING) else values
        values[:-1] += correction
        if step == SLOW_STEPS and progress.stalled:
            evaluator.refine(policy, values)  # only the larger of two exact values is sure to lead upwards
            np.fmax(values, _values_of_walk(mdp, bellman), out=values)
        # The first residuals say little: V starts far from any policy's value.
        sweeps = min(max(2 * sweeps, 2), MAX_SWEEPS) if step >= 2 and progress.stalled else min(sweeps, 2)
        evaluator.ordered |= sweeps > 0
    return values


def _values_of_walk(mdp: FiniteMDP, bellman: Bellman) -> NDArray[np.float64]:
    """Return the values of the policy that heads for the best outcomes.

    Where moves often fail, as in RiverSwim, news of a reward fades below rounding within some hundred
    states, so each step would carry it only that far.
    """
    rank = np.zeros(mdp.states + 1)
    rank[bellman.backward_order()] = np.arange(mdp.states)
    policy = Bellman(mdp, 1, 0).gains(-rank).argmax(axis=1).astype(np.int32)
    values = np.zeros(mdp.states + 1)
    Evaluator(bellman, True).refine(policy, values)
    return values


class _Progress:
    """How the residual has fallen, and so how exactly the next policy is worth evaluating."""

    def __init__(self) -> None:
        self.ratio = 1.0  # of the last residual to the one before
        self.stalled = 0  # steps since the residual was clearly lower than ever
        self._idle = 0  # steps since then, or since the values were higher than ever
        self._last = self._lowest = math.inf
        self._highest = -math.inf

    def note(self, values: NDArray[np.float64], residual: NDArray[np.float64]) -> bool:
        """Record a step, and tell whether there is hope. Exact steps always raise the values."""
        norm, total = max(float(residual.max()), -float(residual.min())), float(values.sum())
        self.ratio = norm / self._last if 0 < self._last < math.inf else 1.0
        self.stalled += 1
        if norm < 0.9 * self._lowest:
            self.stalled, self._lowest = 0, norm
        self._idle = self._idle + 1 if self.stalled and total <= self._highest else 0
        self._last, self._highest = norm, max(self._highest, total)
        return math.isfinite(total) and self._idle < PATIENCE

    def tolerance(self, enough: float) -> float:
        """Return the relative residual to aim for; `enough` is one that would finish the job.

        It is loose while Newton's method converges slowly (Eisenstat and Walker 1996). Loose steps
        can go round in circles, so it tightens for as long as they stall.
        """
        loose = min(max(min(self.ratio, 1) ** 2, enough), 0.1)
        return max(loose * 0.1 ** (self.stalled // 3), 1e-10)


def _sweep_orders(bellman: Bellman, upwards: NDArray[np.int32]) -> Iterator[NDArray[np.int32]]:
    """Yield the order of each sweep. The backward one jumps about in memory, and costs several others."""
    yield from itertools.cycle([bellman.backward_order(), *[upwards[::-1], upwards] * 8])


def _median(numbers: NDArray[np.float64]) -> float:
    """Return the lower median of a sample, which one of two numbers being huge does not move."""
    sample = np.sort(numbers[:: 1 + numbers.size // 4099])
    return float(sample[(sample.size - 1) // 2])
