"""The server's steps in a secure sum. `member.py` has the agents', and tells how it works."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from cfrl.errors import blame
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.fixed_point import FixedPoint, Integers
from cfrl.privacy.member import roster_digest
from cfrl.privacy.messages import (
    DIGEST,
    ENTRY,
    KEY,
    SEALED,
    SEED,
    TAG,
    MessageReader,
    pack_agents,
    pack_number,
)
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
        messages = self._pass_on(answers, self._keys, SEALED)
        self._members = list(messages)
        return messages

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

    def confirm(self, answers: Messages) -> Messages:
        """Take the tags of those whose terms have arrived, and pass them on. The others get nothing."""
        assert self._threshold
        tags = {agent: data for agent, data in answers.items() if agent in self._arrived}
        if self._arrived and len(tags) < self._threshold:
            raise ProtocolError(f"the secure sum needs {self._threshold} agents to confirm, got {len(tags)}")
        return {**dict.fromkeys(sorted(answers), b""), **self._pass_on(tags, self._arrived, TAG)}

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
        held = {place: shares[agent] for place, agent in enumerate(self._keys) if agent in holders}
        for index, member in enumerate(self._members):
            seed = combine({place: own[index] for place, own in held.items()})
            if member in arrived:
                total -= own_mask(seed, total)
            else:  # its side of the pairwise masks cancels the others'
                total = PairwiseMasks(member, key_from(seed), arrived).hide(total)
        return total

    def _pass_on(self, answers: Messages, among: Collection[int], size: int) -> Messages:
        """Each answer has a part for each other agent `among`. Tell who has answered, and their parts."""
        parts = {
            agent: dict(zip(others, self._split(agent, answers[agent], size, len(others)), strict=True))
            for agent in sorted(answers)
            for others in [[other for other in among if other != agent]]
        }
        senders = pack_agents(parts, self._agents)
        return {to: senders + b"".join(parts[agent][to] for agent in parts if agent != to) for to in parts}

    def _hello(self, agent: int, data: bytes) -> _Hello:
        with blame(agent, f"the keys of agent {agent} are refused"):
            reader = MessageReader(data)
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
            reader = MessageReader(data)
            parts = [reader.take(size) for _ in range(count)]
            reader.finish()
        return parts
