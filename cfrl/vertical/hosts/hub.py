"""The coordinator behind a hub. It leads the training, and begins again whenever a party is lost."""

import dataclasses
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cfrl.arguments import check_integer, check_number
from cfrl.io.files import PathLike
from cfrl.policies.networks import torch_threads
from cfrl.privacy.errors import ProtocolError
from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import log
from cfrl.transport.folder import KEEPALIVE, HubFolder
from cfrl.vertical.hosts.checkpoints import Checkpoints
from cfrl.vertical.hosts.frames import Frame, FrameKind, LostMemberError, as_json
from cfrl.vertical.hosts.router import PartyRouter
from cfrl.vertical.hosts.sides import MOST_FLOWS
from cfrl.vertical.hosts.terms import KIND, TrainingTerms
from cfrl.vertical.protocol.channel import Topic
from cfrl.vertical.protocol.coordinator import Coordinator
from cfrl.vertical.protocol.links import check_parties
from cfrl.vertical.protocol.storage import COORDINATOR_FILE
from cfrl.vertical.protocol.transport import LONGEST_WAIT
from cfrl.vertical.settings import make_settings
from cfrl.vertical.training import schedule
from cfrl.vertical.worlds.copies import EVALUATION_EPISODES

IDLE_SECONDS = 86_400.0
_ROOM_FOR_JSON = 2**17


def init(
    folder: PathLike,
    *,
    address: str,
    sites: Sequence[str],
    seed: int | None = None,
    checkpoint_every: int = TrainingTerms.checkpoint_every,
    timeout: float = TrainingTerms.timeout,
    keepalive: float = KEEPALIVE,
    certificate: PathLike | None = None,
    key: PathLike | None = None,
    **settings: Any,
) -> None:
    """Make a hub's folder for a vertical federation, with an invitation for each party.

    Parameters
    ----------
    folder, address, sites, keepalive, certificate, key
        As for `cfrl.network.init`. The sites are the parties.
    **settings
        As for `cfrl.vertical.train`. Each party must allow those that reveal more than the defaults.
    seed
        Fixes the coordinator's first weights, the batches and the episodes.
    checkpoint_every
        Updates between checkpoints.
    timeout
        The most seconds that any member waits for the training to move on.
    """
    terms = TrainingTerms(
        settings=make_settings(settings),
        seed=secrets.randbits(32) if seed is None else seed,
        checkpoint_every=checkpoint_every,
        timeout=timeout,
    )
    own: dict[str, Any] = {"keepalive": keepalive, "certificate": certificate, "key": key}
    HubFolder.create(folder, address, check_parties(sites), KIND, dataclasses.asdict(terms), **own)


def serve(folder: PathLike, *, listen: str | None = None) -> Coordinator:
    """Train with the parties of a hub's folder, or carry on; write `coordinator.npz` there, and return it.

    A TimeoutError names the parties that have held it up for too long. The checkpoints then stay.
    """
    hub, terms = _open(folder)
    model, checkpoints = hub.path / COORDINATOR_FILE, Checkpoints(hub.path)
    with _acceptor(hub, terms, listen) as acceptor, torch_threads(1):
        router = PartyRouter(acceptor, hub.sites, terms.timeout)
        try:
            while not model.exists():
                with suppress(LostMemberError):
                    _attempt(router, terms, checkpoints).save(model)
        except ProtocolError as error:
            for name in hub.sites:
                router.send_away(name, error)
            raise
        checkpoints.delete_after(0)
        updates = terms.settings.updates
        acceptor.report({"round": updates, "rounds": updates, "finished": True})
        router.dismiss()
    return Coordinator.load(model)


def serve_actions(folder: PathLike, *, listen: str | None = None, idle: float = IDLE_SECONDS) -> int:
    """Run the trained federated model whenever every party's `Actor` asks about the same moment.

    Return how often that was, once no party has asked for `idle` seconds.
    """
    hub, terms = _open(folder)
    idle, served = check_number("idle", idle, 0, LONGEST_WAIT), 0
    if not (model := hub.path / COORDINATOR_FILE).exists():
        raise ValueError(f"{hub.path} has no trained model yet; `cfrl serve` without --act trains it")
    coordinator = Coordinator.load(model)
    with _acceptor(hub, terms, listen) as acceptor, torch_threads(1), suppress(TimeoutError):
        router = PartyRouter(acceptor, hub.sites, idle, acting=True)
        while True:
            try:
                router.connect(coordinator, router.await_moment())
                router.lead(coordinator.act())
                served += 1
            except ProtocolError as error:
                log.warning("the parties must fall back: %s", error)
            except LostMemberError:
                pass
    return served


def _open(folder: PathLike) -> tuple[HubFolder, TrainingTerms]:
    if (hub := HubFolder(folder)).kind != KIND:
        raise ValueError(f"{hub.path} is not a vertical federation's hub; `cfrl vertical init` makes one")
    return hub, TrainingTerms.from_json(hub.settings, hub.path)


def _acceptor(hub: HubFolder, terms: TrainingTerms, listen: str | None) -> Acceptor:
    settings = terms.settings
    rows = max(settings.batch_size, settings.copies, EVALUATION_EPISODES)
    return Acceptor(
        hub, _ROOM_FOR_JSON + 8 * rows * max(settings.width, settings.outputs, MOST_FLOWS), listen
    )


def _attempt(router: PartyRouter, terms: TrainingTerms, checkpoints: Checkpoints) -> Coordinator:
    settings, own = terms.settings, checkpoints.updates(terms.checkpoint_every)
    coordinator = Coordinator(router.names, settings, seed=terms.seed)
    router.acceptor.report({"round": max(own), "rounds": settings.updates})
    frames = router.begin(as_json(**dataclasses.asdict(terms)))
    start, sides = _read_offers(router, frames, own)
    reader = _check_sides(sides)
    checkpoints.resume(start, coordinator)
    router.connect(coordinator, frames, update=start)
    log.info("all parties are here; training from update %d", start)

    def add_flows() -> None:
        if reader is not None:
            router.lead(coordinator._connected_link.add_flows(reader))

    def play_step() -> None:
        router.lead(coordinator.act())
        add_flows()
        add_flows()  # of the resets that the step may have caused
        router.extend_deadline()

    add_flows()
    for update, learns in schedule(settings, start):
        if not learns:
            play_step()
            continue
        router.lead(coordinator.learn())
        if settings._evaluates_after(update + 1):
            add_flows()
            while not router.comes_next(Topic.RETURNS):
                play_step()
            router.lead(coordinator.keep_if_best())
        router.acceptor.report({"round": update + 1})
        if terms.saves_after(update + 1):
            checkpoints.write(update + 1, coordinator)
        router.extend_deadline()
    router.gather(FrameKind.END)
    coordinator.trainer.return_to_best()
    return coordinator


class _SideDescription(NamedTuple):
    """What a party says of its side of the world."""

    world: dict[str, Any]
    flows: int
    reads: bool
    acts: bool


def _read_offers(
    router: PartyRouter, frames: Mapping[str, Frame], updates: list[int]
) -> tuple[int, dict[str, _SideDescription]]:
    """Return the last update of which every member has a checkpoint, and the parties' sides."""
    sides = {}
    for name, frame in frames.items():
        try:
            with frame.fields() as offer:
                flows = check_integer("flows", offer["flows"], 0, MOST_FLOWS)
                sides[name] = _SideDescription(
                    dict(offer["world"]), flows, bool(offer["reads"]), bool(offer["acts"])
                )
                if not (common := [update for update in updates if update in offer["updates"]]):
                    raise ValueError(f"it has no checkpoint of update {updates[-1]}; give it its own --state")
        except ProtocolError as error:
            raise router.send_away(name, error) from None
        updates = common
    return max(updates), sides


def _check_sides(sides: Mapping[str, _SideDescription]) -> str | None:
    """Refuse sides that are not of one world. Return the party that reads the flows, if there are any."""
    first, model = next(iter(sides.items()))
    for name, side in sides.items():
        for key in sorted(side.world.keys() | model.world.keys()):
            if (own := side.world.get(key)) != (theirs := model.world.get(key)):
                raise ProtocolError(f"{name!r} has {key!s:.40}={own!r:.60}, but {first!r} has {theirs!r:.60}")
        if side.flows != model.flows:
            raise ProtocolError(f"{name!r} has {side.flows} flows, but {first!r} has {model.flows}")
    if not any(side.acts for side in sides.values()):
        raise ProtocolError("at least one party must have two or more actions")
    readers = [name for name, side in sides.items() if side.reads]
    if len(readers) != (1 if model.flows else 0):
        raise ProtocolError(f"there are {model.flows} flows, which one party must read; {len(readers)} do")
    return readers[0] if readers else None
