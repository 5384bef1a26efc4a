import copy
import threading

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn
from vertical_teams import weights

from cfrl.vertical import Federation, Maze, Microgrid, Settings, train, training
from cfrl.vertical.learning.q_learning import HUBER_THRESHOLD, choose, errors, loss_slope
from cfrl.vertical.learning.replay import ReplayBatch
from cfrl.vertical.studies.baselines import PooledMicrogrid, new_baseline
from cfrl.vertical.worlds.copies import WorldCopies

QUICK = {"updates": 4, "batch_size": 16, "copies": 8}
COLUMNS = {"cart": [0, 1], "pole": [2, 3]}
DROPOUT = nn.Sequential(nn.Linear(2, 1), nn.Dropout(0.5))


class Riddle(ParallelEnv):
    """Agent 0 must name the picture that agent 1 sees, and agent 1 is paid for it. Agent 2 leaves at once."""

    possible_agents = (0, 1, 2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def observation_space(self, agent):
        if agent == 0:
            return spaces.Dict(observation=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(3))
        return spaces.Box(0, 255, (2, 2), np.uint8)

    def action_space(self, agent):
        return spaces.Discrete(3, start=10) if agent == 0 else spaces.Discrete(1)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.picture = [0, 1, 2], int(self.rng.integers(2))
        return self.observe(), {}

    def observe(self):
        guesser = {"observation": np.zeros(1, np.float32), "action_mask": np.array([0, 1, 1])}
        return {a: np.full((2, 2), 255 * self.picture * (a == 1)) if a else guesser for a in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert actions[0] in (11, 12)
        seen, last = self.observe(), 2 not in self.agents
        ended = {agent: last or agent == 2 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return (
            seen,
            {1: self.prize * (actions[0] == 11 + self.picture)},
            ended,
            dict.fromkeys(ended, False),
            {},
        )


def riddle_score(team):
    env, score = Riddle(), 0
    for seed in range(20):
        seen, infos = env.reset(seed)
        while env.agents:
            actions = team.act(seen, infos)
            seen, paid, _, _, infos = env.step({agent: actions[agent] for agent in env.agents})
            score += paid[1] / 40
    return score


@pytest.mark.parametrize("prize", [1e-4, 1, 1e5])
def test_a_foreign_parallel_env_is_learnt_from_another_partys_view_in_any_unit_of_reward(prize):
    federation = train(Riddle(prize), updates=300, batch_size=64, copies=16, seed=0)
    assert riddle_score(federation) == pytest.approx(1)
    returns = np.array(federation.history)[:, 1] / prize
    assert returns[:200].mean() < 1.2 < 1.7 < returns[-200:].mean()


def test_the_fallback_learns_what_is_best_without_the_others():
    federation = train(Maze(["S..G"]), updates=150, batch_size=64, copies=16, gamma=0.8, seed=0)
    assert federation.act_alone({"row": [1]}) == {"row": 3}


def trained_baseline(kind, **settings):
    rng, settings = np.random.default_rng(0), Settings(**QUICK | settings)
    baseline = new_baseline(kind, Riddle(), settings, rng)
    list(training.fit(baseline, [Riddle() for _ in range(training.copies_needed(settings))], rng))
    return baseline


def test_a_local_baseline_sees_nothing_of_the_others():
    assert riddle_score(trained_baseline("jointly", updates=100, batch_size=64, copies=16)) < 0.8


def test_the_centralised_baseline_sees_every_observation():
    pooled, grid = PooledMicrogrid(), Microgrid()
    (seen, _), (apart, _) = pooled.reset(options={"day": 9}), grid.reset(options={"day": 9})
    for name in grid.possible_agents:
        assert seen[name] in pooled.observation_space(name)
        assert set(seen[name]) == set(np.concatenate(list(apart.values())))


@pytest.mark.parametrize(("kind", "moved"), [("jointly", True), ("alone", False)])
def test_a_party_alone_is_blind_to_the_others_rewards(kind, moved):
    first, second = (weights(trained_baseline(kind, reward_scale=x).parties["0"]) for x in (1, 0.01))
    assert np.array_equal(first, second) != moved  # Only agent 1 is paid.


@pytest.mark.parametrize(("evaluate_every", "kept"), [(1, 1), (0, 3)])
def test_the_result_has_the_weights_that_earned_most(monkeypatch, evaluate_every, kept):
    seen, returns = [], iter([(1, 1), (0, 5), (3, -1), (-2, 0)])
    monkeypatch.setattr(
        "cfrl.vertical.protocol.federation.mean_returns",
        lambda _: dict(zip(["row", "column"], next(returns), strict=True)),
    )

    def all_weights(federation):
        return nn.utils.parameters_to_vector(federation.networks().parameters())

    options = {"callback": lambda _, federation: seen.append(all_weights(federation)), "callback_every": 1}
    final = all_weights(train(Maze(["S.G"]), evaluate_every=evaluate_every, **options, **QUICK))
    assert [torch.equal(final, each) for each in seen] == [update == kept for update in range(4)]


def test_a_time_limit_is_not_a_terminal_state():
    worlds = WorldCopies([Maze(["SG"]), Maze(["SG"])], np.random.default_rng(0))
    worlds.step({"row": np.array([0, 0]), "column": np.zeros(2, int)})
    step, returns = worlds.step({"row": np.array([0, 3]), "column": np.zeros(2, int)})
    assert (step.terminated.tolist(), returns) == ([False, True], [-2, 0])
    assert step.after["column"][0].tolist() == [[1, 0], [0, 1]]
    assert worlds.views["column"][0].tolist() == [[1, 0], [1, 0]]


def test_a_seed_fixes_the_weights_but_not_the_keys_and_leaves_torch_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    options = {"columns": COLUMNS, "noise": 0.1, **QUICK}
    a, b, c = (
        train("CartPole-v1", encoders={"cart": copy.deepcopy(DROPOUT)}, seed=s, **options).parties["pole"]
        for s in (1, 1, 2)
    )
    np.testing.assert_array_equal(weights(a), weights(b))
    assert not np.array_equal(weights(a), weights(c))
    assert a.fingerprint != b.fingerprint
    assert torch.equal(state, torch.get_rng_state())
    assert threads == torch.get_num_threads()


def test_a_users_encoder_is_trained_in_place_until_the_callback_says_stop():
    encoder, calls = nn.Linear(2, 1), []
    before = encoder.weight.detach().clone()
    train(
        lambda: gymnasium.make("CartPole-v1"),
        columns=COLUMNS,
        encoders={"pole": encoder},
        callback=lambda update, _: calls.append(update) or update == 6,
        callback_every=3,
        copies=4,
    )
    assert calls == [3, 6]
    assert not torch.equal(before, encoder.weight)


def locked():
    maze = Maze()
    maze.lock = threading.Lock()
    return maze


SHARED = nn.Linear(9, 1)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Maze(), {"widht": 3}, "did you mean 'width'"),
        (Maze(), {"bits": 12}, "8, 16 or 32"),
        (Maze(), {"preset": "wide"}, "a setting must be one of"),
        (Maze(), {"twins": 3}, "batch_size must be a multiple of twins=3"),
        (Maze(), {"twins": 4, "copies": 6}, "copies must be a multiple of twins=4"),
        (Maze(), {"noise": -1}, "noise must be"),
        (Maze(), {"myopic": ["rows"]}, "did you mean 'row'"),
        (Maze(), {"encoders": {"rows": SHARED}}, "did you mean 'row'"),
        (Maze(), {"encoders": {"row": SHARED, "column": SHARED}}, "share weights"),
        (Maze(), {"columns": COLUMNS}, "splits a Gymnasium environment"),
        (locked(), {}, "pass a function"),
        (lambda one=Maze(): one, {}, "a new environment each time"),  # noqa: B008
        ("CartPole-v1", {}, "need columns"),
        ("CartPole-v1", {"columns": {"a": range(4)}}, "2 to 100 parties"),
        ("Pendulum-v1", {"columns": {"a": [0], "b": [1]}}, "must be Discrete"),
        (3, {}, "env must be"),
    ],
)
def test_bad_arguments_are_named(env, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        train(env, **options)


class Relay(ParallelEnv):
    """Agent a ends at step 1 and b at step 3, with a last observation. All copies share b's array."""

    possible_agents = ("a", "b")
    shared = np.zeros(1, np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 100, (1,)) if agent == "b" else spaces.Discrete(4, start=5)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.own = getattr(self, "own", None) or seed % 89 + 1
        self.agents, self.time = ["a", "b"], 0
        return self.observe(), {}

    def observe(self):
        self.shared[:] = self.own
        return {agent: self.shared if agent == "b" else 6 + self.time for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        seen, ended = self.observe(), {agent: agent == "a" or self.time == 3 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return seen, dict.fromkeys(seen, 0.0), ended, dict.fromkeys(seen, False), {}


def test_a_party_that_has_ended_sees_zeros_and_has_no_choice():
    federation = train(env := Relay(), updates=4, batch_size=4, copies=1, twins=1)
    seen, masks, *_, after, next_masks, _ = (
        part[:3] for part in federation.parties["a"]._replay._columns[:7]
    )
    assert (seen.tolist(), masks.tolist()) == ([[0, 1, 0, 0], [0] * 4, [0] * 4], [[1, 1], [1, 0], [1, 0]])
    assert (after.any(), next_masks[:, 1].any()) == (False, False)
    observations, infos = env.reset(0)
    observations, *_, infos = env.step(federation.act(observations, infos, env.agents))
    assert list(federation.act(observations, infos, env.agents)) == ["b"]


def test_each_observation_is_copied_as_it_is_returned():
    envs = []
    federation = train(
        lambda: envs.append(Relay()) or envs[-1], updates=4, batch_size=4, copies=3, twins=1, seed=0
    )
    columns, own = federation.parties["b"]._replay._columns, [env.own for env in envs]
    assert len(set(own)) == 3
    assert columns[0][:12, 0].tolist() == columns[4][:12, 0].tolist() == own * 4


def test_discrete_observations_are_still_one_hot_after_loading(tmp_path):
    train(Relay(), **QUICK).save(tmp_path)
    federation = Federation.load(tmp_path)
    assert federation.parties["a"].role.check_observations([8, 5]).tolist() == [[0, 0, 0, 1], [1, 0, 0, 0]]
    assert list(federation.act({"a": np.int64(8), "b": [1]})) == ["a", "b"]
    with pytest.raises(ValueError, match="of 'a' must be an integer from 5 to 8, got 9"):
        federation.act({"a": 9, "b": [1]})


def test_twins_play_the_same_episodes_whatever_they_do_and_are_replayed_together():
    federation = train(Microgrid(), twins=2, seed=0, **QUICK)
    replay = federation.parties["household_1"]._replay
    charge, load = replay.state()["observations"][:, 4:].reshape(-1, 4, 2, 2).transpose(3, 2, 1, 0)
    np.testing.assert_array_equal(*load)
    assert not np.array_equal(*charge)
    assert len({tuple(day) for day in load[0, :, :192].reshape(-1, 48)}) > 12
    first, second = replay.sample(np.random.default_rng(0)).observations[:, 5].view(-1, 2).T
    assert torch.equal(first, second)


def test_what_twins_errors_share_is_taken_out_before_they_are_clipped():
    slopes = loss_slope(torch.tensor([100.0, 100.4, -30.0, 30.0]), twins=2)
    np.testing.assert_allclose(slopes, [4.81, 5.21, -HUBER_THRESHOLD, HUBER_THRESHOLD], atol=1e-4)


def test_a_temperature_explores_by_the_softmax_of_the_allowed_actions():
    head, masks = torch.tensor([[9, 0, 0.1 * np.log(3), 5]] * 4000), np.array([[True, True, False]] * 4000)
    actions = choose(head, masks, 0.5, 0.2, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions) / 4000, [0.25, 0.75], atol=0.02)
    zero = torch.zeros(4000, dtype=torch.int64)
    batch = ReplayBatch(None, None, zero, zero, None, torch.tensor(masks), zero.bool())
    settings = Settings(gamma=1, temperature=0.2, exploration=0.5)
    (term,) = errors(torch.zeros(4000, 4), head.float(), batch, settings, False, settings.updates)
    assert term[0].item() == pytest.approx(-9 - 0.75 * 0.1 * np.log(3) + head[0, 1:].mean().item())
