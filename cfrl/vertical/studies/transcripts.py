"""All that each member of a microgrid's federation gets to see of some days."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfrl.vertical.learning.networks import Trainer
from cfrl.vertical.learning.replay import PartySteps, ReplayBatch
from cfrl.vertical.meters.profiles import HOURS
from cfrl.vertical.protocol.federation import Federation
from cfrl.vertical.settings import MOST_ROWS
from cfrl.vertical.training import new_federation
from cfrl.vertical.worlds.copies import WorldCopies
from cfrl.vertical.worlds.microgrid import CLOCK_COLUMNS, Microgrid

STEPS = 2 * HOURS


class Transcript(NamedTuple):
    """Tensors of shape (days, twins, steps, numbers). The first twin plays greedily; the others explore."""

    clock: Tensor
    secrets: Tensor  # the parties' observations without the clock, side by side
    acting_sum: Tensor
    coordinator: Tensor  # the sums of every replay
    replies: Tensor  # what an acting party gets in every replay
    own: dict[str, Tensor]  # an acting party's observation, action and reward


def eavesdrop(
    federation: Federation, env: Microgrid, earlier: Sequence[Mapping[str, Any]], rng: np.random.Generator
) -> Transcript:
    """Play the days of `env`, and replay every step through the protocol.

    A step is replayed once under each of the `earlier` weights, and once under the federation's own.
    """
    twins = federation.settings.twins
    days = rng.permutation(env.days)[: max(MOST_ROWS // (STEPS * twins), 1)]
    batches, acting_sum = _play(federation, env, days, rng)

    def by_day(*columns: Any) -> Tensor:
        rows = [torch.as_tensor(column).float().reshape(STEPS, len(days), twins, -1) for column in columns]
        return torch.cat(rows, 3).permute(1, 2, 0, 3)

    scale = federation.coordinator.trainer.reward_scale or 1
    batches = {name: batch._replace(rewards=scale * batch.rewards) for name, batch in batches.items()}
    settings = dataclasses.replace(
        federation.settings, batch_size=STEPS * len(days) * twins, reward_scale=scale
    )
    encoders = {name: p.model.encoder for name, p in federation.parties.items() if p.model.custom}
    sums, replies = [], []
    for weights in [*earlier, federation.networks().state_dict()]:
        stand_in = new_federation(env, settings, copy.deepcopy(encoders), None, rng)
        stand_in.networks().load_state_dict(weights)
        trainers: list[Trainer[Any]] = [party.trainer for party in stand_in.parties.values()]
        for trainer in (stand_in.coordinator.trainer, *trainers):
            trainer.target.load_state_dict(trainer.online.state_dict())
        with stand_in.coordinator._connected_link.recording() as heard:
            steps = {name: party.learn(batches[name]) for name, party in stand_in.parties.items()}
            stand_in._carry(stand_in.coordinator.learn(), steps)
        mid_products, outputs, errors, slopes, gradients, at_sum = (
            torch.tensor(values).float().view(-1, settings.batch_size, size)
            for values, size in zip(
                heard, [settings.width, settings.outputs, 1, 1, settings.outputs, settings.width], strict=True
            )
        )
        # A gradient over its slope is the derivative of the Q-values, which depends on private observations.
        divisor = torch.where(slopes[0].abs() > 1e-6, slopes[0], torch.inf)
        sums += [*mid_products, errors[0], gradients[0], (gradients[0] / divisor).asinh()]
        replies += [
            *outputs,
            slopes[0],
            at_sum[0],
            (at_sum[0] / (at_sum[0].std() + 1e-30) * slopes[0].std() / divisor).asinh(),
        ]
    seen = {name: batch.observations for name, batch in batches.items()}
    return Transcript(
        by_day(next(iter(seen.values()))[:, :CLOCK_COLUMNS]),
        by_day(*(observations[:, CLOCK_COLUMNS:] for observations in seen.values())),
        by_day(acting_sum),
        by_day(*sums),
        by_day(*replies),
        {
            role.name: by_day(
                seen[role.name][:, CLOCK_COLUMNS:], batches[role.name].actions, batches[role.name].rewards
            )
            for role in federation.roles
            if role.acts
        },
    )


def _play(
    federation: Federation, env: Microgrid, days: Any, rng: np.random.Generator
) -> tuple[dict[str, ReplayBatch], Any]:
    """Return each party's steps, in the order of time, day and twin, and the sums on which they acted."""
    twins, envs = federation.settings.twins, []
    for day in days.repeat(twins):
        envs.append(copy.deepcopy(env))
        envs[-1].days = np.array([day])
    copies, greedy, steps, sums = WorldCopies(envs, rng), np.arange(len(envs)) % twins == 0, [], []
    for _ in range(STEPS):
        with federation.coordinator._connected_link.recording() as heard:
            best, explored = (federation.choose(copies.views, explore=explore) for explore in (False, True))
        steps.append(copies.step({name: np.where(greedy, best[name], explored[name]) for name in best})[0])
        sums.append(heard[0])
    batches = {}
    for role in federation.roles:
        columns = zip(*(step.of(role.name) for step in steps), strict=True)
        batches[role.name] = ReplayBatch(
            *map(torch.from_numpy, PartySteps(*map(np.concatenate, columns)).checked(role))
        )
    return batches, np.concatenate(sums)
