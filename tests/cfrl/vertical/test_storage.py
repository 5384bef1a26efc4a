import json
from pathlib import Path

import numpy as np
import pytest
from disks import room_for
from torch import nn
from vertical_teams import make_federation, views, weights

from cfrl.io.archive import read_archive, write_archive
from cfrl.policies.base import Policy
from cfrl.vertical import Federation, Maze, Party, ProtocolError, train

SAMPLE = Path(__file__).parents[2] / "samples" / "vertical-1"


def test_a_loaded_federation_acts_as_the_saved_one(tmp_path):
    saved = make_federation(encoders={"sun": nn.Linear(1, 4)})
    saved.learn()
    saved.save(tmp_path)
    loaded = Federation.load(tmp_path, {"sun": nn.Linear(1, 4)})
    np.testing.assert_equal(loaded.choose(views(), explore=False), saved.choose(views(), explore=False))
    np.testing.assert_array_equal(weights(loaded.coordinator), weights(saved.coordinator))
    for name, party in saved.parties.items():
        np.testing.assert_array_equal(weights(loaded.parties[name]), weights(party))
        assert loaded.parties[name].role.myopic == party.role.myopic
    with pytest.raises(ValueError, match=r"party-3.npz.*'sun' had its own encoder"):
        Federation.load(tmp_path)
    with pytest.raises(ValueError, match=r"encoder.0.bias has shape None in the file"):
        Federation.load(tmp_path, {"sun": nn.Sequential(nn.Linear(1, 4))})


def test_the_scale_of_the_observations_is_kept(tmp_path):
    federation = train("CartPole-v1", columns={"a": [0, 1], "b": [2, 3]}, updates=1, copies=4)
    federation.save(tmp_path)
    scale = Party.load(tmp_path / "party-1.npz").role.scale
    np.testing.assert_array_equal(scale, federation.parties["a"].role.scale)
    assert scale[0] > 1  # the cart stays far within its bound of 4.8


def test_version_1_files_still_solve_their_maze():
    maze = Maze(["S..", ".#.", "G#."])
    walks = Federation.load(SAMPLE).play(maze, [{"start": cell} for cell in maze.distances])
    assert [len(walk.path) - 1 for walk in walks] == list(maze.distances.values())


@pytest.mark.parametrize("name", ["vertical-0.2.0", "vertical-2"])
def test_stored_models_act_and_fall_back_as_when_they_were_saved(name):
    federation = Federation.load(SAMPLE.with_name(name))
    expected = json.loads((SAMPLE.with_name(name) / "actions.json").read_text())
    alone = {name: party.act_alone(*views()[name]) for name, party in federation.parties.items()}
    np.testing.assert_equal({"together": federation.choose(views(), explore=False), "alone": alone}, expected)


def test_a_model_keeps_the_settings_that_its_file_omits(tmp_path):
    settings = Federation.load(SAMPLE).settings
    assert (settings.twins, settings.temperature, settings.penalty, settings.error_noise) == (1, 0, 0, 0)
    assert (settings.width, settings.reward_scale, settings.evaluate_every) == (4, 1, 0)
    Federation.load(SAMPLE).save(tmp_path)
    assert Federation.load(tmp_path).settings == settings


def test_models_of_two_federations_cannot_be_mixed(tmp_path):
    make_federation().save(tmp_path)
    make_federation().parties["plant"].save(tmp_path / "party-2.npz")
    with pytest.raises(ProtocolError, match="'plant' was trained with another coordinator"):
        Federation.load(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda header, arrays: header.pop("name"), "has no 'name'"),
        (lambda header, arrays: header.update(actions=[10**12, 0]), "actions"),
        (lambda header, arrays: header["settings"].update(hidden=10**9), "hidden must be"),
        (lambda header, arrays: arrays["head.outer.bias"].fill(np.nan), "holds NaN"),
        (lambda header, arrays: header.update(version=3), "upgrade"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    header, arrays = read_archive(SAMPLE / "party-1.npz", "vertical party", 1)
    damage(header, arrays)
    write_archive(tmp_path / "bad.npz", "vertical party", 1, header, arrays)
    with pytest.raises(ValueError, match=f"bad.npz.*{message}"):
        Party.load(tmp_path / "bad.npz")


def test_pickled_arrays_and_other_kinds_of_file_are_refused(tmp_path):
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="plain arrays"):
        Party.load(tmp_path / "pickled.npz")
    with pytest.raises(ValueError, match="not a cfrl vertical party file"):
        Party.load(SAMPLE / "coordinator.npz")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_save_that_runs_out_of_room_leaves_the_old_folder_whole(tmp_path):
    federation = make_federation()
    federation.save(tmp_path)
    before = contents(tmp_path)
    federation.learn()
    assert len(before["coordinator.npz"]) + 50 < len(before["party-1.npz"])
    with room_for(len(before["coordinator.npz"]) + 50), pytest.raises(OSError, match="too large"):
        federation.save(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moved", range(4))
def test_a_save_that_stops_between_two_files_still_loads_whole(tmp_path, monkeypatch, moved):
    federation, replace, moves = make_federation(), Path.replace, []
    federation.save(tmp_path)
    federation.learn()

    def stop_in_time(source, target):
        if target.parent == tmp_path and moves.append(source) is None and len(moves) == moved + 1:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", stop_in_time)
    with pytest.raises(KeyboardInterrupt):
        federation.save(tmp_path)
    loaded = Federation.load(tmp_path)
    np.testing.assert_array_equal(weights(loaded.coordinator), weights(federation.coordinator))
    np.testing.assert_array_equal(weights(loaded.parties["sun"]), weights(federation.parties["sun"]))
    federation.save(tmp_path)
    assert len(contents(tmp_path)) == 4


def save_apart(federation, folder):
    folder.mkdir()
    federation.coordinator.save(folder / "coordinator.npz")
    for number, party in enumerate(federation.parties.values(), 1):
        party.save(folder / f"party-{number}.npz")


@pytest.mark.parametrize("save", [Federation.save, save_apart])
def test_files_of_two_saves_are_refused(tmp_path, save):
    federation = make_federation()
    for name in ("early", "late"):
        federation.learn()
        save(federation, tmp_path / name)
        Federation.load(tmp_path / name)
    (tmp_path / "early" / "party-2.npz").replace(tmp_path / "late" / "party-2.npz")
    with pytest.raises(ValueError, match=r"party-2.npz and coordinator.npz come from different saves"):
        Federation.load(tmp_path / "late")


def test_a_party_alone_acts_by_its_own_policy_and_sends_nothing():
    federation, (seen, masks) = make_federation(), views()["plant"]
    sent, policy = dict(federation.uplink_bytes), federation.parties["plant"].model
    assert isinstance(policy, Policy)
    for row, best in enumerate(policy.choose(seen, masks)):
        infos = {"plant": {"action_mask": masks[row]}}
        assert federation.act_alone({"plant": seen[row], "sun": [0]}, infos) == {"plant": best, "sun": 0}
        assert masks[row, best]
    assert federation.uplink_bytes == sent
