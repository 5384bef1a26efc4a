import numpy as np
import pytest

from gym_noisygrid import NoisyGridEnv
from gym_noisygrid.map_text import parse_map

HEADER = ["type octile", "height 3", "width 4", "map"]
POSITIONS = {"start": (0, 0), "goal": (2, 3)}
# For each format: header, rows, keywords, and the layout that they mean.
FORMATS = {
    "symbols": ([], ["SF#S", ".H..", "G..G"], {}, ("S.#S", ".H..", "G..G")),
    "binary": ([], ["0010", "1000", "0100"], POSITIONS, ("S.#.", "#...", ".#.G")),
    "movingai": (HEADER, [".G@O", "TS..", "W..."], POSITIONS, ("S.##", "#...", "#..G")),
}
SAVINGS = {
    "clean": lambda text: text,
    "other case": str.swapcase,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "trailing spaces": lambda text: text.replace("\n", " \t \n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no final newline": str.rstrip,
    "empty spreadsheet cells": lambda text: ",,,\n" + text.replace("\n", ",,\n") + ";;;\n",
    "separator note": lambda text: "sep=;\n" + text,
}


@pytest.fixture
def read(tmp_path):
    def layout_of(text, **keywords):
        (tmp_path / "map").write_bytes(text.encode())
        return NoisyGridEnv(map_file=tmp_path / "map", **keywords).layout

    return layout_of


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_how_a_file_was_saved_changes_nothing(read, name, saving):
    header, rows, keywords, expected = FORMATS[name]
    for separator in ["", ",", ";", "\t", " ", ", "]:
        text = "\n".join(header + [separator.join(row) for row in rows]) + "\n"
        assert read(SAVINGS[saving](text), **keywords) == expected


@pytest.mark.parametrize(
    "text",
    [
        '"0","0","1"\n"0","0","0"',
        ",0,0,1\n,0,0,0",
        "0,0;0,0;1,0\n0,0;0,0;0,0",
        "0E+00,0.,1E+00\n0,0,0",
        "  0  0  1\n  0  0  0",
        "Depot, first floor\ntype;octile;\nwidth;3;\nheight;2;\nmap;;\n.;.;@\n.;.;.",
    ],
)
def test_other_spellings(read, text):
    assert read(text, start=(0, 0), goal=(1, 2)) == ("S.#", "..G")


def test_what_numpy_saves(tmp_path):
    np.savetxt(tmp_path / "map", [[0, 0, 1], [0, 0, 0]])
    assert NoisyGridEnv(map_file=tmp_path / "map", start=(0, 0), goal=(1, 2)).layout == ("S.#", "..G")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S..\n\n.G", "line 3, column 3: this row has 2 cells, but line 1 has 3"),
        ("S.\n..G", "line 2, column 3: this row has 3 cells"),
        ("S..\n.xG", "line 2, column 2: unknown symbol 'x'"),
        ("S..\n.ſG", "line 2, column 2: unknown symbol 'ſ'"),
        ("S0G", "line 1, column 2: unknown symbol '0'"),
        ("0,1\n0,2", "line 2, column 2: unknown symbol '2'"),
        ("0,1\n0,0.5", "line 2, column 2: unknown symbol '0.5'"),
        ("0,1\n10,0", "line 2, column 1: unknown symbol '10'"),
        ("S,,G", "line 1, column 2: a blank is not a cell"),
        ("S,,,G", "line 1, column 2: a blank is not a cell"),
        ("S   G", "line 1, column 2: a blank is not a cell"),
        (" S.\n#G ", "line 2, column 1: this row does not start in the same column"),
        ("S,.,\n,.,G", "line 2, column 1: this row does not start in the same column"),
        ("My maze\nS.G", "line 1, column 1: .* If this line is a title"),
        ("Type B\nS.G", "line 1, column 1: .* If this line is a title"),
        ("\n \n", "is empty"),
        ("height 2\nwidth 2\nmap\n..", "line 1: the header gives height 2, but the map has 1 rows"),
        ("height 1\nwidth 3\nmap\n..", "line 4, column 3: .* the header gives width 3"),
        ("height 1\nwidth 2\nmap\n.#", "line 4, column 2: unknown symbol '#'"),
        ("height 1\nwidth 0\nmap", "line 2: width must be a positive integer"),
        ("height 1\nmap\n..", "has no width"),
        ("height 1\nwidth 2\n..", "must end with the line 'map'"),
        ("height 9000\nwidth 9000\nmap", "too large"),
        ("height 1\nwidth 2\nmap\nSG", r"no start and no goal: pass start=\(row, column\)"),
    ],
)
def test_a_faulty_file_is_refused_with_its_place(read, text, message):
    with pytest.raises(ValueError, match=f"^map_file .*{message}"):
        read(text)


def test_the_size_limit():
    row = "." * 8192
    assert len(parse_map([row] * 8192, "layout")) == 8192
    with pytest.raises(ValueError, match="too large"):
        parse_map([row] * 8193, "layout")


LEGEND = {"X": "wall", "*": "hole", " ": "floor", "a": "start", "E": "goal"}


@pytest.mark.parametrize(
    "text",
    [
        " AX \nXE* \n    \n#...",
        " aX\nxE*\n \n#..F\n\n",
        "\ufeff\r\n AX       \r\nXG*\r\n    \r\n#...\r\n \r\n",
        "4 4\n AX\nXE*\n    \n#...",
        ",A,X,\nX,E,*, \n,,,\n#,.,.,.",
    ],
)
def test_a_legend_adds_symbols_and_spaces_may_be_floor(read, text):
    assert read(text, legend=LEGEND) == (".S#.", "#GH.", "....", "#...")


def test_spaces_beyond_a_closing_wall_are_no_cells(read):
    assert read("S #  \n G#  \n", legend=LEGEND) == ("S.#", ".G#")


def test_a_legend_overrides_and_takes_numbers_and_separators():
    assert NoisyGridEnv(["SFf"], legend={"F": "goal"}).layout == ("SGG",)
    assert NoisyGridEnv(["S,G"], legend={",": "floor"}).layout == ("S.G",)
    assert NoisyGridEnv(np.array([[2.0, 3], [0, 1]]), legend={2: "start", 3: "goal"}).layout == ("SG", ".#")
    assert NoisyGridEnv([["S", " "], [" ", "G"]], legend={" ": "floor"}).layout == ("S.", ".G")


@pytest.mark.parametrize("size", ["2,3", "3 2", "2x3", "2;3;"])
def test_a_first_line_that_gives_the_size_is_passed_over(read, size):
    assert read(f"{size}\nS.#\n..G") == ("S.#", "..G")
    assert read(f"{size}\n0,0,1\n0,0,0", start=(0, 0), goal=(1, 2)) == ("S.#", "..G")


@pytest.mark.parametrize(
    ("text", "legend", "message"),
    [
        ("SXG", None, "legend={'X': 'wall'}"),
        ("S  G", None, "legend={' ': 'floor'}"),
        (" S.\n#G.", None, "legend={' ': 'floor'}"),
        ("3,4\nS.G", None, "line 1: '3,4' is not a row, nor the size .* 1 rows of 3 cells"),
        ("S \n\n G", {" ": "floor"}, "line 2 is empty"),
        ("SXG", {"X": "wal"}, "did you mean 'wall'"),
        ("SXG", {"wall": "X"}, "each key of legend must be one character"),
        ("SXG", "X", "legend must be a dict"),
    ],
)
def test_what_goes_wrong_with_a_legend(read, text, legend, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read(text, legend=legend)
