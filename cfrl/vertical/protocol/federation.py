"""A coordinator and its parties in one process. They still exchange only bytes."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from torch import nn

from cfrl.arguments import check_choice
from cfrl.io.files import PathLike, check_path
from cfrl.vertical.learning.replay import ReplayBatch
from cfrl.vertical.learning.team import Team
from cfrl.vertical.protocol.coordinator import Coordinator
from cfrl.vertical.protocol.links import CoordinatorStep, PartyStep
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.protocol.storage import COORDINATOR_FILE, newest, replacing
from cfrl.vertical.protocol.transport import answer
from cfrl.vertical.worlds.copies import Step, Views
from cfrl.vertical.worlds.role import Actions, Floats

T = TypeVar("T")


class Federation(Team):
    """Connects `coordinator` and `parties`, with fresh keys, and carries their messages.

    Attributes
    ----------
    coordinator, parties
        The members; `parties` is a dict by name.
    uplink_bytes, downlink_bytes
        For each party, the bytes that it has sent and received, with headers and tags.
    history
        After `train`, a row of (updates so far, the sum of all rewards) for each training episode.
    """

    def __init__(self, coordinator: Coordinator, parties: Iterable[Party]) -> None:
        members = list(parties)
        names = [party.name for party in members]
        if sorted(names) != sorted(coordinator.parties):
            raise ValueError(f"the coordinator expects the parties {list(coordinator.parties)}, got {names}")
        super().__init__("federated", [party.role for party in members], coordinator.settings)
        self.coordinator, self.parties = coordinator, dict(zip(names, members, strict=True))
        self.uplink_bytes, self.downlink_bytes = dict.fromkeys(names, 0), dict.fromkeys(names, 0)
        self.connect()

    def connect(self) -> None:
        """Agree on fresh keys, as is needed after a `ProtocolError`."""
        self._carry(self.coordinator.connect(), {name: p.connect() for name, p in self.parties.items()})

    def save(self, folder: PathLike) -> None:
        """Write `coordinator.npz` and, in the order of its `parties`, `party-1.npz`, `party-2.npz`, ...

        If it fails or is killed, `load` still finds the last save that finished.
        """
        stamp = secrets.token_hex(8)
        with replacing(check_path("folder", folder)) as drafts:
            self.coordinator.save(drafts / COORDINATOR_FILE, stamp)
            for number, party in enumerate(self.coordinator.parties, 1):
                self.parties[party].save(drafts / f"party-{number}.npz", stamp)

    @classmethod
    def load(cls, folder: PathLike, encoders: Mapping[str, nn.Module] | None = None) -> Self:
        """Return the federation that `save` wrote. `encoders` is as for `train`, and receives the weights."""
        source = check_path("folder", folder)
        coordinator = Coordinator.load(newest(source, COORDINATOR_FILE))
        own = check_encoders(encoders, coordinator.parties)
        files = {name: f"party-{number}.npz" for number, name in enumerate(coordinator.parties, 1)}
        self = cls(coordinator, [Party.load(newest(source, files[name]), own.get(name)) for name in files])
        for name, party in self.parties.items():
            if party.stamp != coordinator.stamp:
                raise ValueError(f"{source / files[name]} and {COORDINATOR_FILE} come from different saves")
        return self

    def act_alone(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, int]:
        """Return the fallback actions of the parties in `observations`, for when another cannot be reached.

        No sum is made without all parties. Each acts on its own observation, as in `Party.act_alone`.
        """
        actions = {}
        for agent, seen in observations.items():
            party = self.parties[check_choice("a key of observations", str(agent), self.parties)]
            row, mask = party.role.copy_view(seen, (infos or {}).get(agent, {}))
            actions[agent] = int(party.act_alone(row[None], np.asarray(mask)[None])[0])
        return actions

    def choose(self, views: Views, *, explore: bool) -> dict[str, Actions]:
        steps = {name: party.act(*views[name], explore=explore) for name, party in self.parties.items()}
        return self._carry(self.coordinator.act(), steps)

    def record(self, step: Step) -> None:
        for name, party in self.parties.items():
            party.record(*step.of(name))

    def learn(self) -> None:
        self._carry(self.coordinator.learn(), {name: party.learn() for name, party in self.parties.items()})

    def _replay_batches(self, batches: Mapping[str, ReplayBatch]) -> list[Floats]:
        """Learn from `batches`, and return the coordinator's three totals, each followed by its reply."""
        with self.coordinator._connected_link.recording() as heard:
            self._carry(
                self.coordinator.learn(), {n: party.learn(batches[n]) for n, party in self.parties.items()}
            )
        return heard

    def networks(self) -> nn.Module:
        return nn.ModuleList([self.coordinator.model, *(party.model for party in self.parties.values())])

    def _carry(self, coordinator: CoordinatorStep, parties: Mapping[str, PartyStep[T]]) -> dict[str, T]:
        next(coordinator)
        messages = {name: next(step) for name, step in parties.items()}
        results: dict[str, Any] = {}
        while not results:
            replies, _ = answer(coordinator, messages)
            for name, step in parties.items():
                self.uplink_bytes[name] += len(messages[name])
                self.downlink_bytes[name] += len(replies[name])
                try:
                    messages[name] = step.send(replies[name])
                except StopIteration as end:
                    results[name] = end.value
        return results


def check_encoders(encoders: Mapping[str, nn.Module] | None, names: Sequence[str]) -> Mapping[str, nn.Module]:
    """Return the users' encoders by party, if each party has weights of its own."""
    if encoders is None:
        return {}
    if not isinstance(encoders, Mapping) or not all(isinstance(e, nn.Module) for e in encoders.values()):
        raise TypeError("encoders must be a dict from a party's name to a torch.nn.Module")
    owners: dict[int, str] = {}
    for name, encoder in encoders.items():
        check_choice("a key of encoders", name, names)
        for weight in encoder.parameters():
            if (owner := owners.setdefault(id(weight), name)) != name:
                raise ValueError(f"the encoders of {owner!r} and {name!r} share weights; give each its own")
    return encoders
