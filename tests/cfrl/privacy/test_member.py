"""What an agent does when the server of a secure sum departs from the protocol."""

from contextlib import nullcontext

import numpy as np
import pytest

from cfrl.privacy.collector import Collector
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.member import Member
from cfrl.privacy.messages import pack_agents
from cfrl.privacy.secure_sum import combine

ZEROS = np.zeros(4, np.int64)


def opened(threshold, members=None, collector=None):
    members = members or [Member(i, 5, threshold) for i in range(5)]
    collector = collector or Collector(5, threshold)
    return members, collector, collector.open({i: member.hello(range(5)) for i, member in enumerate(members)})


def masked(threshold=3):
    members, collector, openings = opened(threshold)
    relayed = collector.relay({i: member.share(openings[i]) for i, member in enumerate(members)})
    for i, member in enumerate(members):
        member.prepare(relayed[i])
        member.mask(ZEROS)
    return members


def confirmed(members, told):
    """Return each agent's message for the last step. `told` has whose terms each is told have arrived."""
    tags = {}
    for i, arrived in told.items():
        answer = members[i].confirm(pack_agents(arrived, 5))
        tags[i] = {j: answer[16 * at :][:16] for at, j in enumerate(j for j in arrived if j != i)}
    senders = {to: [i for i in told if i == to or (to in tags[i] and i in told[to])] for to in told}
    return {to: pack_agents(s, 5) + b"".join(tags[i][to] for i in s if i != to) for to, s in senders.items()}


def test_each_sum_has_new_masks_and_an_old_counter_is_refused():
    members, collector, first = opened(None)
    members[0].prepare(first[0])
    earlier = members[0].mask(ZEROS)
    _, _, second = opened(None, members, collector)
    with pytest.raises(ProtocolError, match="masks that have been used"):
        members[0].prepare(first[0])
    members[0].prepare(second[0])
    assert members[0].mask(ZEROS) != earlier
    with pytest.raises(ProtocolError, match="out of turn"):
        members[0].mask(ZEROS + 1)


def test_a_restart_with_the_same_identity_has_new_masks():
    terms = set()
    for _ in range(2):
        members, _, openings = opened(None, [Member(i, 5, None, bytes([i + 1]) * 32) for i in range(5)])
        members[0].prepare(openings[0])
        terms.add(members[0].mask(ZEROS))
    assert len(terms) == 2


@pytest.mark.parametrize("threshold", [None, 3])
def test_a_sum_among_too_few_is_refused(threshold):
    members = [Member(i, 5, threshold) for i in range(5)]
    openings = Collector(5, threshold).open({i: members[i].hello(range(5)) for i in range(2)})
    with pytest.raises(ProtocolError, match=f"at least {threshold or 5}"):
        (members[0].share if threshold else members[0].prepare)(openings[0])


def test_no_shares_are_revealed_for_too_few_terms_or_twice():
    members = masked()
    with pytest.raises(ProtocolError, match="at least 3"):
        members[0].confirm(pack_agents([0, 1], 5))
    message = confirmed(members, dict.fromkeys(range(3), range(3)))[0]
    with pytest.raises(ProtocolError, match="at least 3"):
        members[0].reveal(pack_agents([0, 1], 5) + message[1:17])
    assert members[0].reveal(message)
    for step in (members[0].confirm, members[0].reveal):
        with pytest.raises(ProtocolError, match="out of turn"):
            step(message)


def test_agents_that_are_told_of_different_losses_reveal_nothing():
    """Their shares together would give the pairwise seeds of agents 1 and 2, and the own seed of agent 0."""
    members = masked()
    messages = confirmed(members, {0: [0, 3, 4], 1: [0, 1, 3, 4], 2: [0, 2, 3, 4], 3: range(5), 4: [0, 3, 4]})
    for i, message in messages.items():
        with pytest.raises(ProtocolError, match=r"told something else|at least 3"):
            members[i].reveal(message)


def test_an_agent_that_masked_with_fewer_confirms_nothing_for_the_others():
    members, collector, openings = opened(3)
    shares = {i: member.share(openings[i]) for i, member in enumerate(members)}
    relayed = collector.relay(shares) | {0: collector.relay({i: shares[i] for i in range(3)})[0]}
    for i, member in enumerate(members):
        member.prepare(relayed[i])
        member.mask(ZEROS)
    with pytest.raises(ProtocolError, match="agent 0 were altered, or it was told something else"):
        members[1].reveal(confirmed(members, dict.fromkeys(range(3), range(3)))[1])


@pytest.mark.parametrize(("terms", "round", "opens"), [(b"", 0, True), (b"other", 0, False), (b"", 1, False)])
def test_a_sum_opens_only_among_agents_with_one_run_and_one_round(terms, round, opens):
    def begin(threshold):
        members = [Member(0, 2, threshold), Member(1, 2, threshold, terms=terms)]
        collector = Collector(2, threshold)
        hellos = {0: members[0].hello(range(2), 0), 1: members[1].hello(range(2), round)}
        return members, collector, collector.open(hellos)

    members, _, openings = begin(None)
    for i, member in enumerate(members):
        member.prepare(openings[i])
    assert sum(np.frombuffer(member.mask(ZEROS), np.int64) for member in members).any() != opens
    members, collector, openings = begin(2)
    relayed = collector.relay({i: member.share(openings[i]) for i, member in enumerate(members)})
    with nullcontext() if opens else pytest.raises(ProtocolError, match="told something else"):
        members[0].prepare(relayed[0])


def test_of_a_missing_agent_only_the_pairwise_seed_comes_out():
    members = masked()
    messages = confirmed(members, dict.fromkeys(range(4), range(4)))
    shares = {i: members[i].reveal(messages[i]) for i in range(4)}
    assert combine({i: shares[i][-16:] for i in range(3)}) == members[4]._pair_seed
    assert combine({i: shares[i][:16] for i in range(3)}) == members[0]._own_seed
    assert combine({i: shares[i][:16] for i in range(2)}) != members[0]._own_seed
    assert members[4].confirm(pack_agents(range(4), 5)) == members[4].reveal(b"") == b""


def test_a_key_that_the_server_swaps_for_one_agent_is_noticed():
    members, collector, openings = opened(3)
    at = 8 + 1 + 4 * 32
    forged = openings[0][:at] + Member(4, 5, 3).hello(range(5))[-32:] + openings[0][at + 32 :]
    relayed = collector.relay({i: members[i].share(openings[i] if i else forged) for i in range(5)})
    with pytest.raises(ProtocolError, match="keys of agent 1 were altered"):
        members[0].prepare(relayed[0])


def test_an_agent_can_refuse_an_identity_that_it_does_not_know():
    seen = {}
    members, collector, openings = opened(
        None, [Member(0, 5, None, check=seen.__setitem__)] + [Member(i, 5, None) for i in range(1, 5)]
    )
    members[0].prepare(openings[0])
    assert seen == {i: members[i].hello(range(5))[:32] for i in range(1, 5)}

    def same_as_before(agent, identity):
        if seen[agent] != identity:
            raise ValueError(f"agent {agent} has another key")

    members[0], members[3] = Member(0, 5, None, check=same_as_before), Member(3, 5, None)
    _, _, openings = opened(None, members, collector)
    with pytest.raises(ValueError, match="agent 3 has another key"):
        members[0].prepare(openings[0])


def test_an_unusable_key_costs_only_its_sender():
    hellos = {i: Member(i, 5, None).hello(range(5)) for i in range(5)}
    with pytest.raises(ValueError, match="keys of agent 1 are refused"):
        Collector(5, None).open(hellos | {1: bytes(32) + hellos[1][32:]})
