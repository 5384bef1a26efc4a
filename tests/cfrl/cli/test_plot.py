"""`cfrl plot`."""

import os
from pathlib import Path

import pytest
from commands import mistake, output
from matplotlib import pyplot
from results import result_without_q_star

import cfrl


@pytest.fixture(autouse=True)
def beside_a_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result_without_q_star().save("run.npz")


@pytest.mark.parametrize(
    ("flags", "name", "start"),
    [("", "run.png", b"\x89PNG"), ("--out a.PDF", "a.PDF", b"%PDF"), ("--out a.svg", "a.svg", b"<?xml")],
)
def test_the_suffix_chooses_the_format(flags, name, start):
    figures = pyplot.get_fignums()
    assert output(f"plot run.npz {flags}") == f"{name}\n"
    assert Path(name).read_bytes().startswith(start)
    assert pyplot.get_fignums() == figures


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("absent.npz", "absent.npz"),
        (".", "directory"),
        ("run.npz --out run.npz", "--out must end in a picture's suffix"),
        ("run.npz --out absent/run.png", "does not exist"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(line, words):
    assert words in mistake(f"plot {line}")
    assert os.listdir() == ["run.npz"]


def test_a_damaged_result():
    Path("run.npz").write_bytes(Path("run.npz").read_bytes()[:500])
    assert "run.npz is damaged" in mistake("plot run.npz")


def test_a_result_with_a_pictures_name_is_not_written_over():
    os.rename("run.npz", "run.png")
    assert "--out would overwrite RESULT" in mistake("plot run.png")
    assert cfrl.load("run.png").rounds == 2
