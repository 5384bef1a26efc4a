"""An agent's steps in a secure sum (Bonawitz et al., 2017). `collector.py` has the server's.

    hello   ->  [share]  ->  mask  ->  [confirm  ->  reveal]

Every two agents agree on one lasting key. From it they derive all that they need for one sum, so that to
reveal any of that says nothing of another sum. Where every agent must answer, pairwise masks are enough, and
the steps in brackets are left out.

With a threshold, an agent adds a mask of its own too, and leaves its pairwise seeds with the server in
escrow: encrypted. It shares two secrets among the members, the seed of its own mask and the key of that
escrow. For each agent, the others later reveal their shares of exactly one: the seed if its term has arrived,
and else the key. Before that they confirm to each other what they were told, or a server could collect from
some what the others keep back.

Nothing here is ever saved. Every sum has a counter, which an agent takes only once, and every key depends on
a nonce that the agent draws when it starts. So no mask comes twice, whatever the server asks.
"""

import hashlib
import hmac
import secrets
from collections.abc import Callable, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from cfrl.io.leb128 import pack_leb128
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.masks import in_escrow, pairwise_masks, sum_of_masks
from cfrl.privacy.messages import (
    DIGEST,
    KEY,
    SEED,
    TAG,
    MessageReader,
    digest,
    pack_agents,
    pack_note,
    pack_roster,
)
from cfrl.privacy.ring import Digits
from cfrl.privacy.secure_sum import agree
from cfrl.privacy.sharing import ELEMENTS, deal, elements_from, pack_elements

KeyCheck = Callable[[int, bytes], None]  # is shown each other agent's public key, and raises if it is wrong
HandedOver = dict[tuple[tuple[int, bytes], tuple[int, bytes]], bytes]  # keys, by both numbers and entries

OWN_SEED, ESCROW_KEY = range(2)  # the two secrets that an agent shares


class Member:
    """Agent `index` of `agents`. Its `identity` is 32 secret bytes, by default from the operating system.

    A sum can be opened only among members that have the same `terms`, are in the same round, and were told of
    the same members and the same `note`. Otherwise a server could give all but one a coarser step, or less
    noise to add.

    Members in one process may share a dict `handed_over`, so that only one of each two works out their key.
    """

    note: bytes  # what the server has announced to all members of the current sum

    def __init__(
        self,
        index: int,
        agents: int,
        identity: bytes | None = None,
        check: KeyCheck | None = None,
        terms: bytes = b"",
        handed_over: HandedOver | None = None,
    ) -> None:
        self._handed_over = {} if handed_over is None else handed_over
        self._index, self._agents, self._check, self._terms = index, agents, check, terms
        self._identity = X25519PrivateKey.from_private_bytes(identity or secrets.token_bytes(KEY))
        self._entry = self._identity.public_key().public_bytes_raw() + secrets.token_bytes(SEED)
        self._roster: dict[int, bytes] = {}
        self._roster_digest = bytes(DIGEST)
        self._pair_keys = {index: secrets.token_bytes(KEY)}  # it holds shares of its own secrets too
        self._counter, self._due = 0, "hello"

    def hello(self, asked: Sequence[int], threshold: int | None, round: int, subject: bytes = b"") -> bytes:
        """Begin a sum among the agents that are `asked`, and give up any that was under way.

        With a `threshold`, so many of them are enough. `subject` says what is summed.
        """
        self._members, self._threshold = list(asked), threshold
        self._subject = pack_leb128(round) + pack_leb128(threshold or 0) + digest(subject)
        self._due = "share" if threshold else "prepare"
        return self._entry + self._roster_digest + pack_leb128(self._counter)

    def share(self, opening: bytes) -> bytes:
        """Return the offsets of the shares of this agent's two secrets, and its pairwise seeds in escrow."""
        self._open(self._step("share", opening))
        assert self._threshold
        # A pair's pads: for the lower and the higher number as the dealer, and for each of the two secrets.
        words = self._derive(b"pads", self._context, 8 * 2 * 2 * ELEMENTS)
        pads = elements_from(np.frombuffer(b"".join(words), "<u8")).reshape(-1, 2, 2, ELEMENTS)
        members = np.array(self._members)[:, None, None]
        dealt = np.where(self._index <= members, pads[:, 0], pads[:, 1])
        self._held = np.where(members <= self._index, pads[:, 0], pads[:, 1])
        self._places = {agent: place for place, agent in enumerate(self._members)}

        shared, offsets = deal(dealt.reshape(len(dealt), -1), self._threshold)
        self._own_seed, escrow_key = map(pack_elements, shared.reshape(2, ELEMENTS))
        self._due = "prepare"
        return pack_elements(offsets) + in_escrow(b"".join(self._seeds.values()), escrow_key)

    def prepare(self, message: bytes) -> None:
        """Read what `mask` needs. A message that is refused costs no work, and gives nothing away."""
        reader = self._step("prepare", message)
        if self._threshold:
            sharers = reader.agents(self._agents)
            reader.finish()
            self._members = self._enough(sharers)
        else:
            self._open(reader)
        self._due = "mask"

    def mask(self, term: Digits) -> Digits:
        """Return the agent's term, hidden."""
        self._step("mask", b"")
        self._due = "confirm" if self._threshold else "hello"
        seeds = {agent: self._seeds[agent] for agent in self._members}
        masked = term + pairwise_masks(self._index, seeds, term.size)
        if self._threshold:
            masked += sum_of_masks([self._own_seed], term.size)
        return masked

    def confirm(self, message: bytes) -> bytes:
        """Hear whose terms have arrived. Return a tag for each of them, which vouches for all that was heard.

        An agent whose own term has not arrived confirms nothing, and reveals nothing.
        """
        reader, sharers = self._step("confirm", message), self._members
        arrived = reader.agents(self._agents)
        reader.finish()
        if self._index not in arrived:
            self._due, self._to_reveal = "reveal", b""
            return b""
        self._members = self._enough(arrived)

        places, has_arrived = [self._places[agent] for agent in sharers], set(arrived)
        secret = [OWN_SEED if agent in has_arrived else ESCROW_KEY for agent in sharers]
        self._to_reveal = pack_elements(self._held[places, secret])

        view = digest(self._context + pack_agents(sharers, self._agents) + message)
        # A pair has two tags: the one that the lower number sends, and the one that the higher sends.
        tags = np.frombuffer(b"".join(self._derive(b"tags", view, 2 * TAG)), "<u8").reshape(-1, 2)
        members = np.array(arrived)
        self._expected_tags = np.where(members <= self._index, tags[:, 0], tags[:, 1])
        self._due = "reveal"
        return np.where(self._index <= members, tags[:, 0], tags[:, 1]).astype("<u8").tobytes()

    def reveal(self, message: bytes) -> bytes:
        """Return one share for each member, if enough agents have confirmed what this one has heard.

        The server combines their tags by exclusive or, which is as hard to forge as any one of them.
        """
        reader = self._step("reveal", message)
        if self._to_reveal:
            confirmers = self._enough(reader.agents(self._agents))
            expected = np.bitwise_xor.reduce(self._expected_tags[np.searchsorted(self._members, confirmers)])
            if not hmac.compare_digest(reader.take(TAG), int(expected).to_bytes(TAG, "little")):
                raise ProtocolError("the confirmations were altered, or an agent was told something else")
        reader.finish()
        self._due = "hello"
        return self._to_reveal

    def _step(self, step: str, message: bytes) -> MessageReader:
        if step != self._due:
            raise ProtocolError(f"the secure sum is asked for its step {step!r} out of turn")
        return MessageReader(message)

    def _enough(self, members: list[int]) -> list[int]:
        """Return those who are left, if they are enough to go on with."""
        fewest = self._threshold or len(self._members)
        if self._index not in members or not set(members) <= set(self._members) or len(members) < fewest:
            raise ProtocolError(f"a secure sum needs this agent among at least {fewest} of those still in it")
        return members

    def _open(self, reader: MessageReader) -> None:
        """Read the opening, and derive the sum's pairwise seeds."""
        counter, note = reader.number(), reader.note()
        if counter <= self._counter:
            raise ProtocolError("it asks for masks that have been used")
        members = self._enough(reader.agents(self._agents) if self._threshold else self._members)
        # The roster comes only when it is not the one that this agent holds.
        roster = reader.roster(self._agents) if reader.has_more else self._roster
        reader.finish()
        if roster.get(self._index) != self._entry or not roster.keys() >= set(members):
            raise ProtocolError("the list of keys lacks a member, or this agent's key was swapped")
        if roster is not self._roster:
            self._agree_with(roster)

        self._counter, self._members, self.note = counter, members, note
        self._context = digest(
            pack_leb128(counter) + self._subject + pack_note(note) + pack_agents(members, self._agents)
        )
        self._seeds = dict(zip(members, self._derive(b"seed", self._context, SEED), strict=True))

    def _agree_with(self, roster: dict[int, bytes]) -> None:
        """Agree on a key with each agent that is new, or has started anew."""
        keys = {}
        for agent, entry in roster.items():
            if agent != self._index and entry != self._roster.get(agent):
                if self._check:
                    self._check(agent, entry[:KEY])
                keys[agent] = self._key_with(agent, entry)
        self._pair_keys |= keys
        self._roster, self._roster_digest = roster, digest(pack_roster(roster, self._agents))[:DIGEST]

    def _key_with(self, agent: int, entry: bytes) -> bytes:
        """Return the lasting key of this agent and another, whose entry in the roster is given."""
        lower, higher = sorted([(self._index, self._entry), (agent, entry)])
        if (lower, higher) in self._handed_over:
            return self._handed_over.pop((lower, higher))
        purpose = b"secure sum" + lower[1][KEY:] + higher[1][KEY:] + self._terms
        key = self._handed_over[lower, higher] = agree(
            self._index, self._identity, agent, entry[:KEY], purpose
        )
        return key

    def _derive(self, purpose: bytes, context: bytes, length: int) -> list[bytes]:
        """Return, for each member, bytes that only it and this agent can compute."""
        keys, rest = self._pair_keys, purpose + context
        return [hashlib.shake_256(keys[agent] + rest).digest(length) for agent in self._members]
