"""A trained party on its own host, which acts with the others where it can and alone where it cannot."""

import time
from contextlib import ExitStack, suppress
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from cfrl.arguments import check_integer, check_number
from cfrl.io.files import PathLike, check_path
from cfrl.privacy.errors import ProtocolError
from cfrl.transport.connections import log
from cfrl.transport.dialer import Dialer
from cfrl.transport.site_folder import SiteFolder
from cfrl.vertical.hosts.agreement import LONGEST_WAIT
from cfrl.vertical.hosts.frames import FrameKind, LostMemberError, as_json
from cfrl.vertical.hosts.line import MODEL_FILE, Line, read_invitation
from cfrl.vertical.protocol.party import Party


class Actor:
    """Acts through a hub that runs `cfrl serve --act`. It works within a `with`.

    Parameters
    ----------
    invitation, state, peers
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
        encoder: nn.Module | None = None,
        timeout: float = 10,
    ) -> None:
        self._invitation = read_invitation(invitation)
        self.timeout = check_number("timeout", timeout, 0, LONGEST_WAIT)
        self.party = Party.load(check_path("state", state) / MODEL_FILE, encoder)
        if self.party.name != self._invitation.site:
            raise ValueError(
                f"state: {state} holds the model of {self.party.name}, not {self._invitation.site}"
            )
        self._line, self._moment = Line(self._invitation, SiteFolder(state), peers), -1
        self._dialling: ExitStack | None = None
        self.fallback: str | None = None

    def __enter__(self) -> Self:
        self._dialling = ExitStack()
        self._line.dialer, self._line.connection = (
            self._dialling.enter_context(Dialer(self._invitation)),
            None,
        )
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
        seen, allowed = self.party.role.copy_view(observation, {"action_mask": mask})
        view = seen[None], np.asarray(allowed)[None]
        action = self.party.act_alone(*view)  # first, as it checks them
        self._moment = check_integer("moment", moment, self._moment + 1, 2**63)
        line, self.fallback = self._line, None
        line.attempt, line.deadline = self._moment, time.monotonic() + self.timeout
        try:
            while True:
                with suppress(LostMemberError):
                    if line.connection is None:
                        line.receive()
                    line.connect(
                        self.party,
                        line.exchange(FrameKind.ASK, as_json(key=line.key.hex()), FrameKind.RESUME),
                    )
                    return int(line.take_part(self.party.act(*view))[0])
        except (TimeoutError, ValueError) as error:
            self.fallback = str(error)
            log.warning("%s acts alone at moment %d: %s", self.party.name, moment, error)
            if not isinstance(error, ProtocolError | TimeoutError):  # the dialer has stopped at a refusal
                self.__exit__()
                self.__enter__()
        return int(action[0])
