"""Reaching a hub through a proxy or by a name with several addresses, and finding something else."""

import asyncio
import base64
import http.server
import socket
import threading
from contextlib import contextmanager

import pytest
from endpoints import assert_carries, dialer_of, error_of, invitation_of
from relay import Proxy, free_address

from cfrl.transport.acceptor import Acceptor
from cfrl.transport.invitations import split_address


def test_a_proxy_carries_the_connection_and_cannot_read_it(make_hub):
    hub = make_hub("hub.invalid:8765")  # which only the proxy can find
    real = free_address()
    with (
        Acceptor(hub, 100, listen=real) as acceptor,
        Proxy(real, password="me:p@ss") as proxy,
        dialer_of(hub, proxy=f"http://me:p%40ss@{proxy.address}") as dialer,
    ):
        assert_carries(dialer, acceptor, b"a secret row")
        proxy.cut()
        assert_carries(dialer, acceptor)
    assert proxy.requests[0].startswith(b"CONNECT hub.invalid:8765 ")
    everything = b"".join(proxy.requests) + proxy.seen
    assert b"a secret row" not in everything
    assert invitation_of(hub).secret.encode() not in everything


def test_a_proxy_that_refuses_stops_the_site_and_the_password_stays_unsaid(make_hub):
    hub = make_hub()
    with (
        Proxy(hub.address, password="me:right") as proxy,
        dialer_of(hub, proxy=f"http://me:wrong@{proxy.address}") as dialer,
    ):
        error = error_of(dialer)
    assert "HTTP 407" in error
    assert "wrong" not in error
    assert base64.b64encode(b"me:wrong") in proxy.requests[0]


@pytest.mark.parametrize("url", ["proxy:3128", "socks5://me:hidden@a:1", "http://me:hidden@a:port", "", 5])
def test_what_is_no_http_proxy_is_refused(make_hub, url):
    with pytest.raises(ValueError, match="proxy must be") as refusal:
        dialer_of(make_hub(), proxy=url)
    assert "hidden" not in str(refusal.value)


def test_an_address_that_drops_packets_does_not_hide_the_next(make_hub, monkeypatch):
    real = free_address()
    port = split_address("", real)[1]
    hub = make_hub(f"hub.invalid:{port}")
    dead, alive = ("127.0.0.1", port + 1), ("127.0.0.1", port)
    sock_connect = asyncio.SelectorEventLoop.sock_connect

    async def connect_or_hang(loop, sock, address):
        if address == dead:
            await asyncio.Event().wait()
        await sock_connect(loop, sock, address)

    with Acceptor(hub, 100, listen=real) as acceptor:
        found = [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", one) for one in (dead, alive)]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
        monkeypatch.setattr(asyncio.SelectorEventLoop, "sock_connect", connect_or_hang)
        with dialer_of(hub) as dialer:
            assert_carries(dialer, acceptor)


@contextmanager
def web_server():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_web_server_is_said_to_be_no_hub(make_hub):
    with web_server() as address, dialer_of(make_hub(address)) as dialer:
        assert f"what answers at {address} is no hub" in error_of(dialer)
