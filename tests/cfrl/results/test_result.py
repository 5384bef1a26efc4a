import copy
import pickle

import numpy as np
import pytest
from results import SETTINGS, result_without_q_star, small_result
from runs import assert_same_bits

from cfrl.results.config import Config


def test_the_policy_is_greedy_and_takes_the_lowest_of_equal_actions():
    assert small_result().policy.tolist() == [3, 2, 0]


def test_the_frame_has_a_row_for_each_round_from_zero():
    frame = small_result().to_frame()
    assert " ".join(frame) == "round rmse max_error update_size uplink_bits downlink_bits samples"
    assert frame.to_numpy().tolist() == [
        [0, 0.5, 1, 0, 0, 0, 0],
        [1, 0.375, 0.875, 0.25, 72, 384, 120],
        [2, 0.25, 0.75, 0.125, 144, 768, 240],
    ]


def test_unknown_errors_are_nan_in_the_frame():
    frame = result_without_q_star().to_frame()
    assert list(frame.columns[frame.isna().all()]) == ["rmse", "max_error"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
def test_a_result_can_be_copied_and_pickled(clone):
    result = small_result()
    assert_same_bits(clone(result), result)
    assert clone(result).config == result.config


def test_the_config_is_a_read_only_mapping_with_attributes():
    config = Config(SETTINGS)
    assert (config.seed, config["k"], config.get("levels"), list(config)) == (7, 2, None, list(SETTINGS))
    assert "k=2, rounds=2, learning_rate=<array (2,)>" in repr(config)
    with pytest.raises(AttributeError, match="no setting 'sede'; did you mean 'seed'"):
        _ = config.sede
    with pytest.raises(AttributeError, match="read-only"):
        config.seed = 1


def test_configs_are_compared_by_value_arrays_included():
    config, other = Config(SETTINGS), SETTINGS | {"learning_rate": np.array([0.5, 0.5]), "k": 3}
    assert config == copy.deepcopy(SETTINGS)
    assert config != other
    assert config != SETTINGS | {"levels": None}
    assert config.differences(other) == ["k", "learning_rate"]
