"""Sites that die for good, and what `revoke` and `stop` then do."""

import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
from commands import mistake, output
from hubs import GRID, Gated, all_end, until
from random_mdps import random_mdp
from site_logs import bandit

import cfrl

THREE = "north south east"
SPEEDY = {"algorithm": "speedy", "gamma": 0.3, "rounds": 12}
WORLD = random_mdp(np.random.default_rng(0), 12, 3, noise=True)
RICH_WORLD = replace(WORLD, reward=WORLD.reward + 100)
LOGS = [
    bandit({"old": (20, 40), "new": (36, 40)}),
    bandit({"old": (20, 40), "new": (34, 40)}),
    bandit({"old": (90, 100), "new": (10, 100)}),
]
KILLED = -signal.SIGKILL


def assert_is_without_east(net):
    """Speedy's table is that of the two who remain, and every side says whose it is."""
    alone = cfrl.run(WORLD, agents=2, seed=3, **SPEEDY)
    for side in ("hub", "north", "south"):
        result = net.result(side)
        assert np.sqrt(np.mean((result.q - alone.q_star) ** 2)) < 2 * alone.rmse[-1]
        assert result.contributors == ["north", "south"]
        assert "2 of 3 sites; nothing from east" in str(result)


@pytest.mark.parametrize(
    ("quorum", "step"), [(None, "hello"), (None, "mask"), (2, "share"), (2, "confirm"), (2, "reveal")]
)
def test_a_masked_run_goes_on_when_a_dead_site_is_revoked(net, quorum, step):
    net.init(WORLD, THREE, secure=None, quorum=quorum, **SPEEDY)
    hub, sites = net.serve(), net.join_all([WORLD] * 2)
    net.join_and_die("east", 2, step, RICH_WORLD).ends(KILLED)
    hub.says("east has disconnected")
    assert hub.alive
    net.revoke("east")
    assert "round 3 is left out, since the run goes on without east" in hub.ends()
    assert all_end(*sites).count("the run goes on without east") == 2
    assert "with only two sites, south can work out" in sites[0].output
    assert_is_without_east(net)
    assert "east left after round 2" in str(net.result("south"))


@pytest.mark.parametrize("step", ["hello", "share", "mask", "confirm", "reveal"])
def test_with_a_deadline_a_masked_run_goes_on_by_itself(net, step):
    net.init(WORLD, THREE, secure=None, quorum=2, **SPEEDY | {"rounds": 21})
    hub, sites = net.serve_until_told(), net.join_all([WORLD] * 2)
    net.join_and_die("east", 2, step, RICH_WORLD).ends(KILLED)
    hub.says("east has disconnected")
    until(lambda: net.pass_deadline() or not sites[0].alive, pause=0.3)
    all_end(*sites)
    net.revoke("east")  # or the hub would wait for it to fetch the result
    assert hub.ends().count("has closed without east") == (step in ("hello", "share", "mask"))
    assert_is_without_east(net)


def test_the_hub_and_a_site_die_in_the_last_step_of_a_round(net):
    net.init(WORLD, THREE, secure=None, quorum=2, **SPEEDY)
    hub, sites = net.serve(), net.join_all([WORLD] * 2)
    net.join_and_die("east", 2, "reveal", RICH_WORLD).ends(KILLED)
    hub.kill()
    shutil.rmtree(net.folder / "east")
    net.revoke("east")
    hub.start()
    assert "round 3 is left out" in all_end(hub, *sites)
    assert_is_without_east(net)


def test_a_run_never_goes_on_with_one_site_and_stop_ends_it(net):
    net.init(WORLD, secure=None, **SPEEDY)
    hub, north = net.serve(), net.join("north", WORLD)
    net.join_and_die("south", 10, "mask", WORLD).ends(KILLED)
    net.revoke("south")
    hub.says("the run cannot go on without south: it needs 2 of its 2 sites")
    stopped = cfrl.network.stop(net.hub)
    all_end(hub, north)
    whole = cfrl.run(WORLD, agents=2, seed=3, secure=True, **SPEEDY)
    for result in (stopped, net.result("north")):
        np.testing.assert_array_equal(result.update_size, whole.update_size[:11])
        assert "stopped before its end, after round 10" in str(result)


def test_stop_ends_a_run_that_is_not_being_served(net):
    net.init(algorithm=Gated(), rounds=5)
    assert "has not been served yet" in mistake(f"stop {net.hub}")
    net.hold("south", 2)
    hub, sites = net.serve(algorithm=Gated), net.join_all([GRID] * 2, algorithm=Gated)
    net.reaches("south", 2)
    hub.kill()
    net.release("south", 2)
    assert "has not ended" in mistake(f"next {net.hub} --algorithm hubs:Gated")
    assert "after round 2" in net.start("stop", "stop hub --algorithm hubs:Gated").ends()
    assert "finished" in output(f"status {net.hub} --check")
    hub.start()
    all_end(hub, *sites)
    np.testing.assert_array_equal(
        net.result("south").q, cfrl.run(GRID, Gated(), agents=2, seed=3, rounds=2).q
    )


def test_the_median_waits_sooner_than_take_a_liar_for_half(net):
    settings = SPEEDY | {"aggregator": "median", "quorum": 2, "rounds": 60}
    net.init(WORLD, THREE, **settings)
    hub, sites = net.serve_until_told(), net.join_all([WORLD, replace(WORLD, reward=100 * WORLD.reward)])
    net.join_and_die("east", 6, "update", WORLD).ends(KILLED)
    until(lambda: net.pass_deadline() or "begins again" in hub.output, pause=0.1)
    net.revoke("east")
    result = cfrl.network.stop(net.hub)
    all_end(hub, *sites)
    assert result.rounds < 60
    assert np.abs(result.q - cfrl.solve(WORLD, gamma=0.3)).max() < 1


@pytest.mark.parametrize("step", ["hello", "mask"])
def test_logs_begin_again_without_a_revoked_site_if_the_others_accept_that(net, step):
    net.init(None, THREE, algorithm="offline", secure=None)
    hub, sites = net.serve(), net.join_all(LOGS[:2])
    net.join_and_die("east", 2, step, LOGS[2]).ends(KILLED)
    net.revoke("east")
    for site in sites:
        assert "now asks for one without east" in site.ends(2)
    all_end(*net.join_all(LOGS[:2], accept_membership_change=True), hub)
    expected = cfrl.run(LOGS[:2], "offline", seed=3)
    assert expected.act("case") == "new" != cfrl.run(LOGS, "offline", seed=3).act("case")
    np.testing.assert_allclose(net.result().q, expected.q, atol=1e-6)
    assert net.result().coverage.counts.sum() == 160
    assert net.result("north").contributors == ["north", "south"]


def test_a_site_that_never_came_is_named_on_every_side_and_gets_the_result(net):
    net.init(None, THREE, algorithm="offline", secure=None, quorum=2, deadline=0.1)
    all_end(net.serve(), *net.join_all(LOGS[:2]))
    all_end(net.serve(), net.join("east", LOGS[2]))
    for side in ("hub", *net.sites):
        assert "2 of 3 sites; nothing from east" in str(net.result(side))
        assert net.result(side).coverage.counts.sum() == 160


def test_a_site_with_another_version_of_the_algorithm_is_refused_by_name(net):
    source = (
        "import cfrl, dataclasses\nRATE = {}\n@dataclasses.dataclass(frozen=True)\n"
        "class Mine(cfrl.Algorithm):\n"
        "    def local(self, q, agents):  {}\n        return RATE * (agents.sample().bellman(q) - q)\n"
    )
    for name, parts in {"hubs": (0.5, ""), "same": (0.5, "# a comment"), "other": (0.1, "")}.items():
        (net.folder / f"{name}_file.py").write_text(source.format(*parts))
    own = f"--algorithm {net.folder / 'hubs_file.py'}:Mine"
    output(f"init {net.hub} --address {net.address} --sites north,south --shape 25,4 --rounds 2 {own}")
    join = "join hub/invitations/{0}.json NoisyGrid-5x5-v0 --state {0} --algorithm {1}_file.py:Mine"
    hub, north = net.start("hub", "serve hub"), net.start("north", join.format("north", "same"))
    assert "another version of the code" in net.start("south", join.format("south", "other")).ends(2)
    hub.says("south has stopped: south does not fit the hub: it has another version")
    all_end(net.start("south", join.format("south", "same")), north, hub)
