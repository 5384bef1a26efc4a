"""The methods for vector observations, behind compressors that are coarser than their own."""

from importlib.util import find_spec

import numpy as np
import pytest
from boxes import Corridor

import cfrl
from cfrl.runs.planning import make_plan

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the extra deep")
NETWORKS = ["ppo", pytest.param("deep", marks=needs_torch)]
PACE = ("rounds", "copies", "local_steps", "learning_rate")
SHORT = {"agents": 3, "seed": 0, "rounds": 12, "copies": 2, "local_steps": 8, "final_episodes": 2}


def pace(**keywords):
    config = make_plan("MountainCar-v0", **keywords).config
    return tuple(config[name] for name in PACE)


def test_the_car_gets_up_the_hill_behind_top_50():
    assert cfrl.run("MountainCar-v0", compressor="topk", k=50, seed=0).score.value > -130


def test_fine_links_and_few_given_rounds_leave_the_pace_as_it_is():
    usual = (200, 8, 32, 0.4)
    assert pace() == pace(compressor="none", downlink="none") == usual
    assert pace(compressor="topk", k=50, rounds=200) == usual
    assert pace(compressor="sign", rounds=30) == (30, *usual[1:])


@pytest.mark.parametrize(
    "links",
    [
        {"compressor": "topk", "k": 50},
        {"compressor": "sparsified", "k": 50},
        {"compressor": "sign"},
        {"compressor": "qsgd"},
        {"compressor": "randk", "k": 500},
        {"downlink": "topk", "downlink_k": 50},
        {"downlink": "randk", "downlink_k": 500},
        {"compressor": "sign", "rounds": 1000},
        {"compressor": "sign", "copies": 8},
    ],
    ids=str,
)
def test_coarse_links_spread_the_same_learning_over_more_rounds(links):
    assert pace(**links)[0] >= 800
    assert np.prod(pace(**links)) == pytest.approx(np.prod(pace()), rel=0.1)


def test_to_give_a_default_changes_no_other():
    links = {"compressor": "topk", "k": 50}
    paced = pace(**links)
    for name, value in zip(PACE, paced, strict=True):
        assert pace(**links, **{name: value}) == paced


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, (160, 1.5)),
        ({"agents": 2}, (160, 1.0)),
        ({"downlink": "none"}, (160, 1.5)),
        ({"downlink": "qsgd"}, (360, 0.305)),
        ({"downlink": "qsgd", "server_rate": 1.2}, (160, 1.2)),
    ],
    ids=str,
)
def test_only_an_unbiased_downlink_shortens_ppos_step(keywords, expected):
    config = make_plan("CartPole-v1", "ppo", **keywords).config
    assert (config.rounds, config.server_rate) == expected


def test_entries_that_are_picked_at_random_get_a_lower_rate_and_not_shorter_rounds():
    assert pace(compressor="randk", k=500)[1:3] == (8, 32)


def test_a_run_that_needs_somewhat_more_than_the_limit_gets_it_without_a_warning():
    assert pace(downlink="qsgd") == pace(downlink="qsgd", rounds=44_000) == (44_000, 1, 8, 0.059)


def test_a_run_that_is_cut_says_what_would_do():
    with pytest.warns(RuntimeWarning, match=r"3.6 times the rounds .* rounds=93000 "):
        assert pace(downlink="randk", downlink_k=100)[0] == 26_000
    assert pace(downlink="randk", downlink_k=100, rounds=93_000)[0] == 93_000


@pytest.mark.parametrize("algorithm", NETWORKS)
def test_a_networks_broadcast_has_no_feedback_where_that_would_lag(algorithm):
    def has_feedback(**keywords):
        return make_plan("CartPole-v1", algorithm, **keywords).config.downlink_feedback

    assert (has_feedback(), has_feedback(downlink="qsgd")) == (True, False)
    assert has_feedback(downlink="qsgd", downlink_feedback=True)
    assert has_feedback(downlink="topk", downlink_k=50) == (algorithm == "ppo")


@needs_torch
def test_only_a_noisy_broadcast_lowers_deeps_rate():
    noisy = {"algorithm": "deep", "downlink": "randk", "downlink_k": 50}
    assert pace(algorithm="deep") == pace(**noisy, downlink_feedback=True) == (200, 16, 32, 0.01)
    assert pace(**noisy) == (370, 16, 32, 0.0031)


def test_ppo_balances_the_pole_behind_an_unbiased_downlink():
    keywords = {"downlink": "qsgd", "agents": 4, "rounds": 40, "seed": 0}
    assert cfrl.run("CartPole-v1", "ppo", **keywords).score.value > 200


@pytest.mark.parametrize("algorithm", NETWORKS)
def test_a_round_that_does_not_count_leaves_no_noise_to_be_sent_again(algorithm):
    """Each sending would multiply it by the compressor's deviation."""
    keywords = SHORT | {"downlink": "qsgd", "dropout": 0.5, "quorum": 3, "rounds": 60}
    assert np.abs(cfrl.run(Corridor(), algorithm, **keywords).q).max() < 100


def test_a_run_without_feedback_resumes_with_the_same_bits(tmp_path):
    keywords = SHORT | {"downlink": "randk", "downlink_k": 500, "participation": 0.6}
    path = tmp_path / "run.ckpt"
    with pytest.raises(ZeroDivisionError):
        cfrl.run(Corridor(), "ppo", **keywords, checkpoint=path, callback=lambda round, q: 0 / (round - 5))
    resumed = cfrl.run(Corridor(), "ppo", **keywords, checkpoint=path)
    np.testing.assert_array_equal(resumed.q, cfrl.run(Corridor(), "ppo", **keywords).q)
