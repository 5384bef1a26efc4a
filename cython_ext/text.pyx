"""Passes over the bytes of a table, before pandas reads them, and over its codes."""

from libc.stdint cimport int64_t, uint8_t


def scan(const uint8_t[::1] text not None, uint8_t separator, uint8_t newline):
    """Count the newlines, and tell whether some cell may begin as 007 does, and whether with a space.

    The first two bytes are the last of the block before.
    """
    cdef int64_t lines = 0, start = 2, stop, i
    cdef uint8_t padded = 0, spaced = 0, begins, count
    cdef const uint8_t *at = &text[0] if text.shape[0] else NULL
    with nogil:
        while start < text.shape[0]:
            # A count that fits a byte lets the compiler keep all of the loop in vectors of bytes.
            stop, count = min(start + 240, text.shape[0]), 0
            for i in range(start, stop):
                count += at[i] == newline
                begins = (at[i - 2] <= c'"') | (at[i - 2] == separator)
                padded |= begins & (at[i - 1] == c"0") & (<uint8_t>(at[i] - c"0") < 10)
                spaced |= begins & (at[i - 1] == c" ")
            lines, start = lines + count, stop
    return lines, padded != 0, spaced != 0


def follow_quotes(const uint8_t[::1] text not None, uint8_t newline, bint quoted):
    """Tell whether a line ends between quotation marks, and whether the text does.

    `quoted` says whether the block before did.
    """
    cdef int64_t i
    cdef uint8_t inside = quoted, spanning = 0
    with nogil:
        for i in range(text.shape[0]):
            inside ^= text[i] == c'"'
            spanning |= inside & (text[i] == newline)
    return spanning != 0, inside != 0


def mark_codes(
    const int64_t[::1] codes not None, const uint8_t[:] rows not None, uint8_t[::1] occurs not None
):
    """Set `occurs[code]` (out) for the code of each row that is chosen in `rows`."""
    cdef int64_t i
    if rows.shape[0] != codes.shape[0]:
        raise ValueError("there must be a code for each row")
    with nogil:
        for i in range(codes.shape[0]):
            if 0 <= codes[i] < occurs.shape[0] and not occurs[codes[i]]:
                occurs[codes[i]] = rows[i]
