"""The hub's end: it lets in each invited site, once, and keeps the folder's status up to date."""

import asyncio
import hmac
import time
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import ExitStack, suppress
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import unquote

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode
from websockets.http11 import Request, Response

from cfrl.io.files import remove_drafts
from cfrl.transport.certificates import hub_context
from cfrl.transport.connections import (
    CLOSING_SECONDS,
    HANDSHAKE_SECONDS,
    PROTOCOL,
    SILENT,
    Connection,
    Endpoint,
    TokenBucket,
    WithLiveness,
    log,
    quiet,
)
from cfrl.transport.folder import HubFolder
from cfrl.transport.invitations import digest_of
from cfrl.transport.peer_text import printable
from cfrl.transport.sockets import ListeningSocket
from cfrl.transport.status import Status, serving, status_text

CONNECTIONS = 20, 2  # that a site may open at once, and in each further second
SPARE_FRAMES = 100, 50  # fragments, and pings and pongs beyond those of the keepalive, likewise
_PROBE_SECONDS = 3  # for a site's earlier connection to show that it is alive
_TICK_SECONDS = 0.2
_REVOKED = "its invitation is not this hub's, or has been revoked or replaced"


class _Guarded(WithLiveness, ServerConnection):
    """Drops a peer that floods it with frames which never become messages."""

    site = digest = ""
    flooded = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._spare_frames = TokenBucket(*SPARE_FRAMES)
        # On a thin link the site's pings and pongs queue behind a long message, and then all come at once.
        self._began = time.monotonic()
        self._pings_received = self._pongs_due = 0

    async def ping(self, data: Any = None) -> Awaitable[float]:
        self._pongs_due += 1
        return await super().ping(data)

    def data_received(self, data: bytes) -> None:
        if not self.flooded:
            super().data_received(data)

    def process_event(self, event: Any) -> None:
        if self.flooded:
            return
        if isinstance(event, Frame) and not self._is_expected(event) and not self._spare_frames.take():
            self.flooded = True
            self.transport.abort()
        else:
            super().process_event(event)

    def _is_expected(self, frame: Frame) -> bool:
        """Return whether it ends a message, answers a ping of ours, or is a ping that keepalive explains."""
        assert self.ping_interval
        if frame.opcode is Opcode.PONG and self._pongs_due:
            self._pongs_due -= 1
            return True
        pings_due = (time.monotonic() - self._began) / self.ping_interval
        if frame.opcode is Opcode.PING and self._pings_received < pings_due:
            self._pings_received += 1
            return True
        return frame.opcode is Opcode.BINARY and frame.fin


class Acceptor(Endpoint):
    """Serves a folder, which no other process may do meanwhile. A message may have `most_bytes`.

    A site has one connection at a time: the last one is "closed" before the next is "opened". If `sites` are
    given, any other that has an invitation is asked to dial later.
    """

    def __init__(
        self,
        folder: HubFolder,
        most_bytes: int,
        listen: str | None = None,
        sites: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self._folder, self._most_bytes, self._address = folder, most_bytes, listen or folder.address
        self._context = hub_context(folder.certificate, folder.key)
        self._stamp, self._digests = folder.stamp(), folder.digests()
        self._connections: dict[str, Connection] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._attempts = {site: TokenBucket(*CONNECTIONS) for site in sites or folder.sites}
        self._complaints = TokenBucket(10, 0.1)  # about strangers, in the log
        self.status = Status(folder)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._folder.locked())
            remove_drafts(self._folder.path / "status.json")
            self._socket = stack.enter_context(ListeningSocket(self._address, len(self._folder.sites)))
            self.status.write()
            stack.enter_context(serving(self._folder))
            self._stack = stack.pop_all()
        log.info("listening on %s", self._socket.describe())
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        with self._stack, suppress(OSError):  # a full disk must not hide why the hub stops
            super().__exit__()
            self.status.write()

    def report(self, run: Mapping[str, Any], sites: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        """Say what `cfrl status` is to show of the run, such as "round" and "rounds", and of each site."""
        self.status.report(run, sites)

    def log_status(self) -> None:
        """Write the table of the sites into the log."""
        status, invited = self.status.now(), self.invited()
        sites = {name: facts | {"revoked": not invited[name]} for name, facts in status["sites"].items()}
        log.info("%s", status_text(status | {"sites": sites}))

    def is_connected(self, site: str) -> bool:
        """Return whether a site has a connection."""
        return site in self._connections

    def invited(self) -> dict[str, str | None]:
        """Return the sites' digests as they are now, and drop the sites whose secrets no longer hold."""
        if (stamp := self._folder.stamp()) != self._stamp:
            self._digests, self._stamp = self._folder.digests(), stamp
            for connection in list(self._connections.values()):
                self._check_invited(connection)
        return self._digests

    def _check_invited(self, connection: Connection) -> None:
        assert isinstance(connection.websocket, _Guarded)
        if connection.websocket.digest != self._digests.get(connection.site):
            connection.refuse(_REVOKED)

    async def _run(self) -> None:
        server = await serve(
            self._handle,  # type: ignore[arg-type]
            sock=self._socket,
            ssl=self._context,
            backlog=100,
            create_connection=_Guarded,
            process_request=self._authenticate,  # type: ignore[arg-type]
            compression=None,
            server_header=None,
            max_size=self._most_bytes,
            open_timeout=HANDSHAKE_SECONDS,
            close_timeout=CLOSING_SECONDS,
            ping_interval=self._folder.keepalive,
            ping_timeout=None,
            logger=quiet,
        )
        # Not through `backlog`, which asyncio also takes for its batch of accepts.
        self._socket.listen(2 * len(self._folder.sites) + 100)
        try:
            while not self._stop.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stop.wait(), _TICK_SECONDS)
                self.invited()
                await asyncio.to_thread(self.status.write)
        finally:
            server.server.close()
            await asyncio.gather(*(connection.close() for connection in list(self._connections.values())))
            self._socket.drop_unfinished()
            for _ in range(3):  # for the transports to see that they are closed
                await asyncio.sleep(0.001)

    def _authenticate(self, websocket: _Guarded, request: Request) -> Response | None:
        version, _, name = request.path.removeprefix("/cfrl/").partition("/")
        site, given = unquote(name), "".join(request.headers.get_all("Authorization"))
        digest = digest_of(given.removeprefix("Bearer "))
        if version != str(PROTOCOL):
            status = HTTPStatus.BAD_REQUEST
            reason = f"its protocol version is {printable(version[:20])}, and the hub's is {PROTOCOL}"
        elif not hmac.compare_digest(digest, self.invited().get(site) or ""):
            status, reason = HTTPStatus.FORBIDDEN, _REVOKED
        elif site not in self._attempts:
            status, reason = HTTPStatus.SERVICE_UNAVAILABLE, "it takes part from the next run on"
        elif not self._attempts[site].take():
            status, reason = HTTPStatus.SERVICE_UNAVAILABLE, "it connects too often"
        else:
            websocket.site, websocket.digest = site, digest
            return None
        if self._complaints.take():
            log.warning("refused a connection as %r: %s", site[:60], reason)
        return websocket.respond(status, reason)

    async def _handle(self, websocket: _Guarded) -> None:
        site, connection = websocket.site, Connection(websocket.site, websocket)
        raw = websocket.transport.get_extra_info("socket")
        if not (socket := raw and self._socket.admit(raw.fileno())):
            return
        if (earlier := self._connections.get(site)) and await _is_alive(earlier):
            log.warning("refused a second connection as %s", site)
            connection.refuse(f"another process is connected as {site}")
            return await websocket.wait_closed()
        async with self._turns[site]:
            self._connections[site] = connection
            self._check_invited(connection)
            self.status.opened(site, socket)
            log.info("%s has connected", site)
            try:
                await connection.listen(self._events)
            finally:
                del self._connections[site]
                if websocket.flooded:
                    connection.refused = "it sent too many pings or fragments"
                self._record_end(connection)

    def _record_end(self, connection: Connection) -> None:
        problem = None
        if connection.refused:
            problem = f"was refused: {connection.refused}"
        elif connection.refusal:
            problem = f"has stopped: {connection.refusal}"
        elif connection.silent:
            problem = f"has disconnected: {SILENT}"
        self.status.closed(connection.site, problem)
        if problem:
            log.warning("%s %s", connection.site, problem)
        else:
            log.info("%s has disconnected", connection.site)


async def _is_alive(connection: Connection) -> bool:
    """Return whether a connection still answers. If not, end it."""
    with suppress(ConnectionClosed, TimeoutError):
        async with asyncio.timeout(_PROBE_SECONDS):
            await (await connection.websocket.ping())
        if connection.refused is None:
            return True
    connection.websocket.transport.abort()
    return False
