"""A party on its own host, which trains on its own side of the world."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from cfrl.arguments import check_number
from cfrl.io.documents import read_document, write_document
from cfrl.io.files import PathLike
from cfrl.policies.networks import torch_threads
from cfrl.transport.connections import log
from cfrl.transport.invitations import Invitation
from cfrl.transport.site_folder import SiteFolder
from cfrl.vertical.hosts.agreement import LONGEST_WAIT, TrainingTerms
from cfrl.vertical.hosts.checkpoints import Checkpoints
from cfrl.vertical.hosts.frames import FrameKind, LostMemberError, as_json
from cfrl.vertical.hosts.line import MODEL_FILE, Line, read_invitation
from cfrl.vertical.hosts.sides import Side, Sides, check_side, describe, role_of
from cfrl.vertical.learning.networks import stream
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.protocol.storage import stored_settings
from cfrl.vertical.settings import Settings
from cfrl.vertical.training import copies_of, schedule

MakeEncoder = Callable[[Settings], nn.Module]


def join(
    invitation: PathLike,
    env: Side | str | Callable[[], Side],
    *,
    state: PathLike,
    peers: PathLike | None = None,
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
    encoder
        A function that makes its encoder, given the hub's `Settings`.
    seed
        For its first weights, exploration and noise.
    timeout
        The most seconds to wait for the training to begin. From then on the hub's own limit holds.
    """
    invited, timeout = read_invitation(invitation), check_number("timeout", timeout, 0, LONGEST_WAIT)
    if isinstance(encoder, nn.Module) or not (encoder is None or callable(encoder)):
        raise TypeError("encoder must be a function that makes a torch.nn.Module, given the settings")
    with ExitStack() as stack, torch_threads(1), torch.enable_grad():

        def make_sides(count: int) -> list[Side]:
            return [stack.enter_context(side) for side in copies_of(env, check_side, count)]

        training = _Training(invited.site, make_sides, encoder, stream(seed))
        folder = stack.enter_context(SiteFolder(state))
        line, model = Line(invited, folder, peers), folder.path / MODEL_FILE
        if not _claim(folder.path, invited):
            with line.dialer:
                training.run(line, folder.path, timeout)
            _claim(folder.path, invited, finished=True)
        Checkpoints(folder.path).delete_after(0)
        return Party.load(
            model, None if encoder is None else encoder(stored_settings(model, "vertical party"))
        )


def _claim(folder: Path, invited: Invitation, *, finished: bool = False) -> bool:
    """Mark a folder as this party's, and return whether its training has finished."""
    path, owner = folder / "party.json", {"hub": invited.hub, "name": invited.site}
    if finished or not path.exists():
        write_document(path, "vertical site", owner | {"finished": finished})
    with read_document(path, "vertical site") as content:
        found, finished = {name: content[name] for name in owner}, content["finished"] is True
    if found != owner:
        raise ValueError(f"state: {folder} belongs to another hub or party; give another folder")
    return finished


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

    def run(self, line: Line, folder: Path, timeout: float) -> None:
        """Return when the hub says that every member has written its model."""
        line.deadline = time.monotonic() + timeout
        while line.call is None or line.call.kind == FrameKind.BEGIN:
            call, line.call = line.call, None
            try:
                if call is None:
                    line.receive()
                    continue
                with call.fields() as fields:
                    agreement = TrainingTerms.from_json(fields, "the hub")
                line.attempt, line.clock, timeout = call.attempt, 0, agreement.timeout
                self._attempt(line, agreement, folder)
            except LostMemberError:
                pass
            except TimeoutError as error:
                raise TimeoutError(
                    f"nothing has moved on for {timeout:g} s: {error}; join again to carry on"
                ) from None
        if not (folder / MODEL_FILE).exists():
            raise ValueError(f"the hub has finished its training, but {folder} has no model of {self._name}")

    def _attempt(self, line: Line, agreement: TrainingTerms, folder: Path) -> None:
        name, settings, checkpoints = self._name, agreement.settings, Checkpoints(folder)
        if len(self._envs) != agreement.copies:
            self._envs = self._make_sides(agreement.copies)
        party, own = self._new_party(settings), checkpoints.updates(agreement.checkpoint_every)

        def moved_on() -> None:
            line.deadline = time.monotonic() + agreement.timeout

        def add_flows(flows: NDArray[np.float64]) -> Any:
            line.clock = sides.clock
            return line.take_part(party._connected_link.add_flows(flows, self._side["reads"]))

        moved_on()
        resume = line.exchange(
            FrameKind.BEGIN, as_json(key=line.key.hex(), updates=own, **self._side), FrameKind.RESUME
        )
        with resume.fields() as fields:
            start = own[own.index(fields["update"])]
        checkpoints.resume(start, party)
        line.connect(party, resume)
        log.info("training from update %d, with width %d and noise %g", start, settings.width, settings.noise)
        episodes = np.random.default_rng([agreement.seed, start])
        sides = Sides(party.role, self._envs, episodes, settings.twins, self._side["flows"])
        sides.restart(add_flows)
        for update, learns in schedule(settings, agreement.copies, start):
            if learns:
                line.take_part(party.learn())
                if agreement.saves_after(update + 1):
                    checkpoints.write(update + 1, party)
            else:
                actions = line.take_part(party.act(*sides.views[name], explore=True))
                party.record(*sides.step(actions, add_flows).of(name))
                sides.restart(add_flows)
                line.clock = sides.clock
            moved_on()
        party.save(folder / MODEL_FILE)
        line.exchange(FrameKind.END, b"", FrameKind.END)

    def _new_party(self, settings: Settings) -> Party:
        side, encoder = self._envs[0], None if self._encoder is None else self._encoder(settings)
        spaces, myopic = (side.observation_space, side.action_space), role_of(self._name, side).myopic
        return Party(self._name, *spaces, settings, encoder=encoder, myopic=myopic, seed=self._seed)
