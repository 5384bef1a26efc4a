"""Runs that 0.2.0 began with its defaults go on with those, whatever today's are."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import cfrl

SAMPLES = Path(__file__).parents[2] / "samples" / "defaults-0.2.0"
AVERAGING = {"rounds": 1000, "learning_rate": 0.01, "server_rate": 0.8}
DEFAULTS = {
    "compfedrl": AVERAGING | {"local_epochs": 10, "compressor": "none", "secure": False},
    "sparsified": AVERAGING | {"probabilities": "proportional", "error_feedback": False},
    "secure": AVERAGING | {"secure": True, "compressor": "none"},
    "speedy": {"samples": 10_000, "rounds": 49, "compressor": "rounding", "downlink": "rounding"},
    "fedasynq": AVERAGING | {"local_steps": 1000, "behaviour": "uniform", "averaging": "importance"},
    "fewshot": {"samples": 10_000, "corrections": 1},
}

pytestmark = pytest.mark.filterwarnings("ignore:.*other random streams")


def corner():
    return gymnasium.make("NoisyGrid-v0", layout=["S.", "#G"])


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_checkpoint_supplies_every_setting(name, tmp_path):
    path = shutil.copy(SAMPLES / f"{name}.npz", tmp_path)
    with np.load(path) as file:
        errors = file["history"][:, 0]

    result = cfrl.run(corner(), checkpoint=path)

    expected = DEFAULTS[name] | {"gamma": 0.8, "agents": 2}
    assert {setting: result.config[setting] for setting in expected} == expected
    assert result.rmse[:3].tolist() == errors.tolist()
    assert result.rounds == expected.get("rounds", 4)
    assert result.rmse[-1] < 0.1 * errors[0]


def test_a_setting_that_is_given_must_still_match(tmp_path):
    with pytest.raises(ValueError, match=r"gamma was 0\.8, not 0\.99"):
        cfrl.run(corner(), gamma=0.99, checkpoint=shutil.copy(SAMPLES / "compfedrl.npz", tmp_path))


@pytest.mark.parametrize("algorithm", ["compfedrl", "speedy"])
def test_the_state_of_a_side_supplies_every_setting(algorithm):
    server = cfrl.Server((4, 4), algorithm, agents=1, seed=1)
    agent = cfrl.Agent(corner(), 0, algorithm, agents=1, seed=1)
    for side, name in [(server, "server"), (agent, "agent")]:
        with np.load(SAMPLES / f"{algorithm}-{name}.npz") as file:
            side.restore(file)

    assert server.rounds == DEFAULTS[algorithm]["rounds"]
    for round in range(2, server.rounds):
        server.collect(round, {0: agent.respond(round, server.broadcast(round, 0))})
    np.testing.assert_allclose(server.q, cfrl.solve(corner(), gamma=0.8), atol=0.15)
