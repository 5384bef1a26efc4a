"""Who is let in, and how much a site may send."""

import struct
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from endpoints import assert_carries, dial, dialer_of, error_of, invitation_of, next_event
from hubs import until
from websockets.exceptions import ConnectionClosed, InvalidStatus

from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import PROTOCOL
from cfrl.transport.dialer import Dialer
from cfrl.transport.router import Router


@pytest.mark.parametrize("change", [{"secret": "guess"}, {"site": "south"}, {"site": "west"}])
def test_strangers_and_impostors_are_refused(make_hub, change):
    hub = make_hub()
    with Acceptor(hub, 100) as acceptor, Dialer(replace(invitation_of(hub), **change)) as dialer:
        assert "its invitation is not this hub's" in error_of(dialer)
        assert acceptor.receive(0) is None


def test_another_version_of_the_protocol_is_named(make_hub):
    hub = make_hub()
    with Acceptor(hub, 100), pytest.raises(InvalidStatus) as refusal:
        dial(invitation_of(hub), version=99)
    assert refusal.value.response.body.decode() == f"its protocol version is 99, and the hub's is {PROTOCOL}"


def test_a_site_that_keeps_dialling_is_turned_away_and_others_are_not(make_hub):
    hub = make_hub()
    with Acceptor(hub, 100) as acceptor:
        with pytest.raises(InvalidStatus, match="503"):  # noqa: PT012
            for _ in range(1000):
                with dial(invitation_of(hub)):
                    pass
        with dialer_of(hub, "south") as dialer:
            assert_carries(dialer, acceptor)


def test_pings_and_pongs_that_queue_behind_a_long_message_are_no_flood(make_hub, monkeypatch):
    monkeypatch.setattr("cfrl.transport.acceptor.SPARE_FRAMES", (2, 0))
    monkeypatch.setattr("cfrl.transport.connections.Connection._drop_if_silent", never)
    hub = make_hub(keepalive=0.1)
    with Acceptor(hub, 100) as acceptor, dialer_of(hub) as dialer:
        connection = next_event(dialer, "opened").connection
        pings = next_event(acceptor, "opened").connection.websocket.pending_pings
        websocket = connection.websocket
        websocket.loop.call_soon_threadsafe(websocket.transport.pause_reading)
        until(lambda: len(pings) >= 6)
        websocket.loop.call_soon_threadsafe(websocket.transport.resume_reading)
        time.sleep(0.2)
        connection.send(b"still here")
        assert acceptor.receive(10).data == b"still here"


async def never(_):
    pass


def test_pongs_that_answer_no_ping_are_a_flood(make_hub):
    hub = make_hub()
    with Acceptor(hub, 100) as acceptor:
        with dial(invitation_of(hub)) as pinger, pytest.raises(ConnectionClosed):  # noqa: PT012
            for number in range(10**6):
                pinger.pong(struct.pack("i", number))
        until(lambda: "too many pings" in str(acceptor.status.now()["sites"]["north"]["problem"]))


def test_a_peers_words_cannot_forge_a_line_of_the_log(make_hub, caplog):
    hub = make_hub(sites=["<b>north'$(x)"])
    with Acceptor(hub, 100), suppress(ConnectionClosed), dial(invitation_of(hub, hub.sites[0])) as raw:
        raw.send("bye\n2030-01-01 forged \x1b[2J")
        until(lambda: "has stopped" in caplog.text)
    assert "<b>north'$(x) has stopped: bye\\n2030-01-01 forged \\x1b[2J" in caplog.text


def test_a_router_hears_no_more_of_a_site_that_it_has_refused(make_hub):
    hub = make_hub()
    with Acceptor(hub, 100) as acceptor, dialer_of(hub) as dialer:
        router = Router(acceptor)
        connection = next_event(dialer, "opened").connection
        connection.send(b"first")
        connection.send(b"second")
        assert next_event(router, "message").data == b"first"
        router.refuse("north", "enough")
        assert "enough" in error_of(dialer)
        assert [router.receive(0.1) for _ in range(2)] == [None, None]
        assert not router.open
