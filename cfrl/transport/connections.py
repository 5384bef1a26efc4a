"""A connection as either end sees it. `websockets` runs on a thread of its own, so that pings
get their answers while the caller computes.

Binary messages are the caller's. A text message is the reason why its sender refuses to go on.
"""

import asyncio
import logging
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

from websockets.asyncio.connection import Connection as WebSocket
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from cfrl.transport.peer_text import LONGEST_REASON, printable

PROTOCOL = 2  # docs/formats.md describes it
HANDSHAKE_SECONDS, CLOSING_SECONDS = 20, 2
MOST_UNANSWERED = 4  # messages that a peer may send beyond one for each that it gets
SILENT = "nothing came for twice the keepalive"

log = logging.getLogger("cfrl.network")
quiet = logging.Logger("websockets", logging.CRITICAL + 1)  # it would log a traceback for each stranger


class TokenBucket:
    """Allows `burst` at once, and `rate` a second after that."""

    def __init__(self, burst: float, rate: float) -> None:
        self._burst, self._rate = burst, rate
        self._tokens, self._filled_at = burst, time.monotonic()

    def take(self) -> bool:
        """Use one, and return whether there was one."""
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + self._rate * (now - self._filled_at))
        self._filled_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


class WithLiveness(WebSocket):
    """Takes any bytes for a sign of life, since on a thin link a pong waits behind a long message."""

    last_heard = 0.0

    def data_received(self, data: bytes) -> None:
        self.last_heard = time.monotonic()
        super().data_received(data)


class Event(NamedTuple):
    """A connection is "opened", then brings each "message", and at last is "closed"."""

    kind: Literal["opened", "message", "closed"]
    connection: "Connection"
    data: bytes = b""


class Connection:
    """Between the hub and `site`. Its methods return at once, and do nothing once it is closed."""

    def __init__(self, site: str, websocket: WithLiveness) -> None:
        self.site, self.websocket = site, websocket
        self.refused: str | None = None  # why this end has closed it
        self.refusal: str | None = None  # why the peer has
        self.silent = False  # this end has closed it since nothing came
        self._credit, self._tasks = MOST_UNANSWERED, set[asyncio.Task[None]]()

    def send(self, data: bytes) -> None:
        """Send a message. It may be lost with the connection."""
        if self.refused is None:
            self._start(self._send(data))

    def refuse(self, reason: str) -> None:
        """Tell the peer why, and close. A site that is told so stops."""
        if self.refused is None:
            self.refused = printable(reason)
            self._start(self._part(self.refused))

    async def listen(self, events: "queue.SimpleQueue[Event | Exception]") -> None:
        """Turn all that happens into events."""
        events.put(Event("opened", self))
        watch = asyncio.create_task(self._drop_if_silent())
        try:
            while True:
                message = await self.websocket.recv()
                self._credit -= 1
                if isinstance(message, str):
                    self.refusal = printable(message)
                    break
                if self._credit < -MOST_UNANSWERED:
                    self.websocket.transport.abort()
                    break
                if self._credit < 0:
                    self.refuse("it sent messages that nobody had asked for")
                if self.refused is None:
                    events.put(Event("message", self, message))
        except ConnectionClosed as closed:
            if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG and not closed.rcvd_then_sent:
                self.refused = f"its message was too long: {closed.sent.reason}"
            elif closed.rcvd and closed.rcvd.code == CloseCode.MESSAGE_TOO_BIG:
                self.refusal = f"a message was too long: {printable(closed.rcvd.reason)}"
        finally:
            watch.cancel()
            events.put(Event("closed", self))

    async def close(self) -> None:
        """Close, after what has been sent. A peer that does not read is not waited for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS):
                await self.websocket.close()
        self.websocket.transport.abort()

    async def _drop_if_silent(self) -> None:
        keepalive = self.websocket.ping_interval
        assert keepalive
        while (left := self.websocket.last_heard + 2 * keepalive - time.monotonic()) > 0:
            await asyncio.sleep(left)
        self.silent = True
        self.websocket.transport.abort()

    def _start(self, work: Coroutine[None, None, None]) -> None:
        def start() -> None:  # tasks begin in the order in which they were made
            self._tasks.add(task := asyncio.create_task(work))
            task.add_done_callback(self._tasks.discard)

        try:
            self.websocket.loop.call_soon_threadsafe(start)
        except RuntimeError:  # the thread has ended
            work.close()

    async def _send(self, data: bytes) -> None:
        self._credit = min(self._credit + 1, MOST_UNANSWERED)
        with suppress(ConnectionClosed):
            await self.websocket.send(data)

    async def _part(self, reason: str) -> None:
        with suppress(ConnectionClosed, TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS):
                await self.websocket.send(reason[:LONGEST_REASON])
        await self.close()


class Endpoint(ABC):
    """The hub's end of all connections, or a site's. It works within a `with`."""

    def __init__(self) -> None:
        self._events: queue.SimpleQueue[Event | Exception] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="cfrl network", daemon=True)
        self._runner, self._stop = asyncio.Runner(loop_factory=asyncio.SelectorEventLoop), asyncio.Event()

    def __enter__(self) -> Self:
        self._loop = self._runner.get_loop()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(RuntimeError):  # it has ended by itself
            self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(3 * CLOSING_SECONDS)

    def receive(self, timeout: float | None = None) -> Event | None:
        """Return the next event, or None after `timeout` seconds. Raise what has ended the thread."""
        try:
            event = self._events.get(timeout=None if timeout is None else max(timeout, 0))
        except queue.Empty:
            return None
        if isinstance(event, Exception):
            raise event
        return event

    @abstractmethod
    async def _run(self) -> Any:
        """Keep connections until `_stop` is set, and then close them."""

    def _work(self) -> None:
        try:
            with self._runner:
                self._runner.run(self._run())
        except Exception as error:
            self._events.put(error)
