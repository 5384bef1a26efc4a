"""Masks with compression, in any unit of rewards, and against a server that plays with the step."""

import struct
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pytest
from rounds import Rounds

import cfrl
from cfrl.compressors.payload import Payload
from cfrl.federation.sides import ExchangeName
from cfrl.privacy.errors import ProtocolError

GRID = "NoisyGrid-5x5-v0"
HELLO, MASK = ExchangeName.HELLO, ExchangeName.MASK
UNITS = [1e-25, 1e-9, 1, 15_000_000, 1e25]


def world(unit=1.0):
    rng = np.random.default_rng(0)
    return cfrl.MDP.from_arrays(rng.dirichlet(np.ones(6), (6, 2)), unit * rng.random((6, 2)))


def plain_and_masked(env, algorithm, **settings):
    return (
        cfrl.run(env, algorithm, seed=0, secure=flag, **{"gamma": 0.8} | settings) for flag in (False, True)
    )


def test_speedy_on_11x11_with_50_agents_keeps_its_error_on_350_000_bits():
    plain, masked = plain_and_masked("NoisyGrid-11x11-v0", "speedy", agents=50)
    assert masked.rmse[-1] < 1.02 * plain.rmse[-1]
    assert masked.uplink_bits[-1] + masked.downlink_bits[-1] <= 350_000


@pytest.mark.parametrize("unit", UNITS)
def test_compressed_sums_need_no_limit_in_any_unit(unit):
    plain, masked = plain_and_masked(world(unit), "speedy", agents=3)
    assert masked.rmse[-1] < 1.5 * plain.rmse[-1] < 0.003 * unit


@pytest.mark.parametrize("unit", UNITS)
def test_uncompressed_sums_give_the_plain_table_in_any_unit(unit):
    plain, masked = plain_and_masked(world(unit), "compfedrl", agents=3, rounds=10)
    np.testing.assert_allclose(masked.q, plain.q, rtol=1e-6)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (GRID, {"agents": 7, "dropout": 0.3, "quorum": 4}),
        (GRID, {"agents": 10, "participation": 0.3}),
        ([world(1000), *(world(0) for _ in range(11))], {}),
        ("FrozenLake-v1", {"agents": 3, "gamma": 0.95}),
    ],
    ids=["losses", "late agents", "one agent has all the rewards", "a long horizon"],
)
def test_one_step_for_all_is_as_good_as_a_step_for_each(env, settings):
    plain, masked = plain_and_masked(env, "speedy", **settings)
    assert masked.rmse[-1] < 1.2 * plain.rmse[-1]


@dataclass(frozen=True)
class Bursts(cfrl.Algorithm):
    """Silence, then a whisper, then updates that are 10⁹ times as large, and silence again."""

    def local(self, q, agents):
        size = {2: 1e-6, 3: 1e-6, 4: 1e3, 5: 1e3}.get(agents.round, 0)
        return size * np.linspace(-1, 2, q.shape[-2] * q.shape[-1]).reshape(
            q.shape[-2:]
        ) + 0 * agents.sample().bellman(q)


@pytest.mark.parametrize("compressor", ["rounding", "none"])
def test_what_is_clipped_goes_out_later_in_an_algorithm_of_your_own(compressor):
    result = cfrl.run(world(1e4), Bursts(), agents=4, rounds=20, secure=True, compressor=compressor, seed=0)
    np.testing.assert_allclose(result.q.ravel(), 2e3 * np.linspace(-1, 2, 12), rtol=1e-5)


def test_entries_that_are_infeasible_stay_out_of_the_sum():
    rng = np.random.default_rng(0)
    rewards = 100 + rng.random((6, 2))
    rewards[:4, 1] = -np.inf
    env = cfrl.MDP.from_arrays(rng.dirichlet(np.ones(6), (6, 2)), rewards)
    plain, masked = plain_and_masked(env, "speedy", agents=3, rounds=80)
    assert masked.rmse[-1] < 1.2 * plain.rmse[-1]


def with_scale(opening, scale):
    """The opening begins with a counter and the length of the note, of one byte each."""
    return Payload(opening.data[:2] + struct.pack("<f", scale) + opening.data[6:], opening.bits)


def test_a_server_that_gives_all_but_one_a_coarse_step_gets_no_sum():
    """The others' updates would be rounded to nothing, and the sum would be agent 0's."""
    run = Rounds(GRID, "speedy", agents=3, secure=True).play(2)
    run.server.collect(2, HELLO, run.answers(HELLO))
    honest = run.server.broadcast(2, MASK)
    openings = {0: honest[0], 1: with_scale(honest[1], 1e30), 2: with_scale(honest[2], 1e30)}
    with pytest.raises(ProtocolError, match="do not cancel"):
        run.server.collect(2, MASK, run.answers(MASK, messages=openings))


@pytest.mark.parametrize("restarted", [False, True])
def test_a_server_that_plays_a_round_again_gets_no_sum_on_another_step(restarted):
    """Sums of the same updates on many steps would give away the values that were added."""
    run = Rounds(GRID, "speedy", agents=3, secure=True).play(2)
    before = deepcopy({agent: side.state(agent) for agent, side in run.agents.items()})

    def play_again(scale=None):
        for agent, side in run.agents.items():
            if restarted:
                run.agents[agent] = run.new_agent(agent)
                run.agents[agent].restore(agent, side.state(agent))
            run.agents[agent].restore(agent, before[agent])
        run.server.collect(2, HELLO, run.answers(HELLO))
        openings = run.server.broadcast(2, MASK)
        if scale is not None:
            openings = {agent: with_scale(opening, scale) for agent, opening in openings.items()}
        return run.answers(MASK, messages=openings)

    play_again()
    play_again(scale=0)  # as after an agent has lost its state
    with pytest.raises(ProtocolError, match="on another scale"):
        play_again(scale=0.5)
    run.server.collect(2, MASK, play_again())


@pytest.mark.parametrize("scale", [-1, np.inf, np.nan, 1e-44])
def test_a_scale_that_no_server_would_announce_is_refused(scale):
    run = Rounds(GRID, "speedy", agents=3, secure=True).play(1)
    run.server.collect(1, HELLO, run.answers(HELLO))
    with pytest.raises(ProtocolError, match="scale of a secure sum"):
        run.answers(MASK, messages={0: with_scale(run.server.broadcast(1, MASK)[0], scale)})


@pytest.mark.parametrize("downlink", ["none", "rounding"])
def test_a_server_that_sends_the_agents_different_tables_gets_no_sum(downlink):
    """It could give one agent a table so large that its update drowns out the others'."""
    run = Rounds(GRID, agents=3, secure=True, compressor="none", downlink=downlink)
    first = run.server.broadcast(0, HELLO)[0]
    run.play(1)
    broadcasts = {**run.server.broadcast(1, HELLO), 0: first}
    run.server.collect(1, HELLO, run.answers(HELLO, messages=broadcasts))
    with pytest.raises(ProtocolError, match="do not cancel"):
        run.server.collect(1, MASK, run.answers(MASK))
