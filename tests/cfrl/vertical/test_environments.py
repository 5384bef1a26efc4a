import itertools
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

from cfrl.vertical import Maze, Microgrid, Plant, Profiles
from cfrl.vertical.studies import dispatch
from cfrl.vertical.studies.comparisons import MicrogridStudy
from cfrl.vertical.worlds.split import Split

with warnings.catch_warnings():
    # Where pygame is installed, PettingZoo's checks import one of its own games in a way that it deprecates.
    warnings.filterwarnings("ignore", "The old environment creation API", DeprecationWarning)
    from pettingzoo.test import parallel_api_test, parallel_seed_test

COLUMNS = {"cart": [0, 1], "pole": slice(2, 4)}
MAKERS = [Microgrid, Maze, lambda: Split("CartPole-v1", COLUMNS)]


@pytest.mark.parametrize("make", MAKERS)
def test_pettingzoos_checks_pass(make):
    parallel_api_test(make(), 200)
    parallel_seed_test(make)


@pytest.mark.parametrize("make", MAKERS)
def test_observations_lie_in_their_spaces_and_step_needs_reset(make):
    env = make()
    with pytest.raises(ResetNeeded):
        env.step({})
    seen, _ = env.reset(seed=0)
    while env.agents:
        seen = env.step({name: env.action_space(name).sample() for name in env.agents})[0]
        assert all(seen[name] in env.observation_space(name) for name in env.possible_agents)


def test_an_hour_of_the_microgrid_by_hand():
    env = Microgrid(Profiles({"a": [2.0] * 24, "b": [1.5] * 24}, [1.0] * 24), "all")
    seen, infos = env.reset()
    assert infos["a"]["action_mask"].tolist() == [1, 1, 0]
    assert infos["power_company"]["action_mask"].tolist() == [1] + [0] * 8
    # "b" cannot discharge an empty battery, and the company is out of turn.
    seen, paid, _, _, infos = env.step({"a": 1, "b": 2, "power_company": 5})
    draw = 1 / 0.95
    bills = {"a": -0.3 * (2 + draw) - 0.01, "b": -0.45, "power_company": 0.3 * (3.5 + draw), "pv_company": 0}
    assert paid == pytest.approx(bills)
    assert [seen[name][4:].tolist() for name in ("a", "b", "pv_company")] == [[0.25, 2], [0, 1.5], [0.5]]
    assert seen["power_company"][3:] == pytest.approx([1, (3.5 + draw) / 2])
    assert infos["a"]["action_mask"].tolist() == [1, 0, 0]
    assert infos["power_company"]["action_mask"].all()
    paid = env.step({"a": 1, "b": 1, "power_company": 3})[1]
    supply = 0.2 * 3 + 0.04 * 9 + 1.5 * (2.5 + draw - 3)
    assert paid == pytest.approx({"a": 0, "b": 0, "power_company": -supply, "pv_company": 0})
    assert env.cost == pytest.approx(supply + 0.01)


def test_the_rewards_of_a_day_sum_to_minus_its_physical_cost():
    env, rng, total, steps = Microgrid(), np.random.default_rng(0), 0, 0
    _, infos = env.reset(seed=1)
    moves = 0
    while env.agents:
        actions = {name: rng.choice(np.flatnonzero(infos[name]["action_mask"])) for name in env.agents}
        moves += sum(actions[name] != 0 for name in env.households)
        _, paid, ended, _, infos = env.step(actions)
        total, steps = total + sum(paid.values()), steps + 1
    load, pv, batteries, diesel = np.transpose(env.hours)
    cost = 0.2 * diesel + 0.04 * diesel**2 + 1.5 * np.maximum(load + batteries - pv - diesel, 0)
    assert (steps, all(ended.values())) == (48, True)
    assert -total == pytest.approx(cost.sum() + 0.01 * moves) == env.cost


def test_the_simbench_extract_and_its_splits():
    profiles = Profiles.simbench()
    assert [load.mean() for load in profiles.loads.values()] == pytest.approx([0.75] * 4, abs=1e-3)
    assert (profiles.pv.shape, profiles.pv.max()) == ((366, 24), 12)
    days = [profiles.days(split) for split in ("train", "validation", "test")]
    assert sorted(np.concatenate(days)) == list(range(366))
    # An independent implementation gave these.
    test = Microgrid(profiles, "test")
    assert dispatch.idle_cost(test) == pytest.approx(22.32, abs=0.005)
    assert dispatch.optimal_cost(test) == pytest.approx(18.04, abs=0.005)


def test_the_optimum_equals_a_search_over_separate_batteries():
    rng = np.random.default_rng(0)
    a, b, pv = rng.uniform(0, 4, (3, 24))
    plant = Plant(battery_hours=2, battery_kw=1.3)
    best = {(0, 0): 0.0}
    for net in a + b - pv:
        reached = {}
        for (state, cost), moves in itertools.product(best.items(), itertools.product((-1, 0, 1), repeat=2)):
            after = (state[0] + moves[0], state[1] + moves[1])
            if min(after) >= 0 and max(after) <= 2:
                hour = plant.supply_costs(net + plant.battery_draw(moves).sum()).min()
                reached[after] = min(reached.get(after, np.inf), cost + hour + 0.013 * np.abs(moves).sum())
        best = reached
    env = Microgrid(Profiles({"a": a, "b": b}, pv), "all", plant)
    assert dispatch.optimal_cost(env) == pytest.approx(min(best.values()))


def test_the_threshold_rule_costs_what_the_environment_charges_for_it():
    env = Microgrid(Profiles({"a": [1.0] * 12 + [4.5] * 12}, [3.0] * 12 + [0.0] * 12), "all")
    env.reset()
    for hour in range(24):
        env.step({"a": 1 if hour < 4 else 2 if 12 <= hour < 16 else 0})
        env.step({"power_company": 0 if hour < 12 else 4 if hour < 16 else 5})
    assert dispatch.threshold_costs(env, np.array([0.0]), np.array([3.0])) == pytest.approx([env.cost])
    assert dispatch.optimal_cost(env) - 1e-9 <= dispatch.threshold_cost(env, env) <= env.cost + 1e-9


def test_a_generator_far_too_small_for_the_load_gets_a_warning():
    profiles = Profiles({"a": ([1] * 18 + [50] * 6) * 5}, [0] * 120)
    with pytest.warns(UserWarning, match="diesel_kw=8 in 25% of the hours"):
        MicrogridStudy(profiles, Plant(), 0)
    MicrogridStudy(profiles, Plant(diesel_kw=50), 0)


def test_the_maze_follows_noisygrid_and_shows_each_party_one_coordinate():
    maze = Maze(["S.#H", "...G"])
    assert maze.distances == {(0, 0): 4, (0, 1): 3, (1, 0): 3, (1, 1): 2, (1, 2): 1}
    maze.reset(options={"start": (0, 1)})
    steps = [maze.step({"row": action}) for action in (3, 1, 3, 3)]
    assert [step[1] for step in steps] == [{"row": reward, "column": 0} for reward in (-1, 0, 0, 1)]
    assert (steps[2][0]["row"].tolist(), steps[2][0]["column"].tolist()) == ([0, 1], [0, 0, 1, 0])
    assert (maze.solved, maze.agents) == (True, [])


def test_a_split_gives_the_columns_to_their_owners_and_the_reward_to_the_actor():
    whole, split = gymnasium.make("CartPole-v1"), Split("CartPole-v1", COLUMNS, actor="pole")
    whole.reset(seed=3)
    split.reset(seed=3)
    observation, (seen, paid, *_) = whole.step(1)[0], split.step({"pole": 1})
    np.testing.assert_array_equal(np.concatenate([seen["cart"], seen["pole"]]), observation)
    assert paid == {"cart": 0, "pole": 1}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Profiles({"a": [1] * 25}, [1] * 25), "whole days"),
        (lambda: Profiles({"a": [1] * 48}, [1] * 24), "has 2 days, but pv has 1"),
        (lambda: Profiles({"a": [np.nan] * 24}, [1] * 24), "finite"),
        (lambda: Microgrid(Profiles({"a": [1] * 24}, [1] * 24)), "at least 5 whole days"),
        (lambda: Microgrid(split="tests"), "did you mean 'test'"),
        (lambda: Microgrid().reset(options={"day": 366}), "day must be between 0 and 365"),
        (lambda: Plant(efficiency=95), "efficiency"),
        (lambda: Maze().reset(options={"start": (0, 3)}), "start must be"),
        (lambda: Maze(["S" + "." * 70 + "G"]), "at most 64"),
        (lambda: Split("CartPole-v1", {"a": [0], "b": [4]}), "a column of 'b'"),
        (lambda: Split("CartPole-v1", {"a": [0], "b": []}), "empty"),
        (lambda: Split("CartPole-v1", COLUMNS, "kart"), "did you mean 'cart'"),
        (lambda: Split("FrozenLake-v1", COLUMNS), "FlattenObservation"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
