"""The two ends of the secure sums between the parties and the coordinator."""

import dataclasses
import hashlib
import json
import secrets
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import NDArray

from cfrl.arrays import Floats
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.fixed_point import FixedPoint, Integers
from cfrl.privacy.secure_sum import PairwiseMasks, add_masked, agree
from cfrl.vertical.protocol.channel import VERSION, Channel, Topic
from cfrl.vertical.protocol.codes import Codes
from cfrl.vertical.settings import Settings

T = TypeVar("T")
# A step of the protocol is a generator: it yields what it sends, and is given what it receives.
# The coordinator has nothing to say at first, and returns its last replies.
PartyStep = Generator[bytes, bytes | None, T]
CoordinatorStep = Generator[Mapping[str, bytes], Mapping[str, bytes], Mapping[str, bytes]]

MAX_PARTIES = 100
_COORDINATOR = "the coordinator"
_KEY_BYTES = 32
_STAMP_BYTES = 8


def check_parties(parties: Iterable[str]) -> tuple[str, ...]:
    """Return the names of a federation's parties."""
    names = tuple(parties)
    if isinstance(parties, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"parties must be a list of names, got {parties!r}")
    if not 2 <= len(names) <= MAX_PARTIES:
        raise ValueError(f"a federation needs 2 to {MAX_PARTIES} parties, got {len(names)}")
    if len(set(names)) < len(names):
        raise ValueError(f"the parties' names must differ, got {list(names)}")
    return names


class PartyLink:
    """A party's end: it masks what goes up, and opens what comes down."""

    def __init__(
        self, name: str, channel: Channel, key: X25519PrivateKey, roster: bytes, settings: Settings
    ) -> None:
        agreed = json.loads(roster)
        for setting, own in dataclasses.asdict(settings).items():
            if (theirs := agreed["settings"].get(setting)) != own:
                raise ProtocolError(f"{name!r} has {setting}={own}, but the coordinator has {theirs}")
        # Equal fingerprints prove nothing unless each party vouches for its own key.
        if agreed["keys"].get(name) != key.public_key().public_bytes_raw().hex():
            raise ProtocolError(f"the public key of {name!r} was swapped in the coordinator's list")
        self.fingerprint = hashlib.sha256(roster).hexdigest()
        self.federation: str = agreed["federation"]
        self.batch_seed: int = agreed["batch_seed"]
        self.parties: list[str] = list(agreed["keys"])
        self.codes = Codes(settings, len(agreed["keys"]))
        self._name, self._channel = name, channel
        self._masks = PairwiseMasks(name, key, {n: bytes.fromhex(k) for n, k in agreed["keys"].items()})

    def send(self, topic: Topic, code: FixedPoint, values: Floats, stamp: int = 0) -> bytes:
        """Return the message that adds `values` to a sum. All parties must give the same `stamp`."""
        return self._seal(topic, code.encode(values, self._name), stamp)

    def receive(self, topic: Topic, message: bytes | None) -> Floats:
        """Return the numbers in the coordinator's reply, flat."""
        return np.frombuffer(self._channel.open(topic, message), self.codes.replies).astype(np.float32)

    def add_flows(self, flows: NDArray[np.float64], reads: bool) -> PartyStep[NDArray[np.float64] | None]:
        """Add `flows` to a sum that only the party that `reads` it learns.

        That party adds a one-time pad, so the total is noise even to the coordinator.
        """
        code = self.codes.flows
        integers = code.encode(flows, self._name).ravel() if flows.size else np.zeros(0, code.dtype)
        pad = np.zeros_like(integers)
        if reads:
            pad = np.frombuffer(secrets.token_bytes(integers.nbytes), code.dtype)
        reply = self._channel.open(Topic.FLOWS, (yield self._seal(Topic.FLOWS, integers + pad)))
        return code.decode(np.frombuffer(reply, code.dtype) - pad).reshape(flows.shape) if reads else None

    def add_statistic(self, topic: Topic, value: float) -> PartyStep[float]:
        """Add one number to a sum that all members learn, and return the sum."""
        code = self.codes.statistics
        reply = yield self._seal(topic, code.encode(np.array([value]), self._name))
        return code.decode(np.frombuffer(self._channel.open(topic, reply), code.dtype)).item()

    def _seal(self, topic: Topic, integers: Integers, stamp: int = 0) -> bytes:
        masked = self._masks.hide(integers)
        return self._channel.seal(topic, stamp.to_bytes(_STAMP_BYTES, "little") + masked.tobytes())


def join(name: str, acts: bool, settings: Settings) -> PartyStep[PartyLink]:
    """Agree on fresh keys, from the operating system, with the coordinator and every other party."""
    key = X25519PrivateKey.generate()
    hello = bytes([VERSION, acts]) + key.public_key().public_bytes_raw()
    reply = yield hello
    if reply is None:
        raise ProtocolError("the message from the coordinator is missing")
    up, down = _channel_keys(name, key, _COORDINATOR, reply[:_KEY_BYTES], hello)
    channel = Channel(_COORDINATOR, up, down)
    return PartyLink(name, channel, key, channel.open(Topic.KEYS, reply[_KEY_BYTES:]), settings)


class CoordinatorLink:
    """The coordinator's end, made from every party's first message. `welcomes` holds the replies."""

    def __init__(
        self,
        names: Sequence[str],
        hellos: Mapping[str, bytes],
        settings: Settings,
        federation: str,
        batch_seed: int,
    ) -> None:
        key = X25519PrivateKey.generate()
        self._channels: dict[str, Channel] = {}
        for name in names:
            if name not in hellos:
                raise ProtocolError(f"the message from {name!r} is missing")
            if len(hellos[name]) != 2 + _KEY_BYTES or hellos[name][0] != VERSION:
                raise ProtocolError(f"the message from {name!r} does not open protocol version {VERSION}")
            up, down = _channel_keys(_COORDINATOR, key, name, hellos[name][2:], hellos[name])
            self._channels[name] = Channel(repr(name), down, up)
        self._actors = {name for name in names if hellos[name][1]}
        keys = {name: hellos[name][2:].hex() for name in names}
        roster = json.dumps(
            {
                "federation": federation,
                "keys": keys,
                "settings": dataclasses.asdict(settings),
                "batch_seed": batch_seed,
            }
        )
        public = key.public_key().public_bytes_raw()
        self.codes = Codes(settings, len(names))
        self.welcomes = {
            name: public + channel.seal(Topic.KEYS, roster.encode())
            for name, channel in self._channels.items()
        }
        self._in_step = True
        self._record: Callable[[Floats], None] = lambda values: None

    @contextmanager
    def recording(self) -> Iterator[list[Floats]]:
        """Yield a list that receives every total and every reply, in turn."""
        heard: list[Floats] = []
        before, self._record = self._record, heard.append
        try:
            yield heard
        finally:
            self._record = before

    def total(self, topic: Topic, code: FixedPoint, messages: Mapping[str, bytes]) -> Floats:
        """Return the sum of what the parties sent, flat."""
        self._record(total := code.decode(self._add(topic, code, messages)).astype(np.float32))
        return total

    def reply(self, topic: Topic, values: Floats, *, actors_only: bool) -> dict[str, bytes]:
        """Return a message for each party. One that has no use for `values` gets an empty one."""
        largest = np.finfo(self.codes.replies).max
        sent = values.clip(-largest, largest).astype(self.codes.replies, copy=False)
        self._record(sent)
        return self._seal(topic, sent.tobytes(), self._actors if actors_only else self._channels)

    def add_flows(self, reader: str) -> CoordinatorStep:
        """Pass the padded sum of the parties' flows to the one that reads it."""
        total = self._add(Topic.FLOWS, self.codes.flows, (yield {}))
        return self._seal(Topic.FLOWS, total.tobytes(), [reader])

    def add_statistic(self, topic: Topic, messages: Mapping[str, bytes]) -> tuple[float, dict[str, bytes]]:
        """Return the sum of one number from each party, and the replies that tell it to all."""
        total = self._add(topic, self.codes.statistics, messages)
        return self.codes.statistics.decode(total).item(), self._seal(topic, total.tobytes(), self._channels)

    def _add(self, topic: Topic, code: FixedPoint, messages: Mapping[str, bytes]) -> Integers:
        # After a refused sum the streams of masks may have parted, and later totals would be noise.
        if not self._in_step:
            raise ProtocolError("an earlier step failed; connect again")
        self._in_step = False
        contents = {name: channel.open(topic, messages.get(name)) for name, channel in self._channels.items()}
        first, model = next(iter(contents.items()))
        for name, content in contents.items():
            if len(content) != len(model):
                raise ProtocolError(f"{name!r} and {first!r} sent different numbers of {code.what}")
            if content[:_STAMP_BYTES] != model[:_STAMP_BYTES]:
                raise ProtocolError(f"{name!r} and {first!r} have recorded different numbers of steps")
        total = add_masked(np.frombuffer(each, code.dtype, offset=_STAMP_BYTES) for each in contents.values())
        self._in_step = True
        return total

    def _seal(self, topic: Topic, content: bytes, receivers: Container[str]) -> dict[str, bytes]:
        return {
            name: channel.seal(topic, content if name in receivers else b"")
            for name, channel in self._channels.items()
        }


def _channel_keys(
    name: str, key: X25519PrivateKey, other: str, public: bytes, hello: bytes
) -> tuple[bytes, bytes]:
    # The keys depend on the whole first message, so a change to it fails the reply.
    return agree(name, key, other, public, b"up" + hello), agree(name, key, other, public, b"down" + hello)
