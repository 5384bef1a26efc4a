"""A coordinator and its parties in one process. They still exchange only bytes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from torch import nn

from cfrl.arguments import check_choice
from cfrl.io.files import PathLike, check_path
from cfrl.vertical.learning.team import Team
from cfrl.vertical.protocol.coordinator import Coordinator
from cfrl.vertical.protocol.links import CoordinatorStep, PartyStep
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.protocol.transport import answer
from cfrl.vertical.worlds.copies import Step, Views
from cfrl.vertical.worlds.role import Actions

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
        """Write `coordinator.npz` and, in the order of its `parties`, `party-1.npz`, `party-2.npz`, ..."""
        target = check_path("folder", folder)
        target.mkdir(parents=True, exist_ok=True)
        self.coordinator.save(target / "coordinator.npz")
        for number, name in enumerate(self.coordinator.parties, 1):
            self.parties[name].save(target / f"party-{number}.npz")

    @classmethod
    def load(cls, folder: PathLike, encoders: Mapping[str, nn.Module] | None = None) -> Self:
        """Return the federation that `save` wrote. `encoders` is as for `train`, and receives the weights."""
        source = check_path("folder", folder)
        coordinator = Coordinator.load(source / "coordinator.npz")
        own = check_encoders(encoders, coordinator.parties)
        names = enumerate(coordinator.parties, 1)
        return cls(
            coordinator, [Party.load(source / f"party-{number}.npz", own.get(name)) for number, name in names]
        )

    def choose(self, views: Views, *, explore: bool) -> dict[str, Actions]:
        steps = {name: party.act(*views[name], explore=explore) for name, party in self.parties.items()}
        return self._carry(self.coordinator.act(), steps)

    def record(self, step: Step) -> None:
        for name, party in self.parties.items():
            party.record(*step.of(name))

    def learn(self) -> None:
        self._carry(self.coordinator.learn(), {name: party.learn() for name, party in self.parties.items()})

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
