"""The coordinator behind a hub. It leads the training, and begins again whenever a party is lost."""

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
from cfrl.vertical.hosts.agreement import KIND, LONGEST_WAIT, TrainingTerms
from cfrl.vertical.hosts.checkpoints import Checkpoints
from cfrl.vertical.hosts.frames import Frame, FrameKind, LostMemberError, as_json
from cfrl.vertical.hosts.sides import MOST_FLOWS
from cfrl.vertical.hosts.switchboard import Switchboard
from cfrl.vertical.protocol.coordinator import Coordinator
from cfrl.vertical.protocol.links import check_parties
from cfrl.vertical.protocol.storage import COORDINATOR_FILE
from cfrl.vertical.settings import choose_settings
from cfrl.vertical.training import schedule

IDLE_SECONDS = 86_400.0
_ROOM_FOR_JSON = 2**17


def init(
    folder: PathLike,
    *,
    address: str,
    sites: Sequence[str],
    preset: str | None = None,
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
    preset, **settings
        As for `cfrl.vertical.train`, with `copies`.
    seed
        Fixes the coordinator's first weights, the batches and the episodes.
    checkpoint_every
        Updates between checkpoints.
    timeout
        The most seconds that any member waits for the training to move on.
    """
    agreed, copies = choose_settings(preset, settings)
    agreement = TrainingTerms(
        settings=agreed,
        copies=copies,
        seed=secrets.randbits(32) if seed is None else seed,
        checkpoint_every=checkpoint_every,
        timeout=timeout,
    )
    own: dict[str, Any] = {"keepalive": keepalive, "certificate": certificate, "key": key}
    HubFolder.create(folder, address, check_parties(sites), KIND, agreement.to_json(), **own)


def serve(folder: PathLike, *, listen: str | None = None) -> Coordinator:
    """Train with the parties of a hub's folder, or carry on; write `coordinator.npz` there, and return it.

    A TimeoutError names the parties that have held it up for too long. The checkpoints then stay.
    """
    hub, agreement = _open(folder)
    model, checkpoints = hub.path / COORDINATOR_FILE, Checkpoints(hub.path)
    with _acceptor(hub, agreement, listen) as end, torch_threads(1):
        board = Switchboard(end, hub.sites, agreement.timeout)
        try:
            while not model.exists():
                with suppress(LostMemberError):
                    _attempt(board, agreement, checkpoints).save(model)
        except ProtocolError as error:
            for name in hub.sites:
                board.refuse(name, error)
            raise
        checkpoints.delete_after(0)
        updates = agreement.settings.updates
        end.report({"round": updates, "rounds": updates, "finished": True})
        board.dismiss()
    return Coordinator.load(model)


def serve_actions(folder: PathLike, *, listen: str | None = None, idle: float = IDLE_SECONDS) -> int:
    """Run the trained federated model whenever every party's `Actor` asks about the same moment.

    Return how often that was, once no party has asked for `idle` seconds.
    """
    hub, agreement = _open(folder)
    idle, served = check_number("idle", idle, 0, LONGEST_WAIT), 0
    if not (model := hub.path / COORDINATOR_FILE).exists():
        raise ValueError(f"{hub.path} has no trained model yet; `cfrl serve` without --act trains it")
    coordinator = Coordinator.load(model)
    with _acceptor(hub, agreement, listen) as end, torch_threads(1), suppress(TimeoutError):
        board = Switchboard(end, hub.sites, idle, acting=True)
        while True:
            try:
                board.connect(coordinator, board.await_moment())
                board.lead(coordinator.act())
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


def _acceptor(hub: HubFolder, agreement: TrainingTerms, listen: str | None) -> Acceptor:
    settings = agreement.settings
    numbers = max(settings.batch_size, agreement.copies) * max(settings.width, settings.outputs, MOST_FLOWS)
    return Acceptor(hub, _ROOM_FOR_JSON + 8 * numbers, listen)


def _attempt(board: Switchboard, agreement: TrainingTerms, checkpoints: Checkpoints) -> Coordinator:
    settings, own = agreement.settings, checkpoints.updates(agreement.checkpoint_every)
    coordinator = Coordinator(board.names, settings, seed=agreement.seed)
    board.end.report({"round": max(own), "rounds": settings.updates})
    frames = board.begin(as_json(**agreement.to_json()))
    start, sides = _read_offers(board, frames, own)
    reader = _check_sides(sides)
    checkpoints.resume(start, coordinator)
    board.connect(coordinator, frames, update=start)
    log.info("all parties are here; training from update %d", start)
    if reader is not None:
        board.lead(coordinator._connected_link.add_flows(reader))
    for update, learns in schedule(settings, agreement.copies, start):
        if learns:
            board.lead(coordinator.learn())
            board.end.report({"round": update + 1})
            if agreement.saves_after(update + 1):
                checkpoints.write(update + 1, coordinator)
        else:
            board.lead(coordinator.act())
            if reader is not None:  # after the step, and after the resets that it may have caused
                board.lead(coordinator._connected_link.add_flows(reader))
                board.lead(coordinator._connected_link.add_flows(reader))
        board.moved_on()
    board.gather(FrameKind.END)
    return coordinator


class _SideFacts(NamedTuple):
    """What a party says of its side of the world."""

    world: dict[str, Any]
    flows: int
    reads: bool
    acts: bool


def _read_offers(
    board: Switchboard, frames: Mapping[str, Frame], updates: list[int]
) -> tuple[int, dict[str, _SideFacts]]:
    """Return the last update of which every member has a checkpoint, and the parties' sides."""
    sides = {}
    for name, frame in frames.items():
        try:
            with frame.fields() as offer:
                flows = check_integer("flows", offer["flows"], 0, MOST_FLOWS)
                sides[name] = _SideFacts(
                    dict(offer["world"]), flows, bool(offer["reads"]), bool(offer["acts"])
                )
                if not (common := [update for update in updates if update in offer["updates"]]):
                    raise ValueError(f"it has no checkpoint of update {updates[-1]}; give it its own --state")
        except ProtocolError as error:
            raise board.refuse(name, error) from None
        updates = common
    return max(updates), sides


def _check_sides(sides: Mapping[str, _SideFacts]) -> str | None:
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
    if len(readers) != (model.flows > 0):
        raise ProtocolError(f"there are {model.flows} flows, which one party must read; {len(readers)} do")
    return readers[0] if readers else None
