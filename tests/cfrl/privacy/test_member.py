"""What an agent does when the server of a secure sum departs from the protocol."""

import itertools

import numpy as np
import pytest

from cfrl.privacy.collector import Collector
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.masks import in_escrow, pairwise_masks, sum_of_masks
from cfrl.privacy.member import ESCROW_KEY, OWN_SEED, Member
from cfrl.privacy.messages import SEED, pack_agents
from cfrl.privacy.ring import Grid, Layout, Ring
from cfrl.privacy.sharing import pack_elements, recover, unpack_elements

LAYOUT = Layout([Ring(8, Grid(1, 2**40), 5)])
ZEROS = np.zeros(LAYOUT.digits, np.int64)


class Sum:
    """A server's place in one sum. A test takes the steps honestly, or sends messages of its own."""

    def __init__(self, threshold, agents=5, members=None, collector=None):
        self.threshold, self.agents = threshold, agents
        self.members = members or [Member(i, agents) for i in range(agents)]
        self.collector = collector or Collector(agents)
        self.hellos = {i: member.hello(range(agents), threshold, 0) for i, member in enumerate(self.members)}

    def again(self):
        return Sum(self.threshold, self.agents, self.members, self.collector)

    def openings(self, note=b""):
        return self.collector.open(self.hellos, self.threshold, note)

    def mask(self, openings=None, sharers=None):
        """Agent i adds i + 1 to every entry. `sharers` has what some are told in place of the truth."""
        messages = openings or self.openings()
        if self.threshold:
            shares = {i: self.members[i].share(opening) for i, opening in messages.items()}
            false = {i: pack_agents(told, self.agents) for i, told in (sharers or {}).items()}
            messages = self.collector.deposit(shares) | false
        self.terms = {}
        for i, message in messages.items():
            self.members[i].prepare(message)
            self.terms[i] = self.members[i].mask(LAYOUT.encode([np.full(8, i + 1.0)]))
        return self

    def total(self, lost=()):
        messages = self.collector.add({i: LAYOUT.pack(term) for i, term in self.terms.items()}, LAYOUT, lost)
        if not self.threshold:
            return LAYOUT.decode(self.collector.masked_total)[0][0]
        messages = self.collector.confirm({i: self.members[i].confirm(one) for i, one in messages.items()})
        self.revealed = {i: self.members[i].reveal(message) for i, message in messages.items()}
        return LAYOUT.decode(self.collector.unmask(self.revealed))[0][0]

    def confirm(self, told):
        """Tell each agent whose terms have arrived, and keep the tags by sender and receiver."""
        self.tags = {}
        for i, arrived in told.items():
            answer = np.frombuffer(self.members[i].confirm(pack_agents(arrived, self.agents)), "<u8")
            self.tags |= {(i, j): int(tag) for j, tag in zip(arrived, answer, strict=True)}
        return self

    def confirmations(self, to, senders):
        combined = np.bitwise_xor.reduce(np.array([self.tags.get((i, to), 0) for i in senders], "<u8"))
        return pack_agents(senders, self.agents) + combined.tobytes()

    def can_make_reveal(self, agent):
        """Try every set of senders on one agent."""
        for size in range(1, self.agents + 1):
            for senders in itertools.combinations(range(self.agents), size):
                try:
                    return bool(self.members[agent].reveal(self.confirmations(agent, senders)))
                except ProtocolError:
                    pass
        return False

    def recovered(self, agent, secret):
        """Return what the first holders' shares for an agent give, if they are taken for that secret."""
        holders = [i for i, shares in self.revealed.items() if shares][: self.threshold]
        pads = np.array([unpack_elements(self.revealed[i])[agent] for i in holders])
        return pack_elements(recover(holders, pads, self.collector._deposits[agent].offsets[:, secret]))


def is_hidden(term, value):
    """Return whether no entry of a term shows the agent's value."""
    ring = LAYOUT._rings[0]
    return (ring.decode(term[: 8 * ring.width].reshape(8, -1)) != value).all()


@pytest.mark.parametrize(
    ("threshold", "lost", "total"), [(None, (), 15), (3, (), 15), (3, (0, 3), 10), (5, (), 15)]
)
def test_an_honest_server_gets_the_sum_of_the_terms_that_arrive(threshold, lost, total):
    first = Sum(threshold).mask()
    assert all(is_hidden(term, i + 1) for i, term in first.terms.items())
    assert first.total(lost) == total
    assert first.again().mask().total() == 15


def test_each_sum_has_new_masks_and_an_old_counter_is_refused():
    first = Sum(None)
    openings = first.openings()
    first.mask(openings)
    second = first.again()
    with pytest.raises(ProtocolError, match="masks that have been used"):
        second.members[0].prepare(openings[0])
    assert (second.mask().terms[0] != first.terms[0]).all()
    with pytest.raises(ProtocolError, match="out of turn"):
        second.members[0].mask(ZEROS)


def test_a_restart_has_new_masks_even_against_the_same_keys_and_counter():
    hellos, terms = Sum(None).hellos, []
    for _ in range(2):
        member = Member(0, 5, b"\1" * 32)
        member.prepare(Collector(5).open(hellos | {0: member.hello(range(5), None, 0)}, None)[0])
        terms.append(member.mask(ZEROS))
    assert (terms[0] != terms[1]).all()


@pytest.mark.parametrize(("threshold", "message"), [(None, "lacks a member"), (3, "at least 3")])
def test_a_sum_among_too_few_is_refused(threshold, message):
    cheat = Sum(threshold)
    with pytest.raises(ProtocolError, match=message):
        cheat.mask(cheat.collector.open({i: cheat.hellos[i] for i in range(2)}, threshold))


def test_an_agent_does_not_mask_with_too_few():
    with pytest.raises(ProtocolError, match="at least 3"):
        Sum(3).mask(sharers={0: [0, 1]})


def test_no_shares_are_revealed_for_too_few_terms_or_twice():
    cheat = Sum(3).mask()
    victim = cheat.members[0]
    with pytest.raises(ProtocolError, match="at least 3"):
        victim.confirm(pack_agents([0, 1], 5))
    cheat.confirm(dict.fromkeys(range(3), range(3)))
    with pytest.raises(ProtocolError, match="at least 3"):
        victim.reveal(cheat.confirmations(0, [0, 1]))
    message = cheat.confirmations(0, range(3))
    assert victim.reveal(message)
    for step in (victim.confirm, victim.reveal):
        with pytest.raises(ProtocolError, match="out of turn"):
            step(message)


def test_an_agents_own_tags_do_not_pass_for_the_others():
    cheat = Sum(3).mask().confirm({0: range(5)})
    cheat.tags |= {(j, i): tag for (i, j), tag in cheat.tags.items()}
    assert not cheat.can_make_reveal(0)


def test_agents_that_are_told_of_different_losses_reveal_nothing():
    """Their shares together would give the pairwise seeds of agents 1 and 2, and the own seed of agent 0."""
    told = {0: [0, 3, 4], 1: [0, 1, 3, 4], 2: [0, 2, 3, 4], 3: range(5), 4: [0, 3, 4]}
    cheat = Sum(3).mask().confirm(told)
    assert not any(map(cheat.can_make_reveal, told))


def test_whatever_each_is_told_shares_come_out_for_one_story_at_most():
    rng, stories_believed = np.random.default_rng(0), []
    for _ in range(25):
        stories = [(0, 1, 2, 3, 4), *(tuple(sorted(rng.choice(5, 4, False).tolist())) for _ in range(2))]
        told = {i: rng.choice([n for n, story in enumerate(stories) if i in story]) for i in range(5)}
        cheat = Sum(3).mask().confirm({i: stories[story] for i, story in told.items()})
        stories_believed.append(len({stories[told[i]] for i in range(5) if cheat.can_make_reveal(i)}))
    assert set(stories_believed) == {0, 1}


@pytest.mark.parametrize(("colluders", "believed"), [(1, 1), (2, 2)])
def test_two_stories_are_believed_only_with_as_many_colluders_as_the_manual_says(colluders, believed):
    """That is 2·quorum − n. The colluders confirm both, and the last agent's term is in the second only."""
    cheat, stories = Sum(4, 6).mask(), (range(5), range(6))
    listeners = range(colluders, 4), range(4, 6)
    cheat.confirm({i: story for story, some in zip(stories, listeners, strict=True) for i in some})
    honest_tags, convinced = cheat.tags, 0
    for story, some in zip(stories, listeners, strict=True):
        for colluder in cheat.members[:colluders]:
            colluder._due, colluder._members = "confirm", list(range(6))
        cheat.confirm(dict.fromkeys(range(colluders), story)).tags |= honest_tags
        convinced += cheat.can_make_reveal(some[0])
    assert convinced == believed


def test_an_agent_that_masked_with_fewer_confirms_nothing_for_the_others():
    cheat = Sum(3).mask(sharers={0: range(3)}).confirm(dict.fromkeys(range(3), range(3)))
    assert not any(map(cheat.can_make_reveal, range(3)))


@pytest.mark.parametrize("threshold", [None, 2])
@pytest.mark.parametrize("differs", ["terms", "round", "subject", "note", "counter"])
def test_a_sum_opens_only_among_agents_that_were_told_the_same(threshold, differs):
    odd = Member(1, 2, terms=b"other" if differs == "terms" else b"")
    cheat = Sum(threshold, 2, [Member(0, 2), odd])
    odd.hello(range(2), threshold, int(differs == "round"), b"other" if differs == "subject" else b"")
    openings = cheat.openings(b"fine")
    if differs == "note":
        openings[1] = cheat.openings(b"coarse")[1]
    if differs == "counter":
        openings[1] = b"\7" + openings[1][1:]
    with pytest.raises(ProtocolError, match=r"do not cancel|told something else"):
        cheat.mask(openings).total()


def test_a_term_that_is_said_to_be_missing_stays_under_its_own_mask():
    cheat = Sum(3).mask()
    assert cheat.total(lost=[4]) == 10
    assert cheat.revealed[4] == b""
    escrow = in_escrow(cheat.collector._deposits[4].escrow, cheat.recovered(4, ESCROW_KEY))
    seeds = {i: escrow[SEED * i : SEED * (i + 1)] for i in range(5)}
    without_pairs = cheat.terms[4] - pairwise_masks(4, seeds, LAYOUT.digits)
    assert is_hidden(without_pairs - sum_of_masks([cheat.recovered(4, OWN_SEED)], LAYOUT.digits), 5)
    assert not is_hidden(without_pairs - sum_of_masks([cheat.members[4]._own_seed], LAYOUT.digits), 5)


def test_what_is_revealed_in_two_sums_does_not_add_up():
    """The server has agent 4's own seed from one sum, and its pairwise seeds from the next."""
    first = Sum(3).mask()
    first.total()
    own_seed = first.recovered(4, OWN_SEED)
    assert own_seed == first.members[4]._own_seed
    second = first.again().mask()
    second.total(lost=[4])
    escrow_key = second.recovered(4, ESCROW_KEY)
    escrow = in_escrow(second.collector._deposits[4].escrow, escrow_key)
    seeds = {i: escrow[SEED * i : SEED * (i + 1)] for i in range(5)}
    assert seeds == second.members[4]._seeds
    masks = pairwise_masks(4, seeds, LAYOUT.digits) + sum_of_masks([own_seed], LAYOUT.digits)
    assert is_hidden(first.terms[4] - masks, 5)
    assert is_hidden(second.terms[4] - masks, 5)


def test_a_key_that_the_server_swaps_for_one_agent_is_noticed():
    cheat = Sum(3)
    forged = Collector(5).open(cheat.hellos | {4: Member(4, 5).hello(range(5), 3, 0)}, 3)[0]
    with pytest.raises(ProtocolError, match="confirmations were altered"):
        cheat.mask(cheat.openings() | {0: forged}).total()


def test_an_agent_can_refuse_an_identity_that_it_does_not_know():
    seen = {}

    def same_as_before(agent, identity):
        if seen.setdefault(agent, identity) != identity:
            raise ValueError(f"agent {agent} has another key")

    first = Sum(None, 5, [Member(0, 5, check=same_as_before), *(Member(i, 5) for i in range(1, 5))]).mask()
    assert seen == {i: first.hellos[i][:32] for i in range(1, 5)}
    first.members[3] = Member(3, 5)
    with pytest.raises(ValueError, match="agent 3 has another key"):
        first.again().mask()


def test_an_unusable_key_costs_only_its_sender():
    hellos = Sum(None).hellos
    with pytest.raises(ValueError, match="keys of agent 1 are refused"):
        Collector(5).open(hellos | {1: bytes(32) + hellos[1][32:]}, None)
