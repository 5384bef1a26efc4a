"""When an exchange closes, on a clock of the test's own."""

import math
from types import SimpleNamespace

import pytest

from cfrl.compressors.payload import Payload
from cfrl.network.exchange import Exchange
from cfrl.network.messages import Answer

NOTHING = Payload(b"", 0)
ANSWER = Answer(0, NOTHING)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("cfrl.network.exchange.time", clock)
    return clock


def reached(sites, number=0, deadline=10, used=None):
    exchange = Exchange(
        0, number, dict.fromkeys(range(3), NOTHING), 2, deadline, {} if used is None else used
    )
    for site in sites:
        exchange.reach(site)
    return exchange


def test_the_deadline_runs_from_when_a_quorum_is_connected(clock):
    exchange = reached([0])
    exchange.take(0, ANSWER)
    clock.now = 1000
    assert (exchange.seconds_left(), list(exchange.missing())) == (math.inf, [1, 2])
    exchange.reach(1)
    clock.now = 1003
    exchange.take(1, ANSWER)
    assert (exchange.seconds_left(), list(exchange.missing())) == (7, [2])


def test_a_slow_site_has_one_deadline_for_all_the_exchanges_of_a_round(clock):
    first = reached(range(3), used=(used := {}))
    for site, clock.now in enumerate((1, 1, 9)):
        first.take(site, ANSWER)
    assert first.seconds_left() == 0
    second = reached(range(3), 1, used=used)
    second.take(0, ANSWER)
    second.take(1, ANSWER)
    assert second.seconds_left() == 1


def test_a_round_begins_again_only_if_it_must(clock):
    patient, hurried = reached(range(3), 1, None), reached(range(3), 1)
    for exchange in (patient, hurried):
        exchange.take(0, None)
        exchange.take(1, ANSWER)
    assert patient.is_stuck(set, 0)
    assert not hurried.is_stuck({5}.copy, 0)
    clock.now = 15
    assert [hurried.is_stuck(*case) for case in (({5}.copy, 0), (set, 0), ({5}.copy, 1))] == [
        True,
        False,
        False,
    ]
    hurried.take(2, None)
    assert hurried.is_stuck(set, 9)
