"""The table reader finds the same cells however a file was saved, and names the line of a wrong one."""

import numpy as np
import pytest

from cfrl.io.table import read_table, split_head


@pytest.fixture
def save(tmp_path):
    def write(text):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.mark.parametrize("text", [None, [0]])
@pytest.mark.parametrize(
    ("content", "separator", "first", "lines"),
    [
        ("a,b\nNA,1.5\n007,-2\n", ",", 2, [2, 3]),
        ("\N{BOM}NA,1.5\r\n007,-2", ",", 1, [1, 2]),
        ("a,b\rNA,1.5\r007,-2\r", ",", 2, [2, 3]),
        ('\N{BOM}Süd 5" pipe\n\na;b\n NA ; 1,5\n;\n  \n\n"007";-2;\n', ";", 4, [4, 8]),
        ("a;b\nNA;1.5\n007;-2\n", ";", 2, [2, 3]),
        ("a\tb\nNA\t1,5\n\t\n007\t-2e0\n", "\t", 2, [2, 4]),
        ('a,b,note\nNA,1.5,"two\n\nlines"\n007,-2\n', ",", 2, [2, 5]),
    ],
)
def test_cells_and_lines(save, content, separator, first, lines, text):
    table = read_table(save(content), separator, first, text)
    assert table.texts(0) == ["NA", "007"]
    assert table.numbers(1, "a number").tolist() == [1.5, -2]
    assert table.lines.tolist() == lines


def test_the_lines_above_the_data_are_handed_over(save):
    path = save("\N{BOM}Energy, in kWh\n\ntime; value\n1;2\n")
    assert split_head(path)[","][0] == (1, ["Energy", "in kWh"])
    assert read_table(path, ";", 4).above == [(1, ["Energy, in kWh"]), (3, ["time", "value"])]


@pytest.mark.parametrize("text", [None, []])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;1\n\nb;\n", "line 3, column 'x': a blank is not a number"),
        ("a;1\nb;inf\n", "line 2, column 'x': 'inf' is not a number"),
        ("a;1\nb;nan\n", "line 2, column 'x': 'nan' is not a number"),
        ("a;True\nb;False\n", "line 1, column 'x': 'True' is not a number"),
        ("a;1.234,5\n", "line 1, column 'x': '1.234,5' is not a number"),
        ("a;1,5\nb;2\nc;2.5\n", "line 3, column 'x': '2.5' has another decimal mark"),
        ("a;12\nb;1.234\n", "line 2, column 'x': '1.234' is ambiguous"),
        ("a;1\n" * 300 + "b;1;5\n", "line 301 has more than 2 cells"),
        ('a;1\n"b;2\nc;3\n', "line 2: a quotation mark"),
        (b"a;1\n" * 9000 + "ü;2\n".encode("latin-1"), "not UTF-8"),
        (b"a;1\n" * 9000 + b"b;2" + bytes(1) + b"5\n", "not UTF-8"),
        ("a;1".encode("utf-16"), "not UTF-8"),
        ("a" * 70_000, "line 1 is longer than"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_refusals_name_the_place(save, content, message, text):
    with pytest.raises(ValueError, match=message):
        read_table(save(content), ";", 1, text).numbers(1, "a number", "x")


@pytest.mark.parametrize("labels", [None, [1]])
@pytest.mark.parametrize("cells", [["7", "007"], ["12345678901234567891", ""], ["1234567890123456789", ""]])
def test_labels_that_look_like_numbers_lose_nothing(save, labels, cells):
    assert read_table(save("".join(f"a,{cell}\n" for cell in cells)), ",", 1, labels).texts(1) == cells


def test_blanks_can_be_let_through(save):
    numbers = read_table(save("a,1\nb,\n"), ",", 1).numbers(1, "a number", blanks=True)
    np.testing.assert_array_equal(numbers, [1, np.nan])


def test_a_decimal_comma_between_commas_is_noticed(save):
    with pytest.raises(ValueError, match="line 3 has more than 2 cells"):
        read_table(save("a,b\nx,1,\ny,1,5\n"), ",", 2).check_width(2)


def test_a_column_that_changes_after_many_rows_is_read_in_one_way(save):
    table = read_table(save("7,\n" * 270_000 + "x,y\n"), ",", 1, labels=[1])
    assert table.distinct(0)[1] == ["7", "x"]
    assert table.distinct(1)[1] == ["y", ""]


@pytest.mark.parametrize("title", ['"name","x"', '"a, b"', '5" pipes,"north', '"a""b",c"d', '"open'])
def test_quotation_marks_above_the_data_swallow_no_row(save, title):
    assert read_table(save(title + '\na,1\n"b",2\n'), ",", 2).texts(0) == ["a", "b"]


@pytest.mark.parametrize("labels", [None, [0]])
@pytest.mark.parametrize(
    "content",
    [
        "a,b\n" + "x,1\n" * 300 + "y,2,,\n",
        "title" + "," * 16_383 + "\n" + "x,1\n" * 300 + "y,2\n",
        "a,b\n" + ("x,1" + "," * 500 + "\n") * 300 + "y,2\n",
    ],
    ids=["one row", "the title", "all rows"],
)
def test_empty_cells_at_the_end_of_a_line(save, content, labels):
    table = read_table(save(content), ",", 2, labels)
    assert table.texts(0) == ["x"] * 300 + ["y"]
    assert table.frame.shape[1] <= 10


@pytest.mark.parametrize(
    "rows",
    ['a,1,ok\nb,2,"5 inch\nc,3,ok\nd,4,pipe"\n', 'a,ok,1\nb,"big,2\nc,leak",3\n', 'a,1,\nb,2,"x\nc,3,y"\n'],
)
def test_a_quotation_mark_swallows_no_row(save, rows):
    with pytest.raises(ValueError, match="line 3: a quotation mark opens a cell that takes in the rows"):
        read_table(save("x,y,z\n" + rows), ",", 2)


def test_a_note_may_span_lines(save):
    assert read_table(save('a,1,ok\nb,2,"first\nthen this, that, and more"\n'), ",", 1).texts(0) == ["a", "b"]


def test_limits(save, monkeypatch):
    with pytest.raises(ValueError, match="line 301 is longer than 65,536"):
        read_table(save("a,1\n" * 300 + "," * 200_000), ",", 1)
    with pytest.raises(ValueError, match="has 2,001 columns"):
        read_table(save("a," * 2001), ",", 1)
    monkeypatch.setattr("cfrl.io.text.MAX_ROWS", 100)
    with pytest.raises(ValueError, match="too large"):
        read_table(save("a,1\n" * 400), ",", 1)


def test_a_long_file_is_scanned_on_several_threads(save, monkeypatch):
    monkeypatch.setattr("cfrl.io.text._WORTH_A_THREAD", 1000)
    monkeypatch.setattr("cfrl.io.text.usable_cores", lambda: 3)
    table = read_table(save("7,1\n" * 900 + ",\n007,\n"), ",", 1, [0])
    assert (table.texts(0)[-2:], table.texts(1)[-1]) == (["7", "007"], "")
    with pytest.raises(ValueError, match="line 40001 is longer"):
        read_table(save("7,1\n" * 40_000 + "," * 70_000), ",", 1)
