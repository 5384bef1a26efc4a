"""The scan of a table's bytes finds what it looks for wherever that stands."""

import pytest

from cython_ext.text import follow_quotes, scan


@pytest.mark.parametrize(
    ("cell", "padded", "spaced"),
    [(b",07", True, False), (b'"00', True, False), (b"\n a", False, True), (b",0.,10,a b", False, False)],
)
def test_a_cell_is_found_at_every_offset(cell, padded, spaced):
    for offset in range(2, 520):
        assert scan(b"x" * offset + cell, ord(","), ord("\n")) == (cell.count(b"\n"), padded, spaced)


def test_lines_are_counted_beyond_the_first_two_bytes():
    assert [scan(b"\n" * size, ord(","), ord("\n"))[0] for size in (0, 2, 3, 1002)] == [0, 0, 1, 1000]


def test_quotation_marks_are_followed_from_block_to_block():
    assert follow_quotes(b'"a ""b"""\n"c', ord("\n"), False) == (False, True)
    assert follow_quotes(b'\nd"\n', ord("\n"), True) == (True, False)
