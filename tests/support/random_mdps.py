"""Small random MDPs for property tests, and the Bellman operator in plain NumPy."""

import numpy as np
from hypothesis import strategies as st

from cfrl import MDP
from cfrl.problems.mdp.outcomes import assemble, offsets_of


def random_mdp(
    rng, states, actions, *, deterministic=False, terminating=False, infeasible=False, noise=False
):
    """Return an MDP with mean rewards in [-1, 1]. Outcomes of one pair may share a next state."""
    counts = rng.integers(1, 2 if deterministic else 5, (states, actions))
    if infeasible:
        barred = rng.random((states, actions)) < 0.3
        barred[np.arange(states), rng.integers(actions, size=states)] = False
        counts[barred] = 0
    pair = np.repeat(np.arange(states * actions), counts.ravel())
    weight = rng.uniform(0.05, 1, pair.size)
    model = assemble(
        actions,
        offsets_of(counts),
        weight / np.bincount(pair, weight)[pair],
        rng.integers(states, size=pair.size),
        rng.uniform(-1, 1, pair.size),
        rng.random(pair.size) < (0.2 if terminating else 0),
        start=rng.dirichlet(np.ones(states)),
        noisy=(rng.random(states) < 0.8) & noise,
        noise_std=float(rng.uniform(0.1, 1)) if noise else 0.0,
        noise_clip=float(rng.uniform(0.1, 1)) if noise else None,
    )
    return MDP.from_env(model)


@st.composite
def mdps(
    draw, *, deterministic=None, terminating=None, infeasible=None, noise=None, max_states=8, max_actions=4
):
    """Draw a `random_mdp`. Each option is True, False, or None for either. Noise is always clipped."""
    options = {
        "deterministic": deterministic,
        "terminating": terminating,
        "infeasible": infeasible,
        "noise": noise,
    }
    chosen = {name: draw(st.booleans()) if value is None else value for name, value in options.items()}
    states, actions = draw(st.integers(1, max_states)), draw(st.integers(1, max_actions))
    return random_mdp(np.random.default_rng(draw(st.integers(0, 2**32 - 1))), states, actions, **chosen)


def bellman(mdp, q, gamma):
    """Return TQ in float64, -inf where infeasible. What `q` holds at infeasible pairs is ignored."""
    values = np.where(mdp.feasible, np.asarray(q, np.float64), -np.inf).max(axis=1)
    targets = mdp.reward + gamma * np.where(mdp.terminated, 0, values[mdp.next_state])
    pair = np.repeat(np.arange(mdp.feasible.size), np.diff(mdp.offsets))
    expected = np.bincount(pair, mdp.probability * targets, mdp.feasible.size)
    return np.where(mdp.feasible, expected.reshape(mdp.feasible.shape), -np.inf)
