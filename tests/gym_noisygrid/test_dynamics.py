import numpy as np
import pytest
from scipy import stats

from gym_noisygrid import NoisyGridEnv

LAYOUT = ["S.#.", ".H..", "..SG"]


def optimal_values(env, gamma):
    model = env.outcomes()
    values = np.zeros(len(model.noisy))
    for _ in range(400):
        returns = model.reward + gamma * ~model.terminated * values[model.next_state]
        values = (model.probability * returns).sum(axis=2).max(axis=1)
    return values.reshape(len(env.layout), -1)


def rules(layout, slip, state, action):
    """The documented rules, a cell at a time: {(next state, reward, terminated): probability}."""
    height, width = len(layout), len(layout[0])
    row, column = divmod(state, width)
    if layout[row][column] in "G#H":
        return {(state, 0, True): 1}
    down, right = [(-1, 0), (1, 0), (0, -1), (0, 1)][action]
    result = {}
    for chance, i, j in [(1 - slip, down, right), (slip / 2, right, down), (slip / 2, -right, -down)]:
        cell = layout[row + i][column + j] if 0 <= row + i < height and 0 <= column + j < width else "#"
        outcome = (state, -1, False) if cell == "#" else (state + i * width + j, cell == "G", cell in "GH")
        if chance:
            result[outcome] = result.get(outcome, 0) + chance
    return result


@pytest.mark.parametrize("slip", [0, 0.3, 1])
@pytest.mark.parametrize("layout", [LAYOUT, ["S.G"], ["G", ".", "S"]])
def test_p_outcomes_and_samples_follow_the_rules(layout, slip):
    env = NoisyGridEnv(layout, slip=slip, noise_std=0)
    model = env.outcomes()
    draws = env.sample_all(size=4000, rng=np.random.default_rng(0))
    assert list(env.P) == list(range(env.observation_space.n))
    for state in env.P:
        for action in range(4):
            expected = rules(layout, slip, state, action)
            assert {row[1:]: row[0] for row in env.P[state][action]} == pytest.approx(expected)
            for outcome, chance in expected.items():
                listed = np.all([model[1 + i][state, action] == outcome[i] for i in range(3)], axis=0)
                assert model.probability[state, action][listed].sum() == pytest.approx(chance)
                drawn = np.all([draws[i][:, state, action] == outcome[i] for i in range(3)], axis=0)
                assert drawn.mean() == pytest.approx(chance, abs=0.035)


@pytest.mark.parametrize(("slip", "width"), [(0, 1), (0.1, 3)])
def test_outcome_arrays(slip, width):
    *fields, noisy = NoisyGridEnv(LAYOUT, slip=slip).outcomes()
    assert [field.shape for field in fields] == [(12, 4, width)] * 4
    assert [field.dtype for field in fields] == [np.float64, np.int32, np.float64, np.bool_]
    assert noisy.tolist() == [cell in "S." for cell in "".join(LAYOUT)]


@pytest.mark.parametrize("state", [-1, 25, "0"])
def test_p_holds_only_states(state):
    assert state not in NoisyGridEnv().P


def test_step_and_sample_all_draw_from_one_distribution():
    env = NoisyGridEnv(["SG", ".."], slip=0.4, noise_std=0.3, noise_clip=0.4)
    env.reset(seed=0)
    steps = []
    for _ in range(5000):
        env.reset()
        steps.append(env.step(3)[:3])
    states, rewards, terminated = map(np.array, zip(*steps, strict=True))
    np.testing.assert_allclose(np.bincount(states) / 5000, [0.2, 0.6, 0.2], atol=0.03)
    np.testing.assert_array_equal(terminated, states == 1)
    assert stats.ks_2samp(rewards, env.sample_all(0, 3, size=5000).reward).pvalue > 1e-3


def test_unclipped_noise_is_normal_with_the_stated_deviation():
    env = NoisyGridEnv(noise_std=2, noise_clip=None)
    rewards = env.sample_all(0, 0, size=20_000, rng=np.random.default_rng(0)).reward
    assert stats.kstest(rewards, stats.norm(-1, 2).cdf).pvalue > 1e-3


def test_clipped_noise_piles_up_at_the_clip():
    noise = NoisyGridEnv().sample_all(0, 3, size=20_000, rng=np.random.default_rng(0)).reward
    assert (noise.min(), noise.max()) == (-0.5, 0.5)
    assert [np.mean(noise == end) for end in (-0.5, 0.5)] == pytest.approx([stats.norm.sf(1)] * 2, abs=0.01)


def test_noise_is_fresh_for_every_draw_and_absent_from_goals_holes_and_walls():
    rewards = NoisyGridEnv(LAYOUT, noise_clip=None).sample_all(size=50, rng=np.random.default_rng(0)).reward
    resting = np.isin(list("".join(LAYOUT)), list("GH#"))
    assert not rewards[:, resting].any()
    assert len(np.unique(rewards[:, ~resting])) == rewards[:, ~resting].size


def test_the_value_of_a_start_three_moves_from_the_goal():
    assert optimal_values(NoisyGridEnv(["S..", "#.G"]), 0.9)[0, 0] == pytest.approx(0.81)


def test_a_transposed_map_has_transposed_values():
    transposed = ["".join(column) for column in zip(*LAYOUT, strict=True)]
    values = optimal_values(NoisyGridEnv(LAYOUT, slip=0.3), 0.9)
    np.testing.assert_allclose(optimal_values(NoisyGridEnv(transposed, slip=0.3), 0.9), values.T)
