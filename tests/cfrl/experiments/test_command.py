"""`cfrl sweep` and its file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import mistake, output

import cfrl
from cfrl.cli import main
from cfrl.cli.study_file import read_study

SAMPLE = Path(__file__).parents[2] / "samples" / "study-v1.toml"
HEAD = 'env = "NoisyGrid-5x5-v0"\nrounds = 5\n'


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "study.toml").write_bytes(text.encode(encoding))
        return str(tmp_path / "study.toml")

    return write


def test_the_sample_file_gives_the_librarys_sweep(tmp_path, capsys):
    command = ["sweep", str(SAMPLE), "--out", str(tmp_path), "--target", "0.3"]
    assert main(command) == 0
    assert capsys.readouterr().out.startswith("Sweep of 10 runs: 10 finished")
    grids = [
        {"compressor": ["topk", "sparsified"], "k": [5, 50]},
        {"compressor": "lq", "norm": np.inf, "env_kwargs": [{"slip": 0.2}]},
    ]
    settings = {"rounds": 20, "agents": 4, "learning_rate": 0.05, "env_kwargs": {"noise_std": 0.25}}
    expected = cfrl.sweep("NoisyGrid-5x5-v0", grids, seeds=2, **settings).to_frame(0.3)
    table = pd.read_csv(tmp_path / "runs.csv")
    np.testing.assert_allclose(table[["rmse", "bits_to_target"]], expected[["rmse", "bits_to_target"]])
    assert sorted(path.name for path in tmp_path.glob("*.png")) == [
        "bits.png",
        "rounds.png",
        "total_bits.png",
    ]

    assert main([*command, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["reused"] == 10
    assert [run["rmse"] for run in printed["runs"]] == list(expected.rmse)
    assert [(run["k"], run["norm"]) for run in printed["runs"][::8]] == [(5, None), (None, "inf")]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n\n" + text.replace("\n", " \t\n\n  ").rstrip(),
        lambda text: text.replace("learning_rate", "Learning-Rate").replace("[[grid]]", "[[GRID]]"),
        lambda text: text.replace("topk", "TopK"),
        lambda text: text.replace("rounds = 20", "rounds = 2e1").replace('"', "'"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(write, saved):
    assert repr(read_study(write(saved(SAMPLE.read_text())))) == repr(read_study(SAMPLE))


def test_files_are_found_from_the_studys_folder(write, tmp_path):
    (tmp_path / "a.txt").write_text("S.G")
    (tmp_path / "b.txt").write_text("G.S")
    np.save(tmp_path / "start.npy", np.ones((3, 4)))
    study = write('rounds = 5\nq0 = "start.npy"\n[grid]\nenv = ["a.txt", ["a.txt", "b.txt"]]')
    results = cfrl.sweep(seeds=1, **read_study(study)).results
    assert [(r.name, r.config.agents) for r in results] == [("a.txt", 50), ("a.txt and 1 more", 2)]
    assert results[0].config.q0.min() == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My study\n" + HEAD, "start a comment with #"),
        (HEAD + "compressor = topk", 'put text in "quotes"'),
        (HEAD + "compressor = “topk”\n", "line 3"),
        (HEAD + "k =\xa05", "no-break space"),
        (HEAD + "error_feedback = True", "lower case"),
        (HEAD + "gamma = 0,9", "as 0.5"),
        (HEAD + "k = None", "leave the setting out"),
        ('env = "C:\\Users\\map.txt"', "single quotes"),
        (HEAD + "Rounds = 6", "rounds is given twice"),
        (HEAD + "K = 10", "did you mean 'local_epochs'"),
        (HEAD + "[grid]\nseeds = 3", "seeds must stand above"),
        (HEAD + "[grids]\nk = [1]", "no table [grids]"),
        (HEAD + "grid = 3", "grid must be"),
        (HEAD + 'out = "x"', "command line"),
        (HEAD + "version = 2", "upgrade"),
        (HEAD + "[grid]\ngamma = [0.5, 1]", "with gamma=1"),
        (HEAD + "k = " + "[" * 5000, "nested too deeply"),
        ("", "env is missing"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_gives_one_line_and_writes_nothing(write, tmp_path, capsys, text, message):
    assert main(["sweep", write(text)]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == ["study.toml"]


def test_another_encoding_is_named(write):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read_study(write(HEAD, "utf-16"))


@pytest.mark.filterwarnings("default:no pictures")
def test_failed_runs_give_status_1_after_the_table_is_written(write, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("cfrl.experiments.job.run", lambda *_, **__: 1 / 0)
    assert main(["sweep", write(HEAD)]) == 1
    assert "3 of 3 runs failed" in capsys.readouterr().err
    assert list(pd.read_csv(tmp_path / "study" / "runs.csv").status) == ["failed"] * 3


def test_the_command_writes_a_papers_figure_and_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").write_text('env = "NoisyGrid-5x5-v0"\nrounds = 5\nagents = 2')
    assert "x must be" in mistake("sweep a.toml --plot a.pdf --x seconds")
    assert not (tmp_path / "a").exists()
    output("sweep a.toml --threads 1 --latex a.tex --plot a.pdf --x total_bits --size column")
    assert "$32000$" in (tmp_path / "a.tex").read_text()
    assert b"/MediaBox [ 0 0 234 " in (tmp_path / "a.pdf").read_bytes()
