"""Folders that an earlier release left in the middle of a run go on to its end.

They lack the certificate and its key, which are no formats of ours.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hubs import GRID, all_end
from site_logs import log_of

import cfrl
from cfrl.network.keywords import unpack_keywords
from cfrl.network.run_settings import RunSettings
from cfrl.problems.logs.agreement import Agreement
from cfrl.runs.terms import digests_of_run
from cfrl.transport.certificates import make_certificate
from cfrl.transport.connections import log
from cfrl.transport.folder import HubFolder
from cfrl.transport.site_folder import SiteFolder

SAMPLES = Path(__file__).parents[2] / "samples"


def unpack(net, name):
    shutil.copytree(SAMPLES / name, net.folder, dirs_exist_ok=True)
    certificate, key = make_certificate()
    (net.hub / "certificate.pem").write_bytes(certificate)
    (net.hub / "key.pem").write_bytes(key)
    for path in net.hub.glob("invitations/*"):
        here = {"address": net.address, "certificate": certificate.decode()}
        path.write_text(json.dumps(json.loads(path.read_text()) | here))


def test_a_run_of_version_1(net):
    unpack(net, "hub-1")
    assert (net.status()["round"], net.status()["sites"]["north"]["bytes_up"] > 0) == (257, True)
    hub = net.start("hub", f"serve hub --listen {net.address}")
    net.start("north", f"join {net.invitation('north')} {GRID} --state north --algorithm hubs:Gated").ends()
    assert "afresh" not in hub.ends()
    with np.load(SAMPLES / "hub-1" / "hub" / "state.npz") as stored:
        last_sizes, last_table = stored["history"][:, 2], stored["server/q"]
    result = net.result()
    assert (result.rounds, result.update_size[256:258].tolist()) == (260, last_sizes.tolist())
    # The samples are other draws now. Each of the three rounds moves seven entries of the stored table.
    assert 7 <= np.count_nonzero(result.q.ravel() != last_table) <= 21
    assert result.update_size[258:].max() < result.update_size[:258].max()


def test_a_private_run_of_version_1(net):
    unpack(net, "hub-1-private")
    log = log_of([("low", "wait", 1, None, True, 0)], states=["low", "high"], actions=["wait"])
    for process in (net.serve(), net.join("north", log), net.join("south", log)):
        assert "afresh" not in process.ends()
    assert list(net.result("north").coverage.states.values) == ["low", "high"]
    with SiteFolder(net.folder / "north") as folder:
        assert (folder.ledger.max_epsilon, folder.ledger.spent) == (2, pytest.approx(2))


def serve_logs(net, **keywords):
    net.sites = ["north", "south"]
    files = [net.folder / f"{site}.csv" for site in net.sites]
    reading = {"columns": {"state": ["ward", "risk"]}}
    output = all_end(net.serve(), *net.join_all(files, env_kwargs=reading, **keywords))
    return output, [cfrl.read_log(file, **reading) for file in files]


@pytest.mark.parametrize("name", ["hub-1-logs", "hub-1-logs-masked"])
def test_a_run_on_logs_of_version_1_goes_on_as_it_was(net, name):
    unpack(net, name)
    output, logs = serve_logs(net)
    assert ("afresh" in output, "going on after round 2" in output) == (False, True)
    assert (net.result().config.secure, net.result().config.penalty) == ("masked" in name, "bernstein")
    np.testing.assert_allclose(net.result().q, cfrl.run(logs, **net.result().config).q, atol=1e-5)


@pytest.mark.filterwarnings("ignore:rounds=8 is too few")
def test_masked_speedy_of_version_1_goes_on_uncompressed(net, caplog):
    caplog.set_level("INFO", log.name)
    unpack(net, "hub-1-speedy-masked")
    net.sites = ["north", "south"]
    result = net.run()
    assert ("afresh" in caplog.text, "going on after round" in caplog.text) == (False, True)
    assert (result.rounds, result.config.compressor) == (8, "none")
    unbroken = cfrl.run(GRID, **result.config)
    assert np.sqrt(np.mean((result.q - unbroken.q_star) ** 2)) < 1.5 * unbroken.rmse[-1]


def test_a_finished_hub_of_version_1_has_a_next_run_with_masks(net):
    unpack(net, "hub-1-logs-finished")
    first = net.result()
    assert cfrl.network.next_run(net.hub) == 2
    serve_logs(net)
    kept = cfrl.load(net.hub / "runs" / "1" / "result.npz")
    np.testing.assert_array_equal(kept.q, first.q)
    assert kept.contributors == net.result().contributors == net.sites
    assert (net.result().config.secure, net.result().config.gamma) == (True, 0.9)
    assert not (net.hub / "state.npz").exists()


def test_a_site_of_version_1_notices_a_new_member(net):
    unpack(net, "hub-1-logs-finished")
    HubFolder(net.hub).invite("east")
    cfrl.network.next_run(net.hub, columns={"state": ["ward", "risk"]})
    net.serve()
    assert "now asks for one with east" in net.join("north", net.folder / "north.csv").ends(2)


def test_a_second_run_of_version_2(net):
    unpack(net, "hub-2")
    first = net.result()
    output, _ = serve_logs(net)
    assert ("afresh" in output, "going on after round 2" in output) == (False, True)
    np.testing.assert_allclose(cfrl.load(net.hub / "runs" / "2" / "result.npz").q, first.q, atol=1e-6)


@pytest.mark.parametrize("stored", json.loads((SAMPLES / "hub-1-settings.json").read_text()))
def test_the_defaults_of_version_1_still_give_the_run_that_its_folders_know(stored):
    if stored["settings"]["keywords"]["plain"]["algorithm"] == "deep":
        pytest.importorskip("torch")
    settings = RunSettings.from_json(stored["settings"], ["a", "b", "c"])
    agreement = Agreement(**settings.labels) if settings.labels else None
    plan = settings.plan(unpack_keywords(settings.keywords, {}, "the hub"), 3, agreement)
    assert stored["digest"] in digests_of_run(plan)


def test_a_masked_run_on_logs_of_version_2(net):
    unpack(net, "0.3.0/hub")
    net.sites = ["north", "south"]
    sites = net.join_all(["north.csv", "south.csv"])
    assert "afresh" not in "".join(process.ends() for process in [net.serve(), *sites])
    result = net.result()
    expected = cfrl.run([cfrl.read_log(net.folder / f"{site}.csv", ends="every") for site in net.sites])
    assert result.gain.interval == pytest.approx(expected.gain.interval, abs=1e-4)
    assert net.result("south").act("case") == "new"
