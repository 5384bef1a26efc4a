"""A federation that stands: one folder and one set of invitations, and run after run."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from commands import command, mistake, output
from hubs import GRID, all_end, until
from relay import Proxy
from run_cases import Corridor
from site_logs import lakes

import cfrl
from cfrl.network.run_settings import RunSettings
from cfrl.runs.planning import make_plan
from cfrl.transport.folder import HubFolder
from cfrl.transport.site_folder import SiteFolder

MANUAL = Path(__file__).parents[3] / "docs" / "hub.md"


@pytest.fixture
def init(net, monkeypatch):
    monkeypatch.chdir(net.folder)
    net.sites = ["north", "south"]
    return f"init hub --address {net.address} --sites north,south"


def write_month(path, cured):
    """Write 60 patients' rows, in columns that only the hub explains."""
    rows = [f"A;{'pill' if row % 2 else 'rest'};{int(row % 2 == cured)}" for row in range(60)]
    Path(path).write_text("\n".join(["unit;given;cured", *rows]).replace(";", ","))


def join(net, site, file, flags=""):
    return net.start(site, f"join hub/invitations/{site}.json {file} --state {site} {flags}")


def settings_of(net):
    return RunSettings.of(HubFolder(net.hub)).keywords["plain"]


def test_a_consortium_goes_from_month_to_month(net, init):
    output(f"{init} --column state=unit --column action=given --column reward=cured --ends every --gamma 0.9")
    write_month("january.csv", cured=1)
    write_month("february.csv", cured=0)
    all_end(net.start("hub", "serve hub"), *(join(net, site, "january.csv") for site in net.sites))
    net.hurry()
    assert "belongs in the next run" in join(net, "north", "february.csv", "--policy p.csv").ends(2)
    assert not Path("p.csv").exists()
    Path("hurry").unlink()

    output("invite hub east")
    assert "Run 2 is for north, south, east." in output("next hub --pessimism 0.5")
    hub = net.start("hub", "serve hub")
    assert "give --accept-membership-change" in join(net, "north", "february.csv").ends(2)
    hub.says("give --accept-membership-change")
    until(lambda: "give --accept-membership-change" in output("status hub"))
    Path("own.csv").write_text(Path("february.csv").read_text().replace("cured", "well"))
    members = [join(net, site, "february.csv", "--accept-membership-change") for site in net.sites]
    all_end(join(net, "east", "own.csv", "--column reward=well"), *members, hub)

    first, second = (cfrl.load(f"hub/runs/{run}/result.npz") for run in (1, 2))
    assert (first.act("A"), first.contributors, first.config.pessimism) == ("pill", net.sites, 0.25)
    assert (second.act("A"), second.contributors) == ("rest", ["north", "south", "east"])
    assert (second.config.pessimism, second.config.gamma) == (0.5, 0.9)
    assert net.result().act("A") == net.result("north").act("A") == "rest"

    output("next hub --evaluate hub/runs/1/result.npz")
    sites = [join(net, site, "february.csv") for site in ("north", "south", "east")]
    all_end(net.start("hub", "serve hub"), *sites)
    assert net.result().act("A") == "pill"
    assert net.result("east").gain.value == pytest.approx(-0.5, abs=0.01)

    output("revoke hub east")
    assert "Run 4 is for north, south." in output("next hub")
    assert RunSettings.of(HubFolder(net.hub)).judged is None


def test_with_personal_policies_a_site_writes_its_own_and_judging_makes_none(net, init):
    columns = "--column state=unit --column action=given --column reward=cured"
    output(f"{init} {columns} --ends every --personal")
    write_month("north.csv", cured=1)
    write_month("south.csv", cured=0)

    def run(flags):
        sites = [join(net, site, f"{site}.csv", flags.format(site)) for site in net.sites]
        all_end(net.start("hub", "serve hub"), *sites)

    run("--policy {}-policy.csv")
    assert [pd.read_csv(f"{site}-policy.csv").given[0] for site in net.sites] == ["pill", "rest"]
    output("next hub --evaluate north-policy.csv")
    run("")
    assert net.result("north").personal is None
    assert "flatter" in net.result().verdict.reason
    assert "cannot go on" in output("revoke hub south")


def test_a_site_that_waits_joins_the_next_run_and_counts_its_epsilon_across_runs(net):
    logs = lakes(2, 30)
    net.init((16, 4), algorithm="offline", epsilon=2, value_range=(0, 1), rounds=2)
    all_end(net.serve(), *net.join_all(logs, max_epsilon=3))
    sites = net.join_all(logs, wait=True)
    sites[0].says("looks for the next")
    assert cfrl.network.next_run(net.hub) == 2
    all_end(net.serve(), *sites)
    with SiteFolder(net.folder / "north") as folder:
        assert folder.ledger.spent == pytest.approx(2.9, abs=0.04)
    cfrl.network.next_run(net.hub)
    net.serve()
    assert "would bring that to 3." in net.join("north", logs[0]).ends(2)


@pytest.mark.parametrize(
    ("flags", "why_unmasked"),
    [
        ("--shape 25,4", None),
        ("--shape 25,4 --algorithm speedy", None),
        ("--shape 25,4 --algorithm fedasynq", None),
        ("--env CartPole-v1 --algorithm linear", None),
        ("--algorithm offline", None),
        ("--shape 25,4 --compressor topk --k 5", "compressor"),
        ("--shape 25,4 --sites a,b,c --aggregator median", "robust aggregator"),
        ("--shape 25,4 --algorithm fewshot", "each site's own answer"),
        ("--shape 25,4 --sites alone", "one site hides nothing"),
        ("--shape 25,4 --no-secure", "--no-secure was given"),
    ],
)
def test_a_hub_masks_unless_a_setting_rules_that_out(net, init, flags, why_unmasked):
    said = output(f"{init} {flags}")
    assert bool(settings_of(net).get("secure")) == (why_unmasked is None)
    assert ("the hub will read them" in said) == (why_unmasked is not None)
    assert (why_unmasked or "learns only their sums") in said


@pytest.mark.parametrize(
    ("env", "algorithm", "gamma"),
    [
        ((25, 4), "compfedrl", 0.99),
        (GRID, "compfedrl", 0.8),
        (Corridor(), "fedasynq", 0.99),
        ("CartPole-v1", "linear", 0.99),
    ],
)
def test_the_algorithm_and_gamma_follow_from_the_problem_and_then_stay(net, env, algorithm, gamma):
    def chosen():
        return [settings_of(net)[name] for name in ("algorithm", "gamma", "secure")]

    net.init(env, secure=None)
    assert chosen() == [algorithm, gamma, True]
    cfrl.network.next_run(net.hub, rounds=7)
    assert chosen() == [algorithm, gamma, True]
    cfrl.network.next_run(net.hub, "NoisyGrid-11x11-v0")
    assert chosen() == ["compfedrl", 0.95, True]


def test_a_hub_stores_every_default_and_next_keeps_only_what_was_named(net, init):
    output(f"{init} --shape 25,4 --compressor topk --k 5 --gamma 0.7")
    stored = settings_of(net)
    config = cfrl.run(GRID, agents=2, gamma=0.7, compressor="topk", k=5, rounds=1).config
    assert {name for name, value in config.items() if value is not None} - {"agents"} <= stored.keys()
    assert "learns only their sums" in output("next hub --unset compressor --algorithm speedy")
    assert (settings_of(net)["gamma"], settings_of(net)["compressor"]) == (0.7, "rounding")
    assert settings_of(net)["seed"] != stored["seed"]
    assert "bring none" in mistake("next hub --evaluate policy.csv")


def test_a_hub_gives_noisy_rewards_the_steps_that_one_process_does_in_every_run(net):
    def schedule(settings):
        return [settings[name] for name in ("behaviour", "learning_rate", "rounds", "local_steps")]

    expected = schedule(make_plan("NoisyGrid-11x11-v0", "fedasynq", agents=2).config)
    net.init("NoisyGrid-11x11-v0", algorithm="fedasynq")
    assert schedule(settings_of(net)) == expected
    cfrl.network.next_run(net.hub)
    assert schedule(settings_of(net)) == expected
    cfrl.network.next_run(net.hub, env=(121, 4), gamma=settings_of(net)["gamma"])
    assert schedule(settings_of(net)) != expected


def test_a_site_dials_through_a_proxy_and_a_monitor_sees_who_is_missing(net, init):
    output(f"{init} --shape 25,4 --rounds 2")
    proxy = net.enter_context(Proxy(net.address))
    hub, north = net.start("hub", "serve hub"), join(net, "north", GRID, f"--proxy http://{proxy.address}")
    hub.says("waiting for south\n")
    stalled = command("status hub --check 0.001")
    assert (stalled.status, "south" in stalled.err) == (1, True)
    all_end(join(net, "south", GRID), north, hub)
    assert proxy.requests[0].startswith(f"CONNECT {net.address} ".encode())
    assert command("status hub --check 0.001").status == 0


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_manuals_unit_passes_systemd_analyze(tmp_path):
    (unit := tmp_path / "cfrl-hub.service").write_text(
        re.findall("```ini\n(.*?)```", MANUAL.read_text(), re.S)[0]
    )
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, unit.name in done.stderr) == (0, False), done.stderr
