"""A result as a file: what is written comes back, a failed write loses nothing, and damage is noticed."""

import io
import json
import os
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from results import result_without_q_star, small_result
from runs import COMPRESSORS, PROBLEMS, assert_same_bits
from site_logs import bandit

import cfrl

SAMPLE = Path(__file__).parents[2] / "samples" / "result-v1.npz"
not_as_root = pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def test_a_result_without_a_discount_comes_back(path):
    result = cfrl.run(bandit({"old": (10, 40), "new": (30, 40)}), gamma=1)
    result.save(path)
    assert (cfrl.load(path).config.gamma, cfrl.load(path).gain) == (1, result.gain)


def assert_equal_results(one, other):
    for field in fields(cfrl.Result):
        ours, theirs = getattr(one, field.name), getattr(other, field.name)
        if field.name == "_policy":
            np.testing.assert_equal(ours.stored(), theirs.stored())
            assert ours.params.dtype == theirs.params.dtype
        elif isinstance(theirs, np.ndarray):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        else:
            assert ours == theirs


def rewritten(path, header=None, settings=None, write=np.savez, **changes):
    """Write the sample again with NumPy, changed. An array that is None is left out."""
    with np.load(SAMPLE) as file:
        arrays = dict(file)
    described = json.loads(arrays["header"].tobytes())
    described["config"] |= settings or {}
    arrays["header"] = np.frombuffer(json.dumps(described | (header or {})).encode(), np.uint8)
    write(path, **{name: array for name, array in (arrays | changes).items() if array is not None})
    return path


def test_the_sample_of_version_1_opens_whole():
    assert_equal_results(cfrl.load(SAMPLE), small_result())


@pytest.mark.parametrize(
    "keywords",
    [
        *COMPRESSORS.values(),
        {"compressor": "lq", "norm": np.inf},
        {"learning_rate": [0.1, 0.2], "q0": np.ones((9, 5)), "seed": 2**128 - 1, "participation": 0.3},
    ],
)
def test_a_saved_run_comes_back_and_can_be_repeated(keywords, path):
    result = cfrl.run(PROBLEMS["infeasible"], gamma=0.8, rounds=2, **keywords)
    result.save(path)
    loaded = cfrl.load(path)
    assert_equal_results(loaded, result)
    assert_same_bits(cfrl.run(PROBLEMS["infeasible"], **loaded.config), result)
    assert str(loaded) == str(result)


def test_a_result_without_q_star_or_with_any_name_comes_back(path):
    for result in (result_without_q_star(), small_result(name='карта "1"\n')):
        result.save(path)
        assert_equal_results(cfrl.load(str(path)), result)


def test_numpy_and_a_strict_json_reader_can_open_the_file(path):
    small_result({"norm": np.inf}).save(path)
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["header"].tobytes(), parse_constant=pytest.fail)
        assert (header["format"], header["version"], header["config"]["seed"]) == ("cfrl result", 3, 7)
        assert file["rmse"].tolist() == [0.5, 0.375, 0.25]


def test_a_file_that_was_compressed_or_came_from_a_big_endian_machine_opens(path):
    result = small_result()
    assert_equal_results(
        cfrl.load(rewritten(path, write=np.savez_compressed, q=result.q.astype(">f4"))), result
    )


@pytest.mark.parametrize("name", ["run", "run.dat", "ü [1].npz", "n" * 255])
def test_the_file_has_exactly_the_given_name(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    small_result().save(f"~/{name}")
    assert os.listdir(tmp_path) == [name]
    assert cfrl.load(f"~/{name}").rounds == 2


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["numpy.lib.format.write_array", "os.fsync"])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(step, failure, path, monkeypatch):
    def fail(*_, **__):
        raise failure

    path.write_bytes(b"old")
    monkeypatch.setattr(step, fail)
    with pytest.raises(type(failure)):
        small_result().save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", [path.name])


def test_saving_again_keeps_a_link_and_the_permissions(path):
    link = path.with_name("latest.npz")
    path.touch(0o600)
    link.symlink_to(path)
    small_result().save(link)
    assert link.is_symlink()
    assert (cfrl.load(path).name, path.stat().st_mode & 0o777) == ("corridor", 0o600)


def test_a_destination_that_cannot_be_a_file_is_refused(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "absent" / "run.npz")
    for name, message in {
        ".": "must name a file",
        "new/": "must name a file",
        "absent/run.npz": "absent' does not exist",
        "link": "absent' does not exist",
        "a\0b": "must be a path",
    }.items():
        with pytest.raises(ValueError, match=f"^path.*{message}"):
            small_result().save(f"{tmp_path}/{name}")
    with pytest.raises(TypeError, match="path must be a path, got BytesIO"):
        small_result().save(io.BytesIO())
    assert os.listdir(tmp_path) == ["link"]


@not_as_root
def test_a_read_only_file_is_kept(path):
    path.touch(0o444)
    with pytest.raises(ValueError, match="is read-only"):
        small_result().save(path)


def test_a_missing_file_is_named(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        cfrl.load(path)


def test_a_file_that_was_cut_short_is_refused(path):
    whole = SAMPLE.read_bytes()
    for length in [*range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"run\.npz is damaged"):
            cfrl.load(path)


def test_a_changed_byte_is_refused_or_changes_nothing(path):
    whole, expected, rng = SAMPLE.read_bytes(), small_result(), np.random.default_rng(0)
    directory = whole.index(b"PK\1\2")  # from here on no checksum protects the bytes
    for place in [*range(0, directory, 23), *range(directory, len(whole), 2)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ rng.integers(1, 256)]) + whole[place + 1 :])
        try:
            assert_equal_results(cfrl.load(path), expected)
        except ValueError as error:
            assert str(error).startswith(str(path))  # noqa: PT017


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": None}, "it has no 'q'"),
        ({"rmse": None}, "it has no 'rmse'"),
        ({"q": np.zeros(12, np.float32)}, "q is not a table"),
        ({"q": np.zeros((3, 4))}, "q must be float32"),
        ({"q": np.full((3, 4), -np.inf, np.float32)}, "q is not finite"),
        ({"q_star": np.zeros((4, 3))}, r"q_star must be float64 of shape \(3, 4\)"),
        ({"samples": np.zeros(4)}, r"samples must be float64 of shape \(3,\)"),
        ({"rmse": np.array([1, np.nan, 1])}, "rmse is not finite"),
        ({"header": {"layout": ["S..G"]}}, "layout does not fit"),
        ({"header": {"layout": ["S?G"]}}, "layout does not fit"),
        ({"header": {"name": 3}}, "name must be text"),
        ({"header": {"config": []}}, "config is not a table"),
        ({"settings": {"items": 1}}, "config is not a table"),
        ({"settings": {"agents": 0}}, "agents must be"),
        ({"header": {"baseline": [1, "many", "name"]}}, "its baseline must be"),
        ({"settings": {"gamma": "high"}}, "gamma must be"),
        ({"header": {"version": 4}}, "has version 4 .* reads up to version 3; upgrade"),
        (
            {"header": {"format": "cfrl checkpoint"}},
            "not a cfrl result file: its header says 'cfrl checkpoint'",
        ),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(changes, message, path):
    with pytest.raises(ValueError, match=rf"run\.npz .*{message}"):
        cfrl.load(rewritten(path, **changes))


def test_other_kinds_of_file_are_refused(path):
    np.savez(path, q=np.zeros((3, 4)))
    with pytest.raises(ValueError, match="not a cfrl result file"):
        cfrl.load(path)
    path.write_text("round,rmse\n0,1\n")
    with pytest.raises(ValueError, match=r"not an \.npz file"):
        cfrl.load(path)


def test_nothing_in_a_file_is_unpickled(path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("unpickled")),)

    with pytest.raises(ValueError, match="plain arrays"):
        cfrl.load(rewritten(path, q=np.array([Marker()])))
    assert os.listdir(path.parent) == [path.name]


def test_an_array_that_claims_a_huge_shape_is_refused(path):
    with zipfile.ZipFile(rewritten(path, q=None), "a") as archive, archive.open("q.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (10**15,)}
        )
    with pytest.raises(ValueError, match="is damaged"):
        cfrl.load(path)


@pytest.mark.parametrize("links", [{}, {"compressor": "topk", "k": 5}])
def test_an_older_file_does_not_count_the_weights_as_a_loss(links, path):
    result = cfrl.run("NoisyGrid-5x5-v0", "fedasynq", agents=3, rounds=5, seed=0, **links)
    result.save(path)
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes()) | {"version": 1}
    del header["baseline"]
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    older = cfrl.load(path).total_saving
    assert 0.9 * result.total_saving < older < result.total_saving if links else older == 1
