"""A seed fixes every bit while `cfrl.streams.VERSION` stays: checkpoints and sweeps count on that.

To change the draws on purpose, raise that version and record anew: `python tests/cfrl/test_pinned_draws.py`.
The same command adds a new case, and never replaces the hash of an old one.
"""

import functools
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
from cfrl.compressors import QSGD, Lq, RandK, Sparsified, TernGrad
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


# Every setting is spelt out, so that a change of a default moves no pin.
LINKS = {
    "compressor": "none",
    "downlink": "none",
    "participation": 1.0,
    "dropout": 0.0,
    "quorum": None,
    "secure": False,
    "aggregator": "mean",
    "trim": 0.2,
    "attack": None,
    "attackers": None,
    "q0": None,
}
SETTINGS = {
    "compfedrl": {**LINKS, "local_epochs": 10, "server_rate": 0.8},
    "fedasynq": {**LINKS, "server_rate": 0.8, "behaviour": "uniform", "averaging": "importance"},
    "speedy": {**LINKS, "compressor": "rounding", "levels": 3, "downlink": "rounding", "downlink_levels": 3},
    "fewshot": {"samples": 10_000, "corrections": 3},
}
BIASED = ("topk", "sign", "rounding")


def explicit(name):
    case = {"algorithm": "compfedrl", "gamma": 0.8, **RUNS[name]}
    keywords = SETTINGS.get(case["algorithm"], LINKS) | case
    if keywords.get("compressor") == "sparsified":
        keywords.setdefault("probabilities", "proportional")
    if isinstance(keywords.get("compressor"), str):
        keywords["error_feedback"] = keywords["compressor"] in BIASED
    return keywords


def hash_of(*arrays):
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()[:16]


@functools.cache
def hashes_of_run(name):
    result = cfrl.run(**explicit(name))
    return {
        "table": hash_of(result.q, result.update_size),
        "costs": hash_of(result.uplink_bits, result.downlink_bits, result.samples),
    }


def hash_of_draws():
    seeded = streams.Streams(5)
    key, model = seeded.key(streams.SAMPLING, 3, 7), cfrl.MDP.from_env(gymnasium.make(GRID, slip=0.2))
    coins = seeded.generator(streams.COMPRESSION, 3, 7).random(8)
    return hash_of(
        np.array(key, np.uint64), *sample(kernel_model(model), key, 3), seeded.participants(7, 50, 9), coins
    )


def test_the_draws_are_those_of_this_version():
    assert hash_of_draws() == json.loads(PINS.read_text())["draws"]


@pytest.mark.parametrize(
    ("compressor", "expected"),
    [
        (RandK(50), "c1b02a7e6b36e763"),
        (Sparsified(50, "uniform"), "fee11855409ce54b"),
        (Sparsified(50, "proportional"), "03edd439714f4a8d"),
        (QSGD(4, "fixed"), "9006e3040008c49a"),
        (QSGD(4, "elias"), "c2749b56a69421b0"),
        (TernGrad(), "46531e6cc08bde90"),
        (Lq(3), "a5824c01eca8cb82"),
    ],
    ids=str,
)
def test_a_random_compressor_sends_the_bytes_that_it_sent_in_0_2(compressor, expected):
    """These hold in every version: a hub that resumes decodes stored messages, and repeats a broadcast."""
    v = ((np.arange(1000) ** 2 % 97 - 48) / 16).astype(np.float32)
    data, _ = compressor.encode(v, streams.Streams(5).generator(streams.DOWNLINK, 0, 7))
    assert hash_of(np.frombuffer(data, np.uint8)) == expected


@pytest.mark.parametrize("name", RUNS)
def test_a_run_ends_with_the_table_of_this_version(name):
    assert hashes_of_run(name)["table"] == json.loads(PINS.read_text())[name]["table"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_has_the_bits_and_the_samples_of_this_version(name):
    assert hashes_of_run(name)["costs"] == json.loads(PINS.read_text())[name]["costs"]


if __name__ == "__main__":
    found = {"draws": hash_of_draws(), **{name: hashes_of_run(name) for name in RUNS}}
    PINS.write_text(
        json.dumps(found | (json.loads(PINS.read_text()) if PINS.exists() else {}), indent=1) + "\n"
    )
