"""A small run of each kind, and users' own code, for tests that compare two ways to one result."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import papers
from own_algorithms import TwoMomenta
from random_mdps import random_mdp

import cfrl
from cfrl.federation.series import SERIES
from cfrl.io.archive import ArrayFile
from cfrl.runs.checkpoint import VERSION

GRID = "NoisyGrid-5x5w-v0"


class Rounding(cfrl.compressors.Compressor):
    """Rounds to a multiple of `step`, with a dither that both ends draw. Its repr does not tell `step`."""

    def __init__(self, step):
        self.step = step

    def encode(self, v, rng=None):
        return np.round(v / self.step + rng.random(v.size) - 0.5).astype("<i2").tobytes(), 16 * v.size

    def decode(self, data, size, rng=None):
        return (np.frombuffer(data, "<i2") - rng.random(size) + 0.5) * self.step


class Ring:
    """A simulator with no model."""

    observation_space, action_space = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = pay

    def sample_all(self, rng):
        next_state = (np.arange(6)[:, None] + rng.integers(2, size=(6, 2)) + [0, 1]) % 6
        return next_state, self.pay * (next_state == 0) + rng.normal(0, 0.1, (6, 2)), next_state == 5


class Corridor(gymnasium.Env):
    """An environment that can only be played."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place = max(0, self.place + 2 * action - 1)
        return self.place, self.np_random.normal(self.place == 3, 0.1), self.place == 3, False, {}


def slippery(slip):
    return gymnasium.make(GRID, slip=slip)


def midrange(estimates):
    return (estimates.min(axis=0) + estimates.max(axis=0)) / 2


def _case(**keywords):
    return papers.settings(
        **{"env": GRID, "agents": 5, "seed": 3, "rounds": 12, "learning_rate": 0.1} | keywords
    )


_HALF = cfrl.compressors.Function(lambda v, rng: v * (rng.random(v.size) < 0.5), bits=1600)
_WALK = {"algorithm": "fedasynq", "local_steps": 37}
_BOTH = {"compressor": "topk", "k": 5, "downlink": "topk", "downlink_k": 9}
_SPEEDY = {"algorithm": "speedy", "agents": 5, "seed": 3, "gamma": 0.5, "samples": 100, "rounds": 12}
_BARRED = random_mdp(np.random.default_rng(0), 7, 3, terminating=True, infeasible=True, noise=True)

CASES = {
    "dense": _case(),
    "topk": _case(compressor="topk", k=5, agents=19),
    "sparsified": _case(compressor="sparsified", k=30, participation=0.4),
    "schedule": _case(compressor="sign", learning_rate=np.linspace(0.2, 0.1, 12), q0=np.ones((25, 4))),
    "different worlds": _case(env=[slippery(slip / 10) for slip in range(5)], compressor="topk", k=5),
    "infeasible actions": _case(env=_BARRED, compressor="topk", k=4),
    "subclass": _case(compressor=Rounding(0.01)),
    "function": _case(compressor=_HALF),
    "simulator": _case(env=Ring(), compressor="topk", k=3),
    "fedasynq": _case(**_WALK, compressor="topk", k=5, participation=0.6),
    "fedasynq, equal": _case(**_WALK, averaging="equal", behaviour=0.3, compressor=Rounding(0.01)),
    "downlink": _case(**_BOTH, participation=0.6),
    "lost answers": _case(**_BOTH, dropout=0.3, quorum=3),
    "fedasynq, downlink": _case(**_WALK, **_BOTH, participation=0.8, dropout=0.2),
    "own": {
        "env": GRID,
        "algorithm": TwoMomenta(),
        "gamma": 0.8,
        "agents": 5,
        "seed": 3,
        "rounds": 12,
        "dropout": 0.2,
        **_BOTH,
    },
    "speedy": {**_SPEEDY, "env": slippery(0.2), "participation": 0.8, "dropout": 0.1, "rounds": 20},
    "speedy, simulator": {**_SPEEDY, "env": Ring(), "samples": 30},
    "speedy, trimmed": {**_SPEEDY, "env": _BARRED, "aggregator": "trimmed", "attack": "alie", "attackers": 1},
    "median": _case(**_BOTH, aggregator="median", attack="huge", attackers=2, participation=0.8, dropout=0.2),
    "attacked mean": _case(compressor="sign", attack="flip", attackers=1),
    "own, own rule": {
        "env": GRID,
        "algorithm": TwoMomenta(),
        "gamma": 0.8,
        "agents": 5,
        "seed": 3,
        "rounds": 12,
        "aggregator": midrange,
        "compressor": "sign",
    },
    "fewshot": papers.settings("fewshot", env=slippery(0.2), agents=5, seed=3, corrections=3),
    "fewshot, simulator": papers.settings("fewshot", env=Ring(), agents=15, seed=3, samples=40),
}


def assert_same(result, expected, series=SERIES):
    """Compare every bit of two results."""
    assert result.q.tobytes() == expected.q.tobytes()
    for name in series:
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name), name, strict=True)


def stop_at(last):
    return lambda round, q: round == last


def saved_rounds(path):
    """Return the rounds in a checkpoint, or -1 if there is none yet."""
    if not path.exists():
        return -1
    with ArrayFile(path) as file:
        return file.header("checkpoint", VERSION)["rounds"]


def start_python(script, *arguments, **options):
    """Start a process that can import from this folder, and that stays on 127.0.0.1."""
    head = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    head += "import clusters; clusters.stay_on_loopback()\n"
    return subprocess.Popen([sys.executable, "-c", head + script, *map(str, arguments)], text=True, **options)
