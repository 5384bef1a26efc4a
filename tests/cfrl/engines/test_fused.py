"""The fused kernel and the agent-and-server loop give the same bits."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_mdps import mdps
from runs import COMPRESSORS, PROBLEMS, Simulated, assert_same_bits, grid, open_grid, trace

import cfrl
from cfrl.compressors import TopK
from cfrl.compressors.names import BUILT_IN
from cfrl.problems.mdp.outcomes import assemble
from cython_ext import variants

# Strong compression in a few large steps overshoots, and the engines must agree then too.
pytestmark = pytest.mark.filterwarnings("ignore:the run is diverging")

SMALL = {"agents": 11, "rounds": 4, "local_epochs": 2, "learning_rate": 0.2, "seed": 5}
each_compressor = pytest.mark.parametrize("compression", COMPRESSORS.values(), ids=COMPRESSORS)


def assert_engines_agree(env, **keywords):
    fused, local = (trace(engine, env, every=10**9, **SMALL | keywords) for engine in ("fused", "local"))
    assert_same_bits(fused.result, local.result)
    np.testing.assert_array_equal(fused.memory, local.memory)
    return fused.result


def test_these_tests_cover_every_built_in_compressor():
    assert {keywords["compressor"] for keywords in COMPRESSORS.values()} == set(BUILT_IN)


@each_compressor
@pytest.mark.parametrize("problem", PROBLEMS)
def test_every_compressor_on_every_kind_of_problem(problem, compression):
    assert assert_engines_agree(PROBLEMS[problem], **compression).update_size[1:].all()


@each_compressor
@pytest.mark.parametrize(
    "keywords",
    [
        {"error_feedback": True, "local_epochs": 1},
        {"error_feedback": False, "local_epochs": 1},
        {"participation": 0.4, "agents": 30},
        {"agents": 1, "local_epochs": 3},
        {"learning_rate": [0.5, 0.01, 1, 0.1], "server_rate": 0.3, "gamma": 0.95},
        {"q0": np.linspace(-2, 2, 60).reshape(15, 4), "gamma": 0},
    ],
    ids=lambda keywords: ",".join(keywords),
)
def test_every_compressor_under_other_settings(keywords, compression):
    assert_engines_agree(PROBLEMS["slip"], **compression, **keywords)


@each_compressor
@pytest.mark.parametrize("participation", [1, 0.5])
def test_agents_that_differ(participation, compression):
    worlds = [grid(), grid(slip=0.3), grid(noise_clip=None), grid(noise_std=0), grid(goal=(0, 1))]
    assert_engines_agree(worlds * 2, agents=10, participation=participation, **compression)


@each_compressor
def test_updates_that_are_all_zero(compression):
    still = cfrl.MDP.from_arrays(np.full((4, 3, 4), 0.25), np.zeros((4, 3)))
    assert not assert_engines_agree(still, **compression).q.any()


@pytest.mark.parametrize("k", [1, 7, 100, 484])
def test_topk_over_many_rounds_in_which_each_cut_guides_the_next_search(k):
    assert_engines_agree("NoisyGrid-11x11-v0", compressor="topk", k=k, rounds=40, agents=3, local_epochs=1)


THIN = COMPRESSORS["uniform"] | {"local_epochs": 1}
THINNED = PROBLEMS | {
    "whole stretches": open_grid(16),
    "a stretch and a bit": open_grid(17, noise_clip=0.2),
    "walls": grid(["S" + ".#.." * 9, *["..#." * 9 + "."] * 9, "." * 36 + "G"]),
}


@pytest.mark.parametrize("share", [6, 10**6])
@pytest.mark.parametrize("problem", THINNED)
def test_one_epoch_that_is_sparsified_as_it_is_learnt(problem, share):
    mdp = THINNED[problem]
    k = max(1, mdp.states * mdp.actions // share)
    assert_engines_agree(mdp, **THIN | {"k": k, "agents": 19, "participation": 0.7}, threads=2)


def test_an_entry_that_overflows_stops_the_run_even_if_it_is_not_sent():
    rewards = np.where(np.arange(500) == 7, 3e38, 0)
    outcomes = np.arange(501), np.ones(500), np.arange(500), rewards, np.zeros(500, bool)
    noise = {"noisy": np.ones(500, bool), "noise_std": 0.5, "noise_clip": 0.5}
    mdp = cfrl.MDP.from_env(assemble(1, *outcomes, start=np.full(500, 1 / 500), **noise))
    with pytest.raises(cfrl.DivergenceError):
        cfrl.run(mdp, **THIN | {"k": 1}, agents=2, rounds=1, seed=0, gamma=0, q0=-rewards[:, None])


@pytest.mark.parametrize("name", ["none", "topk", "proportional", "sign"])
def test_a_table_of_many_chunks(name):
    assert_engines_agree(open_grid(70), threads=3, agents=17, rounds=2, **COMPRESSORS[name])


@pytest.mark.parametrize(
    ("noise", "keywords"),
    [
        (0.5, {"k": 600, "rounds": 6}),
        (0.5, {"k": 1, "participation": 0.6, "agents": 19}),
        (0.5, {"k": 300, "error_feedback": False, "learning_rate": [1, 1e-4, 1e-2, 1]}),  # the cut jumps
        (0, {"k": 100}),  # the cut falls among equal entries
        (0, {"k": 600, "error_feedback": False}),  # and among zeros
    ],
)
@pytest.mark.parametrize("variant", variants.available())
def test_topk_on_a_long_table_whose_messages_are_lists(variant, noise, keywords, request):
    request.addfinalizer(partial(variants.use, variants.current()))
    variants.use(variant)
    assert_engines_agree(open_grid(65, noise_std=noise), threads=2, compressor="topk", **keywords)


def test_lists_that_one_thread_adds_over_several_chunks():
    assert_engines_agree(open_grid(200), compressor="topk", k=3000, agents=9, rounds=2, threads=1)


def test_lists_in_several_waves():
    assert_engines_agree(open_grid(64), compressor="topk", k=9, agents=523, rounds=1, local_epochs=1)


@given(mdps(), st.sampled_from(list(COMPRESSORS)), st.booleans(), st.integers(1, 20), st.data())
def test_random_problems(mdp, name, feedback, agents, data):
    compression = dict(COMPRESSORS[name])
    if "k" in compression:
        compression["k"] = data.draw(st.integers(1, mdp.feasible.size))
    assert_engines_agree(mdp, agents=agents, rounds=3, error_feedback=feedback, **compression)


@pytest.mark.parametrize("name", ["none", "topk", "uniform", "qsgd"])
@pytest.mark.parametrize(
    ("side", "agents", "participation"), [(3, 100, 1), (3, 9000, 1), (11, 100, 0.7), (130, 90, 1)]
)
def test_threads_change_no_bit(side, agents, participation, name):
    env = open_grid(side)
    keywords = SMALL | COMPRESSORS[name] | {"agents": agents, "participation": participation, "rounds": 2}
    keywords["gamma"] = 0.8
    q_star = cfrl.solve(env, 0.8)
    alone = cfrl.run(env, threads=1, q_star=q_star, **keywords)
    for threads in (2, 3, 7, None):
        assert_same_bits(cfrl.run(env, threads=threads, q_star=q_star, **keywords), alone)


@each_compressor
def test_built_in_compressors_on_a_model_take_the_fused_engine(compression):
    assert cfrl.run(grid(), rounds=1, **compression).engine == "fused"


def test_a_subclass_of_a_built_in_compressor_is_really_called():
    class Halved(TopK):
        def encode(self, v, rng=None):
            return super().encode(v / 2, rng)

    keywords = SMALL | {"rounds": 1}
    halved, whole = (cfrl.run(grid(), compressor=kind(5), **keywords) for kind in (Halved, TopK))
    assert (halved.engine, whole.engine) == ("local", "fused")
    np.testing.assert_array_equal(halved.q, whole.q / 2)


def test_a_simulator_runs_on_the_local_engine_and_the_result_says_so():
    assert "local engine" in str(cfrl.run(Simulated(), gamma=0.8, **SMALL))


def test_the_mean_of_a_million_agents_keeps_its_digits():
    tenth = cfrl.MDP.from_arrays([[[1.0]]], [[0.1]])
    one_step = {"gamma": 0, "rounds": 1, "local_epochs": 1, "learning_rate": 1, "server_rate": 1}
    assert cfrl.run(tenth, agents=10**6, **one_step).q.item() == pytest.approx(0.1, rel=3e-7)


@pytest.mark.parametrize(("side", "agents", "threads"), [(3, 1025, 1), (3, 1088, 3), (65, 1030, 2)])
def test_both_engines_sum_many_agents_in_the_same_order(side, agents, threads):
    settings = {"agents": agents, "rounds": 2, "local_epochs": 1, "compressor": "topk", "k": 20, "seed": 0}
    fused, local = (trace(engine, open_grid(side), threads, **settings) for engine in ("fused", "local"))
    assert_same_bits(fused.result, local.result)
