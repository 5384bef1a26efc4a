"""`personal=True` for agents that play episodes."""

from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
from boxes import Corridor
from clusters import Cluster
from hubs import Network
from own_learners import Averager, Tabular

import cfrl

SHORT = {"seed": 0, "rounds": 20, "gamma": 0.9, "final_episodes": 2}
SMALL = {"copies": 4, "local_steps": 16}
METHODS = [
    ("linear", SMALL),
    pytest.param("deep", SMALL, marks=pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")),
    ("ppo", SMALL | {"hidden_units": 16}),
    (Tabular, {"steps": 60}),
]


def worlds():
    """In the third corridor the actions are swapped, so no one policy serves all."""
    swapped = gymnasium.wrappers.TransformAction(Corridor(spread=1), lambda action: 1 - action, None)
    return [Corridor(spread=1), Corridor(spread=1), swapped]


@pytest.mark.parametrize(("algorithm", "keywords"), METHODS)
def test_each_agent_ends_with_the_best_policy_for_its_world_and_sends_no_more(tmp_path, algorithm, keywords):
    shared = cfrl.run(worlds(), algorithm, **SHORT | keywords)
    result = cfrl.run(worlds(), algorithm, personal=True, **SHORT | keywords)
    assert "personal=True" in str(shared)
    assert "personal=True" not in str(result)
    assert (result.total_bits[-1], result.q.tolist()) == (shared.total_bits[-1], shared.q.tolist())
    assert [own.shared_value for own in result.personal] == shared.score.by_agent.tolist()
    assert shared.score.by_agent.min() == -12

    result.save(tmp_path / "run.npz")
    code = {"learner": Tabular, "env": Corridor()} if algorithm is Tabular else {}
    for one in (result, cfrl.load(tmp_path / "run.npz", **code)):
        assert [own.value for own in one.personal] == [-4] * 3
        assert [own.act([2]) for own in one.personal] == [1, 1, 0]
        assert cfrl.evaluate(worlds()[2], one.personal[2], 1, episodes=2).value == -4


@pytest.mark.parametrize("spoil", [lambda q: q[:, ::-1], lambda q: q * np.nan], ids=["worse", "not finite"])
def test_an_agent_that_does_worse_by_itself_keeps_the_shared_weights(spoil):
    class Spoiling(Tabular):
        def learn(self):
            if self.calls == 0 and self.q.any():  # a new object, with weights that have been learnt
                self.q = np.array(spoil(self.q))
                self.learn = lambda: None
                return None
            return super().learn()

    result = cfrl.run(Corridor(spread=1), Spoiling, agents=2, steps=60, personal=True, **SHORT)
    assert [(own.value, own.q.tolist()) for own in result.personal] == [(-4, result.q.tolist())] * 2


def test_on_dask_the_policies_are_the_same_and_act_with_the_users_code(tmp_path):
    def one_hot(observation):  # local, so that it travels to workers that cannot import this file
        return np.eye(5)[int(observation[0])]

    with Cluster(tmp_path, workers=["a", "b"]) as cluster, cluster.client() as client:
        for algorithm, keywords in [(Tabular, {"steps": 60}), ("linear", SMALL | {"features": one_hot})]:
            here, there = (
                cfrl.run(worlds(), algorithm, personal=True, client=where, **SHORT | keywords).personal
                for where in (None, client)
            )
            assert [own.q.tolist() for own in there] == [own.q.tolist() for own in here]
            assert [own.act([2]) for own in there] == [1, 1, 0]


def test_on_a_hub_each_policy_stays_at_its_site(tmp_path):
    with Network(tmp_path) as network:
        network.init(Corridor(), "a b c", algorithm=Tabular, steps=60, personal=True, secure=True, **SHORT)
        assert network.run(worlds(), algorithm=Tabular).personal is None
    (own,) = cfrl.load(tmp_path / "c" / "result.npz", learner=Tabular, env=Corridor()).personal
    assert (own.agent, own.value, own.shared_value, own.act([2])) == (2, -4, -12, 0)


def test_data_in_which_nothing_can_be_played_is_refused_before_any_learning():
    failing = type("Failing", (Averager,), {"learn": lambda self: 1 / 0})
    with pytest.raises(ValueError, match=r"personal=True.*no environment"):
        cfrl.run([np.ones(2)] * 2, failing, personal=True)
