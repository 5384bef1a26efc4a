import numpy as np
import pytest
from random_mdps import bellman, random_mdp

import cfrl
from cfrl import theory
from cfrl.compressors import TopK
from cfrl.compressors.link import Link
from cfrl.federation.uplink import Sender
from cfrl.streams import Streams

LOOP = cfrl.MDP.from_arrays([[[1]]], [1])
SWAP = cfrl.MDP.from_arrays([[[0, 1]], [[1, 0]]], [0, 0])


def test_both_ends_of_the_certificate_are_attained():
    # Q* = 5, and T3 = 3.4.
    assert theory.certificate(LOOP, [[3]], 0.8) == pytest.approx((0.4 / 1.8, 2, 0.4))
    # Q* = 0, and T(1, −1) = (−0.5, 0.5).
    assert theory.certificate(SWAP, [[1], [-1]], gamma=0.5) == pytest.approx((1, 3, 1.5))


@pytest.mark.parametrize("seed", range(10))
def test_the_certificate_encloses_the_error(seed):
    rng = np.random.default_rng(seed)
    mdp = random_mdp(rng, 6, 3, terminating=True, infeasible=True)
    q = np.where(mdp.feasible, rng.normal(-3, 1, (6, 3)), [-np.inf, 99][seed % 2])
    lower, upper, residual = theory.certificate(mdp, q, 0.9)
    assert residual == pytest.approx(np.abs(bellman(mdp, q, 0.9)[mdp.feasible] - q[mdp.feasible]).max())
    assert lower <= np.abs(cfrl.solve(mdp, 0.9)[mdp.feasible] - q[mdp.feasible]).max() <= upper
    assert theory.certificate(mdp, cfrl.solve(mdp, 0.9), 0.9).upper < 1e-9


def test_a_result_brings_its_discount():
    result = cfrl.run(LOOP, gamma=0.5, rounds=3)
    assert theory.certificate(LOOP, result).upper == pytest.approx(result.max_error[-1])


@pytest.mark.parametrize("q", [[[np.nan]], [1], [[1, 2]]])
def test_a_bad_table_is_named(q):
    with pytest.raises(ValueError, match=r"^q must"):
        theory.certificate(LOOP, q)


def test_a_run_attains_the_contraction():
    settings = {"learning_rate": 0.5, "server_rate": 0.5, "local_epochs": 2, "gamma": 0.8}
    assert theory.round_contraction(**settings) == pytest.approx(0.905)  # 0.5 + 0.5 · 0.9²
    errors = cfrl.run(LOOP, rounds=5, **settings).max_error
    assert errors[1:] / errors[:-1] == pytest.approx(0.905, rel=1e-5)


@pytest.mark.parametrize(("pairs", "k", "bound"), [(10, 3, 6), (9, 3, 4), (4, 4, 0)])
def test_a_constant_update_attains_the_memory_bound(pairs, k, bound):
    sender, largest = Sender(Link(TopK(k), pairs, Streams(0), 0), [0], feedback=True), 0
    for _ in range(20):
        sender.send(0, [0], np.full((1, pairs), 2, np.float32))
        largest = max(largest, sender.state(0)["memory"].max())
    assert theory.memory_bound(pairs, k, largest_update=2) == largest == bound


def test_one_looping_state_attains_the_value_bound():
    assert theory.value_bound(1, 0.9) == pytest.approx(cfrl.solve(LOOP, 0.9).item())
    assert theory.value_bound(1.5) == pytest.approx(7.5)
