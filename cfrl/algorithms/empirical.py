"""An agent's empirical model: drawn from its world once, and then solved as often as needed."""

import math
from collections.abc import Callable

import numpy as np

from cfrl.algorithms.tallies import tally_simulator
from cfrl.arrays import Numbers
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems import FiniteMDP, Simulator, optimal_q
from cfrl.problems.mdp.outcomes import assemble, offsets_of
from cfrl.streams import SAMPLING
from cython_ext import experience
from cython_ext.model import Model

# The arrays of a tally; see cython_ext/experience.pyx.
TALLY = {"offsets": np.int64, "next_state": np.int32, "frequency": float, "reward": float, "scatter": float}
_BYTES_A_PAIR, _BYTES_AN_OUTCOME = 16, 20
_ACCURACY = 2.0**-22
_SWEEPS = 300  # about what the exact solver costs on a small problem


def draw_tally(
    source: Model | Simulator,
    setup: Setup,
    agent: int,
    samples: int,
    check_cancelled: Callable[[], None],
    round: int = 0,
) -> Arrays:
    """Draw an agent's samples, from its stream for a round, and return what they add up to."""
    streams = setup.streams
    if isinstance(source, Simulator):
        arrays = tally_simulator(source, streams.generator(SAMPLING, agent, round), samples)
    else:
        arrays = experience.tally(source, streams.key(SAMPLING, agent, round), samples, check_cancelled)
    return dict(zip(TALLY, arrays, strict=True))


def model_bytes(world: FiniteMDP | Simulator, samples: int) -> int:
    """Return the most that a tally takes. A simulator's is known only as it grows: this is the least."""
    if isinstance(world, Simulator):
        return (_BYTES_A_PAIR + _BYTES_AN_OUTCOME) * world.states * world.actions
    outcomes = np.minimum(np.diff(world.offsets), samples)
    return _BYTES_A_PAIR * int(np.count_nonzero(outcomes)) + _BYTES_AN_OUTCOME * int(outcomes.sum())


class EmpiricalModel:
    """r̂ and P̂. A vector of values ends in the 0 that terminated outcomes lead to."""

    def __init__(self, setup: Setup, tally: Arrays) -> None:
        self.tally = {name: tally[name] for name in TALLY}
        self._setup, self._gamma = setup, setup.gamma
        self._kernel = experience.Experience(offsets_of(setup.feasible.sum(axis=1)), *self.tally.values())

    def targets(self, values: Numbers, pairs: slice) -> Numbers:
        """Return r̂ + γP̂·values."""
        return self._kernel.targets(values, self._gamma, pairs.start, pairs.stop)

    def futures(self, values: Numbers, gamma: float, pairs: slice) -> Numbers:
        """Return γP̂·values."""
        return self._kernel.futures(values, gamma, pairs.start, pairs.stop)

    def deviations(self, values: Numbers, pairs: slice) -> Numbers:
        """Return the deviation of r + γ·values[s'] over each pair's samples."""
        return self._kernel.deviations(values, self._gamma, pairs.start, pairs.stop)

    def solve(self, gains: Numbers, gamma: float, check_cancelled: Callable[[], None]) -> Numbers:
        """Return the optimal values under P̂, if each pair paid these gains."""
        values = self._kernel.iterate(gains, gamma, _ACCURACY, _SWEEPS, check_cancelled)
        if values is not None:
            return values
        # The horizon is long. An MDP's rewards must fit a float32, which gains need not.
        unit = math.ldexp(1, math.frexp(np.abs(gains).max())[1])
        return np.append(optimal_q(self.as_mdp(gains / unit), gamma).max(axis=1) * unit, 0)

    def as_mdp(self, gains: Numbers) -> FiniteMDP:
        """Return the MDP of P̂, in which each pair pays these gains."""
        feasible, next_state = self._setup.feasible, self.tally["next_state"]
        states, actions = feasible.shape
        lengths = np.zeros(feasible.size, np.int64)
        lengths[feasible.ravel()] = np.diff(self.tally["offsets"])
        return assemble(
            actions,
            offsets_of(lengths),
            self.tally["frequency"].copy(),
            next_state % states,
            np.repeat(gains, lengths[feasible.ravel()]),
            next_state == states,
            start=np.full(states, 1 / states),
        )


def restored_model(setup: Setup, state: Arrays) -> EmpiricalModel | None:
    """Return the model whose tally is in an agent's state, if it had drawn one."""
    if not TALLY.keys() & state.keys():
        return None
    tally = {name: saved_array(state, name, np.empty(state[name].size, kind)) for name, kind in TALLY.items()}
    return EmpiricalModel(setup, tally)
