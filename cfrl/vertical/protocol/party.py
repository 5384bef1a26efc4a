"""A party: it keeps its observations, actions, rewards and weights, and sends only masked integers.

`act` and `learn` mirror the coordinator's methods of the same names. The step numbers are those of Qi et al.
(2021), "Federated reinforcement learning: techniques, applications, and open challenges", Figure 12.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cfrl.arguments import check_flag, check_integer
from cfrl.io.archive import Arrays
from cfrl.io.files import PathLike
from cfrl.policies.networks import check_network, seeded
from cfrl.privacy.errors import ProtocolError
from cfrl.vertical.learning.networks import Perceptron, Trainer, q_head, stream
from cfrl.vertical.learning.q_learning import choose, errors, loss_slope, penalty_slope
from cfrl.vertical.learning.replay import PartySteps, Replay, ReplayBatch
from cfrl.vertical.protocol.channel import Topic
from cfrl.vertical.protocol.codes import mid_product_limit
from cfrl.vertical.protocol.links import PartyLink, PartyStep, join
from cfrl.vertical.protocol.storage import reading, restore, stamp_after, write_model
from cfrl.vertical.settings import Settings, check_settings
from cfrl.vertical.worlds.role import Actions, Floats, Role

_RECENT = 0.02  # the weight of the newest batch in a running mean


class LocalModel(nn.Module):
    """A party's encoder and, if it acts, its Q-head and the recent mean of the federated model's output."""

    usual_output: Tensor

    def __init__(self, role: Role, settings: Settings, encoder: nn.Module | None) -> None:
        super().__init__()
        self.role, self.custom = role, encoder is not None
        self.register_buffer("scale", role.scale)
        self.register_buffer("usual_output", torch.zeros(settings.outputs), persistent=False)
        self.encoder = Perceptron(role.size, settings.hidden, settings.width) if encoder is None else encoder
        self.head = q_head(role, settings) if role.acts else None

    def mid_product(self, observations: Tensor) -> Tensor:
        """Return the encoder's output, squeezed into [-1, 1] so that a fixed-point sum can hold it."""
        return torch.tanh(self.encode(observations))

    def encode(self, observations: Tensor) -> Tensor:
        """Return the encoder's output."""
        encoded: Tensor = self.encoder(observations if self.custom else self.role.flat(observations))
        return encoded

    def q(self, features: Tensor, observations: Tensor) -> Tensor:
        """Return the Q-head's output, given the federated model's output."""
        assert self.head is not None
        return self.head.forward(torch.cat([features, self.role.flat(observations)], 1))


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
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, got {name!r}")
        self.name, self.settings = name, check_settings(settings)
        self.role = Role.of(name, observation_space, action_space, check_flag("myopic", myopic))
        self._rng = stream(seed)
        with seeded(self._rng):
            if encoder is not None:
                check_network(f"the encoder of {name!r}", encoder, self.role.scale.shape, settings.width)
            self.model = LocalModel(self.role, settings, encoder).eval()
        self.trainer = Trainer(self.model, settings)
        self._replay = Replay(settings)
        self.stamp = ""  # of the save that it was loaded from
        self._link: PartyLink | None = None
        self._federation: str | None = None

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
            mid_product = self._add_noise(self.model.mid_product(seen))
        reply = yield link.send(Topic.ACTING, link.codes.mid_products, mid_product)
        features = torch.from_numpy(link.receive(Topic.ACTING, reply))
        if not self.role.acts:
            return np.full(len(seen), self.role.first_action)
        with torch.no_grad():
            q = self.model.q(features.view(len(seen), -1), seen)
        epsilon = self.settings.epsilon(self.trainer.updates) if explore else 0.0
        return choose(q, allowed, epsilon, self.settings.temperature, self._rng) + self.role.first_action

    def act_alone(self, observations: ArrayLike, masks: ArrayLike | None = None) -> Actions:
        """Choose without the others, as if the federated model had given its mean output of late training.

        This is the fallback for when `act` fails because a member is missing. It sends nothing.
        """
        seen = torch.from_numpy(self.role.check_observations(observations))
        allowed = self.role.check_masks(masks, len(seen))
        if not self.role.acts:
            return np.full(len(seen), self.role.first_action)
        with torch.no_grad():
            q = self.model.q(self.model.usual_output.expand(len(seen), -1), seen)
        return choose(q, allowed, 0.0, 0.0, self._rng) + self.role.first_action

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
        self._replay.add(
            PartySteps.checked(
                self.role, observations, masks, actions, rewards, next_observations, next_masks, terminated
            )
        )

    def learn(self, batch: ReplayBatch | None = None) -> PartyStep[None]:
        """Take part in one update, on the rows of its replay buffer that all parties pick, or on `batch`."""
        link, settings, online, target = self._connected_link, self.settings, self.model, self.trainer.target
        batch = self._replay.sample(self._batches) if batch is None else batch
        self._set_training(True)
        self.trainer.clear()

        # Step 3: the mid-products of s, and of s′ under the target weights.
        mid_product = torch.tanh(encoded := online.encode(batch.observations))
        both = torch.cat([mid_product.detach(), target.mid_product(batch.next_observations)])
        sent = self._add_noise(both, settings.twins)
        reply = yield link.send(Topic.MID_PRODUCTS, link.codes.mid_products, sent, self._replay.recorded)
        outputs = torch.from_numpy(link.receive(Topic.MID_PRODUCTS, reply))

        # Step 4: this party's term of the TD error, and of the gradient at the federated model's output.
        if self.role.acts:
            features, next_features = outputs.view(2, settings.batch_size, -1)
            online.usual_output.lerp_(features.mean(0), max(_RECENT, 1 / (self.trainer.updates + 1)))
            features = features.detach().requires_grad_()
            next_q = target.q(next_features, batch.next_observations)
            term, *own = errors(
                online.q(features, batch.observations),
                next_q,
                batch,
                settings,
                self.role.myopic,
                self.trainer.updates,
            )
        else:
            term = -settings.reward_scale * batch.rewards
        reply = yield link.send(Topic.TD_ERRORS, link.codes.td_errors, self._add_error_noise(term.detach()))
        slopes = torch.from_numpy(link.receive(Topic.TD_ERRORS, reply))
        # The mean's 1/batch_size is applied after the sum, so that it costs no fixed-point digits.
        gradient = np.zeros((settings.batch_size, settings.outputs), np.float32)
        if self.role.acts:
            all_slopes = [slopes, *(loss_slope(error.detach()) for error in own)]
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

    def save(self, path: PathLike, stamp: str | None = None) -> None:
        """Write this party's own model and the settings to an `.npz` file, without its data or keys."""
        role = self.role
        header = {
            "name": self.name,
            "federation": self._federation,
            "actions": [role.actions, role.first_action],
            "myopic": role.myopic,
            "own_encoder": self.model.custom,
            "first_state": role.first_state,
            "usual_output": self.model.usual_output.tolist(),
            "save": stamp or stamp_after(self.stamp, self.trainer.updates),
        }
        write_model(path, "vertical party", self.settings, header, self.model)

    @classmethod
    def load(cls, path: PathLike, encoder: nn.Module | None = None) -> Self:
        """Return the party that `save` wrote. If it had its own `encoder`, pass one of the same build."""
        with reading(path, "vertical party") as (settings, header, arrays):
            if header["own_encoder"] != (encoder is not None):
                had = (
                    "its own encoder: pass one of the same build"
                    if encoder is None
                    else "the default encoder"
                )
                raise ValueError(f"{header['name']!r} had {had}")
            count, first = header["actions"]
            seen: spaces.Space[Any] = spaces.Box(-1, 1, arrays["scale"].shape)
            if header.get("first_state") is not None:
                seen = spaces.Discrete(arrays["scale"].size, start=header["first_state"])
            done = spaces.Discrete(check_integer("actions", count), start=first)
            self = cls(header["name"], seen, done, settings, encoder=encoder, myopic=header["myopic"])
            self._federation, self.stamp = header["federation"], header.get("save", "")
            restore(self.trainer, arrays)
            usual = np.array(header.get("usual_output", [0] * settings.outputs), np.float32)
            if usual.shape != (settings.outputs,) or not np.isfinite(usual).all():
                raise ValueError(f"usual_output must be {settings.outputs} finite numbers")
            self.model.usual_output.copy_(torch.from_numpy(usual))
        return self

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """Return all that it needs to carry on training, its replay buffer too, as a header and arrays."""
        header = {"federation": self._federation, "rng": self._rng.bit_generator.state}
        usual = {"usual_output": self.model.usual_output.numpy()}
        return header, self.trainer.state() | self._replay.state() | usual

    def restore(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        """Undo `state`, in a new party."""
        self._federation, self._rng.bit_generator.state = header["federation"], header["rng"]
        self.trainer.restore(arrays)
        self._replay.restore(arrays, self.role)
        self.model.usual_output.copy_(torch.tensor(arrays["usual_output"]))

    def _add_noise(self, mid_product: Tensor, twins: int = 1) -> Floats:
        values: Floats = mid_product.numpy()
        if not self.settings.noise:
            return values
        limit = mid_product_limit(self.settings)
        noise = self.settings.noise * self._draw_noise(values, twins)
        return np.clip(values + noise, -limit, limit)

    def _add_error_noise(self, term: Tensor) -> Floats:
        values: Floats = term.numpy()
        deviation, twins = self.settings.error_noise, self.settings.twins
        if not deviation:
            return values
        return values + deviation * self._draw_noise(values, twins)

    def _draw_noise(self, rows: Floats, twins: int) -> Floats:
        # Twins share a draw: it then cancels in their differences, and their mean does not thin it out.
        return self._rng.standard_normal((len(rows) // twins, *rows.shape[1:]), np.float32).repeat(twins, 0)

    def _set_training(self, training: bool) -> None:
        if self.model.custom and self.model.training != training:
            self.model.train(training)

    @property
    def _connected_link(self) -> PartyLink:
        """Its end of the secure sums."""
        if self._link is None:
            raise ProtocolError(f"{self.name!r} has no keys yet: connect first")
        return self._link
