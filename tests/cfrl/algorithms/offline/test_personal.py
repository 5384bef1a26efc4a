"""A site's own policy from its log."""

import pytest
from measured_logs import clinic, decisions
from site_logs import LAKES, bandit, learn

import cfrl

USUAL = {"old": (280, 400), "new": (160, 400)}


def test_a_site_that_differs_gets_its_own_action_and_the_others_keep_the_shared_one(tmp_path):
    sites = [bandit(USUAL), bandit(USUAL), bandit(USUAL), bandit({"old": (120, 400), "new": (280, 400)})]
    plain, result = learn(sites), learn(sites, personal=True, secure=True)
    assert result.act("case") == "old"
    assert [own.act("case") for own in result.personal] == ["old", "old", "old", "new"]
    odd = result.personal[3]
    assert (odd.value, odd.shared_value) == (pytest.approx(0.7, abs=0.03), pytest.approx(0.3, abs=0.03))
    assert learn(sites, personal=True).total_bits[-1] == plain.total_bits[-1]

    result.save(tmp_path / "result.npz")
    loaded = cfrl.load(tmp_path / "result.npz")
    assert (str(loaded), loaded.personal[3].act("case")) == (str(result), "new")


def test_a_small_site_is_not_led_astray_by_its_luck():
    sites = [bandit(USUAL), bandit(USUAL), bandit({"old": (3, 6), "new": (4, 6)})]
    assert learn(sites[2:], pessimism=0).act("case") == "new"
    assert learn(sites, personal=True).personal[2].act("case") == "old"


def test_what_has_no_personal_policy():
    with pytest.raises(ValueError, match=r"personal.*epsilon"):
        learn(LAKES, personal=True, epsilon=3, value_range=(0, 1))
    with pytest.raises(ValueError, match="personal=True is for logs whose states are labels"):
        learn([decisions(clinic(0, 300))], personal=True)
