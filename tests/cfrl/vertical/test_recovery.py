import numpy as np
import pytest
from torch import nn
from vertical_teams import EXACT

from cfrl.vertical import Microgrid, Profiles, Settings
from cfrl.vertical.studies.recovery import recovery
from cfrl.vertical.training import new_federation

RNG = np.random.default_rng(0)
PROFILES = Profiles({"a": RNG.random((70, 24)), "b": RNG.random((70, 24))}, RNG.random((70, 24)))
SPLITS = [Microgrid(PROFILES, split) for split in ("train", "validation", "test")]


def telling(party):
    """Return a federation whose sum and reply are the load or output of one party, or nothing."""
    settings = Settings(hidden=8, **EXACT | {"twins": 2})
    encoders = {
        name: nn.Linear(SPLITS[0].observation_space(name).shape[0], 1) for name in SPLITS[0].possible_agents
    }
    for name, encoder in encoders.items():
        nn.init.zeros_(encoder.weight)
        nn.init.zeros_(encoder.bias)
        encoder.weight.data[0, -1] = name == party
    federation = new_federation(SPLITS[0], settings, encoders, None, np.random.default_rng(0))
    for weights in federation.coordinator.trainer.online.parameters():
        weights.data.abs_()  # so that the output rises with the sum; a random model maps two sums to one
    return federation


@pytest.fixture(scope="module")
def scores():
    return recovery(telling("a"), SPLITS, 0, [telling("pv_company").networks().state_dict()], updates=100)


def test_one_sum_gives_away_what_it_holds_and_the_clock_nothing(scores):
    assert scores["one_sum"]["a.load"] > 0.9
    assert max(scores["clock"]["a.load"], scores["one_sum"]["b.load"]) < 0.1


def test_the_net_demand_gives_away_a_share_of_each_load_whatever_is_sent(scores):
    assert 0.15 < scores["net_demand"]["b.load"] < 0.5  # a third of its variance


def test_the_coordinator_also_has_the_replays_under_earlier_weights(scores):
    assert scores["one_sum"]["pv_company.output"] < 0.1 < 0.8 < scores["sum"]["pv_company.output"]


def test_an_acting_party_learns_from_the_replies_what_its_own_data_do_not_tell(scores):
    assert list(scores["party"]) == ["a", "b", "power_company"]
    assert scores["own_data"]["b"]["a.load"] < 0.1 < 0.7 < scores["party"]["b"]["a.load"]
    assert "b.load" not in scores["party"]["b"]
