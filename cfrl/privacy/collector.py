"""The server's steps in a secure sum. `member.py` has the agents', and tells how it works."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from cfrl.errors import blame
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.fixed_point import FixedPoint, Integers
from cfrl.privacy.member import roster_digest
from cfrl.privacy.messages import DIGEST, ENTRY, KEY, SEALED, SEED, Reader, pack_agents, pack_number
from cfrl.privacy.secure_sum import PairwiseMasks, add_masked, check_key, combine, key_from, own_mask

Messages = Mapping[int, bytes]

_MOST_SUMS = 2**62


class _Hello(NamedTuple):
    entry: bytes
    digest: bytes
    counter: int
    key: bytes


class Collector:
    """Each step takes the answers that came, and returns the next messages. A refusal changes nothing."""

    def __init__(self, agents: int, threshold: int | None) -> None:
        self._agents, self._threshold = agents, threshold
        self._roster: dict[int, bytes] = {}

    def open(self, answers: Messages) -> Messages:
        """Take the hellos. Tell the sum's counter, its members, and the keys that an agent lacks."""
        hellos = {agent: self._hello(agent, answers[agent]) for agent in sorted(answers)}
        self._roster |= {agent: hello.entry for agent, hello in hellos.items()}
        self._keys = {agent: hello.key for agent, hello in hellos.items()}
        counter, known = (
            max(hello.counter for hello in hellos.values()) + 1,
            roster_digest(self._roster)[:DIGEST],
        )
        opening = pack_number(counter) + pack_agents(hellos, self._agents) + b"".join(self._keys.values())
        roster = pack_agents(self._roster, self._agents) + b"".join(
            entry for _, entry in sorted(self._roster.items())
        )
        whole = opening + roster
        return {agent: opening if hello.digest == known else whole for agent, hello in hellos.items()}

    def relay(self, answers: Messages) -> Messages:
        """Take the sealed shares, and pass them on to those who have sent theirs."""
        sealed = {
            agent: dict(zip(others, self._split(agent, answers[agent], SEALED, len(others)), strict=True))
            for agent in sorted(answers)
            for others in [[other for other in self._keys if other != agent]]
        }
        self._members, members = list(sealed), pack_agents(sealed, self._agents)
        return {to: members + b"".join(sealed[agent][to] for agent in sealed if agent != to) for to in sealed}

    def add(self, answers: Messages, code: FixedPoint, size: int, lost: Collection[int]) -> Messages:
        """Take the masked terms but for those that are `lost`, and tell whose have arrived."""
        terms = {
            agent: np.frombuffer(
                self._split(agent, answers[agent], size * code.dtype.itemsize, 1)[0], code.dtype
            )
            for agent in sorted(answers)
        }
        self._arrived = [agent for agent in terms if agent not in lost]
        self.masked_total = add_masked(
            [np.zeros(size, code.dtype), *(terms[agent] for agent in self._arrived)]
        )
        return dict.fromkeys(terms, pack_agents(self._arrived, self._agents))

    def unmask(self, answers: Messages) -> Integers:
        """Take the shares, and return the total without its masks."""
        assert self._threshold
        shares = {
            agent: self._split(agent, answers[agent], SEED, len(self._members) * (agent in self._arrived))
            for agent in sorted(answers)
        }
        holders, total = (
            [agent for agent in shares if shares[agent]][: self._threshold],
            self.masked_total.copy(),
        )
        if not self._arrived:
            return total
        if len(holders) < self._threshold:
            raise ProtocolError(
                f"the secure sum needs the shares of {self._threshold} agents, got {len(holders)}"
            )
        arrived = {agent: self._keys[agent] for agent in self._arrived}
        for place, member in enumerate(self._members):
            seed = combine({holder: shares[holder][place] for holder in holders})
            if member in arrived:
                total -= own_mask(seed, total)
            else:  # its side of the pairwise masks cancels the others'
                total = PairwiseMasks(member, key_from(seed), arrived).hide(total)
        return total

    def _hello(self, agent: int, data: bytes) -> _Hello:
        with blame(agent, f"the keys of agent {agent} are refused"):
            reader = Reader(data)
            hello = _Hello(
                reader.take(ENTRY),
                reader.take(DIGEST),
                reader.number(),
                reader.take(KEY if self._threshold else 0),
            )
            reader.finish()
            if hello.counter >= _MOST_SUMS:
                raise ProtocolError("its counter is absurd")
            # One unusable key would make every other agent fail.
            if hello.key:
                check_key(hello.key)
            if hello.entry != self._roster.get(agent):
                check_key(hello.entry[:KEY])
        return hello

    def _split(self, agent: int, data: bytes, size: int, count: int) -> list[bytes]:
        with blame(agent, f"the answer of agent {agent} is refused"):
            reader = Reader(data)
            parts = [reader.take(size) for _ in range(count)]
            reader.finish()
        return parts
