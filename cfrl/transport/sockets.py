"""The hub's sockets: they count the bytes under TLS, and strangers cannot hold too many of them."""

import errno
import ipaddress
import resource
import socket
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from cfrl.transport.invitations import split_address

SPARE_HANDSHAKES = 128  # that may be unfinished at once, beyond one for each site
_SPARE_FILES = 256


class MeteredSocket(socket.socket):
    """Counts what asyncio reads and writes."""

    received = sent = 0
    last_seen = 0.0
    host = ""

    def recv_into(self, buffer: Any, *arguments: Any) -> int:
        if count := super().recv_into(buffer, *arguments):
            self.received, self.last_seen = self.received + count, time.time()
        return count

    def send(self, *arguments: Any) -> int:
        self.sent += (count := super().send(*arguments))
        return count

    def sendmsg(self, *arguments: Any) -> int:
        self.sent += (count := super().sendmsg(*arguments))
        return count


class ListeningSocket(socket.socket):
    """With too many unfinished handshakes, it drops the oldest of the host that has the most."""

    def __init__(self, address: str, sites: int) -> None:
        self._most, self._unfinished = sites + SPARE_HANDSHAKES, dict[int, MeteredSocket]()
        _allow_files(sites + self._most + _SPARE_FILES)
        host, port = split_address("the address to listen on", address)
        try:
            bound = _bind(host, port, backlog=self._most)
        except OSError as error:
            why = {
                errno.EADDRINUSE: "another program, such as another hub, has that port; stop it first",
                errno.EACCES: "this user may not open that port",
            }.get(
                error.errno or 0,
                f"{error.strerror}. If that is not this host's own address, as behind NAT, give "
                f"--listen 0.0.0.0:{port}",
            )
            raise ValueError(f"the hub cannot listen on {address}: {why}") from None
        super().__init__(fileno=bound.detach())

    def describe(self) -> str:
        """Return the address that is bound, for the log, and say so if no other host can reach it."""
        host, port = self.getsockname()[:2]
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if not ipaddress.ip_address(host).is_loopback:
            return address
        return (
            f"{address}, a loopback address: nobody outside this host can reach it. For sites on other "
            f"hosts, give --listen 0.0.0.0:{port}"
        )

    def accept(self) -> tuple[socket.socket, Any]:
        plain, address = super().accept()
        # asyncio turns Nagle's algorithm off only for sockets that name their protocol.
        accepted = MeteredSocket(plain.family, plain.type, socket.IPPROTO_TCP, plain.detach())
        accepted.host = address[0]
        self._unfinished.pop(accepted.fileno(), None)
        self._unfinished[accepted.fileno()] = accepted
        if len(self._unfinished) > self._most:
            self._unfinished = {number: one for number, one in self._unfinished.items() if one.fileno() >= 0}
        if len(self._unfinished) > self._most:
            host = Counter(one.host for one in self._unfinished.values()).most_common(1)[0][0]
            oldest = next(number for number, one in self._unfinished.items() if one.host == host)
            with suppress(OSError):
                self._unfinished.pop(oldest).shutdown(socket.SHUT_RDWR)
        return accepted, address

    def admit(self, number: int) -> MeteredSocket | None:
        """Return the socket with this file number, whose peer is now known; None if it was dropped."""
        return self._unfinished.pop(number, None)

    def drop_unfinished(self) -> None:
        """End every handshake."""
        for one in self._unfinished.values():
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)


def _bind(host: str, port: int, backlog: int) -> socket.socket:
    """Listen at a host's address. Of several, take one that others can reach, and IPv4 before IPv6."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, *_, address = min(
        found, key=lambda one: (ipaddress.ip_address(one[4][0]).is_loopback, one[0] != socket.AF_INET)
    )
    both_families = address[0] == "::" and socket.has_dualstack_ipv6()
    return socket.create_server(address, family=family, backlog=backlog, dualstack_ipv6=both_families)


def _allow_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < count:
        raise ValueError(f"this hub needs {count} open files, and the system allows {hard}; raise ulimit -n")
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
