"""A TCP relay on 127.0.0.1 that delays what it carries and cuts its connections, and an HTTP proxy."""

import base64
import math
import os
import random
import socket
import threading
import time
from contextlib import suppress

# A hub's port is free while the hub is down. So it lies below those that the system gives out, and each of
# pytest's workers has its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = list(range(20_000 + _WORKER % 16, 32_000, 16))
random.SystemRandom().shuffle(_PORTS)


def free_address():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := _PORTS.pop())):
            return f"127.0.0.1:{port}"


class Relay:
    """Stands at `address` for `target`. `chunks` counts what has passed, and `seen` holds it."""

    def __init__(self, target, delay=0.0, chunk=65536):
        self._chunk = chunk
        self.delay, self.chunks, self.seen, self._port = delay, 0, bytearray(), int(target.split(":")[1])
        self._listener, self._sockets = socket.create_server(("127.0.0.1", 0)), set()
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.most = math.inf  # chunks, after which it holds back the others

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.most = math.inf
        self.cut()

    def cut(self):
        for one in list(self._sockets):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=self._listener.accept()[:1], daemon=True).start()

    def _join(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            self._sockets |= {client, server}
            back = threading.Thread(target=self._carry, args=(server, client), daemon=True)
            back.start()
            self._carry(client, server)
            back.join()
            self._sockets -= {client, server}

    def _carry(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(self._chunk):
                time.sleep(self.delay)
                while self.chunks >= self.most:
                    time.sleep(0.005)
                self.chunks += 1
                self.seen += data
                sink.sendall(data)
        for one in (source, sink):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)


class Proxy(Relay):
    """An HTTP proxy that leads to `target`, whatever it is asked for. `password` is "USER:PASSWORD"."""

    def __init__(self, target, password=None):
        super().__init__(target)
        self._token, self.requests = base64.b64encode((password or "").encode()), []

    def _join(self, client):
        with suppress(OSError), client:
            request = b""
            while not request.endswith(b"\r\n\r\n") and (data := client.recv(1)):
                request += data
            self.requests.append(request)
            if self._token in request:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                super()._join(client)
            else:
                client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
