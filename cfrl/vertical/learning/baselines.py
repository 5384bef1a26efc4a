"""The learners that a federation is compared with: the same algorithm, with all data or with none shared."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cfrl.policies.networks import seeded
from cfrl.vertical.learning.networks import Perceptron, Trainer, federated_model, q_head
from cfrl.vertical.learning.q_learning import choose, errors, loss_slope
from cfrl.vertical.learning.replay import PartySteps, Replay
from cfrl.vertical.learning.team import Team
from cfrl.vertical.settings import Settings
from cfrl.vertical.worlds.copies import Step, Views
from cfrl.vertical.worlds.role import Actions, Role


class _Network(nn.Module):
    """A Q-head for each acting party, on one trunk over the pooled observations or on a trunk of its own."""

    def __init__(self, roles: Sequence[Role], settings: Settings, pooled: bool) -> None:
        super().__init__()
        self.roles, self.pooled = roles, pooled
        self.actors = [role for role in roles if role.acts]
        hidden, outputs = settings.hidden, settings.outputs
        if pooled:
            encoder = Perceptron(sum(role.size for role in roles), 2 * hidden, settings.width)
            trunks = [nn.Sequential(encoder, nn.Tanh(), federated_model(settings))]
        else:
            trunks = [nn.Sequential(Perceptron(r.size, hidden, outputs), nn.Tanh()) for r in self.actors]
        self.trunks = nn.ModuleList(trunks)
        self.heads = nn.ModuleList(q_head(role, settings) for role in self.actors)

    def forward(self, observations: Mapping[str, Tensor]) -> dict[str, Tensor]:
        flat = {role.name: role.flat(observations[role.name]) for role in self.roles}
        if self.pooled:
            features = [self.trunks[0](torch.cat(list(flat.values()), 1))] * len(self.actors)
        else:
            features = [trunk(flat[role.name]) for trunk, role in zip(self.trunks, self.actors, strict=True)]
        return {
            role.name: head(torch.cat([shared, flat[role.name]], 1))
            for role, head, shared in zip(self.actors, self.heads, features, strict=True)
        }


class Baseline(Team):
    """A team without the protocol.

    "centralised" pools all observations. "jointly" keeps them apart, but trains on the team's TD error.
    "alone" shares nothing: each party learns from its own reward.
    """

    def __init__(
        self, kind: str, roles: Sequence[Role], settings: Settings, rng: np.random.Generator
    ) -> None:
        super().__init__(kind, roles, settings)
        self._rng = rng
        with seeded(rng):
            self._trainer = Trainer(_Network(roles, settings, pooled=kind == "centralised"), settings)
        self._replays = {role.name: Replay(settings) for role in roles}
        seed = rng.integers(2**63)
        self._batches = {role.name: np.random.default_rng(seed) for role in roles}

    def choose(self, views: Views, *, explore: bool) -> dict[str, Actions]:
        with torch.no_grad():
            q = self._trainer.online({name: torch.from_numpy(seen) for name, (seen, _) in views.items()})
        epsilon = self.settings.epsilon(self._trainer.updates) if explore else 0.0
        actions = {name: np.zeros(len(masks), np.int64) for name, (_, masks) in views.items()}
        actions.update(
            {
                name: choose(q[name], views[name][1], epsilon, self.settings.temperature, self._rng)
                for name in q
            }
        )
        return {role.name: actions[role.name] + role.first_action for role in self.roles}

    def record(self, step: Step) -> None:
        for role in self.roles:
            self._replays[role.name].add(PartySteps.checked(role, *step.of(role.name)))

    def networks(self) -> nn.Module:
        return self._trainer.online

    def learn(self) -> None:
        settings, rows = self.settings, self.settings.batch_size
        batches = {name: replay.sample(self._batches[name]) for name, replay in self._replays.items()}
        q = self._trainer.online({name: batch.observations for name, batch in batches.items()})
        next_q = self._trainer.target({name: batch.next_observations for name, batch in batches.items()})
        terms, own = [], []
        for role in self._trainer.online.actors:
            term, *rest = errors(
                q[role.name],
                next_q[role.name],
                batches[role.name],
                settings,
                role.myopic,
                self._trainer.updates,
            )
            terms.append(term)
            own += rest
        if self.label != "alone":
            terms += [
                -settings.reward_scale * batch.rewards for name, batch in batches.items() if name not in q
            ]
            terms = [torch.stack(terms).sum(0)]
        slopes = [loss_slope(term.detach(), settings.twins) for term in terms]
        slopes += [loss_slope(error.detach()) for error in own]
        self._trainer.clear()
        torch.autograd.backward(torch.stack(terms + own), torch.stack(slopes) / rows)
        self._trainer.step()
