"""Real workers, schedulers and drivers, killed or frozen in mid-run. All of it is over TLS."""

import os
import signal
import subprocess
from contextlib import contextmanager

import dask
import pytest
from clusters import PATIENCE, Cluster, wait_until
from run_cases import CASES, GRID, assert_same, saved_rounds, start_python, stop_at

import cfrl
from cfrl.compressors import Function

TOPK = CASES["topk"] | {"agents": 4}
ON_BOTH = ["a", "b", "a", "b"]


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), tls=True) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.start("a", "b")
    return shared_cluster


@pytest.fixture
def saving(cluster, tmp_path):
    """The keywords of a run on the cluster with a checkpoint."""
    with cluster.client() as client:
        yield {"client": client, "checkpoint": tmp_path / "run"}


def after(round, *events):
    """Return a callback that lets things happen after a round, and keeps the rounds that it has seen."""

    def callback(number, q):
        callback.seen.append(number)
        for event in events if number == round else ():
            event()

    callback.seen = []
    return callback


def hurry():
    """Shorten the timeout only once the fault is there, since a busy machine can be slow to start a run."""
    dask.config.set({"cfrl.worker-timeout": "3s"})


@pytest.fixture(autouse=True)
def patient():
    with dask.config.set({"cfrl.worker-timeout": PATIENCE}):
        yield


@contextmanager
def frozen_later(process):
    """Yield a function that stops a process as a pulled cable would: its connections stay open."""
    try:
        yield lambda: process.send_signal(signal.SIGSTOP)
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("name", ["topk", "fedasynq", "fewshot"])
def test_a_killed_workers_agents_recover_on_another(name, cluster, saving):
    cfrl.run(**CASES[name], **saving, callback=stop_at(2))
    callback, expected = after(5, lambda: cluster.kill("b")), cfrl.run(**CASES[name])
    with pytest.warns(RuntimeWarning, match="worker 'b' was lost.* going back to the checkpoint"):
        assert_same(cfrl.run(**CASES[name], **saving, callback=callback), expected)
    assert callback.seen == list(range(3, expected.rounds + 1))


def test_a_worker_that_dies_inside_a_round(cluster, saving):
    doomed, calls = cluster.processes["a"].pid, []

    def top_half(v):
        calls.append(os.getpid())
        if calls.count(doomed) == 10:  # its second agent, in round 5
            os._exit(1)
        return v * (abs(v) >= sorted(abs(v))[50])

    case = CASES["dense"] | {"agents": 4, "compressor": Function(top_half, bits=1)}
    expected = cfrl.run(**case)
    calls.clear()
    try:
        with pytest.warns(RuntimeWarning, match="worker 'a' was lost"):
            assert_same(cfrl.run(**case, **saving, checkpoint_every=0), expected)
    finally:
        cluster.kill("a")


def test_pinned_agents_recover_on_their_worker_restarted_at_the_same_address(cluster, saving):
    """Dask then makes the actor again, empty, and says nothing."""
    addresses = saving["client"].run(lambda dask_worker: dask_worker.name)
    port = next(address for address, name in addresses.items() if name == "b").rpartition(":")[2]
    callback = after(5, lambda: cluster.kill("b"), lambda: cluster.start("b", port=port))
    expected = cfrl.run(**TOPK)
    case = TOPK | {"env": lambda: GRID, "workers": ON_BOTH, "q_star": expected.q_star}
    cfrl.run(**case, **saving, callback=stop_at(2))
    with pytest.warns(RuntimeWarning, match="worker 'b' was lost"):
        assert_same(cfrl.run(**case, **saving, callback=callback), expected)


def test_a_worker_that_stays_away_stops_the_run_until_it_is_back(cluster, saving):
    case = TOPK | {"env": lambda: GRID, "workers": ON_BOTH, "checkpoint_every": 0}
    with (
        pytest.warns(RuntimeWarning, match="worker 'b' was lost"),
        pytest.raises(RuntimeError, match=r"worker 'b' did not come back within 3 s; .* resume"),
    ):
        cfrl.run(**case, **saving, callback=after(5, lambda: cluster.kill("b"), hurry))
    assert saved_rounds(saving["checkpoint"]) == 4
    cluster.start("b")
    with dask.config.set({"cfrl.worker-timeout": PATIENCE}):
        assert cfrl.run(**case, **saving).q.tobytes() == cfrl.run(**TOPK).q.tobytes()


def test_a_silent_worker_ends_a_run_that_has_no_checkpoint(cluster, saving):
    with (
        frozen_later(cluster.processes["b"]) as freeze,
        pytest.raises(RuntimeError, match=r"worker 'b' was lost: .* silent for 3 s, .* no checkpoint"),
    ):
        cfrl.run(**TOPK, client=saving["client"], callback=after(5, freeze, hurry))


def test_a_killed_driver_resumes(cluster, saving, tmp_path):
    """On the command line, which takes its certificates from Dask's configuration."""
    assert cluster.address.startswith("tls://")
    path, out = saving["checkpoint"], tmp_path / "out.npz"
    script = "import cfrl.cli; sys.exit(cfrl.cli.main(sys.argv[1:]))"
    command = f"run {GRID} --compressor topk --k 5 --agents 4 --scheduler {cluster.address}".split()
    command += ["--checkpoint", path, "--checkpoint-every", 0, "--out", out]
    options = {"env": os.environ | cluster.environment, "stdout": subprocess.DEVNULL}
    with start_python(script, *command, "--rounds", 100_000, **options) as process:
        try:
            wait_until(lambda: saved_rounds(path) > 5 or process.poll())
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    with start_python(script, *command, "--rounds", saved_rounds(path) + 5, **options) as process:
        assert process.wait(PATIENCE) == 0
    assert_same(cfrl.load(out), cfrl.run(GRID, **cfrl.load(out).config))


def test_a_client_with_a_strangers_certificate_is_turned_away(cluster):
    from distributed import Security

    with pytest.raises((OSError, RuntimeError), match=r"(?i)certificate"):
        cluster.client(security=Security.temporary())


def test_a_killed_scheduler_stops_the_run(tmp_path):
    with Cluster(tmp_path / "cluster", workers=["a"]) as cluster:
        keywords = {
            "client": cluster.client(timeout=2),
            "checkpoint": tmp_path / "run",
            "checkpoint_every": 0,
        }
        with pytest.raises(RuntimeError, match="scheduler was lost"):
            cfrl.run(**TOPK, **keywords, callback=after(5, lambda: cluster.kill("scheduler"), hurry))
    assert_same(cfrl.run(**TOPK, checkpoint=tmp_path / "run"), cfrl.run(**TOPK))
