"""A party on its own host, which trains on its own side of the world."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from cfrl.arguments import check_number
from cfrl.io import upgrade_vertical as upgrade
from cfrl.io.documents import read_document, write_document
from cfrl.io.files import PathLike
from cfrl.policies.networks import torch_threads
from cfrl.transport.connections import log
from cfrl.transport.invitations import Invitation
from cfrl.transport.site_folder import SiteFolder
from cfrl.vertical.hosts.checkpoints import Checkpoints
from cfrl.vertical.hosts.connection import MODEL_FILE, HubConnection, read_invitation
from cfrl.vertical.hosts.frames import FrameKind, LostMemberError, as_json
from cfrl.vertical.hosts.sides import Side, Sides, check_side, describe, digest_of, role_of
from cfrl.vertical.hosts.terms import TrainingTerms, check_allowed, revealing
from cfrl.vertical.learning.networks import stream
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.protocol.storage import reading
from cfrl.vertical.protocol.transport import LONGEST_WAIT
from cfrl.vertical.settings import Settings
from cfrl.vertical.training import copies_needed, copies_of, schedule
from cfrl.vertical.worlds.copies import Step, mean_returns

MakeEncoder = Callable[[Settings], nn.Module]


def join(
    invitation: PathLike,
    env: Side | str | Callable[[], Side],
    *,
    state: PathLike,
    peers: PathLike | None = None,
    allow: Mapping[str, Any] | None = None,
    proxy: str | None = None,
    encoder: MakeEncoder | None = None,
    seed: int | None = None,
    timeout: float = TrainingTerms.timeout,
) -> Party:
    """Take part in a vertical hub's training, or carry on; write `party.npz` in `state`, and return it.

    Parameters
    ----------
    invitation
        This party's file from the hub's folder.
    env
        Its own observations, actions and reward: a Gymnasium environment, its id, or a function that makes
        one. Given the same seed, all parties' environments must play the same episode, of the same length.
    state
        A folder of its own, for its key and its checkpoints, which hold its replay buffer.
    peers
        A file with the other parties' keys, from `cfrl key`. With it, not even the hub can swap a key.
    allow
        Settings that it accepts although they reveal more than the defaults, such as ``{"width": 4}``.
    proxy
        The URL of an HTTP proxy through which to reach the hub.
    encoder
        A function that makes its encoder, given the hub's `Settings`.
    seed
        For its first weights, exploration and noise.
    timeout
        The most seconds to wait for the training to begin. From then on the hub's own limit holds.
    """
    invited, timeout = read_invitation(invitation), check_number("timeout", timeout, 0, LONGEST_WAIT)
    limits = check_allowed(allow)
    if isinstance(encoder, nn.Module) or not (encoder is None or callable(encoder)):
        raise TypeError("encoder must be a function that makes a torch.nn.Module, given the settings")
    with ExitStack() as stack, torch_threads(1), torch.enable_grad():

        def make_sides(count: int) -> list[Side]:
            return [stack.enter_context(side) for side in copies_of(env, check_side, count)]

        training = _Training(invited.site, make_sides, encoder, stream(seed))
        folder = stack.enter_context(SiteFolder(state))
        hub, model = HubConnection(invited, folder, peers, proxy), folder.path / MODEL_FILE
        record = _Record(folder.path, invited, training.digest, limits)
        if not record.finished:
            with hub.dialer:
                training.run(hub, record, timeout)
            record.finish()
        Checkpoints(folder.path).delete_after(0)
        with reading(model, "vertical party") as (settings, *_):
            own_encoder = None if encoder is None else encoder(settings)
        return Party.load(model, own_encoder)


class _Record:
    """The file `party.json`: whose folder it is, which data it trains on, and what it has agreed to."""

    def __init__(self, folder: Path, invited: Invitation, digest: str, limits: Mapping[str, Any]) -> None:
        self.folder, self._path, self._limits = folder, folder / "party.json", limits
        owner = {"hub": invited.hub, "name": invited.site}
        self._content: dict[str, Any] = owner | {"finished": False, "data": None, "settings": None}
        if self._path.exists():
            with read_document(self._path, "vertical site") as content:
                self._content = {name: upgrade.vertical_site(content)[name] for name in self._content}
        if any(self._content[name] != owner[name] for name in owner):
            raise ValueError(f"state: {folder} belongs to another hub or party; give another folder")
        self.finished = self._content["finished"] is True
        if self._content["data"] not in (None, digest) and (self.finished or Checkpoints(folder).written()):
            raise ValueError(
                f"env gives other data than {folder} was trained on; give the same files and options as "
                "before. To train on other data, make a new hub, and give each party a new folder"
            )
        self._write(data=digest)

    def accept(self, settings: Settings) -> None:
        """Refuse settings that reveal more than it allows, unless it has agreed to them before."""
        offered, excess = dataclasses.asdict(settings), revealing(settings, self._limits)
        if excess and self._content["settings"] not in (offered, upgrade.ANY_SETTINGS):
            flags = " ".join(f"--allow {name}={value}" for name, value in excess.items())
            raise ValueError(
                f"the hub's settings reveal more of this party's data than it allows; to accept them, "
                f"give {flags}, or in Python allow={excess}"
            )
        self._write(settings=offered)

    def finish(self) -> None:
        """Note that every member has written its model."""
        self._write(finished=True)

    def _write(self, **changes: Any) -> None:
        self._content |= changes
        write_document(self._path, "vertical site", self._content)


class _Training:
    """One party's training, through all the hub's attempts."""

    def __init__(
        self,
        name: str,
        make_sides: Callable[[int], list[Side]],
        encoder: MakeEncoder | None,
        rng: np.random.Generator,
    ) -> None:
        self._name, self._make_sides, self._encoder = name, make_sides, encoder
        self._seed, self._envs = int(rng.integers(2**63)), make_sides(1)
        self._side = describe(name, self._envs[0])
        self.digest = digest_of(name, self._envs[0], self._side["flows"])

    def run(self, hub: HubConnection, record: _Record, timeout: float) -> None:
        """Return when the hub says that every member has written its model."""
        hub.deadline = time.monotonic() + timeout
        while hub.announcement is None or hub.announcement.kind == FrameKind.BEGIN:
            begin, hub.announcement = hub.announcement, None
            try:
                if begin is None:
                    hub.receive()
                    continue
                with begin.fields() as fields:
                    terms = TrainingTerms.from_json(fields, "the hub")
                record.accept(terms.settings)
                hub.attempt, hub.clock, timeout = begin.attempt, 0, terms.timeout
                self._attempt(hub, terms, record.folder)
            except LostMemberError:
                pass
            except TimeoutError as error:
                raise TimeoutError(
                    f"nothing has moved on for {timeout:g} s: {error}; join again to carry on"
                ) from None
        if not (record.folder / MODEL_FILE).exists():
            raise ValueError(f"the hub has finished, but {record.folder} has no model of {self._name}")

    def _attempt(self, hub: HubConnection, terms: TrainingTerms, folder: Path) -> None:
        name, settings, checkpoints = self._name, terms.settings, Checkpoints(folder)
        if len(self._envs) != copies_needed(settings):
            self._envs = self._make_sides(copies_needed(settings))
        party, own = self._new_party(settings), checkpoints.updates(terms.checkpoint_every)

        def extend_deadline() -> None:
            hub.deadline = time.monotonic() + terms.timeout

        def add_flows(sides: Sides, flows: NDArray[np.float64]) -> Any:
            hub.clock = sides.clock
            return hub.take_part(party._connected_link.add_flows(flows, self._side["reads"]))

        def start_episodes(envs: list[Side], seed: list[int], twins: int) -> Sides:
            sides = Sides(party.role, envs, np.random.default_rng(seed), twins, self._side["flows"])
            sides.restart(functools.partial(add_flows, sides))
            return sides

        def play_step(sides: Sides, explore: bool) -> Step:
            actions = hub.take_part(party.act(*sides.views[name], explore=explore))
            step = sides.step(actions, functools.partial(add_flows, sides))
            sides.restart(functools.partial(add_flows, sides))
            hub.clock = sides.clock
            extend_deadline()
            return step

        extend_deadline()
        offer = as_json(key=hub.key.hex(), updates=own, **self._side)
        resume = hub.exchange(FrameKind.BEGIN, offer, FrameKind.RESUME)
        with resume.fields() as fields:
            start = own[own.index(fields["update"])]
        checkpoints.resume(start, party)
        hub.connect(party, resume)
        log.info("training from update %d, with width %d and noise %g", start, settings.width, settings.noise)
        sides = start_episodes(self._envs[: settings.copies], [terms.seed, start], settings.twins)
        for update, learns in schedule(settings, start):
            if not learns:
                party.record(*play_step(sides, explore=True).of(name))
                continue
            hub.take_part(party.learn())
            if settings._evaluates_after(update + 1):
                evaluated = start_episodes(self._envs[settings.copies :], [terms.seed, 0, 1], 1)
                returns = mean_returns(functools.partial(play_step, evaluated, explore=False))
                hub.take_part(party.keep_if_best(returns[name]))
            if terms.saves_after(update + 1):
                checkpoints.write(update + 1, party)
            extend_deadline()
        party.trainer.return_to_best()
        party.save(folder / MODEL_FILE)
        hub.exchange(FrameKind.END, b"", FrameKind.END)

    def _new_party(self, settings: Settings) -> Party:
        side, encoder = self._envs[0], None if self._encoder is None else self._encoder(settings)
        spaces, myopic = (side.observation_space, side.action_space), role_of(self._name, side).myopic
        return Party(self._name, *spaces, settings, encoder=encoder, myopic=myopic, seed=self._seed)
