"""A seed fixes every bit while `cfrl.streams.VERSION` stays: checkpoints and sweeps count on that.

To change the draws on purpose, raise that version and record anew: `python tests/cfrl/test_pinned_draws.py`.
The same command adds a new case, and never replaces the hash of an old one.
"""

import hashlib
import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1] / "support"))
from run_cases import CASES, GRID, Corridor, Ring

import cfrl
from cfrl import streams
from cfrl.problems.mdp.kernel_model import kernel_model
from cython_ext.learning import sample

PINS = Path(__file__).parents[1] / "samples" / f"draws-{streams.VERSION}.json"
COMPRESSORS = {
    "none": {},
    "topk": {"k": 7},
    "sparsified": {"k": 20},
    "sparsified, uniform": {"k": 50, "probabilities": "uniform"},
    "randk": {"k": 50},
    "qsgd": {"levels": 4},
    "terngrad": {},
    "lq": {"norm": 3},
    "sign": {},
}
LEARNERS = {
    "compfedrl, one epoch": {"env": gymnasium.make(GRID, slip=0.2), "local_epochs": 1},
    "compfedrl, some agents": {"env": GRID, "participation": 0.7},
    "compfedrl, simulator": {"env": Ring(), "local_epochs": 2},
    "fedasynq": {"env": GRID, "algorithm": "fedasynq", "local_steps": 50},
    "fedasynq, equal": {"env": GRID, "algorithm": "fedasynq", "local_steps": 50, "averaging": "equal"},
}
RUNS = {
    **CASES,
    "long table": {**CASES["topk"], "env": gymnasium.make("NoisyGrid-v0", layout=["S" + "." * 4200 + "G"])},
    "live": {**CASES["fedasynq"], "env": Corridor()},
    **{
        f"{learner}: {name}": {
            **{"agents": 19, "seed": 5, "rounds": 6, "learning_rate": 0.05, **keywords},
            **{"compressor": name.partition(",")[0], **options},
            **({"k": 6} if "k" in options and "simulator" in learner else {}),
        }
        for learner, keywords in LEARNERS.items()
        for name, options in COMPRESSORS.items()
    },
}


def hash_of(*arrays):
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()[:16]


def hash_of_run(name):
    result = cfrl.run(**RUNS[name])
    return hash_of(result.q, result.update_size, result.uplink_bits, result.downlink_bits, result.samples)


def hash_of_draws():
    seeded = streams.Streams(5)
    key, model = seeded.key(streams.SAMPLING, 3, 7), cfrl.MDP.from_env(gymnasium.make(GRID, slip=0.2))
    coins = seeded.generator(streams.COMPRESSION, 3, 7).random(8)
    return hash_of(
        np.array(key, np.uint64), *sample(kernel_model(model), key, 3), seeded.participants(7, 50, 9), coins
    )


def test_the_draws_are_those_of_this_version():
    assert hash_of_draws() == json.loads(PINS.read_text())["draws"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_ends_with_the_table_and_the_costs_of_this_version(name):
    assert hash_of_run(name) == json.loads(PINS.read_text())[name]


if __name__ == "__main__":
    found = {"draws": hash_of_draws(), **{name: hash_of_run(name) for name in RUNS}}
    PINS.write_text(
        json.dumps(found | (json.loads(PINS.read_text()) if PINS.exists() else {}), indent=1) + "\n"
    )
