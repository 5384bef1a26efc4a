"""What a hub keeps of a run that has ended: its result and its settings, and nothing that a site sent.

Every step can be done twice, so whoever finds a run half closed closes it.
"""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfrl.io.archive import reading
from cfrl.io.documents import read_document, write_document
from cfrl.io.files import atomic_write, remove_drafts
from cfrl.network.cohort import COHORT, OLD_AGREEMENT
from cfrl.network.hub_run import with_contributors
from cfrl.network.hub_state import PAGES, STATE, read_state
from cfrl.network.run_settings import RunSettings
from cfrl.policies.base import Policy
from cfrl.policies.learner_policy import LearnerPolicy
from cfrl.policies.vectors import VectorPolicy
from cfrl.problems import World
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.given import Given
from cfrl.results.result import Result, load
from cfrl.runs.terms import LOCAL
from cfrl.transport.folder import HubFolder

RESULT, SITES_RESULT, RECORD = "result.npz", "result-for-sites.npz", "run.json"


class Ending:
    """The folder `runs/N` of a hub's latest run. Its methods that write need the hub's lock."""

    def __init__(self, hub: HubFolder, settings: RunSettings) -> None:
        self._hub, self._settings, self._folder = hub, settings, hub.folder_of(hub.run)
        self.result = self._folder / RESULT

    @property
    def is_closed(self) -> bool:
        """Whether all is done."""
        return (self._folder / RECORD).exists()

    @property
    def result_for_sites(self) -> Path:
        """The file that the sites are sent."""
        return path if (path := self._folder / SITES_RESULT).exists() else self.result

    def close(self, result: Result | None = None) -> None:
        """End the run with this result, with the one that it has already, or with none."""
        self._hub.make_run_folder(self._hub.run)
        if not self.is_closed:
            sites = self._settings.sites
            delivered: list[str] = []
            if result is None and self._hub.has_ended and not self.result.exists():
                result, sites, delivered = self._ending_of_0_2()
            if result is not None:
                if self._settings.from_logs:
                    result._for_members().save(self._folder / SITES_RESULT)
                result.save(self.result)
            if self.result.exists():
                copy_file(self.result, self._hub.path / RESULT)
            settings = self._settings.to_json() | {"sites": sites}
            write_document(self._folder / RECORD, "run", {"settings": settings, "delivered": delivered})
        for name in (STATE, COHORT, OLD_AGREEMENT):
            remove_drafts(self._hub.path / name)
            (self._hub.path / name).unlink(missing_ok=True)
        shutil.rmtree(self._hub.path / PAGES, ignore_errors=True)

    def load(self, own: Mapping[str, Any]) -> Result:
        """Return the result, which acts with the user's own objects."""
        return load_result(self.result, own)

    def sites(self) -> tuple[list[str], set[str]]:
        """Return the run's sites, and those that are known to have its result."""
        with read_document(self._folder / RECORD, "run") as content:
            return list(map(str, content["settings"]["sites"])), set(map(str, content["delivered"]))

    def mark_delivered(self, sites: Collection[str]) -> None:
        """Record that these sites have the result."""
        with read_document(self._folder / RECORD, "run") as content:
            content["delivered"] = sorted({*content["delivered"], *sites})
        write_document(self._folder / RECORD, "run", content)

    def _ending_of_0_2(self) -> tuple[Result, list[str], list[str]]:
        """Return its one result, which named no sites; the run's sites; and those that have the result."""
        result = load(self._hub.path / RESULT)
        present = sites = self._settings.sites[: result.config.agents]  # any others were invited since
        delivered = []
        if (path := self._hub.path / STATE).exists():
            arrays = read_state(path)[1]
            with reading(path):
                _, counted, _ = arrays["sites"]
                present = [site for site, rounds in zip(sites, counted, strict=True) if rounds]
                delivered = [site for site, has in zip(sites, arrays["delivered"], strict=True) if has]
        return with_contributors(result, sites, present, {}), sites, delivered


def load_result(path: Path, own: Mapping[str, Any], world: World | None = None) -> Result:
    """Return a run's result, with the user's own objects and the site's world, for its policy."""
    result = load(path, features=own.get("features"), network=own.get("network"))

    def at_hand(policy: Policy, agent: int) -> Policy:
        # The hub may have had only a shape.
        if isinstance(policy, VectorPolicy) and isinstance(world, Continuous):
            return replace(policy, own_spaces=world.spaces.own_spaces)
        if not isinstance(policy, LearnerPolicy):
            return policy
        make_env = world.maker(policy.seed) if isinstance(world, Given) else None
        settings = {
            name: own.get(name, value) if name in LOCAL else value for name, value in policy.settings.items()
        }
        return replace(policy, code=own.get("algorithm"), make_env=make_env, settings=settings)

    return result._at_hand(at_hand)


def copy_file(source: Path, target: Path) -> None:
    """Copy a file, so that the target is whole or untouched."""
    with source.open("rb") as old, atomic_write(target) as new:
        shutil.copyfileobj(old, new)
