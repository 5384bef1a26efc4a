"""What a site insists on, whatever its hub says. docs/hub-privacy.md gives the reason for each rule."""

from dataclasses import dataclass, field, replace

from cfrl.engines.plan import Plan
from cfrl.network.announcement import Announcement, Stage
from cfrl.network.site_state import SiteState
from cfrl.privacy.accounting import Privacy
from cfrl.privacy.errors import ProtocolError
from cfrl.transport.peers import Peers
from cfrl.transport.site_folder import SiteFolder, Total
from cfrl.words import listed

MOST_EPSILON_FOR_WAIVER = 10  # in all of a site's runs. The hub chooses epsilon, and could choose a million
_HOW_TO_ACCEPT = (
    "The difference of two totals can give a site's sums away. To take part all the same, give "
    "accept_membership_change=True"
)


class NewMemberError(ProtocolError):
    """A site does not accept another. The text names only sites, so the hub may be told."""


@dataclass
class Consent:
    """Each refusal is a ValueError. `secure` is True to insist on masks, and False to do without them."""

    folder: SiteFolder
    peers: Peers | None
    secure: bool | None
    accept_membership_change: bool
    _keys: dict[str, str] = field(default_factory=dict)  # the other sites', as the hub has given them
    _adds_exact_log: bool = True  # whether the run takes sums of a log, with too little noise or none
    _sharers: list[str] = field(default_factory=list)  # the other sites, if they add shares of the noise
    _shares: int = 0  # the fewest in a sum

    def check_announcement(self, announcement: Announcement, has_log: bool, state: SiteState) -> None:
        """Refuse a run before anything is sent. `site_plan.py` later holds the plan to the announcement."""
        has_noise = announcement.private and self._is_noisy_enough(announcement, state)
        self._adds_exact_log = has_log and not has_noise
        if not announcement.masked:
            self._check_unmasked(announcement, state)
        if self.peers:
            _check_peers(self.peers, announcement.sites, state.site)
        if self._adds_exact_log and (announcement.stage is Stage.ROUNDS or announcement.quorum is None):
            self._check_members(announcement.present)

    def check_plan(self, plan: Plan, announcement: Announcement, state: SiteState) -> None:
        """Refuse a plan that gives less privacy than the site asks for, and else enter it in the ledger."""
        links = plan.links
        if links.secure and not plan.problem.logs and state.attempt > 1:
            raise ValueError("the hub has begun a masked run again, and would see each round's sum twice")
        sums_vary = links.lossy or links.asked < plan.setup.agents
        is_new = not state.answered and not self.accept_membership_change
        if self._adds_exact_log and links.secure and sums_vary and is_new:
            raise ValueError(f"the sums of this run would not all cover the same sites. {_HOW_TO_ACCEPT}")
        self._sharers = []
        if plan.privacy and links.secure and not self._adds_exact_log:
            self._sharers = [site for site in announcement.present if site != state.site]
            self._shares = plan.setup.fewest_in_a_sum
            self._check_sharers()
        self.folder.ledger.charge(str(state.token), plan.privacy)

    def check_key(self, site: str, agent: int, key: bytes) -> None:
        """Refuse another site's public key, unless it is the one that is pinned and was in the last total."""
        if self.peers:
            self.peers.check(agent, key)
        last = self.folder.last_total
        is_new = last is not None and last.keys.get(site, key.hex()) != key.hex()
        if is_new and self._adds_exact_log and not self.accept_membership_change:
            raise NewMemberError(
                f"{site} has another key than in the last total that this site's log was in: it has lost its "
                f"folder, or somebody stands in for it. {_HOW_TO_ACCEPT}"
            )
        self._keys[site] = key.hex()
        if (trusted := self._trusted) and trusted.keys.get(site, key.hex()) != key.hex():
            self._check_sharers()

    def record_total(self, sites: list[str]) -> None:
        """Save the sites of a total, before this site's term of it is sent."""
        folder, trusted = self.folder, self._trusted
        before = folder.last_total, folder.sharers
        if self._adds_exact_log:
            keys = (folder.last_total.keys if folder.last_total else {}) | self._keys
            folder.last_total, folder.sharers = _total_of(sites, keys), None
        elif self._sharers and (trusted is None or self.accept_membership_change or self.peers):
            folder.sharers = _total_of(sites, self._keys)
        elif self._sharers and trusted:  # or a hub could bring in its own sites, a few in each run
            folder.sharers = _total_of(trusted.sites, self._keys | trusted.keys)
        if (folder.last_total, folder.sharers) != before:
            folder.save()

    @property
    def _trusted(self) -> Total | None:
        return self.folder.sharers or self.folder.last_total

    def _check_sharers(self) -> None:
        """Refuse a sum in which new sites would add most of the noise: the hub may have made them up."""
        trusted = self._trusted
        if trusted is None or self.peers or self.accept_membership_change:
            return
        rekeyed = {site for site, key in self._keys.items() if trusted.keys.get(site, key) != key}
        known = set(trusted.sites) - rekeyed
        strangers = [site for site in self._sharers if site not in known]
        if 2 * len(strangers) > self._shares:
            raise NewMemberError(
                f"most of the noise would come from {listed(strangers)}, whose names or keys are new to this "
                "site. If the hub stands in for them, it reads this site's sums with little noise. To take "
                "part all the same, give accept_membership_change=True"
            )

    def _check_unmasked(self, announcement: Announcement, state: SiteState) -> None:
        if self.peers:
            raise ValueError("this site has the keys of its peers, and the run has no secure sum")
        if self.secure:
            raise ValueError("this site insists on masks, and the run has no secure sum")
        if not self._adds_exact_log or self.secure is False or state.answered:  # one that has begun goes on
            return
        lack = "neither masks nor epsilon"
        if announcement.private:
            lack = f"no masks, and would take this site's epsilon past {MOST_EPSILON_FOR_WAIVER}"
        raise ValueError(
            f"the run has {lack}, so the hub would read this site's own counts and sums, from which single "
            "rows can be rebuilt. To take part all the same, give secure=False"
        )

    def _is_noisy_enough(self, announcement: Announcement, state: SiteState) -> bool:
        """Return whether the run's noise can stand in for masks and for fixed members.

        A site that cannot afford the run is refused here, before the roll call, or the others would spend
        in vain.
        """
        assert announcement.privacy
        ledger = replace(self.folder.ledger)  # a copy: nothing is spent yet
        if announcement.masked and not self.peers and ledger.max_epsilon is not None:
            raise ValueError(
                "this site limits epsilon, and in a secure sum it adds only a share of the noise; give it "
                "the keys of its peers, or else the hub could stand in for them all"
            )
        privacy = Privacy.calibrated(*announcement.privacy, 1)
        ledger.charge(str(state.token), privacy)
        return ledger.max_epsilon is not None or ledger.spent <= MOST_EPSILON_FOR_WAIVER * (1 + 1e-9)

    def _check_members(self, sites: list[str]) -> None:
        last = self.folder.last_total
        if last is None or set(last.sites) == set(sites) or self.accept_membership_change:
            return
        changes = {
            "without": [site for site in last.sites if site not in sites],
            "with": [site for site in sites if site not in last.sites],
        }
        change = " and ".join(f"{word} {listed(names)}" for word, names in changes.items() if names)
        raise ValueError(
            f"this site's log has been in a total over {listed(last.sites)}, and the hub now asks for one "
            f"{change}. {_HOW_TO_ACCEPT}"
        )


def _total_of(sites: list[str], keys: dict[str, str]) -> Total:
    return Total(sites, {site: keys[site] for site in sites if site in keys})


def _check_peers(peers: Peers, sites: list[str], site: str) -> None:
    if len(peers.others) != len(sites) - 1:
        raise ValueError(
            f"the run has {len(sites) - 1} other sites, and this site has the keys of {len(peers.others)}"
        )
    peers.check_own_number(sites.index(site))
