"""What 0.3.0 has stored must open for good. `tests/cfrl/network/test_samples.py` has its hub and sites."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from site_logs import bandit

import cfrl

SAMPLES = Path(__file__).parents[2] / "samples" / "0.3.0"
GRID = "NoisyGrid-5x5-v0"


class Still(cfrl.Learner):
    def __init__(self, env, seed, lean=1.0):
        self.weights = {"lean": np.full(4, lean)}

    def get_weights(self):
        return self.weights

    def set_weights(self, weights):
        self.weights = weights

    def learn(self):
        return {"effort": 2.0}

    def act(self, observation):
        return int(self.weights["lean"] @ observation > 0)


def logs():
    return [bandit({"old": (10, 40), "new": (16, 20)}), bandit({"old": (6, 20), "new": (30, 40)})]


def sides():
    settings = {"agents": 1, "seed": 1, "gamma": 0.8}
    return cfrl.Server((25, 4), "speedy", **settings), cfrl.Agent(GRID, 0, "speedy", **settings)


def facts(result, observation):
    observation = tuple(observation) if isinstance(observation, list) else observation
    return {
        "action": result.act(observation),
        "bits": result.total_bits[-1],
        "value": result.value,
        "score": result.score and result.score.value,
        "gain": result.gain and list(result.gain.interval),
        "metrics": list(result.metrics),
        "personal": result.personal and [own.value for own in result.personal],
    }


@pytest.mark.parametrize("kind", ["table", "spaces", "labelled", "measured", "linear", "actor", "learner"])
def test_a_result_of_each_kind(kind):
    expected = json.loads((SAMPLES / "results.json").read_text())[kind]
    result = cfrl.load(SAMPLES / f"result-{kind}.npz", **({"learner": Still} if kind == "learner" else {}))
    assert facts(result, expected["observation"]) == expected["facts"]


def test_a_run_on_logs_goes_on_in_the_middle_of_its_questions(tmp_path):
    result = cfrl.run(logs(), checkpoint=shutil.copy(SAMPLES / "checkpoint-logs.npz", tmp_path))
    assert result.gain.interval == pytest.approx(cfrl.run(logs()).gain.interval)


def test_ppo_goes_on(tmp_path):
    path = shutil.copy(SAMPLES / "checkpoint-ppo.npz", tmp_path)
    with np.load(path) as file:
        sizes = file["history"][:, 2]
    result = cfrl.run("CartPole-v1", checkpoint=path)
    assert (result.rounds, result.config.hidden_units) == (4, 4)
    assert result.update_size[:3].tolist() == sizes.tolist()


def test_a_server_and_an_agent_go_on():
    server, agent = sides()
    for side, name in ((server, "server"), (agent, "agent")):
        with np.load(SAMPLES / f"side-{name}.npz") as file:
            side.restore(file)
    for round in range(2, server.rounds):
        server.collect(round, {0: agent.respond(round, server.broadcast(round, 0))})
    np.testing.assert_allclose(server.q, cfrl.solve(GRID), atol=0.05)
