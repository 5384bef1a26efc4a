"""What the error memory e does with the agents' local progress u."""

import math

import numpy as np
import pytest
from algorithm_one import local_update
from hypothesis import given, settings
from hypothesis import strategies as st
from random_mdps import mdps
from runs import ENGINES, trace

import cfrl
from cfrl.streams import SAMPLING, Streams

pytestmark = pytest.mark.parametrize("engine", ENGINES)

few = settings(max_examples=30)
runs = st.fixed_dictionaries(
    {
        "agents": st.integers(1, 10),
        "rounds": st.integers(1, 8),
        "local_epochs": st.integers(1, 3),
        "learning_rate": st.floats(0.01, 0.1),
        "server_rate": st.floats(0.1, 1),
        "gamma": st.floats(0.5, 0.95),
        "seed": st.integers(0, 2**32),
    }
)


def progress(mdp, run):
    """Return u, (rounds, agents, d), worked out again from the server's tables."""
    config = run.result.config
    streams, learning = Streams(config.seed), (config.gamma, config.learning_rate, config.local_epochs)
    return np.array(
        [
            [
                local_update(mdp, q, streams.key(SAMPLING, i, t), *learning).ravel()
                for i in range(config.agents)
            ]
            for t, q in enumerate(run.tables[:-1])
        ]
    )


@few
@given(mdp=mdps(), keywords=runs, name=st.sampled_from(["topk", "sign", "sparsified"]), data=st.data())
def test_error_feedback_loses_nothing(engine, mdp, keywords, name, data):
    """Q̄_T + β·mean(e_T) = Q_0 + β·Σ_t mean(u_t)."""
    size = mdp.feasible.size
    k = None if name == "sign" else data.draw(st.integers(1 if name == "topk" else (size + 1) // 2, size))
    q0 = np.linspace(-1, 1, size).reshape(mdp.feasible.shape)
    run = trace(engine, mdp, compressor=name, k=k, error_feedback=True, q0=q0, **keywords)
    beta, feasible = keywords["server_rate"], mdp.feasible.ravel()
    kept = run.tables[-1].ravel() + beta * run.memory.mean(axis=0)
    made = q0.ravel() + beta * progress(mdp, run).mean(axis=1).sum(axis=0)
    np.testing.assert_allclose(kept[feasible], made[feasible], atol=2e-5)


@few
@given(mdp=mdps(), keywords=runs, data=st.data())
def test_topk_keeps_the_memory_below_d_over_k_updates(engine, mdp, keywords, data):
    """‖e‖ ≤ (⌈d/k⌉ − 1)·max‖u‖."""
    k = data.draw(st.integers(1, mdp.feasible.size))
    run = trace(engine, mdp, compressor="topk", k=k, **keywords)
    bounds = (math.ceil(mdp.feasible.size / k) - 1) * np.abs(progress(mdp, run)).max(axis=(0, 2))
    assert (np.abs(run.memory).max(axis=1) <= bounds * (1 + 1e-5)).all()


@few
@given(size=st.integers(2, 40), data=st.data())
def test_a_constant_update_attains_that_bound(engine, size, data):
    """With γ = 0 and η = 1 the update is r − Q̄, and a tiny β keeps Q̄ below the rounding of r = 1."""
    k = data.draw(st.integers(1, size - 1))
    waits = math.ceil(size / k) - 1
    mdp = cfrl.MDP.from_arrays(np.ones((1, size, 1)), np.ones((1, size)))
    keywords = {"gamma": 0, "learning_rate": 1, "server_rate": 1e-12, "local_epochs": 1, "agents": 1}
    assert trace(engine, mdp, compressor="topk", k=k, rounds=waits, **keywords).memory.max() == waits
