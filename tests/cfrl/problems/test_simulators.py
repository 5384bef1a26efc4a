"""Objects that can be sampled, but have no model."""

import numpy as np
import pytest
from gymnasium import spaces

import cfrl

# From state 0, action 1 reaches state 1 half of the time. There action 0 pays 1 and ends.
MODEL = cfrl.MDP.from_arrays(
    [[[1, 0, 0], [0.5, 0.5, 0]], [[0, 0, 1], [1, 0, 0]], [[0, 0, 1]] * 2],
    [[0, 0], [1, 0], [0, 0]],
    terminal=[2],
)
SETTINGS = {"agents": 4, "rounds": 60, "local_epochs": 3, "learning_rate": np.geomspace(0.8, 0.02, 60)}


class Simulator:
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def __init__(self, spoil=lambda *drawn: drawn):
        self.spoil, self.calls = spoil, 0

    def sample_all(self, rng):
        self.calls += 1
        # What terminates leads to state 1, whose value would show if it were bootstrapped from.
        next_state = np.array([[0, rng.integers(2)], [1, 0], [1, 1]])
        reward = np.array([[0, 0], [1, 0], [0, 0]]) + rng.normal(0, 0.05, (3, 2))
        return self.spoil(next_state, reward, np.array([[0, 0], [1, 0], [1, 1]], bool))


@pytest.mark.parametrize("compression", [{}, {"compressor": "topk", "k": 3}])
def test_a_simulator_is_learnt_without_knowing_the_error(compression):
    simulator = Simulator()
    result = cfrl.run(simulator, seed=0, **SETTINGS, **compression)
    np.testing.assert_allclose(result.q, cfrl.solve(MODEL), atol=0.05)
    assert result.rmse is result.max_error is result.q_star is None
    assert result.update_size[-10:].mean() < 0.1 * result.update_size[1]
    assert 6 * simulator.calls == 4 * result.samples[-1] == 6 * 4 * 60 * 3


def test_q_star_gives_the_errors_and_changes_nothing_else():
    blind, measured = (cfrl.run(Simulator(), seed=0, q_star=q, **SETTINGS) for q in (None, cfrl.solve(MODEL)))
    np.testing.assert_array_equal(blind.q, measured.q)
    assert measured.rmse[-1] == pytest.approx(np.sqrt(np.mean((blind.q - cfrl.solve(MODEL)) ** 2)))


def test_progress_and_plots_show_the_size_of_the_update(capsys, tmp_path):
    result = cfrl.run(Simulator(), agents=2, rounds=5, seed=0, progress=True)
    shown = capsys.readouterr().err
    assert "update" in shown
    assert "rmse" not in shown.lower()
    assert "unknown without q_star" in str(result)
    result.save(tmp_path / "run.npz")
    panel = cfrl.load(tmp_path / "run.npz").plot().axes[0]
    assert "update" in panel.get_ylabel()
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), result.update_size[1:])


def test_lists_and_other_types_are_taken():
    def plain(next_state, reward, terminated):
        return [np.asfortranarray(next_state, np.uint8), reward.tolist(), terminated.astype(int)]

    one, other = (cfrl.run(env, agents=2, rounds=3, seed=0) for env in (Simulator(), Simulator(plain)))
    np.testing.assert_array_equal(one.q, other.q)


@pytest.mark.parametrize("algorithm", ["compfedrl", "fewshot"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s, r, t: (s, r), r"must return \(next_state, reward, terminated\), got 2 values"),
        (lambda s, r, t: None, "got NoneType"),
        (lambda s, r, t: (s, r.T, t), r"reward from Simulator.sample_all must have shape \(3, 2\)"),
        (lambda s, r, t: (r, s, t), "next_state .* must hold integers"),
        (lambda s, r, t: (s + 3, r, t), r"between 0 and 2, got 3 at \(s, a\) = \(0, 0\)"),
        (lambda s, r, t: (s - 1, r, t), "between 0 and 2, got -1"),
        (lambda s, r, t: (s, np.where(t, np.nan, r), t), r"got nan at \(s, a\) = \(1, 0\)"),
        (lambda s, r, t: (s, r + 1e39, t), "finite in float32"),
        (lambda s, r, t: (s, r, t / 2), "must be True or False, got 0.5"),
    ],
)
def test_what_it_returns_is_checked(spoil, message, algorithm):
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.run(Simulator(spoil), algorithm, agents=2)


def test_it_must_take_a_generator():
    class Unseeded(Simulator):
        def sample_all(self):
            raise AssertionError

    with pytest.raises(TypeError, match=r"callable as sample_all\(rng=generator\)"):
        cfrl.run(Unseeded())


def test_what_needs_more_than_samples_says_so():
    with pytest.raises(ValueError, match=r"no known model; learn it with cfrl\.run"):
        cfrl.solve(Simulator())
    with pytest.raises(ValueError, match=r"has no step.*compfedrl"):
        cfrl.run(Simulator(), "fedasynq")
