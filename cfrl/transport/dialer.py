"""A site's end: it dials the hub, checks its certificate, and dials again whenever the connection is lost."""

import asyncio
import math
import random
import ssl
import time
from collections.abc import Generator
from urllib.parse import quote

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus

from cfrl.transport.certificates import site_context
from cfrl.transport.connections import (
    CLOSING_SECONDS,
    HANDSHAKE_SECONDS,
    PROTOCOL,
    SILENT,
    Connection,
    End,
    Heeding,
    log,
    quiet,
)
from cfrl.transport.documents import printable
from cfrl.transport.invitations import Invitation

MOST_BYTES = 2**30  # of a message from the hub
LONGEST_PAUSE = 5.0
_REMINDER_SECONDS = 60


class _Dialled(Heeding, ClientConnection):
    pass


class Dialer(End):
    """`receive` raises a ValueError if the hub refuses this site, or is not the invitation's hub."""

    def __init__(self, invitation: Invitation) -> None:
        super().__init__()
        self._invitation = invitation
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
            proxy=None,
            compression=None,
            process_exception=self._judge,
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
            self._connection, self._said = (connection := Connection(invitation.site, websocket)), -math.inf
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

    def _judge(self, error: Exception) -> Exception | None:
        """Return the error to stop with, or None to try again."""
        address = self._invitation.address
        if isinstance(error, ssl.SSLCertVerificationError):
            return ValueError(
                f"what answers at {address} does not have the certificate in the invitation "
                f"({error.verify_message}); it was told nothing. Is the invitation for another hub?"
            )
        if isinstance(error, InvalidStatus) and error.response.status_code < 500:
            return self._refused(printable(error.response.body.decode(errors="replace")))
        if time.monotonic() - self._said > _REMINDER_SECONDS:
            self._said = time.monotonic()
            cause = printable(str(error) or type(error).__name__)
            log.warning("the hub at %s is away (%s); retrying until it is back", address, cause)
        return None

    def _refused(self, reason: str) -> ValueError:
        return ValueError(f"the hub has refused {self._invitation.site}: {reason}")


def _pauses() -> Generator[float]:
    """Yield growing pauses, at random so that the sites of a hub that comes back do not all dial at once."""
    pause, chance = 0.1, random.SystemRandom()
    while True:
        yield pause * chance.uniform(0.5, 1)
        pause = min(1.25 * pause, LONGEST_PAUSE)
