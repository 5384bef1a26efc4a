"""An agent's steps in a secure sum (Bonawitz et al., 2017). `collector.py` has the server's.

    hello   ->  [share]  ->  mask  ->  [confirm  ->  reveal]

Where every agent must answer, pairwise masks are enough, and the steps in brackets are left out. With a
threshold, the pairwise masks come from keys that serve one sum, and each agent adds a mask of its own. It
shares the seeds of both among the others. For each agent, they later reveal their shares of exactly one seed:
that of its own mask if its message has arrived, and else that of its pairwise masks. Before that they
confirm to each other what they were told, or a server could collect from some what the others keep back.

Nothing here is ever saved. Every sum has a counter, which an agent takes only once, and every key depends on
a nonce that the agent draws when it starts. So no mask comes twice, whatever the server asks.
"""

import secrets
from collections.abc import Callable, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.fixed_point import Integers
from cfrl.privacy.messages import DIGEST, ENTRY, KEY, SEALED, SEED, TAG, MessageReader, digest, pack_number
from cfrl.privacy.secure_sum import PairwiseMasks, agree, key_from, own_mask, split

KeyCheck = Callable[[int, bytes], None]  # is shown each other agent's identity, and raises if it is wrong

_SHARES, _CONFIRMATION = range(2)


class Member:
    """Agent `index` of `agents`. Its `identity` is 32 secret bytes, by default from the operating system.

    A sum can be opened only among members that have the same `terms` and are in the same round. Otherwise a
    server could give all but one a coarser scale, or less noise to add.
    """

    def __init__(
        self,
        index: int,
        agents: int,
        threshold: int | None,
        identity: bytes | None = None,
        check: KeyCheck | None = None,
        terms: bytes = b"",
    ) -> None:
        self._terms = terms
        self._index, self._agents, self._threshold, self._check = index, agents, threshold, check
        self._identity = X25519PrivateKey.from_private_bytes(identity or secrets.token_bytes(KEY))
        self._entry = self._identity.public_key().public_bytes_raw() + secrets.token_bytes(SEED)
        self._roster: dict[int, bytes] = {}
        self._digest, self._counter, self._due = bytes(DIGEST), 0, "hello"

    def hello(self, asked: Sequence[int], round: int = 0) -> bytes:
        """Begin a sum among some of the agents that are `asked`, and give up any that was under way."""
        self._members, self._round, self._due = list(asked), round, "share" if self._threshold else "mask"
        hello = self._entry + self._digest[:DIGEST] + pack_number(self._counter)
        if not self._threshold:
            return hello
        self._pair_seed, self._own_seed = secrets.token_bytes(SEED), secrets.token_bytes(SEED)
        self._key = key_from(self._pair_seed)
        return hello + self._key.public_key().public_bytes_raw()

    def share(self, message: bytes) -> bytes:
        """Return the shares of this agent's two seeds, sealed for each of the others."""
        assert self._threshold
        reader = self._step("share", message)
        counter = self._read_opening(reader)
        self._keys = {agent: reader.take(KEY) for agent in self._members}
        self._read_roster(reader)
        if self._keys[self._index] != self._key.public_key().public_bytes_raw():
            raise ProtocolError("this agent's key was swapped")
        # A seal opens only for an agent that has seen the same round, members and keys.
        self._context = digest(repr((self._round, self._keys)).encode())
        pairs, owns = (
            split(seed, self._threshold, len(self._members)) for seed in (self._pair_seed, self._own_seed)
        )
        shares = {agent: pair + own for agent, pair, own in zip(self._members, pairs, owns, strict=True)}
        self._shares = {self._index: shares[self._index]}
        self._counter, self._due = counter, "mask"
        return b"".join(self._seal(_SHARES, other, shares[other]) for other in self._others())

    def prepare(self, message: bytes) -> None:
        """Read what `mask` needs. A message that is refused costs no work, and gives nothing away."""
        reader = self._step("mask", message)
        if not self._threshold:
            counter = self._read_opening(reader)
            self._read_roster(reader)
            self._counter = counter
            self._lasting.restart(counter, self._round, self._others())
            self._masks = self._lasting
        else:
            self._narrow(reader.agents(self._agents))
            for other in self._others():
                self._shares[other] = self._unseal(_SHARES, other, reader.take(SEALED))
            reader.finish()
            self._masks = PairwiseMasks(self._index, self._key, {i: self._keys[i] for i in self._members})
        self._due = "hide"

    def mask(self, integers: Integers) -> bytes:
        """Return the agent's term, hidden."""
        self._step("hide", b"")
        self._due, masked = "confirm" if self._threshold else "hello", self._masks.hide(integers)
        if self._threshold:
            masked += own_mask(self._own_seed, masked)
        return masked.tobytes()

    def confirm(self, message: bytes) -> bytes:
        """Hear whose terms have arrived. Return a tag for each of them, which vouches for all that was heard.

        An agent whose own term has not arrived confirms nothing, and reveals nothing.
        """
        reader, sharers = self._step("confirm", message), self._members
        arrived = reader.agents(self._agents)
        reader.finish()
        if self._index in arrived:
            self._narrow(arrived)
        self._due, self._to_reveal = "reveal", b""
        if self._index not in arrived:
            return b""
        self._to_reveal = b"".join(
            self._shares[i][SEED:] if i in arrived else self._shares[i][:SEED] for i in sharers
        )
        self._context = digest(self._context + repr((sharers, arrived)).encode())
        return b"".join(self._seal(_CONFIRMATION, other, b"") for other in self._others())

    def reveal(self, message: bytes) -> bytes:
        """Return one share for each member, if enough agents have confirmed what this one has heard."""
        reader = self._step("reveal", message)
        if self._to_reveal:
            self._narrow(reader.agents(self._agents))
            for other in self._others():
                self._unseal(_CONFIRMATION, other, reader.take(TAG))
        reader.finish()
        self._due = "hello"
        return self._to_reveal

    def _step(self, step: str, message: bytes) -> MessageReader:
        if step != self._due:
            raise ProtocolError(f"the secure sum is asked for its step {step!r} out of turn")
        return MessageReader(message)

    def _read_opening(self, reader: MessageReader) -> int:
        if (counter := reader.number()) <= self._counter:
            raise ProtocolError("it asks for masks that have been used")
        self._narrow(reader.agents(self._agents))
        return counter

    def _narrow(self, members: list[int]) -> None:
        """Go on with those who are left, if they are enough."""
        fewest = self._threshold or len(self._members)
        if self._index not in members or not set(members) <= set(self._members) or len(members) < fewest:
            raise ProtocolError(f"a secure sum needs this agent among at least {fewest} of those still in it")
        self._members = members

    def _read_roster(self, reader: MessageReader) -> None:
        """It comes only when it is not the one that this agent holds."""
        roster = (
            {i: reader.take(ENTRY) for i in reader.agents(self._agents)} if reader.has_more else self._roster
        )
        reader.finish()
        if roster.get(self._index) != self._entry or not roster.keys() >= set(self._members):
            raise ProtocolError("the list of keys lacks a member, or this agent's key was swapped")
        if roster == self._roster:
            return
        identities = {agent: entry[:KEY] for agent, entry in roster.items() if agent != self._index}
        for agent, identity in identities.items():
            if self._check:
                self._check(agent, identity)
        known = roster_digest(roster)
        if self._threshold:
            self._seals = {
                i: AESGCM(agree(self._index, self._identity, i, key, b"shares" + known + self._terms))
                for i, key in identities.items()
            }
        else:
            self._lasting = PairwiseMasks(self._index, self._identity, identities, known + self._terms)
        self._roster, self._digest = roster, known

    def _others(self) -> list[int]:
        return [agent for agent in self._members if agent != self._index]

    def _seal(self, kind: int, other: int, data: bytes) -> bytes:
        return self._seals[other].encrypt(self._nonce(kind, self._index), data, self._context)

    def _unseal(self, kind: int, other: int, sealed: bytes) -> bytes:
        try:
            return self._seals[other].decrypt(self._nonce(kind, other), sealed, self._context)
        except InvalidTag:
            what = "shares or the keys" if kind == _SHARES else "confirmations"
            raise ProtocolError(
                f"the {what} of agent {other} were altered, or it was told something else"
            ) from None

    def _nonce(self, kind: int, sender: int) -> bytes:
        return pack_number(self._counter) + sender.to_bytes(3, "little") + bytes([kind])


def roster_digest(roster: dict[int, bytes]) -> bytes:
    """Return what stands for a list of agents and their entries."""
    return digest(b"".join(pack_number(agent) + roster[agent] for agent in sorted(roster)))
