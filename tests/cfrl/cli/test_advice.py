"""On the command line advice is in flags, following it works, and users' text stays text."""

import argparse
import shlex
from xml.etree import ElementTree

import pytest

from cfrl.cli import main
from cfrl.cli.advice import in_flags


@pytest.mark.parametrize(
    ("python", "flags"),
    [
        ("pass columns={'step': 'the day'}.", "pass --column 'step=the day'."),
        ("columns={'episode': None, 'step': ...}", "--column episode= --column step=NAME"),
        ("measurements=['a', 'b'], or measurements=[]", "--measurements a,b, or --measurements ''"),
        ('a site\'s log: use algorithm="offline"', "a site's log: use --algorithm offline"),
        ("list them in states=, or give local_epochs=5.", "list them in --states, or give --local-epochs 5."),
        ("secure=True or secure=False", "--secure or no --secure"),
        ("value_range=(0, 1)", "--value-range 0 1"),
        *((same, same) for same in ("got 'states=3'", "other=1", "a/states=3.csv", "--column states=a")),
    ],
)
def test_respelling(python, flags):
    parser = argparse.ArgumentParser()
    for name in ("column", "measurements", "algorithm", "states", "local-epochs"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--secure", action="store_true")
    parser.add_argument("--value-range", nargs=2)
    assert in_flags(python, parser._option_string_actions) == flags


def test_following_the_advice_works(tmp_path, capsys):
    rows = "episode,time stamp,state,action,reward\n1,2024-01-02,é,-1,1\n1,2024-01-01,b,1,0\n"
    (path := tmp_path / "a.csv").write_bytes(rows.encode("cp1252"))
    command = ["run", str(path), "--algorithm", "offline", "--actions", "-1,1"]
    for advice in ("--encoding cp1252", "--ends last", "--column 'step=time stamp'"):
        assert main(command) == 2
        error = capsys.readouterr().err
        assert advice in error
        assert "columns=" not in error
        command += shlex.split(advice)
    assert main(command) == 0


def test_a_file_name_steers_no_terminal_and_breaks_no_picture(tmp_path, capsys):
    (path := tmp_path / "a\x1b[2J.csv").write_text("state,action,reward\n0,0,1\n")
    command = ["run", str(path), "--algorithm", "offline", "--plot", str(tmp_path / "p.svg")]
    assert (main(command), main([*command, "--ends", "every"])) == (2, 0)
    (path := tmp_path / "b\x1b[2J.txt").write_text("S.\n.G\n")
    assert main(["run", str(path), "--rounds", "5", "--plot", str(tmp_path / "q.svg")]) == 0
    assert "\x1b[2J" not in "".join(capsys.readouterr())
    for name in ("p.svg", "q.svg"):
        ElementTree.parse(tmp_path / name)


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
def test_a_study_whose_key_has_too_many_parts(tmp_path, capsys, line):
    (path := tmp_path / "study.toml").write_text('env = "5x5"\n' + line.format("a." * 20_000 + "b"))
    assert main(["sweep", str(path)]) == 2
    assert "line 2: a key may have at most 32 parts" in capsys.readouterr().err
