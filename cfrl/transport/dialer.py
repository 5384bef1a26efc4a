"""A site's end: it dials the hub, checks its certificate, and dials again whenever the connection is lost."""

import asyncio
import math
import random
import ssl
import time
from collections.abc import Generator
from urllib.parse import quote

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidProxy, InvalidProxyStatus, InvalidStatus
from websockets.proxy import parse_proxy

from cfrl.transport.certificates import site_context
from cfrl.transport.connections import (
    CLOSING_SECONDS,
    HANDSHAKE_SECONDS,
    PROTOCOL,
    SILENT,
    Connection,
    Endpoint,
    WithLiveness,
    log,
    quiet,
)
from cfrl.transport.invitations import Invitation
from cfrl.transport.peer_text import printable

MOST_BYTES = 2**30  # of a message from the hub
LONGEST_PAUSE = 5.0
_SECONDS_TO_REPEAT = 60  # before the log says again that the hub is away
_SECONDS_TO_NEXT_ADDRESS = 0.25  # where a name has several, as RFC 8305 advises


class _Dialled(WithLiveness, ClientConnection):
    def connection_lost(self, exc: Exception | None) -> None:
        # Through a proxy, asyncio also calls this if TLS has failed, and websockets is then not ready for it.
        if hasattr(self, "transport"):
            super().connection_lost(exc)


class Dialer(Endpoint):
    """`receive` raises a ValueError if the hub refuses this site, or is not the invitation's hub.

    `proxy` is the URL of an HTTP proxy. TLS runs through it, from the site to the hub.
    """

    def __init__(self, invitation: Invitation, proxy: str | None = None) -> None:
        super().__init__()
        self._invitation, self._proxy = invitation, check_proxy(proxy)
        self._connection: Connection | None = None
        self._said = -math.inf  # when the log last said that the hub is away

    async def _run(self) -> None:
        dialling, stopping = asyncio.create_task(self._dial()), asyncio.create_task(self._stop.wait())
        await asyncio.wait([dialling, stopping], return_when=asyncio.FIRST_COMPLETED)
        if dialling.done():
            return dialling.result()
        if self._connection:
            await self._connection.close()
        dialling.cancel()
        await asyncio.gather(dialling, return_exceptions=True)

    async def _dial(self) -> None:
        invitation = self._invitation
        async for websocket in connect(
            f"wss://{invitation.address}/cfrl/{PROTOCOL}/{quote(invitation.site, safe='')}",
            ssl=site_context(invitation.certificate),
            additional_headers={"Authorization": f"Bearer {invitation.secret}"},
            user_agent_header=None,
            proxy=self._proxy,
            happy_eyeballs_delay=_SECONDS_TO_NEXT_ADDRESS,
            compression=None,
            process_exception=self._fatal_error,
            reconnect_delays=_pauses,
            max_size=MOST_BYTES,
            open_timeout=HANDSHAKE_SECONDS,
            close_timeout=CLOSING_SECONDS,
            ping_interval=invitation.keepalive,
            ping_timeout=None,
            create_connection=_Dialled,
            logger=quiet,
        ):
            assert isinstance(websocket, _Dialled)
            self._connection = connection = Connection(invitation.site, websocket)
            self._said = -math.inf
            log.info("connected to the hub at %s as %s", invitation.address, invitation.site)
            await connection.listen(self._events)
            await connection.close()
            if self._stop.is_set():
                return
            if connection.refusal is not None:
                raise self._refused(connection.refusal)
            if connection.refused is not None:
                raise ValueError(f"{invitation.site} has left the hub: {connection.refused}")
            await asyncio.sleep(next(_pauses()))
            why = f" ({SILENT})" if connection.silent else ""
            log.info("the connection to the hub has ended%s; dialling again", why)

    def _fatal_error(self, error: Exception) -> Exception | None:
        """Return the error to stop with, or None to try again."""
        address = self._invitation.address
        cause = printable(str(error) or type(error).__name__)
        trouble = f"the hub at {address} is away ({cause})"
        if isinstance(error, InvalidStatus):
            reason = printable(error.response.body.decode(errors="replace"))
            if error.response.status_code < 500:
                return self._refused(reason)
            trouble = f"the hub at {address} does not let this site in yet ({reason})"
        elif isinstance(error, InvalidProxyStatus) and error.response.status_code < 500:
            return ValueError(
                f"the proxy refuses to connect to {address} (HTTP {error.response.status_code}); it must "
                "allow that port, and may want a user and a password: http://USER:PASSWORD@HOST:PORT"
            )
        elif isinstance(error, ssl.SSLCertVerificationError):
            if hasattr(error, "verify_message"):  # from OpenSSL, which verifies only an https:// proxy
                return ValueError(f"the proxy's certificate is not trusted: {error.verify_message}")
            return ValueError(
                f"what answers at {address} does not have the certificate in the invitation; it was told "
                "nothing. Is the invitation for another hub, or does a proxy open the connection?"
            )
        elif type(error) is ssl.SSLError:  # its subclasses tell of a connection that was cut
            trouble = f"what answers at {address} is no hub: it does not speak TLS 1.3 ({error.reason})"
            if self._connection is None:  # once the address has proved right, the hub may be back
                return ValueError(f"{trouble}. Does another program hold that port?")
        elif self._proxy is not None and isinstance(error, OSError):
            trouble = f"the proxy, or the hub at {address} behind it, is away ({cause})"
        if time.monotonic() - self._said > _SECONDS_TO_REPEAT:
            self._said = time.monotonic()
            log.warning("%s; retrying", trouble)
        return None

    def _refused(self, reason: str) -> ValueError:
        return ValueError(f"the hub has refused {self._invitation.site}: {reason}")


def check_proxy(proxy: str | None) -> str | None:
    """Return the URL of an HTTP proxy. An error does not repeat it, since it may hold a password."""
    if proxy is None:
        return None
    try:
        scheme = parse_proxy(str(proxy)).scheme
    except (InvalidProxy, ValueError):
        scheme = None
    if scheme not in ("http", "https"):
        raise ValueError(
            "proxy must be a URL such as http://proxy.example:3128 or http://USER:PASSWORD@HOST:PORT"
        )
    return proxy


def _pauses() -> Generator[float]:
    """Yield growing pauses, at random so that the sites of a hub that comes back do not all dial at once."""
    pause, chance = 0.1, random.SystemRandom()
    while True:
        yield pause * chance.uniform(0.5, 1)
        pause = min(1.25 * pause, LONGEST_PAUSE)
