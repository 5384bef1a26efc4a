"""A user's own learner, in one process."""

import functools
import json
import pickle
import threading

import gymnasium
import numpy as np
import pytest
from boxes import Corridor, Slider, vector
from gymnasium.vector import AutoresetMode
from matplotlib import pyplot
from own_learners import Averager, Tabular

import cfrl
from cfrl.cli import main

PLAIN = {"compressor": "none", "downlink": "none"}
TARGETS = [np.array([1.0, 2, 3]) + agent for agent in range(5)]


def variant(base=Averager, **methods):
    return type("Mine", (base,), methods)


def corridor(learner=Tabular, env=None, **keywords):
    return cfrl.run(env or Corridor(spread=1), learner, **{"agents": 3, "rounds": 15, "seed": 0} | keywords)


def test_all_begin_from_agent_zeros_weights_and_the_update_is_their_change():
    made, given = [], []

    def __init__(self, env, seed):
        Averager.__init__(self, env, seed)
        made.append((env, seed, self.weights.copy()))

    def set_weights(self, weights):
        given.append(weights["w"].copy())
        self.weights = weights["w"]

    result = cfrl.run(TARGETS, variant(__init__=__init__, set_weights=set_weights), rounds=3, seed=0, **PLAIN)
    agents = made[-5:]
    assert [env is target for (env, _, _), target in zip(agents, TARGETS, strict=True)] == [True] * 5
    assert len({seed for _, seed, _ in agents}) == 5
    first, mean = agents[0][2], np.mean(TARGETS, axis=0)
    assert len(given) == 15
    np.testing.assert_allclose(given[:5], [first] * 5, rtol=1e-6)
    np.testing.assert_allclose(result.weights["w"], mean + (first - mean) / 8, rtol=1e-5)
    assert (result.rounds, result.weights["w"].dtype, result.returns, result.score) == (3, float, None, None)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"compressor": "topk", "k": 1, "downlink": "sign", "rate": 0.1, "rounds": 200},
        {"participation": 0.8, "dropout": 0.1, "rate": 0.05, "rounds": 200},
        {"secure": True},
        {"secure": True, "dropout": 0.1, "rate": 0.1},
        {"aggregator": "median", "attack": "huge", "attackers": 1},
    ],
    ids=str,
)
def test_the_parts_of_a_round_combine(keywords):
    result = cfrl.run(TARGETS, Averager, **{"rounds": 60, "seed": 0} | keywords)
    np.testing.assert_allclose(result.weights["w"], [3, 4, 5], atol=1.1 if "attack" in keywords else 0.3)
    assert result.to_frame()["loss"].dropna().iloc[-1] < 4.5


def test_both_links_are_compressed_by_default():
    targets = list(np.random.default_rng(0).normal(size=(3, 4000)))
    result = cfrl.run(targets, Averager, seed=0, rate=0.1)
    assert (result.config.compressor, result.config.downlink, result.rounds) == ("rounding", "rounding", 100)
    assert result.total_saving > 12
    assert np.std(result.weights["w"] - np.mean(targets, axis=0)) < 0.05  # the agents' targets lie 1.4 apart


def test_steps_returns_and_numbers_are_recorded_saved_and_drawn(tmp_path):
    result = corridor(gamma=0.9)
    assert np.diff(result.samples).tolist() == [20] * 15
    assert -12 <= np.nanmean(result.returns) < -4
    assert (result.score.value, result.score.episodes, result.evaluations[15]) == (-4, 30, -4)
    assert result.to_frame()["calls"].tolist()[1:] == list(range(1, 16))
    assert "calls 15" in str(result)
    np.testing.assert_allclose(result.weights["q/values"][3, 1], -1, atol=0.05)

    result.save(tmp_path / "run.npz")
    loaded = cfrl.load(tmp_path / "run.npz")
    assert str(loaded) == str(result)
    assert loaded.to_frame().equals(result.to_frame())
    assert loaded.weights.keys() == result.weights.keys()
    figure = loaded.plot(y="calls")
    assert figure.axes[0].lines[0].get_ydata().tolist() == list(range(1, 16))
    pyplot.close(figure)


@pytest.mark.parametrize("secure", [False, True])
def test_a_number_may_come_in_some_rounds_only(secure):
    def learn(self):
        self.round = getattr(self, "round", 0) + 1
        return {"größe": self.target[0], "late": 7} if self.round == 3 else None

    frame = cfrl.run(TARGETS, variant(learn=learn), rounds=4, seed=0, secure=secure).to_frame()
    assert frame[["größe", "late"]].dropna().to_dict() == {"größe": {3: 3}, "late": {3: 7}}


def test_a_number_of_some_agents_is_their_mean_and_under_masks_is_left_out():
    some = variant(learn=lambda self: {"a" if self.target[0] < 3 else "c": self.target[0]})
    frame = cfrl.run(TARGETS, some, rounds=1, seed=0).to_frame()
    assert (frame["a"][1], frame["c"][1]) == (1.5, 4)
    assert "b" not in cfrl.run(TARGETS[:4], some, rounds=1, seed=0, secure=True).to_frame()


def test_it_acts_and_is_evaluated_also_after_loading(tmp_path):
    result = corridor(shape=(6, 2))
    result.save(path := tmp_path / "run.npz")
    with pytest.raises(ValueError, match=r"cfrl\.load\(path, learner=Tabular"):
        cfrl.load(path).act([0])
    for one in (result, pickle.loads(pickle.dumps(result)), cfrl.load(path, learner=Tabular, env=Corridor())):
        assert [one.act([cell]) for cell in range(4)] == [1] * 4
        assert cfrl.evaluate(Corridor(spread=1), one, 1, episodes=3).value == -4
    worlds = [Corridor(length, spread=1) for length in (2, 4)]
    assert cfrl.evaluate(worlds, result, 0.5, episodes=4, seed=0).by_agent.tolist() == [-1.5, -1.875]


def test_a_setting_that_no_file_holds_is_given_again(tmp_path):
    def __init__(self, env, seed, link=abs):
        Averager.__init__(self, [0, 0, 0], seed)
        self.link = link

    mine = variant(__init__=__init__, act=lambda self, observation: self.link(observation))
    cfrl.run(TARGETS, mine, rounds=1, link=np.exp).save(path := tmp_path / "run.npz")
    with pytest.raises(ValueError, match=r"functools\.partial\(Mine, link="):
        cfrl.load(path, learner=mine)
    assert cfrl.load(path, learner=functools.partial(mine, link=np.exp)).act(0) == 1
    with pytest.raises(ValueError, match=r"'w' has shape \(2,\), not \(3,\)"):
        cfrl.run(TARGETS, Averager, rounds=1).save(path) or cfrl.load(path, learner=Averager, env=[0, 0])


def test_the_runs_keywords_reach_a_learner_that_names_them():
    seen = []

    def __init__(self, env, seed, agents, participation, gamma=0.5, *, rate=0.1):
        Averager.__init__(self, env, seed)
        seen.append((agents, participation, gamma, rate))

    mine = variant(__init__=__init__)
    assert cfrl.run(TARGETS, mine, rounds=1).config.gamma == 0.5
    assert seen[-1] == (5, 1, 0.5, 0.1)
    config = cfrl.run(TARGETS, mine, rounds=1, gamma=0.7, rate=0.2, participation=0.8).config
    assert seen[-1] == (5, 0.8, 0.7, 0.2)
    assert (config.algorithm, config.rate) == ("Mine", 0.2)


def test_a_seed_fixes_the_run_and_the_users_things_are_left_alone():
    env, before = Corridor(), np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (corridor(env=env, seed=seed, rounds=3).q.tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert not hasattr(env, "cell")
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_is_counted_and_played(mode):
    def learn(self):
        self.env.reset()
        for _ in range(4):
            self.env.step(np.ones(3, int))

    def __init__(self, env, seed):
        Averager.__init__(self, [0], seed)
        self.env = env

    mine = variant(__init__=__init__, learn=learn, act=lambda self, observation: 1)
    result = corridor(mine, vector(mode, spread=1), rounds=2)
    assert (result.samples[-1], result.returns[-1], result.score.value) == (24, -4, -4)


def test_an_environment_that_cannot_be_copied_serves_one_agent():
    envs = [Corridor(spread=1), Corridor(spread=1)]
    for env in envs:
        env.lock = threading.Lock()
    assert corridor(env=envs, agents=2).score.value == -4
    with pytest.raises(ValueError, match="cannot be copied for each of 3 agents"):
        corridor(env=envs[0])


def after_learning(change):
    """Return a learner whose weights pass through `change` once it has learnt."""

    def learn(self):
        self.get_weights = lambda: change(self.weights)

    return variant(learn=learn)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (variant(get_weights=lambda self: [self.weights]), r"Mine\.get_weights must return a dict"),
        (variant(get_weights=lambda self: {"w": "text"}), r"Mine\.get_weights must return arrays"),
        (variant(get_weights=lambda self: {"n": 3}), r"Mine\.get_weights must return at least one"),
        (variant(get_weights=lambda self: {"w": [np.nan]}), r"Mine\.get_weights returned a NaN"),
        (after_learning(lambda w: {"w": w[:2]}), r"Mine\.get_weights.*'w' has shape \(2,\), not \(3,\)"),
        (after_learning(lambda w: {"v": w}), r"Mine\.get_weights.*'w' is missing"),
        (after_learning(lambda w: {"w": w * np.inf}), r"round 1, at 'w' from Mine\.get_weights"),
        (variant(learn=lambda self: 0.5), r"Mine\.learn must return None or a dict"),
        (variant(learn=lambda self: {"loss": [1, 2]}), r"Mine\.learn.*'loss' is \[1, 2\]"),
        (variant(learn=lambda self: {"loss": np.nan}), r"round 1, at 'loss' from Mine\.learn"),
        (variant(learn=lambda self: {"samples": 1}), r"Mine\.learn returned a number named 'samples'"),
        (variant(learn=lambda self: {"a\x1b": 1}), "must be printable"),
        (variant(learn=lambda self: {str(n): n for n in range(33)}), r"Mine\.learn may return 32"),
        (variant(state=lambda self: {}), "both state and restore"),
        (variant(__init__=lambda self: None), "must take env and seed"),
        (variant(__init__=lambda self, env, seed, size: None), "Mine needs size"),
        (variant(__init__=lambda self, env, seed, dropout=0.1: None), "'dropout' of Mine.*rename"),
        (variant(__init__=lambda self, env, seed, threads=2: None), "'threads' of Mine.*rename"),
        (variant(cfrl.Learner, act=None), "Mine must define get_weights, learn, set_weights"),
        (Averager([1], 0), "must be the class Averager"),
    ],
)
def test_a_faulty_learner_gets_an_error_that_names_the_method(learner, message):
    with pytest.raises((TypeError, ValueError, cfrl.DivergenceError), match=message):
        cfrl.run(TARGETS, learner, rounds=2)


def test_a_learner_without_a_discount_diverges_with_the_usual_error():
    with pytest.raises(cfrl.DivergenceError, match=r"let Mine\.learn take smaller steps"):
        cfrl.run(TARGETS, variant(learn=lambda self: {"loss": np.nan}), gamma=1)


@pytest.mark.parametrize(
    ("env", "action"), [(Corridor(), 2), (Corridor(), 0.5), (Slider(), [1, 2]), (Slider(), [np.nan])]
)
def test_a_faulty_action_is_refused_before_any_learning(env, action):
    mine = variant(Tabular, act=lambda self, observation: action, learn=lambda self: 1 / 0)
    with pytest.raises(ValueError, match=r"Mine\.act (must return an action in|returned a NaN)"):
        corridor(mine, env)


def test_a_score_that_fails_does_not_take_the_result_with_it():
    mine = variant(Tabular, act=lambda self, observation: 7 if self.q.any() else 0)
    with pytest.warns(RuntimeWarning, match=r"agent 0 cannot score the result.*Mine\.act"):
        result = corridor(mine, agents=1)
    assert result.score is None
    assert result.q.any()


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        (TARGETS, {"rat": 1}, "did you mean 'rate'"),
        (TARGETS, {"rate": "fast"}, "rate of Averager must be like 0.5"),
        (TARGETS, {"agents": 2}, "agents must be 5"),
        ([], {}, "empty list"),
        ([[1.0], [1.0, 2.0]], {}, r"'w' has shape \(2,\), not \(1,\)"),
        ("CartPol-v1", {}, "did you mean 'CartPole-v1'"),
        (TARGETS, {"final_episodes": 1}, "final_episodes must be 0, or at least 2"),
    ],
)
def test_what_is_refused(env, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.run(env, Averager, **keywords)


def test_the_command(tmp_path, capsys):
    gymnasium.register("LearnersCorridor-v0", Corridor)
    line = "run LearnersCorridor-v0 --algorithm own_learners:Tabular --setting steps=7 --rounds 2 --json"
    try:
        assert main([*line.split(), "--env-kwarg", "length=2"]) == 0
    finally:
        del gymnasium.registry["LearnersCorridor-v0"]
    printed = json.loads(capsys.readouterr().out)
    assert (printed["samples"], printed["numbers"], printed["config"]["steps"]) == (14, {"calls": 2}, 7)
