"""How much the members of the microgrid's federation can recover of each other's observations.

An attacker knows the clock, sees whole days, and is given the true observations of the training and
validation days to fit a regressor on. Its score is R² on the test days.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfrl.policies.networks import seeded, torch_threads
from cfrl.vertical.protocol.federation import Federation
from cfrl.vertical.studies.transcripts import Transcript, eavesdrop
from cfrl.vertical.worlds.microgrid import Microgrid

UPDATES = 500
_HIDDEN, _DAYS_IN_A_BATCH, _CHECKS = 48, 12, 20
# With kernels of three steps, these dilations reach over most of a day, forwards and backwards.
_WHOLE_DAY, _ONE_STEP = (1, 3, 9, 18), (0, 0)


def recovery(
    federation: Federation,
    splits: Sequence[Microgrid],
    seed: int,
    earlier: Sequence[Mapping[str, Any]] = (),
    updates: int = UPDATES,
    *,
    parties: bool = True,
) -> dict[str, Any]:
    """Return the R² of each private column, for each attacker.

    `splits` are the training, validation and test days, and `earlier` some weights from along the training.

    "clock" has nothing else, and "net_demand" the total load less the PV output, which any dispatch needs.
    "one_sum" has the sum on which the federation acts at that step. "sum" has all that the coordinator sees,
    and keeps the score of "one_sum" where that is better. With `parties`, "own_data" and "party" hold, for
    each party that acts, what it recovers of the others from its own side alone, and with all its replies.
    """
    names = [f"{home}.{what}" for home in splits[0].households for what in ("charge", "load")]
    names += ["power_company.total_load", "pv_company.output"]
    rng = np.random.default_rng(seed)

    def attack(view: Callable[[Transcript], list[Tensor]], dilations: Sequence[int], *floors: Any) -> Any:
        inputs = [torch.cat([each.clock, *view(each)], 3) for each in transcripts]
        scores = _score(inputs, [each.secrets for each in transcripts], dilations, rng, updates)
        return {
            name: max([r2, *(floor[name] for floor in floors)])
            for name, r2 in zip(names, scores, strict=True)
        }

    def of_party(name: str) -> list[dict[str, float]]:
        own = attack(lambda t: [t.own[name]], _WHOLE_DAY)
        told = attack(lambda t: [t.own[name], *_with_twins(t.replies)], _WHOLE_DAY, own)
        return [{c: r2 for c, r2 in scores.items() if c.rpartition(".")[0] != name} for scores in (own, told)]

    with torch_threads(1), torch.enable_grad():
        transcripts = [eavesdrop(federation, env, earlier, rng) for env in splits]
        found = {
            "clock": attack(lambda t: [], _ONE_STEP),
            "net_demand": attack(
                lambda t: _with_twins(t.secrets[..., [-2]] - t.secrets[..., [-1]]), _WHOLE_DAY
            ),
            "one_sum": attack(lambda t: [t.acting_sum], _ONE_STEP),
        }
        found["sum"] = attack(
            lambda t: [t.acting_sum, *_with_twins(t.coordinator)], _WHOLE_DAY, found["one_sum"]
        )
        if not parties:
            return found
        for name in transcripts[0].own:
            for key, scores in zip(("own_data", "party"), of_party(name), strict=True):
                found.setdefault(key, {})[name] = scores
    return found


def _with_twins(seen: Tensor) -> list[Tensor]:
    return [seen] if seen.shape[1] == 1 else [seen, seen.mean(1, keepdim=True).expand_as(seen)]


class _Regressor(nn.Module):
    """Residual convolutions along a day. A dilation of 0 is a layer that stays within the step."""

    def __init__(self, inputs: int, outputs: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(inputs, _HIDDEN, 1), nn.Conv1d(_HIDDEN, outputs, 1)
        self.layers = nn.ModuleList(
            nn.Conv1d(_HIDDEN, _HIDDEN, 3 if reach else 1, padding=reach, dilation=reach or 1)
            for reach in dilations
        )

    def forward(self, days: Tensor) -> Tensor:
        hidden = self.first(days.transpose(1, 2))
        for layer in self.layers:
            hidden = hidden + layer(hidden.relu())
        guesses: Tensor = self.last(hidden.relu()).transpose(1, 2)
        return guesses


def _score(
    inputs: list[Tensor],
    secrets: list[Tensor],
    dilations: Sequence[int],
    rng: np.random.Generator,
    updates: int,
) -> list[float]:
    """Fit to the training days, stop for each column where it did best on the validation days, and test."""
    # Whitening lets it read faint directions of the sums as easily as strong ones.
    rows = inputs[0].flatten(0, 2).double()
    centre, spread = rows.mean(0), rows.std(0) + 1e-9
    variances, axes = torch.linalg.eigh(torch.cov(((rows - centre) / spread).T))
    whiten = axes / (variances.clamp(0) + 1e-4).sqrt() / spread[:, None]
    known, checking, unknown = (((x - centre) @ whiten).float() for x in inputs)
    rows = secrets[0].flatten(0, 2)
    answers, checked, truth = ((y - rows.mean(0)) / (rows.std(0) + 1e-6) for y in secrets)
    known, answers, truth = known.flatten(0, 1), answers.flatten(0, 1), truth[:, 0]
    with seeded(rng):
        network = _Regressor(known.shape[2], answers.shape[2], dilations)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.3, fused=True)
    lowest, error = torch.full(answers.shape[2:], torch.inf), torch.zeros(answers.shape[2:])
    for update in range(1, updates + 1):
        days = torch.from_numpy(rng.integers(len(known), size=_DAYS_IN_A_BATCH))
        optimiser.param_groups[0]["lr"] = 8e-3 * (1 - (update - 1) / updates)
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(network(known[days]), answers[days]))
        optimiser.step()
        if (updates - update) % max(updates // _CHECKS, 1) == 0:
            with torch.no_grad():
                now = (network(checking[:, 0]) - checked[:, 0]).square().mean((0, 1))
                error = torch.where(
                    now < lowest, (network(unknown[:, 0]) - truth).square().mean((0, 1)), error
                )
            lowest = lowest.minimum(now)
    # A column that never varies tells nothing, and scores 0.
    variance = truth.var((0, 1), correction=0)
    return torch.where(variance > 1e-9, 1 - error / variance, 0).tolist()
