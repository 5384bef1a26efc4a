import dataclasses
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from vertical_teams import SHAPES, SMALL, experience, make_federation, make_party, weights

from cfrl.transport.peers import Peers
from cfrl.transport.site_folder import SiteFolder
from cfrl.vertical import Coordinator, Federation, Microgrid, Plant, ProtocolError, read_profiles
from cfrl.vertical.hosts.checkpoints import Checkpoints
from cfrl.vertical.hosts.sides import Sides, digest_of, role_of
from cfrl.vertical.hosts.vouching import pass_tags, vouch

SAMPLES = Path(__file__).parents[3] / "samples"
DAYS = {"first": "2024-01-02", "last": "2024-01-03", "split": "all"}


@pytest.fixture
def files(tmp_path):
    rng, hours = np.random.default_rng(0), pd.date_range("2024-01-01", periods=96, freq="h", name="time")
    for name in ("a", "b", "roof"):
        pd.DataFrame({"W": rng.integers(4000, size=96)}, hours).to_csv(tmp_path / f"{name}.csv")
    return [tmp_path / f"{name}.csv" for name in ("a", "b", "roof")]


def test_the_sides_together_are_the_microgrid(files):
    shared, rng = DAYS | {"plant": {"diesel_kw": 4, "tariff": 0.2}}, np.random.default_rng(0)
    envs = {
        "a": gymnasium.make("MicrogridHousehold-v0", meter=files[0], **shared),
        "b": gymnasium.make("MicrogridHousehold-v0", meter=files[1], **shared),
        "pv_company": gymnasium.make("MicrogridPVCompany-v0", meter=files[2], **shared),
        "power_company": gymnasium.make("MicrogridPowerCompany-v0", **shared),
    }
    sides = {n: Sides(role_of(n, env), [env], np.random.default_rng(1), 1, 2) for n, env in envs.items()}
    whole, flows, days = (
        Microgrid(read_profiles(files[:2], files[2]), "all", Plant(**shared["plant"])),
        [],
        set(),
    )

    loads = whole.profiles.loads["a"]

    def add_flows(own):
        flows.append(own)
        return sum(flows.pop() for _ in envs) if len(flows) == len(envs) else None

    for _ in range(4):
        for side in sides.values():
            side.restart(add_flows)
        days.add(day := int(np.abs(loads[:, 0] - sides["a"].views["a"][0][0, -1]).argmin()))
        seen, infos = whole.reset(options={"day": day})
        while whole.agents:
            for name, side in sides.items():
                np.testing.assert_allclose(side.views[name][0][0], seen[name], atol=1e-6)
                np.testing.assert_array_equal(side.views[name][1][0], infos[name]["action_mask"])
            actions = {name: rng.integers(env.action_space.n) for name, env in envs.items()}
            seen, rewards, ended, _, infos = whole.step(actions)
            for name, side in sides.items():
                step = side.step(np.array([actions[name]]), add_flows)
                assert (step.rewards[name][0], step.terminated[0]) == (
                    pytest.approx(rewards[name]),
                    ended[name],
                )
    assert days == {1, 2}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"last": "2024-01-06"}, "lacks 2 days.*without=2024-01-05,2024-01-06"),
        ({"first": "2 Jan"}, "first must be a date"),
        ({"last": "2024-01-01"}, "number of days from first to last"),
        ({"plant": {"tarif": 1}}, "did you mean 'tariff'"),
        ({"units": "W"}, "did you mean 'unit'"),
        ({"scale": -1}, "mostly negative"),
    ],
)
def test_a_side_names_what_is_wrong(files, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gymnasium.make("MicrogridPVCompany-v0", meter=files[2], **DAYS | changes)


def test_the_power_company_takes_no_file(files):
    with pytest.raises(TypeError, match="reads no file"):
        gymnasium.make("MicrogridPowerCompany-v0", meter=files[0], **DAYS)


def test_a_sides_digest_changes_with_its_readings_and_with_nothing_else(files):
    def digest(meter=files[0], **options):
        return digest_of("a", gymnasium.make("MicrogridHousehold-v0", meter=meter, **DAYS, **options), 2)

    assert digest() == digest(shutil.copy(files[0], files[0].with_name("copy.csv")), unit="W")
    assert len({digest(), digest(scale=1000), digest(files[1])}) == 3


def test_days_that_a_file_lacks_can_be_left_out(files):
    days = DAYS | {"last": "2024-01-06", "without": "2024-01-05,2024-01-06,2024-01-03"}
    side = gymnasium.make("MicrogridHousehold-v0", meter=files[0], **days).unwrapped
    np.testing.assert_array_equal(
        side._grid.profiles.loads["household"], read_profiles(files[:1], files[2]).loads["a"][[1, 3]]
    )


def test_only_the_reader_learns_the_sum_of_the_flows(monkeypatch):
    federation, totals = make_federation(), []
    link, add = federation.coordinator._connected_link, federation.coordinator._connected_link._add
    monkeypatch.setattr(link, "_add", lambda *arguments: totals.append(add(*arguments)) or totals[-1])
    flows = {name: np.full((50, 2), size / 7) for name, (size, _) in SHAPES.items()}
    for _ in range(2):
        steps = {
            name: p._connected_link.add_flows(flows[name], name == "plant")
            for name, p in federation.parties.items()
        }
        read = federation._carry(link.add_flows("plant"), steps)
        np.testing.assert_allclose(read.pop("plant"), np.full((50, 2), 6 / 7))
        assert read == {"home": None, "sun": None}
    assert len(np.unique(totals)) == 200


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (None, None),
        ("fresh", "'sun' does not vouch for the keys that the hub gave 'home'"),
        ("lasting", "which is not in peers"),
        ("left out", "names 2 other parties; peers has 3"),
    ],
)
def test_a_hub_cannot_swap_a_key_or_leave_a_party_out(tmp_path, fault, message):
    folders = {name: SiteFolder(tmp_path / name) for name in [*SHAPES, "hub"]}
    keys = {name: folder.public_key() for name, folder in folders.items()}
    listed = {keys[name] for name in (keys if fault == "left out" else SHAPES)}
    federation = make_federation()
    parties = dict(federation.parties)
    if fault == "fresh":
        parties["sun"] = make_federation().parties["sun"]
    told = {name: keys["hub" if (name, fault) == ("sun", "lasting") else name] for name in SHAPES}
    steps = {
        name: vouch(party, folders[name].identity, told, Peers(Path("peers"), tuple(listed), keys[name]))
        for name, party in parties.items()
    }
    if fault is None:
        assert federation._carry(pass_tags(list(SHAPES)), steps) == dict.fromkeys(SHAPES)
    else:
        with pytest.raises(ProtocolError, match=message):
            federation._carry(pass_tags(list(SHAPES)), steps)


def resumed(folder, settings, update):
    members = {"hub": Coordinator(SHAPES, settings)} | {name: make_party(name, settings) for name in SHAPES}
    for name, member in members.items():
        Checkpoints(folder / name).resume(update, member)
    return Federation(members.pop("hub"), members.values())


@pytest.mark.parametrize("replay_size", [16, 64])
def test_members_carry_on_from_checkpoints_to_the_same_bits(tmp_path, replay_size):
    settings = dataclasses.replace(SMALL, replay_size=replay_size, noise=0.1, twins=2)
    going = make_federation(settings)
    for update in (1, 2, 3):
        going.learn()
        for name, member in {"hub": going.coordinator, **going.parties}.items():
            (tmp_path / name).mkdir(exist_ok=True)
            Checkpoints(tmp_path / name).write(update, member)
    assert Checkpoints(tmp_path / "sun").updates(1) == [2, 3]
    again = resumed(tmp_path, settings, 3)
    going.connect()
    for federation in (going, again):
        for name, party in federation.parties.items():
            party.record(*experience(name, 6))
        federation.learn()
        federation.learn()
    np.testing.assert_array_equal(weights(going.coordinator), weights(again.coordinator))
    for name, party in going.parties.items():
        np.testing.assert_equal(party.state(), again.parties[name].state())
    with pytest.raises(ValueError, match=r"checkpoint-2.npz does not fit"):
        Checkpoints(tmp_path / "sun").resume(2, make_party("home", settings))


@pytest.mark.parametrize("version", [1, 2])
def test_stored_checkpoints_still_carry_on(version):
    federation = resumed(SAMPLES / f"vertical-checkpoints-{version}", SMALL, 1)
    federation.learn()
    assert (federation.coordinator.trainer.updates, federation.parties["sun"].state()[1]["recorded"]) == (
        2,
        20,
    )
