"""What an agent does when the server of a secure sum departs from the protocol."""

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
    member = masked()[0]
    with pytest.raises(ProtocolError, match="at least 3"):
        member.reveal(pack_agents([0, 1], 5))
    assert member.reveal(pack_agents([0, 1, 2], 5))
    with pytest.raises(ProtocolError, match="out of turn"):
        member.reveal(pack_agents(range(5), 5))


def test_of_a_missing_agent_only_the_pairwise_seed_comes_out():
    members = masked()
    shares = {i: members[i].reveal(pack_agents(range(4), 5)) for i in range(4)}
    assert combine({i: shares[i][-16:] for i in range(3)}) == members[4]._pair_seed
    assert combine({i: shares[i][:16] for i in range(3)}) == members[0]._own_seed
    assert combine({i: shares[i][:16] for i in range(2)}) != members[0]._own_seed
    assert members[4].reveal(pack_agents(range(4), 5)) == b""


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
