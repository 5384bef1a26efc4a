"""A mistake is refused before any work, by an error that names the argument."""

import functools

import gymnasium
import numpy as np
import pytest

import cfrl
from cfrl import machine

ENV, NAN, INF = "NoisyGrid-5x5-v0", float("nan"), float("inf")


@pytest.fixture
def refused(monkeypatch):
    def work(*_, **__):
        pytest.fail("the work began")

    def check(kind, message, env=ENV, **keywords):
        with pytest.raises(kind, match=message) as caught:
            cfrl.run(env, **keywords)
        assert "\n" not in str(caught.value)

    monkeypatch.setattr("cfrl.runs.running.optimal_q", work)
    monkeypatch.setattr("cfrl.runs.running.drive", work)
    return check


@pytest.mark.parametrize("compressor", ["topk", "sparsified", "randk"])
def test_k(refused, compressor):
    refused(
        ValueError, r"k must be between 1 and 100 \(states x actions\), got 101", compressor=compressor, k=101
    )
    refused(ValueError, "needs k", compressor=compressor)
    for k in (0, -1, 10**30):
        refused(ValueError, "^k must be", compressor=compressor, k=k)
    for k in (2.5, "5", True, NAN):
        refused(TypeError, "^k must be an integer", compressor=compressor, k=k)


@pytest.mark.parametrize("callback", [lambda q: 0, lambda round, q, more: 0, lambda round, q, *, more: 0])
def test_a_callback_with_other_arguments(refused, callback):
    refused(TypeError, r"^callback must accept the two arguments \(round, q\)", callback=callback)


def test_a_decorated_or_compiled_callback_is_accepted():
    wrapper = functools.wraps(lambda round, q, log: None)(lambda round, q: round == 2)
    assert cfrl.run(ENV, rounds=3, callback=wrapper).rounds == 2
    assert cfrl.run(ENV, rounds=3, callback=slice).rounds == 1


def test_a_keyword_of_another_compressor(refused):
    refused(ValueError, "'none' takes no k; leave it out, or choose 'topk'", k=5)
    refused(ValueError, "'sign' takes no k", compressor="sign", k=5)
    refused(ValueError, "'topk' takes no probabilities", compressor="topk", k=5, probabilities="uniform")
    refused(ValueError, "^k goes with a compressor's name", compressor=cfrl.compressors.TopK(3), k=5)
    refused(ValueError, "^k must be between 1 and 100", compressor=cfrl.compressors.TopK(101))


@pytest.mark.parametrize("name", ["learning_rate", "server_rate", "participation"])
def test_rates(refused, name):
    for value in (0, -0.1, 1.0001, NAN, INF):
        refused(ValueError, rf"^{name} must be in \(0, 1\], got", **{name: value})
    for value in ("0.1", True, 1j):
        refused(TypeError, f"^{name} must be a number", **{name: value})


def test_schedules(refused):
    refused(
        ValueError, "^learning_rate must be a number or one for each of 3", rounds=3, learning_rate=[0.1] * 2
    )
    refused(
        ValueError, "^learning_rate must be a number or one for each", rounds=2, learning_rate=[[0.1] * 2]
    )
    for value in (0, 1.5, NAN):
        refused(ValueError, r"^learning_rate\[1\] must be in", rounds=3, learning_rate=[0.1, value, 0.1])
    refused(TypeError, r"^learning_rate .* such as a list of f\(t\)", learning_rate=lambda t: 1 / t)


def test_gamma(refused):
    for value in (1, -0.01, 1.5, NAN):
        refused(ValueError, r"^gamma must be in \[0, 1", gamma=value)
    for value in (-0.01, 1.5, NAN):
        with pytest.raises(ValueError, match=r"^gamma must be in"):
            cfrl.solve(ENV, value)
    refused(TypeError, "^gamma must be a number", gamma="0.9")


@pytest.mark.parametrize("name", ["agents", "rounds", "local_epochs", "threads", "callback_every"])
def test_counts(refused, name):
    for value in (0, -3):
        refused(ValueError, f"^{name} must be .* 1.*, got {value}", **{name: value})
    for value in (2.5, 1e3, NAN, "10", True, [2]):
        refused(TypeError, f"^{name} must be an integer", **{name: value})


@pytest.mark.parametrize("name", ["agents", "rounds", "local_epochs", "seed"])
def test_integers_beyond_the_kernels_range(refused, name):
    refused(ValueError, f"^{name} must be between", **{name: 2**128})


@pytest.mark.parametrize("name", ["q0", "q_star"])
def test_tables(refused, name):
    shapes = [(1,), (100,), (4, 25)]
    for shape in shapes if name == "q0" else [(), *shapes]:  # q0 may be one number
        refused(ValueError, rf"^{name} must have shape \(25, 4\)", **{name: np.zeros(shape)})
    for value in (NAN, INF, -INF, 1e39):
        table = np.zeros((25, 4))
        table[3, 2] = value
        refused(ValueError, rf"^{name} must be finite .* \(s, a\) = \(3, 2\)", **{name: table})
    refused(TypeError, f"^{name} must hold real numbers", **{name: "zeros"})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", 1.5),
        ("seed", np.random.default_rng(0)),
        ("error_feedback", "false"),
        ("progress", "no"),
        ("callback", 3),
        ("compressor", None),
        ("compressor", cfrl.compressors.TopK),
        ("algorithm", 1),
        ("env", None),
        ("env", np.ones((2, 2, 2))),
    ],
)
def test_a_value_of_the_wrong_type(refused, name, value):
    refused(TypeError, f"^{name} must be", **{name: value})


@pytest.mark.parametrize(
    ("keywords", "meant"),
    [
        ({"compressor": "top-k", "k": 5}, "topk"),
        ({"compressor": "Sparsify", "k": 5}, "sparsified"),
        ({"compressor": "sparsified", "k": 5, "probabilities": "unifrom"}, "uniform"),
        ({"algorithm": "CompFedRL"}, "compfedrl"),
        ({"env": "NoisyGird-11x11-v0"}, "NoisyGrid-11x11-v0"),
        ({"compresor": "topk"}, "compressor"),
        ({"num_agents": 5}, "agents"),
        ({"lr": 0.1}, "learning_rate"),
        ({"K": 5}, "local_epochs"),
    ],
)
def test_a_misspelt_name(refused, keywords, meant):
    refused((TypeError, ValueError), f"did you mean '{meant}'", **keywords)


def test_a_keyword_that_belongs_elsewhere(refused):
    refused(TypeError, "no setting 'local_steps'; it belongs to 'fedasynq'", local_steps=5)
    refused(TypeError, r"no setting 'slip'; it has compressor, .* go to gymnasium\.make", slip=0.1)


def test_lists_of_environments(refused):
    refused(ValueError, "^env must list one environment for each agent", env=[])
    refused(ValueError, "^agents must be 2, the length of the list", env=[ENV, ENV], agents=3)
    refused(ValueError, r"env\[1\] has \(121, 4\)", env=[ENV, "NoisyGrid-11x11-v0"])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward),
        lambda env: gymnasium.wrappers.TransformAction(env, lambda action: 3 - action, env.action_space),
        lambda env: gymnasium.wrappers.TransformObservation(env, lambda s: 24 - s, env.observation_space),
    ],
)
def test_a_wrapper_that_would_be_ignored(refused, wrap):
    env = wrap(gymnasium.make(ENV))
    refused(
        ValueError,
        f"the wrapper {type(env).__name__}",
        env=gymnasium.wrappers.TimeLimit(env, 9),
        algorithm="compfedrl",
    )


@pytest.mark.parametrize(("state", "action"), [(25, 0), (-1, 0), (0, 4), ([0, 25], 0)])
def test_states_or_actions_out_of_range(state, action):
    with pytest.raises(ValueError, match="action" if action else "state"):
        gymnasium.make(ENV).sample_all(state, action)


def test_a_run_that_cannot_fit_in_memory(refused, monkeypatch):
    refused(ValueError, "GB is free; most of it is for the history of rounds=", rounds=10**12)
    monkeypatch.setattr(machine, "free_memory", lambda: 10**9)
    message = r"needs 5\.1 GB .* 1\.0 GB is free; .* agents=10000000; use fewer, or error_feedback=False"
    refused(ValueError, message, agents=10**7, rounds=1000, compressor="topk", k=1)


def test_without_error_feedback_many_agents_need_no_memory(monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 0)
    assert cfrl.run(ENV, agents=10**6, rounds=1, local_epochs=1).samples[-1] == 100


@pytest.mark.parametrize(
    "forge",
    [
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: b"\xff" * len(data),
        lambda data: bytes(len(data)),
    ],
)
def test_a_payload_that_no_encoder_could_have_made(forge):
    keywords = {"agents": 1, "seed": 0, "compressor": "topk", "k": 3}
    server = cfrl.Server(ENV, **keywords)
    data, bits = cfrl.Agent(ENV, 0, **keywords).respond(0, server.broadcast(0))
    with pytest.raises(ValueError, match="the update of agent 0"):
        server.collect(0, {0: (forge(data), bits)})
    assert not server.q.any()
