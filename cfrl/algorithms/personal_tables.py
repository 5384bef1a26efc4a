"""An agent's own table, by empirical Bayes: it follows its own samples as far as they contradict the others.

    the agent draws as many samples of each pair as the run did, whose Bellman operator is T̂
    δ = T̂W − W                       its residual at the shared table W
    δ = e + d                        the noise of its samples, and a real difference of its world
    Q = T̂Q − E[e | δ] − c            its own table

If all of δ is noise, Q is W. If none of it is, Q is what the agent would learn alone. The prior of d is a
mixture of normal distributions about 0, fitted to the agent's residuals by maximum likelihood (Stephens,
"False discovery rates: a new deal", 2017). c is a charge on each action that the shared policy does not take,
in proportion to the noise that is left in its value.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.empirical import EmpiricalModel, draw_tally
from cfrl.arrays import Numbers
from cfrl.federation.learner import Worlds
from cfrl.federation.personal import PersonalPolicy, SharedRun
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.policies.table import TablePolicy
from cfrl.problems import FiniteMDP, Simulator, World, optimal_q
from cfrl.problems.evaluation import chain_of
from cfrl.problems.mdp.kernel_model import kernel_model

_CAUTION = 0.75  # c, in deviations
_PAIRS_THAT_AGREE = 10  # imagined ones, which lean the fit towards the shared table
_FITTING_STEPS = 40
_BINS_AN_OCTAVE = 8
_RESOLUTION = 1e-6  # of the table's size: a smaller residual may be float32's rounding


def personal_tables(
    setup: Setup, worlds: Worlds, threads: Threads, shared: SharedRun
) -> list[PersonalPolicy]:
    """Return the policies of agents that can sample any pair."""
    table = shared.policy
    assert isinstance(table, TablePolicy)
    draws = max(1, round(shared.samples / setup.pairs))
    source = cache(lambda world: kernel_model(world) if isinstance(world, FiniteMDP) else world)
    shared_value = cache(lambda world: _value(world, table, setup.gamma))

    def personalise(agent: int) -> PersonalPolicy:
        world = worlds[agent]
        assert isinstance(world, FiniteMDP | Simulator)
        tally = draw_tally(source(world), setup, agent, draws, threads.check_cancelled, shared.rounds)
        own = replace(table, params=_own_table(setup, EmpiricalModel(setup, tally), draws, table, threads))
        value = _value(world, own, setup.gamma)
        return PersonalPolicy(agent, own, value, shared_value(world), setup.gamma, draws * setup.pairs)

    known = all(isinstance(world, FiniteMDP) for world in worlds.values())
    return list(threads.map(personalise, list(worlds), in_kernels=known).values())


def _own_table(
    setup: Setup, model: EmpiricalModel, draws: int, shared: TablePolicy, threads: Threads
) -> NDArray[np.float32]:
    feasible, pairs = setup.feasible, slice(0, setup.pairs)
    values = np.append(shared.params.max(axis=1), 0).astype(np.float64)
    targets = model.targets(values, pairs)
    residuals = targets - shared.params[feasible]
    noise = _noise_variances(setup, targets, model.deviations(values, pairs), draws)
    explained = noise_shares(residuals**2 / noise)

    departs = np.ones_like(feasible)
    departs[np.arange(len(feasible)), shared.actions] = False
    charge = _CAUTION * np.sqrt((1 - explained) * noise) * departs[feasible]
    gains = model.targets(np.zeros_like(values), pairs) - explained * residuals - charge
    own_values = model.solve(gains, setup.gamma, threads.check_cancelled)
    table = np.full(feasible.shape, -np.inf, np.float32)
    table[feasible] = gains + model.futures(own_values, setup.gamma, pairs)
    return table


def _noise_variances(setup: Setup, targets: Numbers, deviations: Numbers, draws: int) -> Numbers:
    """Return the variance that each pair's residual would have if all worlds were alike.

    A few samples can hide a pair's own variance, so it is averaged with that of all pairs. They can also miss
    an outcome of chance 1/draws, whose target is taken to differ as those of the state's other actions do.
    """
    seen = (deviations**2 + np.mean(deviations**2)) / 2
    state = np.nonzero(setup.feasible)[0]
    actions = np.bincount(state)
    offsets = targets - (np.bincount(state, targets) / actions)[state]
    missed = offsets**2 + (np.bincount(state, offsets**2) / actions)[state]
    least = (_RESOLUTION * np.abs(targets).max()) ** 2 + np.finfo(np.float32).tiny
    variances: Numbers = seen * (1 + 1 / setup.agents) / draws + missed / draws**2 + least
    return variances


def noise_shares(squares: Numbers) -> Numbers:
    """Return E[e | δ] / δ for each residual, given δ² in units of the noise's variance."""
    bins = np.round(_BINS_AN_OCTAVE * np.log2(1 + squares))
    bins, bin_of, counts = np.unique(bins, return_inverse=True, return_counts=True)
    squares = 2 ** (bins / _BINS_AN_OCTAVE) - 1

    # The variance of δ in each component: the noise alone, and then with differences that double in size.
    components = int(np.log2(4 * max(squares[-1], 1)) / 2) + 2
    variances = 1 + np.append(0, 4.0 ** np.arange(components) / 4)
    log_likelihoods = -(np.log(variances) + squares[:, None] / variances) / 2
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))

    weights = np.ones(len(variances))
    for _ in range(_FITTING_STEPS):  # of expectation maximisation
        posteriors = likelihoods * weights
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        weights = counts @ posteriors
        weights[0] += _PAIRS_THAT_AGREE
    shares: Numbers = (posteriors @ (1 / variances))[bin_of]
    return shares


def _value(world: World, policy: TablePolicy, gamma: float) -> float | None:
    if not isinstance(world, FiniteMDP):
        return None
    return float(world.start @ optimal_q(chain_of(world, policy.actions), gamma, settle=True)[:, 0])
