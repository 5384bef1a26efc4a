"""Runs on a real scheduler and two worker processes, which no test here harms."""

import json
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import dask
import numpy as np
import pytest
from clusters import PATIENCE, Cluster, wait_until
from distributed.core import Status
from run_cases import CASES, GRID, Corridor, Ring, Rounding, assert_same, saved_rounds, slippery, stop_at
from runs import open_grid
from site_logs import ward

import cfrl
from cfrl import streams
from cfrl.cli import main
from cfrl.compressors import Function
from cfrl.engines.dask import DaskEngine
from cfrl.engines.host import Host
from cfrl.engines.pinned import AgentFiles
from cfrl.federation.series import COSTS
from cfrl.problems import as_problem
from cfrl.runs.planning import make_plan

MAPS = {"a": "S..\n.#G\n", "b": "S#.\n..G\n"}
SMALL = {"seed": 3, "rounds": 8, "compressor": "topk", "k": 3, "learning_rate": 0.1}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    return cluster.client()


@pytest.fixture
def maps(cluster):
    """Give each worker a map.txt of its own, and return the paths for agents on a, b and a."""
    for name, text in MAPS.items():
        (cluster.folder / name / "map.txt").write_text(text)
    return [cluster.folder / name / "map.txt" for name in "aba"]


@pytest.fixture
def pinned(client, maps):
    return {"env": lambda: "map.txt", "client": client, "workers": ["a", "b", "a"]}


def actors(client):
    return sum(client.run(lambda dask_worker: len(dask_worker.state.actors)).values())


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_run_equals_that_in_one_process_and_shares_its_checkpoints(case, client, tmp_path):
    expected, path = cfrl.run(**case), tmp_path / "run"
    assert cfrl.run(**case, client=client, checkpoint=path, callback=stop_at(2)).engine == "dask"
    cfrl.run(**case, checkpoint=path, callback=stop_at(3))
    assert_same(cfrl.run(**case, client=client, checkpoint=path), expected)


def test_a_live_environment_runs_but_cannot_be_saved(client, tmp_path):
    case = CASES["fedasynq"] | {"env": Corridor()}
    assert_same(cfrl.run(**case, client=client), cfrl.run(**case))
    with pytest.raises(ValueError, match="checkpoint cannot save"):
        cfrl.run(**case, client=client, checkpoint=tmp_path / "run")


@pytest.mark.parametrize("case", ["dense", "own"])
def test_a_secure_sum_equals_that_in_one_process(case, client):
    case = CASES[case] | {"secure": True, "compressor": "none", "k": None, "rounds": 4}
    assert_same(cfrl.run(**case, client=client), cfrl.run(**case))


def test_an_exception_in_a_hook_comes_back_with_its_traceback(client):
    @dataclass(frozen=True)
    class Careless(cfrl.Algorithm):
        def local(self, q, agents):
            return {}["rate"]

    with pytest.raises(RuntimeError, match="KeyError") as caught:
        cfrl.run(GRID, Careless(), agents=2, client=client)
    assert "in local" in str(caught.value.__cause__)


def test_a_direct_client_and_more_workers_than_agents(cluster):
    case = CASES["topk"] | {"agents": 1}
    with cluster.client(direct_to_workers=True) as client:
        assert_same(cfrl.run(**case, client=client), cfrl.run(**case))


def test_agents_live_where_they_are_put_and_only_for_the_run(cluster, client):
    # Each update claims to cost as many bits as the id of the process that made it.
    keywords = {"compressor": Function(np.copy, bits=lambda v: os.getpid()), "rounds": 1, "client": client}
    a, b = (cluster.processes[name].pid for name in "ab")
    assert cfrl.run(GRID, agents=4, **keywords).uplink_bits[1] == (2 * a + 2 * b) / 4
    assert cfrl.run(GRID, workers=["b", "b", "a", "b"], **keywords).uplink_bits[1] == (a + 3 * b) / 4
    with pytest.raises(ZeroDivisionError):
        cfrl.run(GRID, callback=lambda *_: 1 / 0, **keywords)
    wait_until(lambda: actors(client) == 0, "the workers to forget the agents")


@pytest.mark.parametrize("workers", [None, ["a"] * 11 + ["b"] * 8, ["a", "b"] * 9 + ["a"]])
def test_sums_of_blocks_give_the_bits_of_one_process(workers, client):
    case = {"env": open_grid(65), "gamma": 0.8, "seed": 3, "rounds": 3, "local_epochs": 2, "agents": 19}
    assert_same(cfrl.run(**case, client=client, workers=workers), cfrl.run(**case))


def test_updates_and_states_that_take_several_messages(client, tmp_path, monkeypatch):
    def set_batch(size):
        from cfrl.engines import host

        host.BATCH_BYTES, old = size, host.BATCH_BYTES
        return old

    usual, _ = client.run(set_batch, 60).values()
    monkeypatch.setattr("cfrl.engines.dask.BATCH_BYTES", 1000)
    try:
        cfrl.run(**CASES["topk"], client=client, checkpoint=tmp_path / "run", callback=stop_at(4))
    finally:
        client.run(set_batch, usual)
    result = cfrl.run(**CASES["topk"], client=client, checkpoint=tmp_path / "run")
    assert_same(result, cfrl.run(**CASES["topk"]))


@pytest.mark.parametrize(
    "settings",
    [SMALL, SMALL | {"algorithm": "fedasynq"}, {"algorithm": "fewshot", "seed": 3, "corrections": 8}],
    ids=str,
)
def test_pinned_agents_learn_from_files_that_only_their_hosts_have(settings, pinned, maps, tmp_path):
    expected = cfrl.run(maps, **settings)
    keywords = {"q_star": expected.q_star, "checkpoint": tmp_path / "run", **pinned, **settings}
    cfrl.run(**keywords, callback=stop_at(2))
    result = cfrl.run(**keywords)
    if (
        settings.get("algorithm") == "fedasynq"
    ):  # without the maps, nobody knows which states are out of reach
        assert result.rmse[-1] == pytest.approx(np.sqrt(np.mean((expected.q - expected.q_star) ** 2)))
        assert_same(result, expected, COSTS)
    else:
        assert_same(result, expected)
    assert result.layout is None
    with np.load(tmp_path / "run") as file:
        assert {name for name in file if "agents" in name} == {f"agents/{i}/receipt" for i in range(3)}


def test_pinned_agents_have_no_errors_without_q_star(pinned, maps):
    result = cfrl.run(**pinned | {"env": [pinned["env"], maps[1], pinned["env"]]}, **SMALL)
    assert (result.rmse, result.q_star) == (None, None)
    assert result.q.tobytes() == cfrl.run(maps, **SMALL).q.tobytes()


def test_a_pinned_agent_keeps_one_file_and_resumes_only_there(cluster, pinned, maps, tmp_path):
    def files():
        return set(cluster.folder.glob("*/cfrl-checkpoints/*/*"))

    before, keywords = files(), {**pinned, **SMALL, "checkpoint": tmp_path / "run"}
    cfrl.run(**keywords, checkpoint_every=0, callback=stop_at(4))
    assert sorted(path.parents[2].name for path in files() - before) == ["a", "a", "b"]
    with pytest.raises(ValueError, match="agent 0 on worker 'b': its state is not in"):
        cfrl.run(**keywords | {"workers": ["b", "a", "a"]})
    maps[1].write_text(MAPS["a"])
    with pytest.raises(ValueError, match="agent 1 on worker 'b': its function now builds another env"):
        cfrl.run(**keywords)


def test_the_sample_of_a_pinned_agents_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "cfrl-checkpoints" / f"agent-0-{'00' * 8}"
    folder.mkdir(parents=True)
    sample = Path(__file__).parents[2] / "samples" / "pinned-agent-1.npz"
    (folder / f"{'00' * 8}.npz").write_bytes(sample.read_bytes())
    files = AgentFiles(0, as_problem("NoisyGrid-v0", {"layout": ["S.", "#G"]}))
    state = files.read({"receipt": np.zeros(16, np.uint8)})
    assert {name: array.tolist() for name, array in state.items()} == {"memory": list(range(16))}


def test_pinned_environments_that_do_not_fit(pinned, maps):
    with pytest.raises(RuntimeError, match="agent 0 on worker 'a': ZeroDivisionError"):
        cfrl.run(**pinned | {"env": lambda: 1 / 0})
    with pytest.raises(ValueError, match="workers must name a worker for each agent"):
        cfrl.run(**pinned | {"workers": None})
    maps[1].write_text("S.G\n")
    with pytest.raises(ValueError, match=r"env\[0\] and env\[1\] differ"):
        cfrl.run(**pinned)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda dense: dense[1:], "must return 100 entries"), (lambda dense: dense * np.nan, "not finite")],
    ids=["malformed", "not finite"],
)
def test_the_server_refuses_a_bad_update_by_its_agent(spoil, message, cluster, client):
    here, faulty, spoilt = os.getpid(), cluster.processes["b"].pid, spoil(np.ones(100, np.float32))

    class Faulty(cfrl.compressors.Compressor):
        """On worker b it sends nonsense, and does not notice."""

        def encode(self, v, rng=None):
            return (spoilt if os.getpid() == faulty else v).tobytes(), 3200

        def decode(self, data, size, rng=None):
            return np.frombuffer(data, np.float32) if os.getpid() == here else np.zeros(size)

    with pytest.raises(ValueError, match=f"update of agent 2 in round 0 is refused: .*{message}"):
        cfrl.run(GRID, compressor=Faulty(), client=client, workers=["a", "a", "b"])


def test_divergence_is_that_of_one_process_and_names_the_agent(client):
    case = CASES["dense"] | {"compressor": Function(lambda v: v * 1e9, bits=1, unbiased=True)}
    with pytest.raises(cfrl.DivergenceError) as here:
        cfrl.run(**case)
    with pytest.raises(cfrl.DivergenceError, match=r"agent \d on worker '[ab]'") as there:
        cfrl.run(**case, client=client)
    assert_same(there.value.result, here.value.result)


def test_an_agents_error_names_it(client):
    with pytest.raises(
        ValueError, match=r"agent 1 on worker 'b': reward from Ring\.sample_all must be finite"
    ):
        cfrl.run([Ring(), Ring(pay=np.nan)], client=client)


@pytest.mark.parametrize(("module", "name"), [(cfrl, "__version__"), (streams, "VERSION")])
def test_workers_on_another_version_are_refused(module, name, client, monkeypatch):
    theirs = getattr(module, name)
    monkeypatch.setattr(module, name, "99")
    with pytest.raises(ValueError, match=f"worker 'a' must have the same version .* 99 here, .* {theirs}"):
        cfrl.run(GRID, client=client)


def test_a_worker_without_the_library_is_refused(client):
    client.run(lambda: sys.modules.update(hidden=import_module("cfrl"), cfrl=None))
    try:
        with pytest.raises(ValueError, match=r"worker 'a' must have .* no usable CompFedRL"):
            cfrl.run(GRID, client=client)
    finally:
        client.run(lambda: sys.modules.update(cfrl=sys.modules.pop("hidden")))


def lose_the_agents(client):
    def empty_the_actors(dask_worker):
        for actor in dask_worker.state.actors.values():
            actor.__init__()

    client.run(empty_the_actors)


def test_a_run_that_loses_its_agents_again_and_again_gives_up(client, tmp_path, monkeypatch):
    monkeypatch.setattr("cfrl.runs.driver.GRACE", PATIENCE)  # no early saves, however busy the machine
    keywords = {"checkpoint": tmp_path / "run", "checkpoint_every": float("inf"), "workers": ["b"]}
    with (
        pytest.warns(RuntimeWarning, match="it was restarted") as warnings,
        pytest.raises(RuntimeError, match=r"worker 'b' was lost.* after 3 recoveries from round 0"),
    ):
        cfrl.run(GRID, client=client, callback=lambda *_: lose_the_agents(client), **keywords)
    assert [warning.filename for warning in warnings] == [__file__] * 3


@pytest.mark.parametrize("moment", ["in a round", "between rounds"])
def test_ctrl_c_ends_a_run_whose_workers_it_hits_too(moment, client, tmp_path, monkeypatch):
    """A terminal sends it to a LocalCluster's workers as well."""

    def press_ctrl_c():
        lose_the_agents(client)
        signal.raise_signal(signal.SIGINT)

    def callback(round, q):
        if round == 3 and moment == "in a round":
            monkeypatch.setattr(DaskEngine, "deliver", deliver)
        elif round == 3:
            press_ctrl_c()

    def deliver(*arguments):
        monkeypatch.setattr(DaskEngine, "deliver", usual)
        press_ctrl_c()
        return usual(*arguments)

    usual = DaskEngine.deliver
    monkeypatch.setattr("cfrl.runs.interrupts.GRACE", PATIENCE)
    keywords = {"client": client, "checkpoint": tmp_path / "run", "checkpoint_every": 0}
    with pytest.warns(RuntimeWarning, match="was lost") as warnings, pytest.raises(KeyboardInterrupt):
        cfrl.run(**CASES["topk"], **keywords, callback=callback)
    assert f"still holds round {saved_rounds(tmp_path / 'run')}" in str(warnings[0].message)
    assert_same(cfrl.run(**CASES["topk"], **keywords), cfrl.run(**CASES["topk"]))


@contextmanager
def paused(client, name):
    """Put a worker in the state that Dask gives one that is short of memory."""

    def change(status, dask_worker):
        if dask_worker.name == name:
            dask_worker.status = status

    def count():
        workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"].values()
        return sum(worker["status"] == "paused" for worker in workers)

    client.run(change, Status.paused)
    try:
        wait_until(count)
        yield
    finally:
        client.run(change, Status.running)
        wait_until(lambda: not count())


def test_a_paused_worker_is_passed_over_or_named(client):
    with paused(client, "b"):
        assert_same(cfrl.run(**CASES["topk"], client=client), cfrl.run(**CASES["topk"]))
        with (
            dask.config.set({"cfrl.worker-timeout": 2}),
            pytest.raises(RuntimeError, match="worker 'b' is paused, and took no work within 2 s"),
        ):
            cfrl.run(GRID, client=client, workers=["a", "b"])


def test_a_worker_that_pauses_before_it_has_its_agents_does_not_hang_the_run(client, monkeypatch):
    with ExitStack() as stack:
        pause = lambda _: stack.enter_context(paused(client, "b"))  # noqa: E731
        monkeypatch.setattr("cfrl.engines.cluster.Cluster._check_versions", pause)
        with pytest.raises(RuntimeError, match="worker 'b' was lost: it is paused"):
            cfrl.run(GRID, client=client, workers=["b"])


def test_a_worker_counts_its_agents_models_against_its_memory(monkeypatch):
    plan, host, needs = make_plan(GRID, "fewshot", agents=4), Host(), {}
    monkeypatch.setattr("cfrl.engines.host.check_memory", lambda own, limit: needs.update(own))
    host.build(pickle.dumps({0: GRID, 2: GRID}))
    host.begin(pickle.dumps((plan.method, plan.setup)), False)
    _, (what, size) = plan.method.memory_needs(plan.setup, plan.problem.worlds).items()
    assert needs[what] == size // 2


def test_a_slow_round_is_not_a_lost_worker(client):
    case = CASES["dense"] | {"agents": 1, "rounds": 1}
    slow = Function(lambda v: time.sleep(4) or v, bits=3200, unbiased=True)
    expected = cfrl.run(**case, client=client)  # a worker's first import may keep it silent for a while
    with dask.config.set({"cfrl.worker-timeout": 3}):
        assert_same(cfrl.run(**case | {"compressor": slow}, client=client), expected)


@pytest.mark.parametrize("value", ["soon", "", 0, None])
def test_a_bad_timeout(value, client):
    with (
        dask.config.set({"cfrl.worker-timeout": value}),
        pytest.raises((TypeError, ValueError), match=r"cfrl\.worker-timeout"),
    ):
        cfrl.run(GRID, client=client)


def locked(thing):
    thing.lock = threading.Lock()
    return thing


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"client": "tcp://127.0.0.1:8786"}, "client must be a distributed.Client"),
        ({"client": None, "workers": ["a"]}, "needs client="),
        ({"client": None, "env": lambda: GRID}, "env is a function"),
        ({"workers": "a"}, "workers must be a list"),
        ({"workers": ["a", "c"]}, r"no worker 'c'; the names are \['a', 'b'\]"),
        ({"workers": ["a"], "agents": 2}, "for each of 2 agents, got 1"),
        ({"workers": ["a"], "env": [GRID, slippery(0.1)]}, "for each of 2 agents, got 1"),
        ({"env": locked(Ring())}, "env cannot be sent to the workers"),
        ({"compressor": locked(Rounding(0.1))}, "the settings cannot be sent to the workers"),
    ],
)
def test_bad_arguments(keywords, message, client):
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.run(**{"env": GRID, "client": client} | keywords)


def test_a_closed_client_is_refused(cluster):
    with cluster.client() as client:
        pass
    with pytest.raises(ValueError, match="client must be connected"):
        cfrl.run(GRID, client=client)


@pytest.mark.parametrize("flags", ["--rounds 5", "--algorithm fedasynq --rounds 5", "--algorithm fewshot"])
def test_the_command_line(flags, cluster, tmp_path, capsys):
    where = ["--scheduler", cluster.address, "--workers", "a, b,a", "--out", str(tmp_path / "out.npz")]
    assert main(["run", GRID, *flags.split(), *where, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["engine"] == "dask"
    result = cfrl.load(tmp_path / "out.npz")
    assert result.config.agents == 3
    assert_same(result, cfrl.run(GRID, **result.config))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scheduler 127.0.0.1", "must be tcp://HOST:PORT"),
        ("--scheduler tcp://127.0.0.1:99999", "must be tcp://HOST:PORT"),
        ("--scheduler tls://{place}", "needs certificates"),
        ("--scheduler {place} --workers c", "no worker 'c'"),
        ("--workers a", "needs --scheduler"),
    ],
)
def test_mistakes_on_the_command_line(flags, message, cluster, capsys):
    assert main(["run", GRID, *flags.format(place=cluster.address.removeprefix("tcp://")).split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_logs_that_stay_on_their_workers_agree_on_labels_and_range(client):
    names = ["north", "south"]
    here = cfrl.run([ward(name) for name in names], "offline", gamma=0.9, seed=0)
    for env in ([ward(name) for name in names], [partial(ward, name) for name in names]):
        there = cfrl.run(env, "offline", gamma=0.9, seed=0, client=client, workers=["a", "b"])
        assert there.policy_table().equals(here.policy_table())
        assert (there.config, there.total_bits[-1]) == (here.config, here.total_bits[-1])
    with pytest.raises(ValueError, match="with states="):
        cfrl.run(env, "offline", epsilon=1, value_range=(-1, 1), client=client, workers=["a", "b"])


def test_the_scheduler_takes_neither_itself_nor_the_workers_for_idle_during_a_run(client):
    def idle():
        ask = client.scheduler
        client.sync(ask.check_idle)  # the first look only notes what has happened since the last
        return client.sync(ask.check_idle) is not None, len(client.sync(ask.workers_to_close, target=0))

    def look(round, q):
        return wait_until(lambda: idle() == (False, 0)) and client.submit(abs, -1, pure=False).result()

    assert cfrl.run(GRID, **SMALL, client=client, callback=look).rounds == 1
    wait_until(lambda: idle() == (True, 2) and not actors(client))


def test_an_adaptive_cluster_is_asked_for_its_first_worker(tmp_path):
    with Cluster(tmp_path, workers=()) as empty, ThreadPoolExecutor() as pool:
        client = empty.client()
        with dask.config.set({"cfrl.worker-timeout": PATIENCE}):
            running = pool.submit(cfrl.run, GRID, **SMALL, client=client)
            wait_until(lambda: client.sync(client.scheduler.adaptive_target))
            empty.start("a")
            assert_same(running.result(), cfrl.run(GRID, **SMALL))


def test_agents_that_do_not_fit_a_workers_limit_are_refused_before_the_first_round(client):
    def limit(size):
        client.run_on_scheduler(
            lambda dask_scheduler: [setattr(w, "memory_limit", size) for w in dask_scheduler.workers.values()]
        )

    limit(10**7)
    try:
        with pytest.raises(ValueError, match=r"worker 'a': .* under its memory_limit of 0.01 GB"):
            cfrl.run(GRID, **SMALL, client=client, callback=pytest.fail)
    finally:
        limit(0)
