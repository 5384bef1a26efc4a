"""The coordinator: it owns the federated model, and sees only sums."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor

from cfrl.io.archive import Arrays
from cfrl.io.files import PathLike
from cfrl.policies.networks import seeded
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.fixed_point import FixedPoint
from cfrl.vertical.learning.networks import Perceptron, Trainer, load_weights, stream, weights_of
from cfrl.vertical.learning.q_learning import loss_slope
from cfrl.vertical.protocol.channel import Topic
from cfrl.vertical.protocol.links import CoordinatorLink, CoordinatorStep, check_parties
from cfrl.vertical.protocol.storage import reading, stamp_after, write_model
from cfrl.vertical.settings import Settings, check_settings


class Coordinator:
    """The member of a vertical federation that adds the parties' mid-products and runs the federated model.

    Parameters
    ----------
    parties
        The names of 2 to 100 parties.
    settings
        The same for every member.
    seed
        For the first weights and the order of the batches, and never for keys.
    """

    def __init__(
        self, parties: Iterable[str], settings: Settings = Settings(), *, seed: int | None = None
    ) -> None:
        self.parties, self.settings = check_parties(parties), check_settings(settings)
        self._rng = stream(seed)
        with seeded(self._rng):
            self.model = Perceptron(settings.width, settings.hidden, settings.outputs)
        self.trainer = Trainer(self.model, settings)
        # Every party's file repeats this name, so models that were not trained together cannot be mixed.
        self._federation = secrets.token_hex(8)
        self.stamp = ""  # of the save that it was loaded from
        self._link: CoordinatorLink | None = None

    def connect(self) -> CoordinatorStep:
        """Hand every party the others' public keys."""
        self._link = None
        hellos = yield {}
        self._link = CoordinatorLink(
            self.parties, hellos, self.settings, self._federation, int(self._rng.integers(2**63))
        )
        return self._link.welcomes

    def act(self) -> CoordinatorStep:
        """Return the federated model's output to the parties that act."""
        link = self._connected_link
        messages = yield {}
        total = self._total(Topic.ACTING, link.codes.mid_products, messages)
        with torch.no_grad():
            features = self.model(total.view(-1, self.settings.width))
        return link.reply(Topic.ACTING, features.numpy(), actors_only=True)

    def learn(self) -> CoordinatorStep:
        """Lead one update."""
        link, rows = self._connected_link, self.settings.batch_size
        self.trainer.clear()

        messages = yield {}
        if self.trainer.reward_scale is None:
            size, replies = link.add_statistic(Topic.REWARD_SIZES, messages)
            self.trainer.scale_rewards(size)
            messages = yield replies

        # Step 4: aggregate the mid-products, and train the federated model.
        totals = self._total(Topic.MID_PRODUCTS, link.codes.mid_products, messages)
        total, next_total = totals.view(2, rows, -1)
        total = total.detach().requires_grad_()
        features = self.model(total)
        both = torch.cat([features.detach(), self.trainer.target(next_total)])
        messages = yield link.reply(Topic.MID_PRODUCTS, both.numpy(), actors_only=True)
        slopes = loss_slope(self._total(Topic.TD_ERRORS, link.codes.td_errors, messages), self.settings.twins)
        messages = yield link.reply(Topic.TD_ERRORS, slopes.numpy(), actors_only=True)
        gradient = self._total(Topic.GRADIENTS, link.codes.gradients, messages) / rows
        torch.autograd.backward(features, gradient.view_as(features))
        self.trainer.step()

        # Step 5: pass the gradient back.
        assert total.grad is not None
        return link.reply(Topic.GRADIENTS, total.grad.numpy() * link.codes.reply_scale, actors_only=False)

    def keep_if_best(self) -> CoordinatorStep:
        """Add up the parties' mean returns, and remember the weights if no earlier ones earned more."""
        link = self._connected_link
        score, replies = link.add_statistic(Topic.RETURNS, (yield {}))
        self.trainer.keep_if_best(score)
        return replies

    def save(self, path: PathLike, stamp: str | None = None) -> None:
        """Write the federated model and the settings to an `.npz` file."""
        stamp = stamp or stamp_after(self.stamp, self.trainer.updates)
        header = {"parties": self.parties, "federation": self._federation, "save": stamp}
        write_model(path, "vertical coordinator", self.trainer, header, weights_of(self.model))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Return the coordinator that `save` wrote."""
        with reading(path, "vertical coordinator") as (settings, header, arrays):
            self = cls(header["parties"], settings)
            self._federation, self.stamp = header["federation"], header["save"]
            self.trainer.reward_scale = header["reward_scale"] or settings.reward_scale
            load_weights(self.model, arrays)
            load_weights(self.trainer.target, arrays)
        return self

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """Return all that it needs to carry on training, as a header for JSON and arrays."""
        return {"federation": self._federation, "rng": self._rng.bit_generator.state}, self.trainer.state()

    def restore(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        """Undo `state`, in a new coordinator."""
        self._federation, self._rng.bit_generator.state = header["federation"], header["rng"]
        self.trainer.restore(arrays)

    def _total(self, topic: Topic, code: FixedPoint, messages: Mapping[str, bytes]) -> Tensor:
        return torch.from_numpy(self._connected_link.total(topic, code, messages))

    @property
    def _connected_link(self) -> CoordinatorLink:
        """Its end of the secure sums."""
        if self._link is None:
            raise ProtocolError("the coordinator has no keys yet: connect first")
        return self._link
