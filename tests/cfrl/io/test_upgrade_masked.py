"""Runs that 0.2.0 left after 3 rounds of secure sums go on under today's protocol."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import cfrl

SAMPLES = Path(__file__).parents[2] / "samples" / "masked-0.2.0"
CORNER = gymnasium.make("NoisyGrid-v0", layout=["S.", "#G"])

pytestmark = pytest.mark.filterwarnings("ignore:.*other random streams")


@pytest.mark.parametrize(("name", "rounds", "error"), [("speedy-dropout", 77, 0.005), ("feedback", 30, 0.1)])
def test_a_checkpoint_resumes(name, rounds, error, tmp_path):
    result = cfrl.run(CORNER, checkpoint=shutil.copy(SAMPLES / f"{name}.npz", tmp_path))

    assert (result.config.compressor, result.config.secure_limit, result.config.quorum) == ("none", 1e6, 3)
    assert result.rounds == rounds
    assert result.rmse[-1] < error


def test_a_server_and_its_agents_resume():
    settings = {"agents": 3, "seed": 1, "secure": True, "quorum": 2}
    server = cfrl.Server((4, 4), "speedy", **settings)
    agents = [cfrl.Agent(CORNER, index, "speedy", **settings) for index in range(3)]
    for side, name in zip([server, *agents], ["server", "agent-0", "agent-1", "agent-2"], strict=True):
        with np.load(SAMPLES / f"{name}.npz") as file:
            side.restore(file)

    for step in range(15, server.rounds):
        answers = {i: agent.respond(step, server.broadcast(step, i)) for i, agent in enumerate(agents)}
        server.collect(step, answers)
    np.testing.assert_allclose(server.q, cfrl.solve(CORNER, gamma=0.8), atol=0.01)
