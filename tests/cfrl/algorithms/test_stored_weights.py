"""What this release has stored of PPO and of a user's learner opens, acts and goes on."""

import shutil
from pathlib import Path

import pytest
from boxes import Corridor
from own_learners import Resumable

import cfrl

SAMPLES = Path(__file__).parents[2] / "samples"


def test_a_result_of_ppo_acts_in_the_unit_of_its_box():
    result = cfrl.load(SAMPLES / "result-v3-ppo.npz")
    for policy in (result, *result.personal):
        assert [policy.act([target])[0] for target in (16, 24)] == pytest.approx([16, 24], abs=1.5)
    assert result.score.episodes == 4


def test_a_result_of_a_learner_has_its_weights_settings_and_numbers():
    result = cfrl.load(SAMPLES / "result-v3-learner.npz", learner=Resumable, env=Corridor())
    assert result.weights["q/values"].shape == (6, 2)
    assert [result.act([cell]) for cell in range(4)] == [1] * 4
    assert (result.metrics["calls"][-1], result.score.value) == (10, -4)


@pytest.mark.parametrize(("name", "algorithm"), [("ppo", "ppo"), ("learner", Resumable)])
def test_a_checkpoint_goes_on(tmp_path, name, algorithm):
    path, seen = shutil.copy(SAMPLES / f"checkpoint-1-{name}.npz", tmp_path), {}
    result = cfrl.run(Corridor(spread=1), algorithm, checkpoint=path, callback=seen.__setitem__)
    assert (min(seen), result.rounds, result.score.value) == (9, 10, -4)
