import numpy as np
import pytest
from results import Q_STAR, result_without_q_star, small_result
from scipy import sparse

import cfrl
from cfrl.results.summary import summary


def test_a_result_prints_its_error_bits_saving_and_share_of_optimal_actions():
    assert str(small_result()).splitlines() == [
        "corridor: compfedrl, topk k=2 with error feedback",
        "  run     gamma 0.5, 4 agents, 2 rounds, seed 7, fused engine",
        "  error   RMSE 0.25, largest 0.75",
        "  bits    912 for each agent: 144 up and 768 down",
        "  saving  1.7 times fewer bits in all than with no compression; 5.3 times fewer up",
        "  policy  optimal in 50.0% of the states with a choice (1 of 2)",
    ]


def test_the_same_figures_as_plain_values():
    assert summary(small_result()) == {
        "rounds": 2,
        "rmse": 0.25,
        "max_error": 0.75,
        "update_size": 0.125,
        "uplink_bits": 144,
        "downlink_bits": 768,
        "samples": 240,
        "saving": 768 / 144,
        "total_bits": 912,
        "total_saving": 1536 / 912,
        "value": None,
        "optimal_value": None,
        "worst_value": None,
        "optimal_share": 0.5,
    }


def test_without_q_star_no_error_or_policy_is_claimed():
    result = result_without_q_star()
    assert "unknown without q_star; the last update had size 0.125" in str(result)
    assert "policy" not in str(result)
    assert [name for name, value in summary(result).items() if value is None] == [
        "rmse",
        "max_error",
        "value",
        "optimal_value",
        "worst_value",
        "optimal_share",
    ]


@pytest.mark.parametrize(("gap", "share"), [(0, 1), (1e-13, 1), (1e-6, 0.5)])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_any_of_equally_good_actions_is_optimal_at_any_scale(gap, share, scale):
    q_star = Q_STAR.copy()
    q_star[1, 2] = 1 - gap
    assert summary(small_result(q_star=scale * q_star))["optimal_share"] == share


def test_a_state_with_one_feasible_action_has_no_choice():
    q_star = Q_STAR.copy()
    q_star[0, :3] = -np.inf
    assert "(0 of 1)" in str(small_result(q_star=q_star))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, "saving  none: nothing is compressed"),
        (
            {"compressor": "topk", "k": 100},
            "1.11 times more bits in all than with no compression; 1.22 times more up",
        ),
        ({"compressor": "topk", "k": 10, "participation": 0.5}, "8.2 times fewer"),
        (
            {"compressor": "sparsified", "k": 9, "probabilities": "uniform"},
            "compfedrl, sparsified k=9 uniform\n",
        ),
        ({"compressor": "qsgd", "levels": 4}, "compfedrl, qsgd levels=4\n"),
        ({"agents": 1}, "1 agent, 1 round,"),
    ],
)
def test_real_runs_are_described_truthfully(keywords, words):
    assert words in str(cfrl.run("NoisyGrid-5x5-v0", rounds=1, **keywords))


def test_a_run_that_sent_nothing_prints():
    still = cfrl.MDP.from_arrays(np.ones((1, 2, 1)), np.zeros((1, 2)))
    result = cfrl.run(still, compressor="sparsified", k=1, rounds=1)
    assert "0 up and 64 down" in str(result)
    assert summary(result)["saving"] is None


@pytest.mark.parametrize(
    ("rewards", "words"),
    [([1, 1], "any is optimal"), ([1, 0], "99.9% of the states with a choice (2,999 of")],
)
def test_the_share_of_states_is_not_rounded_up_to_all(rewards, words):
    states = np.arange(3000).repeat(2)
    loops = sparse.csr_array((np.ones(6000), (np.arange(6000), states)))
    q0 = np.tile([1.0, 0.0], (3000, 1))
    q0[0] = 0, 1
    result = cfrl.run(cfrl.MDP.from_arrays(loops, np.tile(rewards, (3000, 1))), q0=q0, agents=1, rounds=1)
    assert words in str(result)
