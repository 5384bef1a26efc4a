"""Small vertical federations for tests."""

import numpy as np
from gymnasium import spaces

from cfrl.vertical import Coordinator, Federation, Party, Settings

# Without noise, twins or rounding, so that a test can work out every number.
EXACT = {
    "twins": 1,
    "bits": 32,
    "noise": 0,
    "error_noise": 0,
    "penalty": 0,
    "temperature": 0,
    "reward_scale": 1,
}
SMALL = Settings(batch_size=8, width=4, outputs=3, hidden=5, replay_size=64, **EXACT)
# Name: numbers observed, and actions.
SHAPES = {"home": (3, 3), "plant": (2, 4), "sun": (1, 1)}


def make_party(name, settings=SMALL, **options):
    size, actions = SHAPES[name]
    seen, done = spaces.Box(-np.inf, np.inf, (size,)), spaces.Discrete(actions)
    return Party(name, seen, done, settings, myopic=name == "plant", seed=size, **options)


def experience(name, rows=20):
    """Return random arguments for `Party.record`. All parties' episodes end together."""
    size, actions = SHAPES[name]
    rng = np.random.default_rng(size)
    masks, next_masks = rng.random((2, rows, actions)) < 0.6
    chosen = rng.integers(actions, size=rows)
    masks[np.arange(rows), chosen] = next_masks[:, 0] = True
    before, after = rng.normal(size=(2, rows, size)).astype(np.float32)
    rewards = rng.normal(size=rows).astype(np.float32)
    return before, masks, chosen, rewards, after, next_masks, np.arange(rows) % 4 == 0


def make_federation(settings=SMALL, encoders=None):
    """Return a connected federation whose parties have recorded some steps."""
    parties = [make_party(name, settings, encoder=(encoders or {}).get(name)) for name in SHAPES]
    for party in parties:
        party.record(*experience(party.name))
    return Federation(Coordinator(SHAPES, settings, seed=0), parties)


def views():
    return {name: experience(name)[:2] for name in SHAPES}


def weights(member):
    return np.concatenate([tensor.numpy().ravel() for tensor in member.model.state_dict().values()])


def run_party(name, connection, sensors, updates):
    """Be one party in a process of its own, and report the weights and actions to the test."""
    import torch

    from cfrl.vertical import take_part

    torch.set_num_threads(1)
    party = make_party(name)
    party.record(*experience(name))
    take_part(party.connect(), connection)
    for _ in range(updates):
        take_part(party.learn(), connection)
    actions = take_part(party.act(*views()[name]), connection)
    sensors.send((party.fingerprint, weights(party), actions))
