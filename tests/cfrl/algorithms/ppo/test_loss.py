"""PPO's advantages, gradient and optimiser, each against an answer found another way."""

import numpy as np
import pytest

from cfrl.algorithms.ppo.adam import Adam, clip_norm
from cfrl.algorithms.ppo.loss import Batch, advantages, loss_gradient, normalised
from cfrl.policies.actor_critic import ActorCritic
from cfrl.policies.distributions import Categorical, Gaussian

AGENTS, STEPS, INPUTS, OUTPUTS = 2, 40, 3, 4
CLIP, BONUS = 0.2, 0.3


def losses(networks, batch):
    """The loss as the paper writes it, for each agent."""
    policy = networks.policy(batch.inputs, batch.masks)
    if isinstance(policy, Categorical):
        probs = np.exp(policy.logits) / np.exp(policy.logits).sum(-1, keepdims=True)
        entropy = -(probs * np.log(probs + ~batch.masks)).sum(-1, keepdims=True)
        log_prob = np.log(np.take_along_axis(probs, batch.actions[..., None], -1))
    else:
        entropy = policy.log_std.sum(-1, keepdims=True)
        density = np.exp(-(((batch.actions - policy.mean) / policy.std) ** 2) / 2) / policy.std
        log_prob = np.log(density).sum(-1, keepdims=True)
    ratio = np.exp(log_prob - batch.old_log_probs)
    assert 0.2 < (abs(ratio - 1) > CLIP).mean() < 0.8
    surrogate = np.minimum(ratio * batch.advantages, np.clip(ratio, 1 - CLIP, 1 + CLIP) * batch.advantages)
    errors = networks.value(batch.inputs)[..., None] - batch.returns
    return (batch.valid * (-surrogate - BONUS * entropy + errors**2 / 2)).mean(axis=(1, 2))


@pytest.mark.parametrize("continuous", [False, True])
def test_the_gradient_is_the_slope_of_each_agents_loss(continuous):
    rng, model = np.random.default_rng(0), ActorCritic(INPUTS, 5, OUTPUTS, continuous)
    params = rng.normal(0, 0.5, (AGENTS, model.size))
    inputs = rng.normal(size=(AGENTS, STEPS, INPUTS))
    masks = (rng.random((AGENTS, STEPS, OUTPUTS)) < 0.7) | (np.arange(OUTPUTS) == 2)
    policy = model.networks(params).policy(inputs, masks)
    actions = policy.sample(policy.noise(rng, masks.shape))
    shift, estimates, returns = rng.normal(size=(3, AGENTS, STEPS, 1))
    valid = rng.random(shift.shape) < 0.8
    batch = Batch(inputs, masks, actions, policy.log_prob(actions) + shift / 3, estimates, returns, valid)

    gradient = np.empty_like(params)
    loss_gradient(model.networks(params), batch, CLIP, BONUS, model.networks(gradient))
    slopes = [
        (losses(model.networks(params + step), batch) - losses(model.networks(params - step), batch)) / 2e-6
        for step in 1e-6 * np.eye(model.size)
    ]
    np.testing.assert_allclose(gradient, np.transpose(slopes), atol=1e-6)


def test_actions_are_drawn_as_often_as_their_probability_says():
    rng, shape = np.random.default_rng(0), (1, 20_000, 3)
    logits = np.broadcast_to(np.log(np.float32([1, 50, 3])), shape)
    drawn = Categorical(logits, np.array([True, False, True])).sample(Categorical.noise(rng, shape))
    np.testing.assert_allclose(np.bincount(drawn[0]) / 20_000, [0.25, 0, 0.75], atol=0.01)
    drawn = Gaussian(logits, np.log(np.float32([[[1, 2, 3]]]))).sample(Gaussian.noise(rng, shape))
    np.testing.assert_allclose(drawn[0].std(axis=0), [1, 2, 3], rtol=0.02)


def test_a_termination_ends_the_future_and_a_truncation_only_the_trace():
    # Steps 0 and 1 make a truncated episode, and step 3 a terminated one. Steps 2 and 4 only reset.
    rewards, values = np.float32([1, 2, 0, 3, 0, 4]), np.float32([10, 20, 30, 40, 50, 60, 70])
    terminated, valid = np.arange(6) == 3, ~np.isin(np.arange(6), [2, 4])
    found = advantages(*(x[None, :, None] for x in (rewards, values, terminated, valid)), 0.5, 0.5)
    second = 2 + 0.5 * 30 - 20
    assert found.ravel().tolist() == [1 + 0.5 * 20 - 10 + 0.25 * second, second, 0, 3 - 40, 0, 4 + 35 - 60]


def test_advantages_are_normalised_over_the_valid_steps():
    valid = np.array([[True, False, True], [False] * 3])[..., None]
    found = normalised(np.float32([[1, 100, 5], [1, 2, 3]])[..., None], valid)
    np.testing.assert_allclose(found[..., 0], [[-1, 0, 1], [0, 0, 0]])


def test_a_minibatch_holds_each_agents_own_steps():
    numbers = np.arange(8).reshape(2, 4, 1)
    chosen = Batch(*[numbers] * 7).take(np.array([[3, 0], [1, 2]]))
    assert chosen.inputs[..., 0].tolist() == [[3, 0], [5, 6]]


def test_each_agent_has_adam_with_its_own_count():
    gradients = np.random.default_rng(0).normal(size=(5, 2, 3)).astype(np.float32)
    params, optimisers = np.zeros((2, 3), np.float32), Adam.new(2, 3)
    for step, gradient in enumerate(gradients):
        rows = [1] if step < 2 else [0, 1]  # agent 0 joins at the third step
        own, moved = optimisers[rows], params[rows]
        own.step(moved, gradient[rows], 0.1)
        optimisers[rows], params[rows] = own, moved
    for agent, own in enumerate((gradients[2:, 0], gradients[:, 1])):
        first = second = expected = 0
        for count, gradient in enumerate(own.astype(float), 1):
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            expected -= 0.1 * first / (1 - 0.9**count) / np.sqrt(second / (1 - 0.999**count))
        np.testing.assert_allclose(params[agent], expected, rtol=2e-3)


def test_only_long_gradients_are_shortened():
    gradient = np.float32([[3, 4], [0.3, 0]])
    clip_norm(gradient, 0.5)
    np.testing.assert_allclose(gradient, [[0.3, 0.4], [0.3, 0]])
