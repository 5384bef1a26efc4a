"""A party's connection to its hub."""

import time
from typing import TypeVar

from cfrl.io.files import PathLike
from cfrl.privacy.errors import ProtocolError
from cfrl.transport.connections import Connection
from cfrl.transport.dialer import Dialer
from cfrl.transport.invitations import Invitation
from cfrl.transport.peers import Peers
from cfrl.transport.site_folder import SiteFolder
from cfrl.vertical.hosts.frames import Frame, FrameKind, LostMemberError
from cfrl.vertical.hosts.terms import KIND
from cfrl.vertical.hosts.vouching import vouch
from cfrl.vertical.protocol.links import PartyStep
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.protocol.transport import run_step

T = TypeVar("T")
MODEL_FILE = "party.npz"


def read_invitation(path: PathLike) -> Invitation:
    """Return an invitation to a vertical federation."""
    if (invitation := Invitation.read(path)).kind != KIND:
        raise ValueError(f"{path} is not an invitation to a vertical federation")
    return invitation


class HubConnection:
    """Every wait ends in a TimeoutError at `deadline`, a time of `time.monotonic`.

    LostMemberError ends an attempt: the connection has changed, or the hub has sent a new `announcement`.
    """

    def __init__(
        self, invitation: Invitation, folder: SiteFolder, peers: PathLike | None, proxy: str | None
    ) -> None:
        self.dialer, self.key, self._folder = Dialer(invitation, proxy), folder.public_key(), folder
        self._peers = None if peers is None else Peers.read(peers, self.key)
        self.attempt, self.clock, self.deadline = 0, 0, 0.0
        self.announcement: Frame | None = None  # the hub's last BEGIN or END, until it is acted on
        self.connection: Connection | None = None

    def exchange(self, kind: FrameKind, content: bytes, expected: FrameKind) -> Frame:
        """Send a frame, and return the hub's answer."""
        if self.connection is None:
            raise LostMemberError
        self.connection.send(Frame(kind, self.attempt, self.clock, content).pack())
        while (frame := self.receive()).attempt != self.attempt or frame.kind == FrameKind.PASS:
            pass
        if frame.kind != expected:
            raise ProtocolError(f"the hub is out of step: it sent {frame.kind.name} for {expected.name}")
        return frame

    def take_part(self, step: PartyStep[T]) -> T:
        """Run one step of the protocol."""
        return run_step(step, lambda message: self.exchange(FrameKind.STEP, message, FrameKind.STEP).content)

    def connect(self, party: Party, resume: Frame) -> None:
        """Agree on fresh keys, and check them with the lasting ones in the hub's RESUME."""
        with resume.fields() as fields:
            keys = {name: bytes.fromhex(key) for name, key in fields["keys"].items()}
        self.take_part(party.connect())
        self.take_part(vouch(party, self._folder.identity, keys, self._peers))

    def receive(self) -> Frame:
        """Return the hub's next frame."""
        left = self.deadline - time.monotonic()
        if left < 0 or (event := self.dialer.receive(left)) is None:
            raise TimeoutError(
                "the hub is away" if self.connection is None else "the hub waits for another party"
            )
        self.connection = None if event.kind == "closed" else event.connection
        if event.kind != "message":
            self.announcement = None
            raise LostMemberError
        if (frame := Frame.unpack(event.data)).kind in (FrameKind.BEGIN, FrameKind.END):
            self.announcement = frame
            raise LostMemberError
        return frame
