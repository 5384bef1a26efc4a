"""What a site insists on, whatever its hub says. docs/hub-privacy.md gives the reason for each rule."""

from dataclasses import dataclass, field, replace

from cfrl.algorithms.offline.method import Offline
from cfrl.engines.plan import Plan
from cfrl.federation.contributors import listed
from cfrl.network.announcement import Announcement, Stage
from cfrl.network.site_state import SiteState
from cfrl.privacy.accounting import DEFAULT_DELTA, Privacy
from cfrl.privacy.errors import ProtocolError
from cfrl.transport.peers import Peers
from cfrl.transport.site_folder import SiteFolder, Total

_HOW_TO_ACCEPT = (
    "The difference of two totals can give a site's sums away. To take part all the same, give "
    "accept_membership_change=True"
)


@dataclass
class Consent:
    """Each refusal is a ValueError. `secure` is True to insist on masks, and False to do without them."""

    folder: SiteFolder
    peers: Peers | None
    secure: bool | None
    accept_membership_change: bool
    _keys: dict[str, str] = field(default_factory=dict)  # the other sites', as the hub has given them

    def check_announcement(self, announcement: Announcement, has_log: bool, state: SiteState) -> None:
        """Refuse a run before anything is sent. `site_plan.py` later holds the plan to the announcement."""
        exact_log = has_log and not announcement.private
        if not announcement.masked:
            self._check_unmasked(exact_log and not state.answered)  # one that has begun goes on as it was
        if self.peers:
            _check_peers(self.peers, announcement.sites, state.site)
        if announcement.epsilon is not None:
            self._check_budget(announcement, state)
        if exact_log and (announcement.stage is Stage.ROUNDS or announcement.quorum is None):
            self._check_members(announcement.present)

    def check_plan(self, plan: Plan, state: SiteState) -> None:
        """Refuse a plan that gives less privacy than the site asks for, and else enter it in the ledger."""
        links = plan.links
        if links.secure and not plan.problem.logs and state.attempt > 1:
            raise ValueError("the hub has begun a masked run again, and would see each round's sum twice")
        sums_vary = links.lossy or links.asked < plan.setup.agents
        is_new = not state.answered and not self.accept_membership_change
        if _adds_exact_log(plan) and links.secure and sums_vary and is_new:
            raise ValueError(f"the sums of this run would not all cover the same sites. {_HOW_TO_ACCEPT}")
        privacy = plan.method.privacy(plan.setup) if isinstance(plan.method, Offline) else None
        self.folder.ledger.charge(str(state.token), privacy)

    def check_key(self, plan: Plan, site: str, agent: int, key: bytes) -> None:
        """Refuse another site's public key, unless it is the one that is pinned and was in the last total."""
        if self.peers:
            self.peers.check(agent, key)
        last = self.folder.last_total
        is_new = last is not None and last.keys.get(site, key.hex()) != key.hex()
        if is_new and _adds_exact_log(plan) and not self.accept_membership_change:
            raise ProtocolError(
                f"{site} has another key than in the last total that this site's log was in: it has lost its "
                f"folder, or somebody stands in for it. {_HOW_TO_ACCEPT}"
            )
        self._keys[site] = key.hex()

    def record_total(self, plan: Plan, sites: list[str]) -> None:
        """Save the sites of a total, before this site's term of it is sent."""
        last = self.folder.last_total
        keys = (last.keys if last else {}) | self._keys
        total = Total(sites, {site: keys[site] for site in sites if site in keys})
        if _adds_exact_log(plan) and total != last:
            self.folder.last_total = total
            self.folder.save()

    def _check_unmasked(self, needs_consent: bool) -> None:
        if self.peers:
            raise ValueError("this site has the keys of its peers, and the run has no secure sum")
        if self.secure:
            raise ValueError("this site insists on masks, and the run has no secure sum")
        if needs_consent and self.secure is None:
            raise ValueError(
                "the run has neither masks nor epsilon, so the hub would read this site's own counts and "
                "sums, from which single rows can be rebuilt. To take part all the same, give secure=False"
            )

    def _check_budget(self, announcement: Announcement, state: SiteState) -> None:
        """A site that cannot afford a run stays out of its roll call, or the others would spend in vain."""
        assert announcement.epsilon
        ledger = self.folder.ledger
        if announcement.masked and not self.peers and ledger.max_epsilon is not None:
            raise ValueError(
                "this site limits epsilon, and in a secure sum it adds only a share of the noise; give it "
                "the keys of its peers, or else the hub could stand in for them all"
            )
        privacy = Privacy.calibrated(announcement.epsilon, announcement.delta or DEFAULT_DELTA, 1)
        replace(ledger).charge(str(state.token), privacy)  # a copy: nothing is spent yet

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


def _check_peers(peers: Peers, sites: list[str], site: str) -> None:
    if len(peers.others) != len(sites) - 1:
        raise ValueError(
            f"the run has {len(sites) - 1} other sites, and this site has the keys of {len(peers.others)}"
        )
    peers.check_own_number(sites.index(site))


def _adds_exact_log(plan: Plan) -> bool:
    return bool(plan.problem.logs) and not plan.config.get("epsilon")
