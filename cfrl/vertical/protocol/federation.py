"""A coordinator and its parties in one process. They still exchange only bytes."""

import copy
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from pettingzoo import ParallelEnv
from torch import nn

from cfrl.arguments import check_choice
from cfrl.io.files import PathLike, check_path
from cfrl.policies.base import Actions
from cfrl.vertical.protocol.coordinator import Coordinator
from cfrl.vertical.protocol.links import CoordinatorStep, PartyStep
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.protocol.storage import COORDINATOR_FILE, newest, replacing
from cfrl.vertical.protocol.transport import answer
from cfrl.vertical.worlds.copies import Views, WorldCopies, look, mean_returns, stack

T = TypeVar("T")


class Federation:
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
        if not any(party.role.acts for party in members):
            raise ValueError("at least one party must have two or more actions")
        self.roles, self.settings = [party.role for party in members], coordinator.settings
        self.history: list[tuple[int, float]] = []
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

    def act(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None = None,
        agents: Collection[Any] | None = None,
    ) -> dict[Any, int]:
        """Return the best actions for `env.step`, given what a PettingZoo environment returned.

        Pass `env.agents` as `agents` if some end before others: they get a last observation and no action.
        """
        if isinstance(agents, str) or not isinstance(agents, Collection | None):
            raise TypeError(f"agents must be a list such as env.agents, got {agents!r:.60}")
        names = [role.name for role in self.roles]
        if not isinstance(observations, Mapping):
            raise TypeError(f"observations must be a dict by party, got {type(observations).__name__}")
        keys = {str(agent): agent for agent in observations if str(agent) in names}
        if not keys:
            raise ValueError(f"observations must be keyed by the parties {names}, got {list(observations)}")
        if len(keys) < len(names):
            # A party that is absent has left, unless its name is misspelt. "common" is PettingZoo's own key.
            for key in observations.keys() - {"common"}:
                check_choice("a key of observations", str(key), names)
        present = [agent for agent in keys.values() if agents is None or agent in agents]
        sight = look(self.roles, [keys.get(name, name) for name in names], observations, infos or {}, present)
        actions = self.choose(stack(self.roles, [sight]), explore=False)
        return {agent: int(actions[str(agent)][0]) for agent in present}

    def act_alone(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, int]:
        """Return the fallback actions of the parties in `observations`, for when another cannot be reached.

        No sum is made without all parties. Each acts on its own observation, as in `Party.act_alone`.
        """
        actions = {}
        for agent, seen in observations.items():
            party = self.parties[check_choice("a key of observations", str(agent), self.parties)]
            actions[agent] = party.model.act(seen, (infos or {}).get(agent, {}).get("action_mask"))
        return actions

    def play(self, env: ParallelEnv, starts: Sequence[dict[str, Any]]) -> list[ParallelEnv]:
        """Play a greedy episode for each of the reset options `starts`, and return the finished copies."""
        envs, agents = [copy.deepcopy(env) for _ in starts], env.possible_agents
        running = [(each, *each.reset(seed=row, options=starts[row])) for row, each in enumerate(envs)]
        while running:
            sights = [look(self.roles, agents, seen, infos, each.agents) for each, seen, infos in running]
            actions = self.choose(stack(self.roles, sights), explore=False)
            for row, (each, *_) in enumerate(running):
                seen, *_, infos = each.step({agent: int(actions[str(agent)][row]) for agent in each.agents})
                running[row] = each, seen, infos
            running = [episode for episode in running if episode[0].agents]
        return envs

    def choose(self, views: Views, *, explore: bool) -> dict[str, Actions]:
        """Return every party's actions, a row for each copy of the environment."""
        steps = {name: party.act(*views[name], explore=explore) for name, party in self.parties.items()}
        return self._carry(self.coordinator.act(), steps)

    def learn(self) -> None:
        """Make one update."""
        self._carry(self.coordinator.learn(), {name: party.learn() for name, party in self.parties.items()})

    def networks(self) -> nn.Module:
        """Return all the members' networks."""
        return nn.ModuleList([self.coordinator.model, *(party.model for party in self.parties.values())])

    def _evaluate(self, worlds: WorldCopies) -> None:
        """Play an episode in each of `worlds`, and remember the weights if no earlier ones earned more."""
        returns = mean_returns(lambda: worlds.step(self.choose(worlds.views, explore=False))[0])
        steps = {name: party.keep_if_best(returns[name]) for name, party in self.parties.items()}
        self._carry(self.coordinator.keep_if_best(), steps)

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
