"""Problems in `.npz` files."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import cfrl
from cfrl.problems import as_problem

RNG = np.random.default_rng(0)
P, R = RNG.dirichlet(np.ones(3), (3, 2)), RNG.normal(size=(3, 2)) * [[1], [0], [1]]
CSR = sparse.csr_array(P.reshape(6, 3))
PARTS = {"P_data": CSR.data, "P_indices": CSR.indices, "P_indptr": CSR.indptr, "P_shape": CSR.shape}
PAIRS = {"states": [0, 0, 1, 1, 2, 2], "actions": [0, 1] * 3}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {"P": P, "R": R},
        {"P": P.transpose(1, 0, 2), "R": R, "action_first": True},
        {**PARTS, "R": R},
        {**PARTS, **PAIRS, "R": R.ravel()},
    ],
    ids=["dense", "action first", "sparse", "pairs"],
)
def test_a_file_is_the_problem_of_its_arrays(tmp_path, arrays, save):
    save(tmp_path / "mine.npz", **arrays, terminal=[1], start=2)
    mdp = cfrl.MDP.from_env(tmp_path / "mine.npz")
    assert mdp.fingerprint == cfrl.MDP.from_arrays(P, R, terminal=[1], start=[0, 0, 1]).fingerprint
    assert mdp.name == "mine.npz"


@pytest.mark.parametrize(
    ("others", "words"),
    [
        ({"gamma": 0.9}, "'gamma'; the array that holds gamma must be named discount"),
        ({"starts": 1}, "'starts'; did you mean 'start'"),
        ({"notes": np.array({"never": "unpickled"}), "states": 3}, "'notes', 'states'"),
    ],
)
def test_an_array_that_is_ignored_is_mentioned(tmp_path, others, words):
    np.savez(tmp_path / "mine.npz", P=P, R=R, **others)
    with pytest.warns(UserWarning, match=f"mine.npz: ignoring {words}"):
        assert np.array_equal(cfrl.solve(tmp_path / "mine.npz"), cfrl.solve(cfrl.MDP.from_arrays(P, R)))


def test_the_sample_file_opens():
    q = cfrl.solve(Path(__file__).parents[2] / "samples" / "forest.npz", 0.9)
    np.testing.assert_allclose(q.max(axis=1), [26.244, 29.484, 33.484])


def test_env_kwargs_stand_in_for_the_files_options(tmp_path):
    np.savez(path := tmp_path / "mine.npz", P=P.transpose(1, 0, 2), R=R)
    problem = as_problem(path, {"action_first": True})
    assert problem.fingerprint == cfrl.MDP.from_arrays(P, R).fingerprint
    with pytest.raises(ValueError, match="one of 'action_first', 'terminal', 'start', got 'slip'"):
        as_problem(path, {"slip": 0.1})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"transitions": P, "R": R}, "must hold arrays named P .* but it holds transitions, R"),
        ({"P": P, "R": R, "terminals": [1]}, "'terminals' would be ignored; did you mean 'terminal'"),
        ({"P": 2 * P, "R": R}, r"\(s, a\) = \(0, 0\) sum to 2"),
        ({"P": CSR, "R": R}, "plain arrays.*a sparse P as P_data"),
        ({**PARTS, "P_indices": CSR.indices + 5, "R": R}, "not a valid sparse matrix"),
        ({**PARTS, "P_indptr": CSR.indptr / 2, "R": R}, "integer parts of a CSR matrix"),
        ({**PARTS, "P_shape": [5, 3], "R": R}, "index pointer"),
        ({"P": P, "R": R, "action_first": "no"}, "action_first must be True or False"),
        ({"P": P.reshape(6, 3), "R": R.ravel(), "states": PAIRS["states"]}, "R must have shape"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(ValueError, match=f"mine.npz.*{message}"):
        cfrl.solve(tmp_path / "mine.npz")


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_file_that_was_cut_short(tmp_path, kept):
    np.savez(path := tmp_path / "mine.npz", P=P, R=R)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"mine\.npz is damaged"):
        cfrl.solve(path)
