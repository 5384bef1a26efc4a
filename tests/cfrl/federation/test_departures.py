"""A run goes on without an agent that has left, and the result holds nothing of it."""

import numpy as np
import pytest
from rounds import Rounds
from site_logs import lakes

import cfrl
from cfrl.federation.robust.estimates import TooFewEstimatesError
from cfrl.federation.sides import ExchangeName
from cfrl.privacy.errors import ProtocolError

GRID = "NoisyGrid-5x5-v0"
HELLO, MASK = ExchangeName.HELLO, ExchangeName.MASK


def world(unit=1.0):
    rng = np.random.default_rng(0)
    return cfrl.MDP.from_arrays(rng.dirichlet(np.ones(6), (6, 2)), unit * rng.random((6, 2)))


def speedy_error(agents):
    return Rounds(GRID, "speedy", agents=agents).play().error(GRID)


@pytest.mark.parametrize("compressor", ["rounding", "none"])
def test_the_estimate_of_an_agent_that_falls_silent_leaves_a_masked_sum(compressor):
    run = Rounds(GRID, "speedy", agents=3, secure=True, quorum=2, compressor=compressor)
    assert run.play(2).play(absent=[2]).error(GRID) < 2 * speedy_error(2)


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("answered", [2, 8, 14])
@pytest.mark.filterwarnings("ignore:rounds=20 is too few")
def test_it_leaves_a_short_run_too(secure, answered):
    run = Rounds(GRID, "speedy", agents=3, secure=secure, quorum=2, rounds=20)
    alone = Rounds(GRID, "speedy", agents=2, rounds=20).play()
    assert run.play(answered).play(absent=[2]).error(GRID) < 2 * alone.error(GRID)


def test_an_agent_that_was_taken_for_gone_counts_again_when_it_returns():
    worlds = [world(), world(), world(4)]
    run = Rounds(worlds, "speedy", secure=True, quorum=2, rounds=110).play(2).play(60, absent=[2])
    assert run.error(world()) < 0.01
    assert run.play().error(world(2)) < 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"quorum": 5},
        {"secure": True},
        {"secure": True, "compressor": "none"},
        {"secure": True, "quorum": 5},
        {"secure": True, "participation": 0.4},
        {"secure": True, "dropout": 0.1},
    ],
    ids=str,
)
def test_speedy_ends_with_the_table_of_those_who_remain(settings):
    run = Rounds([world(), world(100), world(), world(100), world()], "speedy", rounds=100, **settings).play(
        3
    )
    for agent in (1, 3, 3):
        run.leave(agent)
    assert {len(run.server.participants(round)) for round in range(20)} == {min(3, run.plan.links.asked)}
    assert not {1, 3} & {agent for round in range(20) for agent in run.server.participants(round)}
    assert run.play().error(world()) < 0.02


@pytest.mark.parametrize("algorithm", ["speedy", "compfedrl"])
@pytest.mark.parametrize("quorum", [None, 3])
def test_a_round_can_be_abandoned_at_any_step(algorithm, quorum):
    settings = {
        "agents": 3,
        "secure": True,
        "quorum": quorum,
        "compressor": "rounding",
        "downlink": "rounding",
    }
    if algorithm == "compfedrl":
        settings |= {"rounds": 60, "learning_rate": 0.1}
    undisturbed = Rounds(world(), algorithm, **settings | {"agents": 2, "quorum": None}).play().error(world())
    for last in range(2 if quorum is None else 5):
        run = Rounds(world(), algorithm, **settings).play(3)
        before = run.server.params
        for exchange in run.plan.exchanges[:last]:
            run.server.collect(3, exchange, run.answers(exchange))
        run.answers(run.plan.exchanges[last], absent=[2])
        run.abandon()
        run.leave(2)
        assert run.server.params is before
        assert run.play().error(world()) < 3 * undisturbed


def test_an_agent_that_has_lost_its_state_rejoins_a_masked_speedy():
    run = Rounds(GRID, "speedy", agents=3, secure=True).play(5)
    run.agents[1] = run.new_agent(1)
    run.server.forget(1)
    assert run.play().error(GRID) < 2 * speedy_error(3)


@pytest.mark.parametrize("secure", [False, True])
def test_a_departure_is_in_both_sides_states(secure):
    first, second = (Rounds(GRID, "speedy", agents=3, secure=secure) for _ in range(2))
    first.play(2).leave(0)
    first.play(4)
    second.server.restore(first.server.state())
    for agent in (1, 2):
        second.agents[agent].restore(agent, first.agents[agent].state(agent))
    second.round = 4
    np.testing.assert_array_equal(second.play(7).server.params, first.play(7).server.params)


@pytest.mark.parametrize(("agents", "may_leave"), [(2, 0), (3, 1), (4, 1), (5, 2)])
def test_neither_side_goes_on_without_a_majority_and_two(agents, may_leave):
    run = Rounds(GRID, agents=agents, secure=True)
    for agent in range(may_leave):
        run.leave(agent)
    for side in (run.server, run.agents[agents - 1]):
        with pytest.raises(ValueError, match="more than half"):
            side.leave(may_leave)
    assert list(run.server.participants(0)) == list(range(may_leave, agents))


def test_no_agent_leaves_the_sums_of_logs():
    run = Rounds(lakes(3, 20), "offline", secure=True)
    for side in (run.server, run.agents[0]):
        with pytest.raises(ValueError, match="must cover the same agents"):
            side.leave(2)


def test_a_server_that_tells_only_some_of_a_departure_gets_no_sum():
    run = Rounds(GRID, agents=3, secure=True).play(1)
    run.server.leave(2)
    run.agents[0].leave(2)
    run.server.collect(1, HELLO, run.answers(HELLO))
    with pytest.raises(ProtocolError, match="do not cancel"):
        run.server.collect(1, MASK, run.answers(MASK))


def test_the_median_is_never_taken_of_two_estimates():
    """That would be their mean, and the attacker's rewards are 100 times too large."""
    run = Rounds([world(), world(100), world()], "speedy", aggregator="median", quorum=2).play(2)
    with pytest.raises(ValueError, match="agent 2 cannot leave: aggregator='median' needs"):
        run.server.leave(2)
    with pytest.raises(TooFewEstimatesError, match="agent 2 has been silent") as refusal:
        run.play(absent=[2])
    assert refusal.value.silent == [2]
    assert np.abs(run.server.params).max() < 5


@pytest.mark.parametrize(
    ("rule", "may_leave"), [({"aggregator": "median"}, 2), ({"aggregator": "trimmed", "trim": 0.4}, 0)]
)
def test_a_robust_rule_goes_on_while_it_has_the_estimates_that_it_needs(rule, may_leave):
    run = Rounds([world(100), *(world() for _ in range(4))], "speedy", **rule).play(3)
    for agent in range(4, 4 - may_leave, -1):
        run.leave(agent)
    with pytest.raises(ValueError, match="would remain"):
        run.server.leave(1)
    assert run.play().error(world()) < 0.02


@pytest.mark.parametrize("secure", [False, True])
def test_an_estimate_contributes_until_it_has_left_the_table(secure):
    run = Rounds(GRID, "speedy", agents=3, secure=secure)
    assert run.server.contributors() == []
    run.play(2).leave(1)
    assert run.server.contributors() == [0, 1, 2]
    assert run.play(3).server.contributors() == [0, 2]
    restored = run.plan.server()
    restored.restore(run.server.state())
    assert restored.contributors() == [0, 2]


def test_a_step_contributes_for_good_and_an_agent_that_never_came_does_not():
    run = Rounds(GRID, agents=5, secure=True, quorum=3).play(2, absent=[4])
    run.leave(0)
    assert run.play(4, absent=[4]).server.contributors() == [0, 1, 2, 3]


def test_logs_can_begin_without_a_site_but_not_without_a_majority():
    logs = lakes(3, 20)
    settings = {"value_range": (0, 1), "secure": True, "rounds": 3}
    run = Rounds(logs, "offline", absent=[1], **settings).play()
    assert run.server.contributors() == [0, 2]
    with pytest.raises(ValueError, match="more than half"):
        Rounds(logs, "offline", absent=[0, 1], **settings)
