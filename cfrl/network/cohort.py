"""The sites whose answers a run's rounds add up, and the labels on which their logs agree."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from cfrl.arguments import check_integer
from cfrl.io.documents import read_document, write_document
from cfrl.network.announcement import Announcement, Stage
from cfrl.network.hub_state import STATE
from cfrl.network.run_settings import RunSettings
from cfrl.problems.logs.agreement import Agreement
from cfrl.transport.folder import HubFolder, check_sites

COHORT = "cohort.json"
OLD_AGREEMENT = "agreement.json"  # where 0.2.0 kept the labels


@dataclass(frozen=True)
class Cohort:
    """Some algorithms cannot lose a site in mid-run. They begin again, as the next `attempt`.

    Attributes
    ----------
    sites : their names, by the agents' numbers.
    absent : those that were not at the roll call. They keep their numbers, and so pinned keys stay valid.
    agreement : None without logs, and before the roll call.
    """

    attempt: int
    sites: list[str]
    absent: list[str]
    agreement: Agreement | None

    @classmethod
    def read(cls, hub: HubFolder, settings: RunSettings) -> Self:
        """Return the stored cohort, or else the one with which every run begins."""
        if (hub.path / COHORT).exists():
            with read_document(hub.path / COHORT, "cohort") as content:
                sites, absent = list(content["sites"]), list(content["absent"])
                check_sites(sites)
                if not set(absent) <= set(sites) <= set(settings.sites):
                    raise ValueError("its sites are not those of the run")
                agreement = content["agreement"] and Agreement.from_json(content["agreement"])
                return cls(check_integer("its attempt", content["attempt"]), sites, absent, agreement)
        agreement = None
        if (hub.path / OLD_AGREEMENT).exists():
            with read_document(hub.path / OLD_AGREEMENT, "agreement") as content:
                agreement = Agreement.from_json(content)
        elif settings.from_logs and (hub.path / STATE).exists():  # 0.2.0 had no roll call for given labels
            agreement = Agreement(settings.labels["states"], settings.labels["actions"])
        return cls(1, settings.sites, [], agreement)

    def write(self, hub: HubFolder) -> None:
        """Store it."""
        agreement = self.agreement and self.agreement.to_json()
        write_document(hub.path / COHORT, "cohort", vars(self) | {"agreement": agreement})

    @property
    def absent_numbers(self) -> frozenset[int]:
        """The absent sites as agents."""
        return frozenset(map(self.sites.index, self.absent))

    def next_attempt(self, without: Collection[str]) -> Self:
        """Return the cohort that begins again. For logs, another roll call then finds who is there."""
        sites = self.sites if self.agreement else [site for site in self.sites if site not in without]
        return type(self)(self.attempt + 1, sites, [], None)

    def announcement(self, run: int, settings: RunSettings, stage: Stage) -> Announcement:
        """Return what the sites are told."""
        first = settings.announcement(run)
        return replace(first, stage=stage, attempt=self.attempt, sites=self.sites, absent=self.absent)
