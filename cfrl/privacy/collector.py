"""The server's steps in a secure sum. `member.py` has the agents', and tells how it works."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from cfrl.errors import blame
from cfrl.io.leb128 import pack_leb128
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.masks import in_escrow, pairwise_masks, sum_of_masks
from cfrl.privacy.member import ESCROW_KEY, OWN_SEED
from cfrl.privacy.messages import (
    DIGEST,
    ENTRY,
    KEY,
    SEED,
    TAG,
    MessageReader,
    digest,
    pack_agents,
    pack_note,
    pack_roster,
)
from cfrl.privacy.ring import Digits, Layout
from cfrl.privacy.secure_sum import check_key
from cfrl.privacy.sharing import ELEMENTS, Elements, pack_elements, recover, unpack_elements

Messages = Mapping[int, bytes]

_MOST_SUMS = 2**48


class _Hello(NamedTuple):
    entry: bytes
    roster_digest: bytes
    counter: int


class _Deposit(NamedTuple):
    """What lets the others remove an agent's masks."""

    offsets: Elements  # (members − threshold, 2 secrets, elements)
    escrow: bytes  # its seed with each member, encrypted


class Collector:
    """Each step takes the answers that came, and returns the next messages. A refusal changes nothing."""

    masked_total: Digits  # of the terms that have arrived. Without a threshold their masks have cancelled

    def __init__(self, agents: int) -> None:
        self._agents = agents
        self._roster: dict[int, bytes] = {}

    def open(self, answers: Messages, threshold: int | None, note: bytes = b"") -> Messages:
        """Take the hellos. Tell the sum's counter and members, a note, and any keys that an agent lacks."""
        hellos = {agent: self._hello(agent, answers[agent]) for agent in sorted(answers)}
        self._roster |= {agent: hello.entry for agent, hello in hellos.items()}
        self._members, self._threshold = list(hellos), threshold

        counter = max(hello.counter for hello in hellos.values()) + 1
        opening = pack_leb128(counter) + pack_note(note)
        if threshold:
            opening += pack_agents(hellos, self._agents)
        roster = pack_roster(self._roster, self._agents)
        current, with_roster = digest(roster)[:DIGEST], opening + roster
        return {
            agent: opening if hello.roster_digest == current else with_roster
            for agent, hello in hellos.items()
        }

    def deposit(self, answers: Messages) -> Messages:
        """Keep the offsets and the escrows, and tell who has sent theirs."""
        assert self._threshold
        members = len(self._members)
        offset_bytes = 2 * SEED * (members - self._threshold)
        deposits = {}
        for agent in sorted(answers):
            data = _of_length(agent, answers[agent], offset_bytes + SEED * members)
            offsets = unpack_elements(data[:offset_bytes]).reshape(-1, 2, ELEMENTS)
            deposits[agent] = _Deposit(offsets, data[offset_bytes:])
        self._deposits = deposits
        return dict.fromkeys(deposits, pack_agents(deposits, self._agents))

    def add(self, answers: Messages, layout: Layout, lost: Collection[int] = ()) -> Messages:
        """Take the masked terms but for those that are `lost`, and tell whose have arrived."""
        terms = {agent: _of_length(agent, answers[agent], layout.packed_bytes) for agent in sorted(answers)}
        self._arrived = [agent for agent in terms if agent not in lost]
        self.masked_total = np.zeros(layout.digits, np.int64)
        for agent in self._arrived:
            self.masked_total += layout.unpack(terms[agent])
        return dict.fromkeys(terms, pack_agents(self._arrived, self._agents))

    def confirm(self, answers: Messages) -> Messages:
        """Give each agent whose term has arrived the others' tags for it, combined. The rest get nothing."""
        tags = self._of_arrived(answers, TAG * len(self._arrived), "confirmations")
        combined = np.zeros(len(self._arrived), "<u8")
        for data in tags.values():
            combined ^= np.frombuffer(data, "<u8")
        confirmers = pack_agents(tags, self._agents)
        messages = dict.fromkeys(sorted(answers), b"")
        for place, agent in enumerate(self._arrived):
            if agent in tags:
                messages[agent] = confirmers + combined[place : place + 1].tobytes()
        return messages

    def unmask(self, answers: Messages) -> Digits:
        """Take the shares, and return the total without its masks."""
        revealed = self._of_arrived(answers, SEED * len(self._deposits), "shares")
        total = self.masked_total.copy()
        if not self._arrived:
            return total
        places = {agent: place for place, agent in enumerate(self._members)}
        holders, arrived = list(revealed)[: self._threshold], set(self._arrived)
        pads = np.array([unpack_elements(revealed[holder]).ravel() for holder in holders])
        offsets = [
            deposit.offsets[:, OWN_SEED if agent in arrived else ESCROW_KEY]
            for agent, deposit in self._deposits.items()
        ]
        recovered = recover([places[holder] for holder in holders], pads, np.hstack(offsets))
        secrets = dict(zip(self._deposits, map(pack_elements, recovered.reshape(-1, ELEMENTS)), strict=True))

        total -= sum_of_masks([secrets[agent] for agent in self._arrived], total.size)
        for missing in self._deposits.keys() - arrived:  # its side of the pairwise masks cancels the others'
            escrow = in_escrow(self._deposits[missing].escrow, secrets[missing])
            seeds = {agent: escrow[SEED * places[agent] : SEED * (places[agent] + 1)] for agent in arrived}
            total += pairwise_masks(missing, seeds, total.size)
        return total

    def _of_arrived(self, answers: Messages, length: int, what: str) -> Messages:
        """Return the answers of those whose terms have arrived, if they are enough. The others' are empty."""
        assert self._threshold
        arrived = set(self._arrived)
        for agent, data in answers.items():
            _of_length(agent, data, length if agent in arrived else 0)
        useful = {agent: answers[agent] for agent in self._arrived if agent in answers}
        if arrived and len(useful) < self._threshold:
            raise ProtocolError(
                f"the secure sum needs the {what} of {self._threshold} agents, got {len(useful)}"
            )
        return useful

    def _hello(self, agent: int, data: bytes) -> _Hello:
        with blame(agent, f"the keys of agent {agent} are refused"):
            reader = MessageReader(data)
            hello = _Hello(reader.take(ENTRY), reader.take(DIGEST), reader.number())
            reader.finish()
            if hello.counter >= _MOST_SUMS:
                raise ProtocolError("its counter is absurd")
            if hello.entry != self._roster.get(agent):
                check_key(hello.entry[:KEY])  # one unusable key would make every other agent fail
        return hello


def _of_length(agent: int, data: bytes, length: int) -> bytes:
    with blame(agent, f"the answer of agent {agent} is refused"):
        reader = MessageReader(data)
        reader.take(length)
        reader.finish()
    return data
