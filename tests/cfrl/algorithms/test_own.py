import dataclasses
import json
import runpy
import traceback
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from own_algorithms import AlgorithmOne, TwoMomenta
from run_cases import GRID, Ring, assert_same, stop_at
from runs import COMPRESSORS, PROBLEMS

import cfrl
from cfrl.algorithms import ALGORITHMS
from cfrl.algorithms.compfedrl import CompFedRL
from cfrl.cli import main

EXAMPLES = Path(__file__).parents[3] / "examples"
SMALL = {"gamma": 0.8, "agents": 5, "seed": 3, "rounds": 12}
LINKS = {"compressor": "topk", "k": 9, "downlink": "sign", "participation": 0.6, "dropout": 0.2}


def with_hooks(local=None, combine=None, **fields):
    """Return an algorithm called Mine."""
    hooks = {
        "local": lambda self, q, agents: local(q, agents) if local else np.zeros((len(agents), *q.shape))
    }
    hooks |= {"combine": lambda self, *arguments: combine(*arguments)} if combine else {}
    columns = [(name, object, value) for name, value in fields.items()]
    return dataclasses.make_dataclass(
        "Mine", columns, bases=(cfrl.Algorithm,), namespace=hooks, frozen=True
    )()


@pytest.mark.parametrize(
    "env", [*(PROBLEMS[name] for name in ("slip", "infeasible", "many outcomes")), Ring()]
)
@pytest.mark.parametrize("compressor", ["none", "randk"])
def test_algorithm_one_as_a_hook_is_compfedrl_on_the_same_draws(env, compressor):
    shared = SMALL | COMPRESSORS[compressor] | {"participation": 0.8}
    ours = cfrl.run(env, AlgorithmOne(0.1), **shared)
    built_in = cfrl.run(env, learning_rate=0.1, server_rate=1, local_epochs=1, **shared)
    np.testing.assert_allclose(ours.q, built_in.q, rtol=0, atol=1e-5)
    assert ours.engine == "local"
    for name in ("uplink_bits", "downlink_bits", "samples"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(built_in, name))


@pytest.mark.parametrize("env", [PROBLEMS["slip"], Ring(), [PROBLEMS["slip"], PROBLEMS["grid"]] * 2])
def test_a_batch_is_the_same_for_every_table_and_new_for_every_call(env):
    def local(q, agents):
        batch, tables = agents.sample(3), np.random.default_rng(0).random((len(agents), *q.shape))
        each = batch.bellman(tables)
        for agent, table in enumerate(tables):
            np.testing.assert_array_equal(each[agent], batch.bellman(table)[agent])
        assert not np.array_equal(each, agents.sample(3).bellman(tables))
        assert not np.array_equal(batch.bellman(q)[0], batch.bellman(q)[2])
        return each

    result = cfrl.run(env, with_hooks(local), agents=4, rounds=2)
    assert result.samples[-1] == 2 * 6 * result.q.size


@pytest.mark.parametrize("size", [1, 63, 64, 65, 4000])
def test_a_batch_has_the_mean_and_the_variance_of_so_many_draws(size):
    env = gymnasium.make(GRID, slip=0.3, noise_clip=None)
    q_star, errors = cfrl.solve(env), {}

    def local(q, agents):
        errors.update({draws: agents.sample(draws).bellman(q_star) - q_star for draws in (1, size)})
        return errors[1]

    cfrl.run(env, with_hooks(local), agents=100, rounds=1, seed=0)
    assert size * np.mean(errors[size] ** 2) == pytest.approx(np.mean(errors[1] ** 2), rel=0.1)
    assert abs(errors[size].mean()) < 4 * errors[size].std() / 100


def test_each_agent_keeps_its_own_memory_while_it_is_absent():
    seen = []

    def local(q, agents):
        visits = agents.memory("visits")
        visits += 1
        seen.append(visits[:, 0, 0].tolist())
        return 0 * visits

    keywords, visits = SMALL | {"participation": 0.4}, np.zeros(5)
    cfrl.run(GRID, with_hooks(local), **keywords)
    server = cfrl.Server(GRID, **keywords)
    for round, counts in enumerate(seen):
        visits[server.participants(round)] += 1
        assert counts == visits[server.participants(round)].tolist()


@pytest.mark.parametrize("links", [{}, LINKS], ids=["plain", "links"])
def test_a_checkpoint_resumes_and_compares_the_fields(links, tmp_path):
    keywords = SMALL | links | {"checkpoint": tmp_path / "run"}
    cfrl.run(GRID, TwoMomenta(), **keywords, callback=stop_at(5))
    with pytest.raises(ValueError, match=r"rate was 0\.1, not 0\.2"):
        cfrl.run(GRID, TwoMomenta(rate=0.2), **keywords)
    assert_same(cfrl.run(GRID, TwoMomenta(), **keywords), cfrl.run(GRID, TwoMomenta(), **SMALL, **links))


def test_agents_that_are_apart_give_the_table_of_agents_in_one_process():
    keywords = SMALL | LINKS
    server, agents = (
        cfrl.Server(GRID, TwoMomenta(), **keywords),
        [cfrl.Agent(GRID, i, TwoMomenta(), **keywords) for i in range(5)],
    )
    for round in range(server.rounds):
        server.collect(
            round,
            {i: agents[i].respond(round, server.broadcast(round, i)) for i in server.participants(round)},
        )
    assert server.q.tobytes() == cfrl.run(GRID, TwoMomenta(), **keywords).q.tobytes()


def test_fields_are_recorded_saved_and_may_be_given_as_keywords(tmp_path):
    mine = with_hooks(
        rate=0.5, samples="all", steps=(1, 2), cap=np.inf, floor=-np.inf, schedule=np.sqrt, flag=np.True_
    )
    cfrl.run(GRID, mine, **SMALL, rate=0.25).save(tmp_path / "run")
    loaded = cfrl.load(tmp_path / "run")
    assert {
        name: loaded.config[name] for name in ("algorithm", "rate", "samples", "cap", "floor", "flag")
    } == {"algorithm": "Mine", "rate": 0.25, "samples": "all", "cap": np.inf, "floor": -np.inf, "flag": True}
    assert loaded.config.steps.tolist() == [1, 2]
    assert "Mine" in str(loaded).splitlines()[0]


def test_the_command_line_loads_a_class_from_a_file(capsys):
    source = Path(__file__).parents[2] / "support" / "own_algorithms.py"
    flags = ["run", GRID, "--rounds", "5", "--seed", "1", "--json", "--algorithm"]
    assert not main([*flags, f"{source}:AlgorithmOne", "--setting", "rate=0.3"])
    assert (
        json.loads(capsys.readouterr().out)["rmse"]
        == cfrl.run(GRID, AlgorithmOne(0.3), rounds=5, seed=1).rmse[-1]
    )
    for name, words in [
        (f"{source}:Other", "no dataclass Other"),
        ("absent.py:A", "no file"),
        ("absent:A", "cannot be loaded"),
    ]:
        assert main([*flags, name]) == 2
        assert words in capsys.readouterr().err


def test_the_command_line_keeps_a_hooks_traceback_and_takes_no_text_for_a_flag(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "import dataclasses, cfrl\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Mine(cfrl.Algorithm):\n"
        "    flag: bool = False\n"
        "    rate: 'float' = 0.1\n"
        "    def local(self, q, agents): return q + [1, 2, 3]\n"
    )
    flags = ["run", GRID, "--algorithm", f"{tmp_path}/mine.py:Mine"]
    with pytest.raises(ValueError, match="broadcast") as caught:
        main(flags)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "local"
    for setting, words in {
        "flag=no": "flag of Mine must be True or False, got 'no'",
        "rate=fast": "rate of Mine must be a number",
        "rat=1": "no field 'rat'; did you mean 'rate'?",
    }.items():
        assert main([*flags, "--setting", setting]) == 2
        assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    "fields", [{"samples": 2}, {"learning_rate": None, "local_epochs": "few"}, {"behaviour": 1, "network": 2}]
)
@pytest.mark.filterwarnings("ignore:the run has far too few samples")
def test_a_field_with_the_name_of_a_built_in_setting_changes_no_word(fields, tmp_path):
    def run(**fields):
        hooks = with_hooks(lambda q, agents: 0.1 * (agents.sample().bellman(q) - q), **fields)
        return cfrl.run(GRID, hooks, gamma=0.99, agents=4, rounds=2, seed=0)

    run(**fields).save(tmp_path / "run.npz")
    assert "  try  " in str(run())
    assert str(run(**fields)) == str(cfrl.load(tmp_path / "run.npz")) == str(run())


def test_odd_fields_resume_from_a_checkpoint(tmp_path):
    hooks = with_hooks(unset=np.nan, large=(2**70, 1), words=frozenset("dcba"))
    for rounds in (2, 4):
        result = cfrl.run(GRID, hooks, gamma=0, rounds=rounds, checkpoint=tmp_path / "run")
    assert (result.rounds, result.config.words) == (4, "{'a', 'b', 'c', 'd'}")


def test_one_that_diverges_is_told_so():
    hooks = with_hooks(lambda q, agents: 1.9 * (agents.sample().bellman(q) - q))
    with pytest.warns(RuntimeWarning, match="diverging"):
        result = cfrl.run("NoisyGrid-11x11-v0", hooks, **SMALL)
    assert "try     smaller steps over more rounds" in str(result)


def write_into(q, *_):
    q += 1


@pytest.mark.parametrize(
    ("hooks", "error", "message"),
    [
        (
            {"local": lambda q, agents: q},
            ValueError,
            r"Mine\.local must return .* \(5, 25, 4\) .* got shape \(25, 4\)",
        ),
        ({"local": lambda q, agents: None}, ValueError, r"Mine\.local must return .* got None"),
        ({"local": lambda q, agents: "q"}, TypeError, r"Mine\.local returns must hold real numbers"),
        ({"local": write_into}, ValueError, r"Mine\.local must not write into q"),
        (
            {"local": lambda q, agents: np.full((5, 25, 4), np.nan)},
            cfrl.DivergenceError,
            r"round 1, at Mine\.local",
        ),
        ({"local": lambda q, agents: agents.sample(0)}, ValueError, "size must be"),
        ({"local": lambda q, agents: agents.sample().bellman(q.T)}, ValueError, "bellman takes a q of shape"),
        ({"local": lambda q, agents: agents.memory("a/b")}, ValueError, "a memory's name"),
        (
            {"combine": lambda q, updates, server: updates},
            ValueError,
            r"Mine\.combine must return .* \(25, 4\)",
        ),
        ({"combine": write_into}, ValueError, r"Mine\.combine must not write into q"),
        ({"combine": lambda q, *_: np.full(q.shape, 1e39)}, cfrl.DivergenceError, r"at Mine\.combine"),
        ({"rounds": 5}, TypeError, "the field 'rounds' of Mine has a name that a run uses"),
    ],
)
def test_a_faulty_hook_is_named(hooks, error, message):
    with pytest.raises(error, match=message):
        cfrl.run(GRID, with_hooks(**hooks), **SMALL)


def test_an_exception_in_a_hook_keeps_its_traceback():
    def faulty_line(q, agents):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine") as caught:
        cfrl.run(GRID, with_hooks(faulty_line), **SMALL)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "faulty_line"


class Undecorated(AlgorithmOne):
    other: float = 1


@dataclass
class Thawed(cfrl.Algorithm):
    local = AlgorithmOne.local


@pytest.mark.parametrize(
    ("algorithm", "keywords", "message"),
    [
        (AlgorithmOne, {}, "an instance, not the class"),
        (Thawed(), {}, "must be a frozen dataclass"),
        (Undecorated(), {}, "other is no setting until"),
        (AlgorithmOne(), {"rat": 1}, "no setting 'rat'; did you mean 'rate'"),
        (AlgorithmOne(), {"learning_rate": 1}, "belongs to 'compfedrl'"),
        (len, {}, r"subclass of cfrl\.Algorithm"),
    ],
)
def test_what_is_no_algorithm_is_refused(algorithm, keywords, message):
    with pytest.raises(TypeError, match=message):
        cfrl.run(GRID, algorithm, **keywords)


def test_changed_code_is_never_run_as_the_fused_original(monkeypatch):
    class Mine(CompFedRL):
        name = "mine"

        def learner(self, *arguments):
            raise NotImplementedError("my learner")

    monkeypatch.setitem(ALGORITHMS, "mine", Mine)
    with pytest.raises(NotImplementedError, match="my learner"):
        cfrl.run(GRID, "mine", rounds=10)


@pytest.mark.parametrize(
    ("name", "better", "gain"),
    [
        ("server_momentum", "fast", 2),
        ("control_variates", "corrected", 1000),
        ("variance_reduction", "reduced", 5),
    ],
)
def test_each_example_is_short_and_does_what_it_says(name, better, gain):
    script = EXAMPLES / f"{name}.py"
    names = runpy.run_path(script)
    assert len(script.read_text("utf-8").splitlines()) < 25
    assert gain * names[better].rmse[-1] < names["plain"].rmse[-1]
    assert names[better].samples[-1] == names["plain"].samples[-1]


@dataclass(frozen=True)
class Evaluating(cfrl.Algorithm):
    """Expected SARSA for the uniform policy, whose values each agent takes from a table of its own."""

    learns_q = False

    def local(self, q, agents):
        values = np.tile(q.mean(axis=1), (len(agents), 1))
        return 0.3 * (agents.sample(20).backup(values) - q)


def test_a_table_that_is_not_q_is_learnt_by_backups_and_is_not_judged(tmp_path):
    transitions = np.random.default_rng(0).dirichlet(np.ones(4), (4, 2))
    rewards = np.array([[1.0, -9], [0, -3], [2, -5], [1, 1]])
    model = cfrl.MDP.from_arrays(transitions, rewards)
    result = cfrl.run(model, Evaluating(), gamma=0.8, agents=20, rounds=150, seed=0)
    values = np.linalg.solve(np.eye(4) - 0.8 * transitions.mean(axis=1), rewards.mean(axis=1))
    np.testing.assert_allclose(result.q, rewards + 0.8 * transitions @ values, atol=0.15)
    result.save(tmp_path / "run.npz")
    for one in (result, cfrl.load(tmp_path / "run.npz")):
        assert (one.q_star, one.rmse, one.value, one.warnings) == (None, None, None, ())
        assert not {"value", "policy", "warning"} & {line.split()[0] for line in str(one).splitlines()}

    counts = dataclasses.make_dataclass(
        "Counts", [], bases=(Evaluating,), frozen=True, namespace={"local": lambda _, q, agents: q[None] + 9}
    )
    assert (
        cfrl.sweep(model, {}, 1, algorithm=counts(), agents=1, rounds=9).to_frame()["status"][0] == "finished"
    )


def test_the_server_knows_who_sent_which_row():
    def combine(q, updates, server):
        assert updates[:, 0, 0].tolist() == server.senders.tolist()
        sizes.add(len(updates))
        return q

    sizes = set()
    mine = with_hooks(lambda q, agents: agents.index[:, None, None] + 0 * q, combine)
    cfrl.run(GRID, mine, participation=0.8, dropout=0.3, **SMALL)
    assert len(sizes) > 1


def drawing_local(q, agents):
    history, count = agents.memory("history", (2, 3)), agents.memory("count", ())
    history += [rng.random((2, 3)) for rng in agents.rngs]
    count += 1
    return (history.sum(axis=(1, 2)) / count)[:, None, None] - q


def drawing_combine(q, updates, server):
    weights = server.memory("weights", 5)
    weights += server.rng.random(5)
    return q + 0.1 * np.average(updates, axis=0, weights=weights[server.senders])


def test_generators_and_memory_of_any_shape_are_the_same_when_resumed_or_apart(tmp_path):
    mine, keywords = with_hooks(drawing_local, drawing_combine), SMALL | {"participation": 0.6, "gamma": 0.8}
    keywords |= {"q_star": np.ones(cfrl.solve(GRID).shape) * 3}
    unbroken = cfrl.run(GRID, mine, **keywords)
    cfrl.run(GRID, mine, checkpoint=tmp_path / "run.ckpt", callback=stop_at(5), **keywords)
    assert_same(cfrl.run(GRID, mine, checkpoint=tmp_path / "run.ckpt", **keywords), unbroken)
    assert cfrl.run(GRID, mine, **keywords | {"seed": 4}).q[0, 0] != unbroken.q[0, 0]

    del keywords["q_star"]
    server, agents = (
        cfrl.Server(GRID, mine, **keywords),
        [cfrl.Agent(GRID, i, mine, **keywords) for i in range(5)],
    )
    for round in range(server.rounds):
        asked = server.participants(round)
        server.collect(round, {i: agents[i].respond(round, server.broadcast(round, i)) for i in asked})
    np.testing.assert_array_equal(server.q, unbroken.q)


@pytest.mark.parametrize(
    ("local", "message"),
    [
        (lambda q, agents: [agents.memory("m", 2), agents.memory("m", 3)], r"'m' has shape \(2,\)"),
        (lambda q, agents: agents.memory("m", (2, -1)), "memory's shape"),
        (lambda q, agents: agents.memory("m", (10**6, 10**6)), "GB of memory.*'m'"),
        (lambda q, agents: agents.sample().backup(q), r"backup takes values of shape \(25,\)"),
    ],
)
def test_a_wrong_shape_for_a_member_is_refused(local, message):
    with pytest.raises(ValueError, match=message):
        cfrl.run(GRID, with_hooks(local), **SMALL)
