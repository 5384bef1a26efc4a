"""A party: it keeps its observations, actions, rewards and weights, and sends only masked integers.

The methods that return a `PartyStep` mirror the coordinator's of the same names. The step numbers are those
of Figure 12 in Qi et al. (2021), "Federated reinforcement learning: techniques, applications, and open
challenges".
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cfrl.arguments import check_flag, check_text
from cfrl.arrays import Floats
from cfrl.io.archive import Arrays
from cfrl.io.files import PathLike
from cfrl.policies.base import Actions
from cfrl.policies.networks import seeded
from cfrl.privacy.errors import ProtocolError
from cfrl.vertical.learning.local_model import LocalModel
from cfrl.vertical.learning.networks import Trainer, stream
from cfrl.vertical.learning.q_learning import (
    REWARD_THRESHOLD,
    choose,
    errors,
    imitation_slope,
    loss_slope,
    penalty_slope,
)
from cfrl.vertical.learning.replay import ENOUGH_ROWS, PartySteps, Replay, ReplayBatch, played_alone
from cfrl.vertical.protocol.channel import Topic
from cfrl.vertical.protocol.links import PartyLink, PartyStep, join
from cfrl.vertical.protocol.storage import reading, stamp_after, write_model
from cfrl.vertical.settings import Settings, check_settings
from cfrl.vertical.worlds.role import Role


class Party:
    """One member of a vertical federation.

    Parameters
    ----------
    name
        The name by which the coordinator knows it.
    observation_space, action_space
        A Box, and a Discrete. A party with None or Discrete(1) only observes.
    settings
        The same for every member.
    encoder
        Maps a float32 batch of observations to (rows, `settings.width`). It is trained in place.
    myopic
        Whether its action changes only its own reward for that step. It then learns much faster.
    seed
        For the first weights, the exploration and the noise, and never for keys. Whoever knows it can
        subtract the noise.
    """

    def __init__(
        self,
        name: str,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any] | None = None,
        settings: Settings = Settings(),
        *,
        encoder: nn.Module | None = None,
        myopic: bool = False,
        seed: int | None = None,
    ) -> None:
        self.settings, self._rng = check_settings(settings), stream(seed)
        role = Role.of(
            check_text("name", name), observation_space, action_space, check_flag("myopic", myopic)
        )
        with seeded(self._rng):
            self._adopt(LocalModel(role, settings, encoder))
        self._replay = Replay(settings)
        self.stamp = ""  # of the save that it was loaded from
        self._is_scaled = False  # whether `role.scale` is final
        self._link: PartyLink | None = None
        self._federation: str | None = None

    def _adopt(self, model: LocalModel) -> None:
        self.model, self.role, self.name = model, model.role, model.role.name
        self.trainer = Trainer(model, self.settings)

    @property
    def fingerprint(self) -> str:
        """A digest of all parties' public keys. If all parties have the same one, no key was swapped."""
        return self._connected_link.fingerprint

    def connect(self) -> PartyStep[None]:
        """Agree on fresh keys."""
        self._link = None
        link = yield from join(self.name, self.role.acts, self.settings)
        if self._federation not in (None, link.federation):
            raise ProtocolError(f"the model of {self.name!r} was trained with another coordinator")
        self._link, self._federation = link, link.federation
        self._batches = np.random.default_rng(link.batch_seed)

    def act(
        self, observations: ArrayLike, masks: ArrayLike | None = None, *, explore: bool = False
    ) -> PartyStep[Actions]:
        """Choose an action for each row of `observations`, among those that `masks` allows (step 2)."""
        link = self._connected_link
        seen = torch.from_numpy(self.role.check_observations(observations))
        allowed = self.role.check_masks(masks, len(seen))
        self._set_training(False)
        with torch.no_grad():
            mid_product = self._add_noise(self.model.encode(seen).tanh())
        reply = yield link.send(Topic.ACTING, link.codes.mid_products, mid_product)
        features = torch.from_numpy(link.receive(Topic.ACTING, reply))
        if not self.role.acts:
            return np.full(len(seen), self.role.first_action)
        with torch.no_grad():
            q = self.model.q(features.view(len(seen), -1), seen)
        epsilon = self.settings.epsilon(self.trainer.updates) if explore else 0.0
        actions = choose(q, allowed, epsilon, self.settings.temperature, self._rng) + self.role.first_action
        if explore and (alone := played_alone(self._replay.recorded + np.arange(len(seen)))).any():
            actions[alone] = self.act_alone(seen.numpy()[alone], allowed[alone])
        return actions

    def act_alone(self, observations: ArrayLike, masks: ArrayLike | None = None) -> Actions:
        """Choose without the others, by the fallback head, which has learnt the Q-head's mean advantages.

        This is for when `act` fails because a member is missing. It sends nothing.
        """
        seen = self.role.check_observations(observations)
        return self.model.choose(seen, self.role.check_masks(masks, len(seen))) + self.role.first_action

    def record(
        self,
        observations: ArrayLike,
        masks: ArrayLike | None,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_observations: ArrayLike,
        next_masks: ArrayLike | None,
        terminated: ArrayLike,
    ) -> None:
        """Remember some steps, a row for each. All parties must record the same steps in the same order."""
        columns: Any = observations, masks, actions, rewards, next_observations, next_masks, terminated
        self._replay.add(PartySteps(*columns).checked(self.role))

    def learn(self, batch: ReplayBatch | None = None) -> PartyStep[None]:
        """Take part in one update, on the rows of its replay buffer that all parties pick, or on `batch`."""
        link, settings, online, target = self._connected_link, self.settings, self.model, self.trainer.target
        if self.trainer.updates == 0 and not self._is_scaled and self._replay.recorded >= ENOUGH_ROWS:
            self.role.rescale(self._replay.steps().observations)
            self._is_scaled = True
        if self.trainer.reward_scale is None:
            size = yield from link.add_statistic(Topic.REWARD_SIZES, self._replay.reward_size())
            self.trainer.scale_rewards(size)
        if batch is None:
            batch = self._replay.sample(self._batches, self.trainer.reward_scale or 1)
        self._set_training(True)
        self.trainer.clear()

        # Step 3: the mid-products of s, and of s′ under the target weights.
        mid_product = torch.tanh(encoded := online.encode(batch.observations))
        both = torch.cat([mid_product.detach(), target.encode(batch.next_observations).tanh()])
        sent = self._add_noise(both, settings.twins)
        reply = yield link.send(Topic.MID_PRODUCTS, link.codes.mid_products, sent, self._replay.recorded)
        outputs = torch.from_numpy(link.receive(Topic.MID_PRODUCTS, reply))

        # Step 4: this party's term of the TD error, and of the gradient at the federated model's output.
        if self.role.acts:
            features, next_features = outputs.view(2, settings.batch_size, -1)
            features = features.detach().requires_grad_()
            q = online.q(features, batch.observations)
            next_q = target.q(next_features, batch.next_observations)
            self._train_fallback(q.detach(), batch)
            term, *own = errors(q, next_q, batch, settings, self.role.myopic, self.trainer.updates)
        else:
            term = -batch.rewards
        slopes = yield from self._loss_slopes(term.detach())
        # The mean's 1/batch_size is applied after the sum, so that it costs no fixed-point digits.
        gradient = np.zeros((settings.batch_size, settings.outputs), np.float32)
        if self.role.acts:
            all_slopes = [slopes, *(loss_slope(error.detach(), threshold=REWARD_THRESHOLD) for error in own)]
            torch.autograd.backward([term, *own], [slope / settings.batch_size for slope in all_slopes])
            assert features.grad is not None
            gradient = (features.grad.numpy() * settings.batch_size).clip(
                -link.codes.gradient_clip, link.codes.gradient_clip
            )
        reply = yield link.send(Topic.GRADIENTS, link.codes.gradients, gradient)

        # Step 6: the gradient at a sum is the gradient at each term. Noise and rounding pass it through.
        at_sum = torch.from_numpy(link.receive(Topic.GRADIENTS, reply) / link.codes.reply_scale)
        if mid_product.requires_grad:
            slopes = penalty_slope(encoded.detach(), settings.penalty)
            torch.autograd.backward([mid_product, encoded], [at_sum.view_as(mid_product), slopes])
        self.trainer.step()

    def keep_if_best(self, mean_return: float) -> PartyStep[None]:
        """Add its mean return to the others', and remember the weights if no earlier ones earned more."""
        scaled = mean_return * (self.trainer.reward_scale or 1)
        self.trainer.keep_if_best((yield from self._connected_link.add_statistic(Topic.RETURNS, scaled)))

    def save(self, path: PathLike, stamp: str | None = None) -> None:
        """Write this party's own model and the settings to an `.npz` file, without its data or keys."""
        header, arrays = self.model.stored()
        stamp = stamp or stamp_after(self.stamp, self.trainer.updates)
        header |= {"federation": self._federation, "save": stamp}
        write_model(path, "vertical party", self.trainer, header, arrays)

    @classmethod
    def load(cls, path: PathLike, encoder: nn.Module | None = None) -> Self:
        """Return the party that `save` wrote. If it had its own `encoder`, pass one of the same build."""
        with reading(path, "vertical party") as (settings, header, arrays):
            model = LocalModel.from_stored(header, arrays, encoder)
            self = cls(header["name"], *model.spaces, settings)
            self._adopt(model)
            self._federation, self.stamp, self._is_scaled = header["federation"], header["save"], True
            self.trainer.reward_scale = header["reward_scale"] or settings.reward_scale
        return self

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """Return all that it needs to carry on training, its replay buffer too, as a header and arrays."""
        header = {"federation": self._federation, "rng": self._rng.bit_generator.state}
        return header, self.trainer.state() | self._replay.state()

    def restore(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        """Undo `state`, in a new party."""
        self._federation, self._rng.bit_generator.state = header["federation"], header["rng"]
        self.trainer.restore(arrays)
        self._replay.restore(arrays, self.role)

    def _train_fallback(self, q: Tensor, batch: ReplayBatch) -> None:
        if len(rows := batch.alone):
            guess = self.model.fallback.forward(self.role.flat(batch.observations[rows]))
            torch.autograd.backward(guess, imitation_slope(guess.detach(), q[rows], batch.masks[rows]))

    def _loss_slopes(self, term: Tensor) -> PartyStep[Tensor]:
        """Add its `term` to the team's TD error, and return the slope of the loss in each row."""
        link, settings = self._connected_link, self.settings
        noisy = term.numpy() + self._draw_noise(settings.error_noise, term, settings.twins)
        reply = yield link.send(Topic.TD_ERRORS, link.codes.td_errors, noisy)
        return torch.from_numpy(link.receive(Topic.TD_ERRORS, reply))

    def _add_noise(self, mid_product: Tensor, twins: int = 1) -> Floats:
        noisy: Floats = mid_product.numpy() + self._draw_noise(self.settings.noise, mid_product, twins)
        limit = self._connected_link.codes.mid_products.limit
        return noisy.clip(-limit, limit)

    def _draw_noise(self, deviation: float, like: Tensor, twins: int) -> Floats:
        # Twins share a draw: it then cancels in their differences, and their mean does not thin it out.
        shape = len(like) // twins, *like.shape[1:]
        return deviation * self._rng.standard_normal(shape, np.float32).repeat(twins, 0)

    def _set_training(self, training: bool) -> None:
        if self.model.custom and self.model.training != training:
            self.model.train(training)

    @property
    def _connected_link(self) -> PartyLink:
        """Its end of the secure sums."""
        if self._link is None:
            raise ProtocolError(f"{self.name!r} has no keys yet: connect first")
        return self._link
