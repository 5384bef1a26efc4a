from pathlib import Path

import numpy as np
import pytest
from torch import nn
from vertical_teams import make_federation, views, weights

from cfrl.io.archive import read_archive, write_archive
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
    train("CartPole-v1", columns={"a": [0, 1], "b": [2, 3]}, updates=1).save(tmp_path)
    np.testing.assert_allclose(Party.load(tmp_path / "party-1.npz").role.scale, [1 / 4.8, 1])


def test_version_1_files_still_solve_their_maze():
    maze = Maze(["S..", ".#.", "G#."])
    walks = Federation.load(SAMPLE).play(maze, [{"start": cell} for cell in maze.distances])
    assert [len(walk.path) - 1 for walk in walks] == list(maze.distances.values())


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
        (lambda header, arrays: header.update(version=2), "upgrade"),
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
