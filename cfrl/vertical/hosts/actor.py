"""A trained party on its own host, which acts with the others where it can and alone where it cannot."""

import time
from contextlib import ExitStack, suppress
from typing import Self

from numpy.typing import ArrayLike
from torch import nn

from cfrl.arguments import check_integer, check_number
from cfrl.io.files import PathLike, check_path
from cfrl.privacy.errors import ProtocolError
from cfrl.transport.connections import log
from cfrl.transport.dialer import Dialer
from cfrl.transport.site_folder import SiteFolder
from cfrl.vertical.hosts.connection import MODEL_FILE, HubConnection, read_invitation
from cfrl.vertical.hosts.frames import FrameKind, LostMemberError, as_json
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.protocol.transport import LONGEST_WAIT


class Actor:
    """Acts through a hub that runs `cfrl serve --act`. It works within a `with`.

    Parameters
    ----------
    invitation, state, peers, proxy
        As they were for `join`.
    encoder
        One of the same build, if the party had its own.
    timeout
        The most seconds that `act` waits for the others.

    Attributes
    ----------
    fallback
        Why the last action was chosen alone, or None if it was the federation's.
    """

    def __init__(
        self,
        invitation: PathLike,
        *,
        state: PathLike,
        peers: PathLike | None = None,
        proxy: str | None = None,
        encoder: nn.Module | None = None,
        timeout: float = 10,
    ) -> None:
        self._invitation, self._proxy = read_invitation(invitation), proxy
        self.timeout = check_number("timeout", timeout, 0, LONGEST_WAIT)
        self.party = Party.load(check_path("state", state) / MODEL_FILE, encoder)
        if self.party.name != self._invitation.site:
            raise ValueError(
                f"state: {state} holds the model of {self.party.name}, not {self._invitation.site}"
            )
        self._hub, self._moment = HubConnection(self._invitation, SiteFolder(state), peers, proxy), -1
        self._dialling: ExitStack | None = None
        self.fallback: str | None = None

    def __enter__(self) -> Self:
        self._dialling = ExitStack()
        self._hub.dialer = self._dialling.enter_context(Dialer(self._invitation, self._proxy))
        self._hub.connection = None
        return self

    def __exit__(self, *_: object) -> None:
        if self._dialling is not None:
            self._dialling.close()
        self._dialling = None

    def act(self, moment: int, observation: ArrayLike, mask: ArrayLike | None = None) -> int:
        """Return the action for an observation. `moment` must be the same for all parties, and must rise.

        If any member is missing or fails a check, it is that of `Party.act_alone`, and `fallback` says why.
        """
        if self._dialling is None:
            raise RuntimeError("an Actor acts only within `with Actor(...) as actor:`")
        view = self.party.role.batch_of_one(observation, mask)
        self._moment = check_integer("moment", moment, self._moment + 1, 2**63)
        hub, self.fallback = self._hub, None
        hub.attempt, hub.deadline = self._moment, time.monotonic() + self.timeout
        try:
            while True:
                with suppress(LostMemberError):
                    if hub.connection is None:
                        hub.receive()
                    resume = hub.exchange(FrameKind.ASK, as_json(key=hub.key.hex()), FrameKind.RESUME)
                    hub.connect(self.party, resume)
                    return int(hub.take_part(self.party.act(*view))[0])
        except (TimeoutError, ValueError) as error:
            self.fallback = str(error)
            log.warning("%s acts alone at moment %d: %s", self.party.name, moment, error)
            if not isinstance(error, ProtocolError | TimeoutError):  # the dialer has stopped at a refusal
                self.__exit__()
                self.__enter__()
        return self.party.model.act(observation, mask)
