import pytest

from cfrl import theory

PROBLEM = {"pairs": 10, "gamma": 0.05, "initial_error": 1}
RECIPES = [theory.unbiased_recipe, theory.biased_recipe]


def test_the_unbiased_recipe():
    # β = 0.95⁴ · 0.25 / log 8; T = 21.2; B₁ = (0.2/0.95)² · 16 · log 17600 / 0.25 = 27.7; B₂ = 5.3.
    recipe = theory.unbiased_recipe(0.5, **PROBLEM)
    assert (recipe.agents, recipe.rounds, recipe.applies) == (28, 22, True)
    assert (recipe.server_rate, recipe.largest_gamma) == pytest.approx((0.0979237, 1 / 17), rel=1e-5)
    assert recipe.bound.initial == pytest.approx((1 - 0.0979237) ** 22, rel=1e-4)
    assert recipe.bound.total < 0.5


def test_the_biased_recipe():
    # β = 0.95⁴ · 0.25 / log 6; T = 15.8; I = 16 / 0.95² · log 6400 = 155.4.
    recipe = theory.biased_recipe(0.5, **PROBLEM)
    assert (recipe.agents, recipe.rounds, recipe.applies) == (156, 16, True)
    assert (recipe.server_rate, recipe.largest_gamma) == pytest.approx((0.113646, 1 / 13), rel=1e-5)


@pytest.mark.parametrize("epsilon", [0.5, 0.01])
def test_the_biased_recipes_agents_leave_a_sampling_term_above_one(epsilon):
    assert 1 < theory.biased_recipe(epsilon, pairs=10, gamma=0.001).bound.sampling < 1.26


def test_a_given_server_rate_sets_the_rounds():
    assert theory.unbiased_recipe(0.5, server_rate=0.1, **PROBLEM).rounds == 21  # 10 log 8
    assert theory.biased_recipe(0.5, server_rate=0.1, **PROBLEM).rounds == 18  # 10 log 6


def test_above_one_the_accuracy_is_not_squared():
    recipe = theory.unbiased_recipe(2, pairs=10, gamma=0.5, initial_error=4)
    assert recipe.server_rate == pytest.approx(0.125 / 2.079442)


@pytest.mark.parametrize("recipe", RECIPES)
def test_accuracy_counts_in_units_of_the_reward(recipe):
    plain, scaled = recipe(0.1, pairs=10), recipe(0.8, pairs=10, reward_bound=8)
    assert (scaled.agents, scaled.rounds, scaled.applies) == (plain.agents, plain.rounds, False)
    assert scaled.bound.total == pytest.approx(8 * plain.bound.total)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("initial_error", [0, 0.34])
def test_a_start_near_the_target_needs_one_full_step(recipe, initial_error):
    found = recipe(1, pairs=1, gamma=0, initial_error=initial_error)
    assert (found.rounds, found.server_rate) == (1, 1)
    assert found.agents >= 1


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("epsilon", [0, -1, 1e-300, 1e300, "0.1"])
def test_a_bad_accuracy_is_named(recipe, epsilon):
    with pytest.raises((TypeError, ValueError), match=r"^epsilon"):
        recipe(epsilon, pairs=10)
