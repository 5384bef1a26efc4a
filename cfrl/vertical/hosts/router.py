"""The hub's connections to all its parties, which speak in step."""

import secrets
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.secure_sum import check_key
from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import Connection
from cfrl.transport.router import Router
from cfrl.vertical.hosts.frames import Frame, FrameKind, LostMemberError, as_json
from cfrl.vertical.hosts.vouching import pass_tags
from cfrl.vertical.protocol.channel import Topic, is_about
from cfrl.vertical.protocol.coordinator import Coordinator
from cfrl.vertical.protocol.links import CoordinatorStep
from cfrl.vertical.protocol.transport import answer
from cfrl.words import listed

# A hub that has finished waits this long for parties that have not heard so. They dial every 5 s or sooner.
LINGER_SECONDS = 10.0


class PartyRouter(Router):
    """Every wait ends in a TimeoutError `timeout` seconds after the last `extend_deadline`.

    LostMemberError ends an attempt: a party has gone, or has been sent away, or asks about another moment.
    """

    def __init__(self, acceptor: Acceptor, names: list[str], timeout: float, *, acting: bool = False) -> None:
        super().__init__(acceptor)
        self.names, self._timeout, self._acting = names, timeout, acting
        self._asks: dict[str, Frame] = {}
        self._previewed: dict[str, Frame] = {}
        self._unanswered = Counter[str]()
        self._attempt = 0
        self.extend_deadline()

    def extend_deadline(self) -> None:
        """Start the wait anew."""
        self._deadline = time.monotonic() + self._timeout

    def begin(self, content: bytes) -> dict[str, Frame]:
        """Wait for every party, open an attempt at the training, and return their answers."""
        while missing := [name for name in self.names if name not in self.open]:
            with suppress(LostMemberError):
                self._next(missing)
        self._attempt, self._previewed = secrets.randbits(64), {}
        self._send(FrameKind.BEGIN, dict.fromkeys(self.names, content))
        return self.gather(FrameKind.BEGIN)

    def await_moment(self) -> dict[str, Frame]:
        """Wait until every party asks to act at the same moment, and return what they sent."""
        while True:
            self._attempt = max((ask.attempt for ask in self._asks.values()), default=0)
            ready = {name: ask for name, ask in self._asks.items() if ask.attempt == self._attempt}
            if not (missing := [name for name in self.names if name not in ready]):
                self._asks = {}
                return ready
            with suppress(LostMemberError):
                self._next(missing)

    def connect(self, coordinator: Coordinator, frames: Mapping[str, Frame], **news: Any) -> None:
        """Hand round the lasting keys in the parties' first `frames`, and agree on fresh ones."""
        keys = {}
        for name in self.names:
            try:
                with frames[name].fields() as fields:
                    check_key(bytes.fromhex(fields["key"]))
                    keys[name] = bytes.fromhex(fields["key"]).hex()
            except ProtocolError as error:
                raise self.send_away(name, error) from None
        self._send(FrameKind.RESUME, dict.fromkeys(self.names, as_json(keys=keys, **news)))
        self.lead(coordinator.connect())
        self.lead(pass_tags(self.names))

    def gather(self, kind: FrameKind) -> dict[str, Frame]:
        """Return every party's next frame."""
        frames: dict[str, Frame] = {}
        while missing := [name for name in self.names if name not in frames]:
            if (heard := self._next(missing)) is not None:
                name, frame = heard
                if frame.kind != kind or name in frames:
                    raise self.send_away(
                        name, f"it is out of step: it sent {frame.kind.name} for {kind.name}"
                    )
                frames[name] = frame
        self.acceptor.report({"waiting_for": []})
        return {name: frames[name] for name in self.names}

    def comes_next(self, topic: Topic) -> bool:
        """Wait for the first messages of the next step, and return whether they are about `topic`."""
        self._previewed = self.gather(FrameKind.STEP)
        return is_about(topic, self._previewed[self.names[0]].content)

    def lead(self, step: CoordinatorStep) -> None:
        """Run one step of the protocol."""
        next(step)
        over = False
        while not over:
            frames, first = self._previewed or self.gather(FrameKind.STEP), self.names[0]
            self._previewed = {}
            for name, frame in frames.items():
                if frame.clock != frames[first].clock:
                    raise ProtocolError(f"the episodes of {name!r} and {first!r} end at different steps")
            replies, over = answer(step, {name: frame.content for name, frame in frames.items()})
            self._send(FrameKind.STEP, replies)

    def send_away(self, name: str, reason: object) -> LostMemberError:
        """Send a party away, and return the error that ends the attempt."""
        self._asks.pop(name, None)
        self.refuse(name, str(reason))
        return LostMemberError()

    def dismiss(self) -> None:
        """Tell the parties that the training is over, and wait a little for each to hear it and leave."""
        self._deadline, told = time.monotonic() + min(self._timeout, LINGER_SECONDS), set[Connection]()
        with suppress(TimeoutError):
            while self.open or {connection.site for connection in told} != set(self.names):
                untold = [name for name, connection in self.open.items() if connection not in told]
                self._send(FrameKind.END, dict.fromkeys(untold, b""))
                told.update(self.open.values())
                with suppress(LostMemberError):
                    self._next(list(self.open))

    def _send(self, kind: FrameKind, contents: Mapping[str, bytes]) -> None:
        for name, content in contents.items():
            self.send(name, Frame(kind, self._attempt, 0, content).pack())
            self._unanswered[name] -= 1

    def _next(self, missing: list[str]) -> tuple[str, Frame] | None:
        """Handle one event, and return it if it is a frame of this attempt."""
        self.acceptor.report({"waiting_for": missing})
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError(
                f"nothing has moved on for {self._timeout:g} s, and the hub waits for {listed(missing)}; "
                "serve the folder again to carry on"
            )
        if (event := self.receive(left)) is None:
            return None
        name = event.connection.site
        if event.kind == "opened":
            self._unanswered[name] = 0
            return None
        if event.kind == "closed":
            self._asks.pop(name, None)
            raise LostMemberError
        try:
            frame = Frame.unpack(event.data)
        except ProtocolError as error:
            raise self.send_away(name, error) from None
        self._unanswered[name] += 1
        if frame.kind == FrameKind.ASK:
            raise self._note_ask(name, frame)
        return (name, frame) if frame.attempt == self._attempt else None

    def _note_ask(self, name: str, ask: Frame) -> LostMemberError:
        if not self._acting:
            return self.send_away(name, "it asks to act, but the hub is training; `cfrl serve --act` acts")
        # A connection is cut if one end says much more than the other.
        while self._unanswered[name] > 1:
            self._send(FrameKind.PASS, {name: b""})
        self._asks[name] = ask
        self.extend_deadline()
        return LostMemberError()
