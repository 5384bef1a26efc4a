import itertools
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from commands import command, mistake, output
from gymnasium.wrappers import TransformReward
from hubs import PATIENCE, Process, until
from relay import free_address
from torch import nn
from vertical_sides import Guesser, Seer

from cfrl.transport.certificates import make_certificate
from cfrl.transport.site_folder import SiteFolder
from cfrl.vertical import Coordinator, Federation, Party, ProtocolError, Settings, hosts
from cfrl.vertical.hosts.frames import Frame, FrameKind
from cfrl.vertical.hosts.router import PartyRouter
from cfrl.vertical.hosts.sides import PROBE_STEPS
from cfrl.vertical.hosts.terms import check_allowed, revealing
from cfrl.vertical.training import WARM_UP_STEPS

QUICK = {
    "updates": 60,
    "batch_size": 32,
    "copies": 32,
    "learning_rate": 0.02,
    "gamma": 0,
    "evaluate_every": 0,
}


@pytest.fixture
def pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(4) as threads:
        yield threads


def init(**keywords):
    own = {"timeout": PATIENCE, "seed": 0, **QUICK, **keywords}
    hosts.init("hub", address=free_address(), sites=["guesser", "seer"], **own)


def join(name, env, **keywords):
    own = {"state": name, "seed": len(name), "timeout": PATIENCE, **keywords}
    return hosts.join(f"hub/invitations/{name}.json", env, **own)


def actor(name, timeout=PATIENCE, **keywords):
    return hosts.Actor(f"hub/invitations/{name}.json", state=name, timeout=timeout, **keywords)


def guesses():
    parties = [Party.load(f"{name}/party.npz") for name in ("guesser", "seer")]
    federation = Federation(Coordinator.load("hub/coordinator.npz"), parties)
    return [federation.act({"guesser": [0], "seer": picture})["guesser"] for picture in (0, 1)]


def test_a_party_and_then_the_hub_are_killed_and_all_carry_on(pool, tmp_path):
    flags = " ".join(f"--set {name}={value}" for name, value in QUICK.items())
    flags += f" --address {free_address()} --sites guesser,seer --checkpoint-every 10 --timeout {PATIENCE}"
    output(f"vertical init hub {flags} --seed 0")
    Path("peers.txt").write_text(output("key guesser") + output("key seer"))
    steps, gates = itertools.count(), {}
    for update in (24, 44):  # The seer holds everybody up, after its steps to warm up and one in two updates.
        gates[2 * PROBE_STEPS + 32 * (WARM_UP_STEPS + update // 2 + len(gates) * 3)] = (
            threading.Event(),
            threading.Event(),
        )

    def on_step():
        if gate := gates.get(next(steps)):
            gate[0].set()
            gate[1].wait(PATIENCE)

    seer = pool.submit(join, "seer", lambda: Seer(on_step=on_step), peers="peers.txt")
    guess = partial(hosts.join, "hub/invitations/guesser.json", Guesser, state="guesser", peers="peers.txt")
    hub, first = Process(tmp_path, "hub", "serve hub"), Process(tmp_path, "first", partial(guess, seed=0))
    try:
        (reached, release), (reached_again, _) = gates.values()
        assert reached.wait(PATIENCE), first.output
        first.kill()
        Path("guesser/checkpoint-20.npz").rename("later.npz")  # as if it had been killed while writing it
        until(lambda: "guesser has disconnected" in hub.output)
        guesser = pool.submit(join, "guesser", Guesser(), peers="peers.txt")
        release.set()
        assert reached_again.wait(PATIENCE), hub.output
        assert [line[-14:] for line in hub.output.splitlines() if "training" in line] == [
            " from update 0",
            "from update 10",
        ]
    finally:
        hub.kill()
        first.kill()
        for _, event in gates.values():
            event.set()
    assert sorted(file.name for file in Path("seer").glob("check*")) == [
        "checkpoint-20.npz",
        "checkpoint-30.npz",
    ]
    done = command("serve hub --json")
    assert "training from update 30" in done.err
    assert json.loads(done.out)["settings"]["updates"] == 60
    assert (seer.result().name, guesser.result().name, guesses()) == ("seer", "guesser", [0, 1])
    assert "Round 60 of 60, finished" in output("status hub")
    assert not list(tmp_path.glob("*/checkpoint-*"))
    line = "join hub/invitations/guesser.json vertical_sides:Guesser-v0 --state guesser --peers peers.txt"
    assert "saved guesser/party.npz" in output(line)  # at once, with no hub


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as threads:
        patch.chdir(folder := tmp_path_factory.mktemp("trained"))
        init(evaluate_every=20)
        parties = [threads.submit(join, "guesser", Guesser), threads.submit(join, "seer", Seer())]
        hosts.serve("hub")
        assert [party.result().settings.updates for party in parties] == [60, 60]
    return folder


@pytest.fixture
def tire_the_hub(trained, tmp_path, monkeypatch):
    """Copy the trained folders, and return a function after which the hub stops at the next request."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    boards, wait = [], PartyRouter.await_moment
    monkeypatch.setattr(PartyRouter, "await_moment", lambda self: boards.append(self) or wait(self))
    return lambda: setattr(boards[0], "_timeout", 0)


def test_actors_act_together_and_fall_back_while_a_member_is_missing(pool, tire_the_hub):
    moments = itertools.count()
    with actor("guesser") as guesser, actor("seer") as seer:

        def together(picture):
            seen = pool.submit(seer.act, moment := next(moments), picture)
            return guesser.act(moment, [0]), seen.result(), guesser.fallback, seer.fallback

        def alone():
            guesser.timeout = 0.02
            assert guesser.act(next(moments), [0]) == guesser.party.act_alone([[0]])[0]
            guesser.timeout = PATIENCE
            return guesser.fallback

        assert alone() == "the hub is away"
        hub = pool.submit(hosts.serve_actions, "hub", idle=PATIENCE)
        for _ in range(2):
            assert [together(picture % 2) for picture in range(6)] == [
                (0, 0, None, None),
                (1, 0, None, None),
            ] * 3
            assert {alone() for _ in range(7)} == {"the hub waits for another party"}
        with pytest.raises(ValueError, match="moment must be"):
            guesser.act(0, [0])
        with pytest.raises(ValueError, match="must have shape"):
            guesser.act(100, [0, 0])
        tire_the_hub()
        alone()
    assert hub.result() == 12


def test_a_key_that_is_not_listed_stops_a_party_before_it_sends_any_sum(pool, tire_the_hub):
    Path("peers.txt").write_text(SiteFolder("another").public_key().hex())
    with actor("guesser", peers="peers.txt") as guesser, actor("seer", peers="peers.txt") as seer:
        hub = pool.submit(hosts.serve_actions, "hub", idle=PATIENCE)
        other = pool.submit(seer.act, 0, 1)
        guesser.act(0, [0])
        assert "which is not in peers.txt" in guesser.fallback
        other.result()
        tire_the_hub()
        guesser.timeout = 0.02
        guesser.act(1, [0])
    assert hub.result() == 0


@pytest.mark.parametrize(
    ("seer", "message"),
    [
        (Seer(steps=3), "the episodes of 'seer' and 'guesser' end at different steps"),
        (Seer(world={"year": 2024}), "'seer' has year=2024, but 'guesser' has None"),
        (Seer(flow=[1]), "'seer' has 1 flows, but 'guesser' has 0"),
    ],
)
def test_sides_of_different_worlds_stop_everybody_with_the_reason(pool, seer, message):
    init()
    parties = [pool.submit(join, "guesser", Guesser()), pool.submit(join, "seer", seer)]
    with pytest.raises(ProtocolError, match=message):
        hosts.serve("hub")
    for party in parties:
        assert message in str(party.exception())


def test_a_party_refuses_settings_that_reveal_more_unless_it_allows_them(pool):
    flags = f"--address {free_address()} --sites guesser,seer --timeout {PATIENCE}"
    said = output(f"vertical init hub {flags} --set updates=2 --set width=2 --set noise=0")
    assert "--allow width=2 --allow noise=0.0" in said
    hub = pool.submit(hosts.serve, "hub")
    seer = pool.submit(join, "seer", Seer(), allow={"width": 8, "noise": 0})
    line = "join hub/invitations/guesser.json vertical_sides:Guesser-v0 --state guesser --allow width=2"
    assert (
        "reveal more of this party's data than it allows; to accept them, give --allow noise=0.0"
        in command(line).err
    )
    assert not list(Path("guesser").glob("*.npz"))
    assert command(f"{line} --allow noise=0").status == 0
    assert seer.result().settings == hub.result().settings


@pytest.mark.parametrize(
    "changes",
    [
        {"width": 2},
        {"outputs": 2},
        {"bits": 32},
        {"twins": 8},
        {"noise": 0.001},
        {"error_noise": 0.1},
        {"penalty": 0},
        {"reward_scale": 1000},
        {"updates": 8000},
        {"batch_size": 1024},
        {"copies": 4},
        {"replay_size": 4},
    ],
)
def test_each_setting_that_reveals_more_must_be_allowed(changes):
    assert revealing(Settings(**changes), check_allowed(None)) == changes
    assert not revealing(Settings(**changes), check_allowed(changes))
    assert not revealing(Settings(updates=100, noise=0.1, bits=8, gamma=0.9), check_allowed(changes))


def test_few_updates_do_not_make_up_for_replaying_each_step_more_often():
    assert revealing(Settings(updates=100, batch_size=16_384), check_allowed(None)) == {"batch_size": 16_384}
    assert not revealing(Settings(batch_size=16, copies=4), check_allowed(None))


@pytest.fixture
def left_by_0_2_0(pool):
    """Unpack the folders of a hub and its parties that 0.2.0 left at update 20 of 60, with its defaults."""
    shutil.copytree(Path(__file__).parents[3] / "samples" / "vertical-hub-1", ".", dirs_exist_ok=True)
    (certificate, key), address = make_certificate(), free_address()
    Path("hub/certificate.pem").write_bytes(certificate)
    Path("hub/key.pem").write_bytes(key)
    for path in Path("hub/invitations").iterdir():
        here = {"address": address, "certificate": certificate.decode()}
        path.write_text(json.dumps(json.loads(path.read_text()) | here))
    return address


def test_a_training_that_0_2_0_left_carries_on_with_its_own_settings(pool, left_by_0_2_0):
    parties = [pool.submit(join, "guesser", Guesser()), pool.submit(join, "seer", Seer())]
    assert "training from update 20" in command(f"serve hub --listen {left_by_0_2_0}").err
    for party in parties:
        settings = party.result().settings
        assert (settings.width, settings.copies, settings.twins, settings.reward_scale) == (16, 16, 1, 1)
    assert guesses() == [0, 1]


def test_a_party_that_restarts_with_other_data_is_refused(pool, left_by_0_2_0):
    with pytest.raises(TimeoutError):
        join("guesser", Guesser(), timeout=0.01)
    with pytest.raises(ValueError, match="other data than guesser was trained on"):
        join("guesser", TransformReward(Guesser(), lambda reward: 1000 * reward), timeout=0.01)
    with pytest.raises(TimeoutError):
        join("guesser", Guesser(), timeout=0.01)


def test_no_wait_is_endless(pool):
    init(timeout=0.2)
    with pytest.raises(TimeoutError, match=r"0.2 s, and the hub waits for guesser, seer; serve"):
        hosts.serve("hub")
    with pytest.raises(TimeoutError, match=r"0.1 s: the hub is away; join again"):
        join("seer", Seer(), timeout=0.1)


def test_own_encoders_train_and_a_folder_serves_one_party(pool):
    init(updates=2, twins=2)
    made = []

    def encoder(settings):
        made.append(nn.Linear(2, settings.width))
        return made[-1]

    pool.submit(join, "guesser", Guesser())
    seer = pool.submit(join, "seer", Seer(), encoder=encoder)
    hosts.serve("hub")
    np.testing.assert_array_equal(seer.result().model.encoder.weight.detach(), made[0].weight.detach())
    with pytest.raises(ValueError, match="belongs to another hub or party"):
        join("guesser", Guesser(), state="seer")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vertical init new --address 127.0.0.1:1 --sites a", "2 to 100 parties"),
        ("vertical init new --address 127.0.0.1:1 --sites a,b --set update=3", "did you mean 'updates'"),
        (
            "vertical init new --address 127.0.0.1:1 --sites a,b --set twins=8 --set copies=4",
            "multiple of twins",
        ),
        ("serve hub --act", "no trained model yet"),
        ("serve hub --deadline 3", "--deadline does not apply"),
        (
            "join hub/invitations/seer.json CartPole-v1 --state s --max-epsilon 1",
            "--max-epsilon does not apply",
        ),
        ("join hub/invitations/seer.json Nowhere-v0 --state s", "Nowhere"),
        ("join hub/invitations/seer.json Pendulum-v1 --state s", "must be Discrete"),
    ],
)
def test_a_mistake_gives_one_line_and_makes_nothing(pool, line, message):
    init()
    assert message in mistake(line)
    assert [path.name for path in Path().iterdir()] == ["hub"]


@pytest.mark.parametrize("data", [b"", b"\x02short", b"\x09" + bytes(12)])
def test_what_is_no_frame_is_refused(data):
    with pytest.raises(ProtocolError, match="not of the vertical protocol"):
        Frame.unpack(data)
    assert Frame(FrameKind.STEP, 1, 2, data).pack() == b"\x02\x01" + bytes(7) + b"\x02" + bytes(3) + data
