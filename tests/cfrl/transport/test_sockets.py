"""Where a hub listens. Whatever it asks for, these tests bind it to 127.0.0.1."""

import socket

import pytest

from cfrl.transport.sockets import ListeningSocket


@pytest.fixture
def asked(monkeypatch):
    asked, create_server = {}, socket.create_server

    def record(address, **keywords):
        asked.update(keywords, host=address[0])
        return create_server(("127.0.0.1", 0))

    monkeypatch.setattr(socket, "create_server", record)
    return asked


def resolve_to(monkeypatch, *hosts):
    found = [(socket.AF_INET6 if ":" in host else socket.AF_INET, 0, 0, "", (host, 8765)) for host in hosts]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)


def test_a_name_that_means_loopback_is_said_to_be_out_of_reach(asked, monkeypatch):
    resolve_to(monkeypatch, "::1", "127.0.0.1")
    with ListeningSocket("myhost:8765", 1) as bound:
        assert bound.describe().startswith(f"127.0.0.1:{bound.getsockname()[1]}, ")
        assert "nobody outside this host can reach it" in bound.describe()
    assert asked["host"] == "127.0.0.1"


def test_of_several_addresses_one_that_others_can_reach_is_taken(asked, monkeypatch):
    resolve_to(monkeypatch, "127.0.1.1", "2001:db8::1")
    ListeningSocket("myhost:8765", 1).close()
    assert (asked["host"], asked["family"], asked["dualstack_ipv6"]) == (
        "2001:db8::1",
        socket.AF_INET6,
        False,
    )


def test_the_wildcard_of_ipv6_takes_both_families(asked, monkeypatch):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: True)
    ListeningSocket("[::]:8765", 1).close()
    assert (asked["host"], asked["dualstack_ipv6"]) == ("::", True)
