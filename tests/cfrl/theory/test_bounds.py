"""The expected values were worked out from the formulas as the paper prints them."""

import math
from dataclasses import astuple, replace

import numpy as np
import papers
import pytest

from cfrl import theory
from gym_noisygrid import NoisyGridEnv

# (1 − η)^K = 1/4, so ρ = 0.4, C = 0.375 and D = 8/3. log(4T/δ) = log 100.
SMALL = theory.Setting(
    pairs=2, agents=4, rounds=3, local_epochs=2, learning_rate=0.5, server_rate=0.8, gamma=0.5, delta=0.12
)
ONE_EPOCH = replace(SMALL, local_epochs=1)


def terms(bound):
    return pytest.approx(astuple(bound)[:4], rel=1e-5)


def test_theorem_5_1():
    # e₁ = (2/0.375) · 2.447747 · 2.730818 = 35.6499, and e₂ = (84.1044 + 98.2436)/0.75 = 243.131.
    bound = theory.unbiased_bound(SMALL, q2=3, q_inf=2)
    assert terms(bound) == (0.128, 12.6041, 2.66667, 121.565)
    assert bound.total == pytest.approx(136.964, rel=1e-5)


def test_theorem_5_2():
    # (4/0.375) · 0.813812 · 2.627624, and 9.6 · D.
    assert terms(theory.biased_bound(SMALL, alpha=0.25)) == (0.128, 22.8095, 2.66667, 25.6)


def test_corollary_1():
    # ē₁ = 4 · 2.301807 · 2.627624 = 24.1931, and ē₂ = 182.348.
    assert terms(theory.unbiased_corollary(ONE_EPOCH, q2=3, q_inf=2)) == (0.432, 17.1071, 4, 182.348)


def test_corollary_2():
    # 8 · 1.517427 · 2.517427
    assert terms(theory.biased_corollary(ONE_EPOCH)) == (0.432, 30.5601, 4, 0)


def test_the_corollaries_need_one_epoch():
    with pytest.raises(ValueError, match="local_epochs=1, got 2"):
        theory.biased_corollary(SMALL)
    with pytest.raises(ValueError, match="local_epochs=1, got 2"):
        theory.unbiased_corollary(SMALL, q2=0, q_inf=0)


@pytest.mark.parametrize(
    "evaluate",
    [lambda s: theory.unbiased_bound(s, q2=3, q_inf=2), lambda s: theory.biased_bound(s, alpha=0.25)],
)
def test_rewards_scale_every_residual_term(evaluate):
    plain = astuple(evaluate(SMALL))
    assert astuple(evaluate(replace(SMALL, reward_bound=7))) == pytest.approx(7 * np.array(plain))
    given = astuple(evaluate(replace(SMALL, reward_bound=7, initial_error=1)))
    assert given == pytest.approx([0.064, *(7 * np.array(plain[1:]))])


def test_the_ends_of_the_ranges():
    assert theory.unbiased_bound(SMALL, q2=0, q_inf=0).compression == 0
    assert theory.biased_bound(SMALL, alpha=1).compression == 0
    assert theory.biased_bound(SMALL, alpha=0).total == math.inf
    assert theory.biased_bound(replace(SMALL, learning_rate=1, server_rate=1), alpha=1).initial == 0
    tiny = theory.biased_bound(replace(SMALL, learning_rate=1e-20, rounds=10**20), alpha=1)
    assert (tiny.initial, tiny.discount) == pytest.approx((2 * math.exp(-1.6), 1e20))


def test_a_bound_tells_whether_it_beats_the_trivial_one():
    paper = theory.biased_bound(theory.Setting(pairs=484), alpha=1)
    assert paper.vacuous
    assert "no better than the trivial bound, 5" in str(paper)
    myopic = theory.Setting(pairs=484, agents=10**4, learning_rate=1, gamma=0.1)
    assert not theory.biased_bound(myopic, alpha=1).vacuous
    assert ": better than" in str(theory.biased_bound(myopic, alpha=1))
    assert theory.biased_bound(replace(myopic, agents=10**30, gamma=0.5), alpha=1).vacuous


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pairs", 0),
        ("agents", 2.5),
        ("rounds", 10**400),
        ("local_epochs", True),
        ("learning_rate", 0),
        ("server_rate", 1.5),
        ("gamma", 1),
        ("delta", 0),
        ("reward_bound", math.nan),
        ("initial_error", -1),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must"):
        replace(SMALL, **{name: value})


def test_bad_constants_are_named():
    with pytest.raises(ValueError, match="alpha must"):
        theory.biased_bound(SMALL, alpha=1.1)
    with pytest.raises(ValueError, match="q_inf must"):
        theory.unbiased_bound(SMALL, q2=1, q_inf=-1)
    with pytest.raises(TypeError, match="setting must"):
        theory.unbiased_bound({"pairs": 2}, q2=1, q_inf=1)


def test_the_setting_of_a_run():
    env = NoisyGridEnv(["SG"])
    keywords = {"agents": 3, "local_epochs": 2, "learning_rate": 0.1, "server_rate": 0.5, "gamma": 0.5}
    result = papers.run(env, rounds=9, callback=lambda round, q: round == 4, **keywords)
    assert theory.Setting.from_run(env, result, delta=0.1) == theory.Setting(
        pairs=8, rounds=4, delta=0.1, reward_bound=1.5, initial_error=1, **keywords
    )
    for other in ("NoisyGrid-5x5-v0", NoisyGridEnv(["GS"]), NoisyGridEnv(["SG"], noise_std=0)):
        with pytest.raises(ValueError, match="a run on env"):
            theory.Setting.from_run(other, result)


@pytest.mark.parametrize(
    ("slips", "keywords", "assumption"),
    [
        ([0, 0], {"participation": 0.5}, "participation=1"),
        ([0, 0], {"learning_rate": [0.5]}, "one learning_rate"),
        ([0, 0], {"q0": np.full((2, 4), 8)}, "q0"),
        ([0, 0], {"compressor": "topk", "k": 5, "error_feedback": False}, "error feedback with a biased"),
        ([0, 0], {"compressor": "randk", "k": 5, "error_feedback": True}, "error feedback with a biased"),
        ([0, 0], {"downlink": "sign"}, "the mean of all answers"),
        ([0, 0.2], {}, "the same environment"),
    ],
)
def test_runs_outside_the_theorems_are_refused(slips, keywords, assumption):
    envs = [NoisyGridEnv(["SG"], slip=slip) for slip in slips]
    with pytest.raises(ValueError, match=f"the theorems assume .?{assumption}"):
        theory.Setting.from_run(envs, papers.run(envs, rounds=1, **keywords))


def test_unclipped_noise_has_no_reward_bound():
    env = NoisyGridEnv(["SG"], noise_clip=None)
    with pytest.raises(ValueError, match="no r_max"):
        theory.Setting.from_run(env, papers.run(env, rounds=1))
