"""Folders that an earlier release left in the middle of a run go on to its end.

They lack the certificate and its key, which are no formats of ours.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hubs import GRID
from site_logs import log_of

from cfrl.transport.certificates import make_certificate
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
