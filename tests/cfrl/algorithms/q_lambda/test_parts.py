"""The parts of the learners for Box observations, each against an answer found another way."""

import itertools

import numpy as np
import pytest
from boxes import Corridor, vector
from gymnasium.vector import AutoresetMode

from cfrl.algorithms.q_lambda.learner import epsilon_greedy
from cfrl.algorithms.q_lambda.scale import Scale, agreed_scale, own_scale
from cfrl.policies.features import Fourier, Tiles, _shortest_first
from cfrl.problems.envs.continuous import from_box
from cfrl.problems.envs.rollout import EpisodePlayer, Rollout, roll_out
from cfrl.streams import Streams
from cython_ext import features as kernel

F = np.float32


@pytest.mark.parametrize("size", [1, 2, 4, 9, 100])
def test_tilings_share_no_weight_and_look_at_every_number(size):
    tiles, rng = Tiles(size, 2), np.random.default_rng(0)
    active = tiles.encode(rng.uniform(-0.5, 1.5, (2000, size)).astype(F))
    assert active.min() >= 0
    assert (active.max(axis=0) < [*active.min(axis=0)[1:], tiles.count]).all()
    assert tiles.count <= 1000 * max(32, 2 * size)
    middle = np.full((1, size), 0.5, F)
    assert (tiles.encode(middle + F(0.3) * np.eye(size, dtype=F)) != tiles.encode(middle)).any(axis=1).all()


def test_nearer_observations_share_more_tiles():
    points = np.full((4, 4), 0.4, F) + F([[0], [0.01], [0.05], [0.3]])
    shared = ((active := Tiles(4, 2).encode(points)) == active[0]).sum(axis=1).tolist()
    assert 32 == shared[0] > shared[1] > shared[2] > shared[3] == 0


def test_the_fourier_terms_are_the_shortest_ones_once_each():
    terms = [tuple(np.bincount(term, minlength=3)) for term in map(np.intp, _shortest_first(3))]
    assert sorted(terms) == list(itertools.product(range(10), repeat=3))
    assert (np.diff(np.square(terms).sum(axis=1)) >= 0).all()
    assert [Fourier(size, 2).count for size in (1, 2, 4, 500)] == [10, 100, 256, 1000]


def test_the_scale_keeps_the_finite_sides_and_covers_everybody():
    box, valid = F([[-9, -np.inf, -np.inf], [np.inf, 9, np.inf]]), np.array([True, False])
    first = own_scale(box, F([[1, 2, 5], [3, -4, 5]]), F([3, 100]), valid, stretch=True)
    second = own_scale(box, F([[7, 0, 5], [3, 1, 5]]), F([-3, 100]), valid, stretch=True)
    assert first.bounds.tolist() == [[-9, -4, 5], [3, 9, 5]]
    agreed = agreed_scale([first, second])
    assert (agreed.bounds.tolist(), agreed.reward_size) == ([[-9, -4, 0], [7, 9, 10]], 3)
    assert agreed.usual.tolist() == [[1, -4, 5], [7, 2, 5]]
    assert agreed_scale([Scale(np.zeros((2, 1), F), 0, None)]).flat().tolist() == [-1, 1, 1]


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_valid_steps_are_the_environments_own_and_returns_add_up_across_rounds(mode):
    keywords = {"length": 3, "limit": 5, "masked": True}
    env = Corridor(**keywords) if mode is None else vector(mode, **keywords)
    player, paid, ended = EpisodePlayer(from_box(env, "Corridor"), Streams(0), 0, 3), 0, 0
    for round in range(20):
        at_random = epsilon_greedy(lambda x: np.tile(x, 3), 3, 1.0, 1, [player.generator(round)], 4, 3)
        steps = roll_out([player], 4, at_random)
        counts = np.column_stack(steps.tally)
        here, after = steps.observations[0, :-1, :, 0], steps.observations[0, 1:, :, 0]
        after = after.copy()
        for (_, step, copy), seen, _ in steps.cuts:
            after[step, copy] = seen[0]
        arrives, going = np.maximum(0, here + 2 * steps.actions[0] - 1), steps.valid[0] & ~steps.terminated[0]
        assert (after == arrives)[going].all()
        assert ((arrives == 3) == steps.terminated[0])[steps.valid[0]].all()
        assert (steps.rewards[steps.valid] == -1).all()
        assert steps.valid[steps.terminated].all()
        assert steps.valid.sum() == counts[0, 0]
        paid, ended = paid + counts[0, 0] + counts[0, 2], ended + counts[0, 1]
        assert paid == -player.earned.sum()  # the steps so far, less those of the episodes that are over
        assert player.earned.min() > -5
    assert 35 <= ended <= 80


def test_the_deep_learners_returns_are_those_of_the_kernel():
    lambda_returns = pytest.importorskip("cfrl.algorithms.q_lambda.deep_learner").lambda_returns
    rng, shape = np.random.default_rng(0), (1, 30, 4)
    masks = (rng.random((1, 31, 4, 3)) < 0.5) | [False, True, False]
    # Every step takes action 0, so the kernel's own progress changes no value that it looks ahead to.
    masks[..., 0], values = False, rng.random(masks.shape, F)
    terminated, valid = rng.random(shape) < 0.2, rng.random(shape) < 0.8
    steps = Rollout(
        None, masks, np.zeros(shape, np.int64), rng.random(shape, F), terminated, None, valid, None
    )
    weights, states = values.reshape(-1, 3).T.copy(), np.arange(124, dtype=np.int32).reshape(31, 4, 1)
    played = steps.masks[0], steps.actions[0], 2 * steps.rewards[0], steps.terminated[0], steps.valid[0]
    kernel.learn(weights, states, *played, 0.9, 0.7, 1.0, 0.0)
    found = lambda_returns(steps, values, 0.9, 0.7, 2)
    np.testing.assert_allclose(found[steps.valid], weights[0, :120].reshape(shape)[steps.valid], rtol=1e-5)


def test_each_agent_has_pytorchs_adam_with_its_own_count():
    torch = pytest.importorskip("torch")
    from cfrl.algorithms.q_lambda.deep_learner import adam_step

    gradients = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))
    vectors, moments = torch.zeros(2, 3), torch.zeros(2, 2, 3)
    for step, gradient in enumerate(gradients, 1):
        first = int(step <= 2)  # agent 0 joins at the third step
        counts = np.array([[step - 2], [step]])[first:]
        adam_step(vectors[first:], gradient[first:].clone(), moments[:, first:], counts, 0.1)
    for agent, own in enumerate((gradients[2:, 0], gradients[:, 1])):
        vector = torch.zeros(3)
        optimiser = torch.optim.Adam([vector], 0.1, (0.9, 0.99))
        for vector.grad in own:
            optimiser.step()
        torch.testing.assert_close(vectors[agent], vector)
