"""What a hub and its members learn of the sites' logs, and what stays at a site."""

import json
import re
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from commands import output
from hubs import all_end
from measured_logs import clinic, decisions
from site_logs import bandit, log_of, simpsons_sites

import cfrl
from cfrl.network.proposals import make_proposal, pack_agreement, read_proposal, unpack_agreement
from cfrl.network.run_settings import RunSettings
from cfrl.transport.folder import HubFolder

THREE = "north south east"
PATIENTS = {"columns": {"state": ["age", "dose"]}, "ends": "every"}


def write_patients(net):
    """Each site has twelve patients of one kind, and one who is alone in their state."""
    for site, (age, dose) in zip(
        net.sites, [("old", "high"), ("young", "low"), ("child", "mid")], strict=False
    ):
        rows = [("adult", "none", "wait", 1)] * 12 + [(age, dose, "treat", 0.625)]
        frame = pd.DataFrame(rows, columns=["age", "dose", "action", "reward"])
        frame.to_csv(net.folder / f"{site}.csv", index=False)
    return [net.folder / f"{site}.csv" for site in net.sites]


def dry_run_alone(net, site):
    """Return a site's dry run while the hub is away."""
    with mock.patch.object(sys.modules["cfrl.network.dry_run"], "ASKING_SECONDS", 0.01):
        return cfrl.network.dry_run(net.invitation(site), net.folder / f"{site}.csv", state=net.folder / site)


def test_by_default_the_hub_holds_totals_and_members_see_no_small_count(net):
    net.init(None, THREE, secure=None, **PATIENTS)
    files = write_patients(net)
    hub, sites = net.serve(), net.join_all(files[:2])
    net.join_and_die("east", 2, "hello", files[2]).ends(-9)
    with np.load(net.hub / "state.npz") as state:
        assert not [name for name in state if name.startswith("server/") and state[name].shape[:1] == (3,)]
    all_end(net.join("east", files[2]), hub, *sites)

    result, members = net.result(), net.result("north")
    assert (result.config.secure, result.contributors) == (True, net.sites)
    assert len(result.coverage.states) == 4 * 4  # whether a combination occurs or not
    assert sorted(result.coverage.counts[result.coverage.counts > 0]) == [1, 1, 1, 36]
    assert members.coverage.counts[members.coverage.counts > 0].tolist() == [36]
    assert set(members.policy_table()["count"].astype(str)) == {"36", "under 10"}
    assert result.q.min() == pytest.approx(0.625)
    assert np.allclose(members.q, result.q.max())  # the value of the 36 is the only one
    with np.load(next(net.folder.glob("north/result-*.npz"))) as sent:
        assert not [name for name in sent if "counts" in name and (sent[name] == 1).any()]


def test_an_unmasked_run_needs_each_sites_consent_and_leaves_none_of_its_sums(net):
    logs = simpsons_sites()
    net.init(None, algorithm="offline", secure=False)
    hub = net.serve()
    assert "neither masks nor epsilon" in net.join("north", logs[0], secure=None).ends(2)
    assert "has told the labels" not in hub.output
    all_end(*net.join_all(logs), hub)
    kept = {path.relative_to(net.hub).as_posix() for path in net.hub.rglob("*.npz")}
    assert kept == {"result.npz", "runs/1/result.npz", "runs/1/result-for-sites.npz"}


def test_a_dry_run_prints_what_the_site_then_sends(net):
    net.init(None, secure=None, **PATIENTS)
    north = write_patients(net)[0]
    state = net.folder / "north"

    def serve_and_record(folder=net.hub):
        def read(plain, settings, honest=cfrl.network.roll_call.read_proposal):
            print("heard", json.dumps(plain), flush=True)
            return honest(plain, settings)

        cfrl.network.roll_call.read_proposal = read
        cfrl.network.serve(folder)

    hub = net.start("hub", serve_and_record)
    hub.says("waiting for")
    printed = output(f"join {net.invitation('north')} {north} --state {state} --dry-run")
    assert not state.exists()
    assert "heard" not in hub.output
    assert "the other can work out this one's sums" in printed

    net.join("north", north)
    hub.says("north has told")
    heard = json.loads(hub.output.split("heard ")[1].splitlines()[0])
    assert heard == {
        "states": {
            "columns": ["age", "dose"],
            "measurements": [],
            "values": [["adult", "old"], ["high", "none"]],
        },
        "actions": {"columns": ["action"], "seen": ["treat", "wait"]},
    }
    for told in (["age", "dose"], ["adult", "old"], ["high", "none"], ["treat", "wait"]):
        assert json.dumps(told) in printed


def test_each_site_has_the_gain_on_its_own_rows_and_the_hub_has_none_of_them(net, caplog):
    logs = [bandit({"old": (100, 400), "new": (300, 400)}), bandit({"old": (200, 400), "new": (240, 400)})]
    net.init(None, algorithm="offline", secure=None)
    result, expected = net.run(logs), cfrl.run(logs, "offline", seed=3)
    assert result.gain.interval == pytest.approx(expected.gain.interval)
    assert "this site's rows" not in str(result)
    for site, gain in (("north", 0.25), ("south", 0.05)):
        assert net.result(site).gain == result.gain
        own = re.search(r"on this site's rows alone, .*? a gain of (\S+)", str(net.result(site)))[1]
        assert float(own) == pytest.approx(gain, abs=0.005)
    assert "with only two sites, south can work out this site's sums" in caplog.text


def test_measurements_give_what_they_give_in_one_process_and_do_not_travel(net):
    frames = [clinic(seed, 300) for seed in range(2)]
    net.init(None, secure=None, columns={"state": "kg"}, ends="every")
    for site, frame in zip(net.sites, frames, strict=True):
        frame.to_csv(net.folder / f"{site}.csv", index=False)
    files = [net.folder / f"{site}.csv" for site in net.sites]
    result = net.run(files)
    expected = cfrl.run(list(map(decisions, frames)), "offline", seed=3, gamma=result.config.gamma)
    assert result.gain.value == pytest.approx(expected.gain.value, abs=1e-3)
    assert [net.result("south").act({"kg": kg}) for kg in (70, 90)] == ["wait", "treat"]
    assert "on this site's rows alone" in str(net.result("south"))
    assert 'the names of its measurements, and not their values: ["kg"]' in dry_run_alone(net, "north")


def test_sites_whose_logs_differ_in_ordinary_ways_get_the_policy_of_one_process(net):
    """South lacks an action and a ward, and has its columns reversed. East has one row. Both round kg."""
    rng = np.random.default_rng(0)
    north, south = (
        clinic(seed, 300).assign(ward=rng.choice(["A", "B"], 300), sex=rng.choice(["f", "m"], 300))
        for seed in range(2)
    )
    south = south.query("ward == 'A' and action == 'wait'").iloc[:, ::-1].round({"kg": 0})
    reading = {"columns": {"state": ["ward", "kg", "sex"]}, "ends": "every"}
    net.init(None, THREE, secure=None, gamma=0.9, **reading)
    files = [net.folder / f"{site}.csv" for site in net.sites]
    for file, frame in zip(files, [north, south, north[:1].assign(kg=70)], strict=True):
        frame.to_csv(file, index=False)
    result = net.run(files)
    expected = cfrl.run([cfrl.read_log(file, **reading) for file in files], seed=3, gamma=0.9)
    assert result.gain.value == pytest.approx(expected.gain.value, abs=1e-3)
    for side in ("hub", *net.sites):
        assert [net.result(side).act(("B", kg, "f")) for kg in (70, 90)] == ["wait", "treat"]
    assert "on this site's rows alone" in str(net.result("south"))
    assert str(result).startswith("the sites' logs")
    assert 'the values of "kg", apart from the other columns: [70]' in dry_run_alone(net, "east")
    assert """the order of its state's columns: ["ward", "kg", "sex"]""" in dry_run_alone(net, "north")


@pytest.mark.parametrize("states", [None, [("A", "f"), ("B", "m")]])
def test_the_roll_call_keeps_a_measurement_in_its_place_among_labels(net, states):
    reading = {"columns": {"state": ["ward", "kg", "sex"]}, "ends": "every", "measurements": ["kg"]}
    net.init(None, secure=None, states=states, **reading)
    settings = RunSettings.of(HubFolder(net.hub))
    log = cfrl.read_log(clinic(0, 5).assign(ward="A", sex="f"), states=states, **reading)
    heard = read_proposal(make_proposal(log, settings.announcement(1)), settings)
    assert unpack_agreement(pack_agreement(heard)).states.all_columns == ("ward", "kg", "sex")


@pytest.mark.parametrize("secure", [None, False])
def test_the_unit_of_rewards_never_matters(net, secure):
    rows = [("case", "old", 15e6, None, True), ("case", "new", 45e9, None, True)] * 200
    net.init(None, algorithm="offline", secure=secure)
    result = net.run(logs := [log_of(rows), log_of(rows[2:])])
    np.testing.assert_allclose(result.q, cfrl.run(logs, "offline", seed=3).q, rtol=1e-6)
    assert result.act("case") == "new"
