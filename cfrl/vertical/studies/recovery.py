"""How much the sum of the mid-products gives away about the microgrid's parties.

The attacker is the coordinator. It knows the clock, sees the sum at every step, and has the true observations
of the training days to fit a regressor on. Its score is R² on the test days.
"""

import numpy as np
import torch
from torch import Tensor, nn

from cfrl.vertical.learning.networks import seeded
from cfrl.vertical.protocol.federation import Federation
from cfrl.vertical.training import torch_threads
from cfrl.vertical.worlds.copies import Views
from cfrl.vertical.worlds.microgrid import CLOCK_COLUMNS, Microgrid

UPDATES = 2000
_HIDDEN, _BATCH = 128, 256


def recovery(
    federation: Federation, known: Microgrid, unknown: Microgrid, seed: int, updates: int = UPDATES
) -> dict[str, dict[str, float]]:
    """Return the R² of each private column, from the "sum" with the clock, and from the "clock" alone."""
    names = [f"{home}.{what}" for home in known.households for what in ("charge", "load")]
    names += ["power_company.total_load", "pv_company.output"]
    rng, scores = np.random.default_rng(seed), {}
    with torch_threads(1):
        (seen, secrets), (new, truth) = _eavesdrop(federation, known), _eavesdrop(federation, unknown)
        for source, columns in {"sum": seen.shape[1], "clock": CLOCK_COLUMNS}.items():
            guess = _regress(seen[:, :columns], secrets, new[:, :columns], rng, updates)
            # A column that never varies tells nothing, and scores 0.
            variance = truth.var(0, correction=0)
            explained = torch.where(variance > 0, 1 - (guess - truth).square().mean(0) / variance, 0)
            scores[source] = dict(zip(names, explained.tolist(), strict=True))
    return scores


def _eavesdrop(federation: Federation, env: Microgrid) -> tuple[Tensor, Tensor]:
    """Return, for every step of every day, the clock with the decoded sum, and the private columns."""
    clocks, secrets = [], []
    sums: list[Tensor] = []

    def watch(views: Views) -> None:
        observations = [torch.from_numpy(seen) for seen, _ in views.values()]
        clocks.append(observations[0][:, :CLOCK_COLUMNS])
        secrets.append(torch.cat([seen[:, CLOCK_COLUMNS:] for seen in observations], 1))

    with federation.coordinator.model.register_forward_pre_hook(lambda _, inputs: sums.append(inputs[0])):
        federation.play(env, [{"day": day} for day in env.days], watch)
    return torch.cat([torch.cat(clocks), torch.cat(sums)], 1), torch.cat(secrets)


def _regress(inputs: Tensor, targets: Tensor, new: Tensor, rng: np.random.Generator, updates: int) -> Tensor:
    """Fit a network with two hidden layers, and return its guesses for the inputs `new`."""
    # Whitening lets it read faint directions of the sum as easily as strong ones.
    centre = inputs.mean(0)
    variances, axes = torch.linalg.eigh(torch.cov(inputs.double().T))
    whiten = (axes / (variances + 1e-6).sqrt()).float()
    mean, spread = targets.mean(0), targets.std(0) + 1e-6
    x, y = (inputs - centre) @ whiten, (targets - mean) / spread
    with seeded(rng):
        layers = nn.Linear(x.shape[1], _HIDDEN), nn.Linear(_HIDDEN, _HIDDEN), nn.Linear(_HIDDEN, y.shape[1])
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    for update in range(updates):
        rows = torch.from_numpy(rng.integers(len(x), size=_BATCH))
        optimiser.param_groups[0]["lr"] = 5e-3 * (1 - update / updates)
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(network(x[rows]), y[rows]))
        optimiser.step()
    guesses: Tensor = network((new - centre) @ whiten).detach() * spread + mean
    return guesses
