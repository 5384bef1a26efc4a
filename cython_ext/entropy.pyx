# cython: initializedcheck=False
"""Codes of variable length for signed levels: a range coder with its table, and QSGD's Elias code.

frequencies.h and fields.h hold what the kernels need to count these bits without writing them.
docs/formats.md gives the formats.
"""

import numpy as np

from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint8_t, uint64_t

from cython_ext.native cimport MOST_ROUNDING_LEVELS


cdef extern from "frequencies.h" nogil:
    enum:
        SPARE_BYTES

    ctypedef struct Pen:
        uint8_t *data
        int64_t bits

    ctypedef struct Cursor:
        const uint8_t *data
        int64_t at, end

    uint64_t load_word(const uint8_t *)
    void store_word(uint8_t *, uint64_t)
    void put(Pen *, uint64_t, int)
    void put_table(Pen *, const int32_t *, int64_t)
    void put_elias_list(Pen *, const int32_t *, int64_t)
    uint64_t take(Cursor *, int)
    int64_t take_golomb(Cursor *, int)
    int64_t take_elias(Cursor *)
    int order_after(uint64_t)
    int digits_after_first(uint64_t)
    int64_t root_of(int64_t)
    int64_t range_code_bits(const int32_t *, int64_t)
    int64_t entropy_code_bits(const int32_t *, int64_t)


cdef extern from * nogil:
    ctypedef unsigned long long uint128_t "__uint128_t"
    int leading_zeros "__builtin_clzll"(uint64_t)
    uint64_t swap_bytes "__builtin_bswap64"(uint64_t)

MOST_LEVELS = MOST_ROUNDING_LEVELS

cdef uint64_t WHOLE = (1ULL << 56) - 1  # the coder's interval at the start; it is kept above 2^48
cdef str NO_ENCODING = "data has a length, or bits, that no encoding has"


cdef inline uint64_t mirrored(uint64_t word) noexcept nogil:
    """Reverse each byte's bits: the coder's number goes highest digit first, and fields lowest first."""
    word = (word & 0x5555555555555555ULL) << 1 | word >> 1 & 0x5555555555555555ULL
    word = (word & 0x3333333333333333ULL) << 2 | word >> 2 & 0x3333333333333333ULL
    return (word & 0x0F0F0F0F0F0F0F0FULL) << 4 | word >> 4 & 0x0F0F0F0F0F0F0F0FULL


cdef inline uint64_t unit_of(uint64_t width, uint64_t inverse) noexcept nogil:
    """Return width / total, short by less than 2, given 2^64 / total."""
    return <uint64_t>(<uint128_t>width * inverse >> 64)


cdef inline int spent_bits(uint64_t width) noexcept nogil:
    """Return the whole bytes, in bits, by which the interval can be magnified."""
    return (leading_zeros(width) - 8) & ~7


cdef inline void carry(uint8_t *after) noexcept nogil:
    cdef uint8_t *digit = after - 1
    while digit[0] == 255:
        digit[0] = 0
        digit -= 1
    digit[0] += 1


cdef void narrow(
    const int32_t *codes, int64_t size, const uint64_t *starts, uint64_t total, int64_t bits, uint8_t *digits
) noexcept nogil:
    """Write the least number of `bits` binary digits in the codes' interval, after a byte of zeros."""
    cdef uint64_t low = 0, width = WHOLE, inverse = UINT64_MAX // total, unit, step
    cdef uint8_t *at = digits
    cdef int64_t j
    cdef int shift
    for j in range(size):
        unit = unit_of(width, inverse)
        step, width = unit * starts[codes[j]], unit * (starts[codes[j] + 1] - starts[codes[j]])
        low += step
        if low < step:
            carry(at)
        store_word(at, swap_bytes(low))
        shift = spent_bits(width)
        at, low, width = at + (shift >> 3), low << shift, width << shift
    step = (1ULL << max(0, 56 + 8 * (at - digits) - bits)) - 1  # round up to the last digit that is sent
    if low + step < step:
        carry(at)
    store_word(at, swap_bytes((low + step) & ~step))


cdef int check_levels(int64_t size, int64_t levels) except -1:
    if not (1 <= size < 1LL << 31 and 1 <= levels <= MOST_ROUNDING_LEVELS):
        raise ValueError(f"cannot code {size} entries with {levels} levels")
    return 0


def encode(const int32_t[::1] codes not None, int64_t levels):
    """Return the bytes and the number of bits of the table and the range code, for codes within ±levels."""
    cdef int64_t j, size = codes.shape[0], symbols = 2 * levels + 1
    check_levels(size, levels)
    cdef int32_t[::1] counts = np.zeros(symbols, np.int32)
    cdef uint64_t[::1] starts = np.zeros(symbols + 1, np.uint64)
    for j in range(size):
        if not -levels <= codes[j] <= levels:
            raise ValueError(f"the level {codes[j]} is beyond {levels}")
        counts[codes[j] + levels] += 1
    for j in range(symbols):
        starts[j + 1] = starts[j] + root_of(counts[j]) * root_of(counts[j])
    cdef int64_t bits = range_code_bits(&counts[0], symbols)
    cdef bytearray number = bytearray(bits // 8 + SPARE_BYTES)
    cdef bytearray data = bytearray(entropy_code_bits(&counts[0], symbols) // 8 + SPARE_BYTES)
    cdef uint8_t *digits = number
    cdef Pen pen = Pen(data, 0)
    with nogil:
        put_table(&pen, &counts[0], symbols)
        narrow(&codes[0], size, &starts[levels], starts[symbols], bits, digits)
        for j in range(0, bits, 56):
            put(&pen, mirrored(load_word(digits + 1 + j // 8)), min(56, bits - j))
    return (<char *>pen.data)[:(pen.bits + 7) // 8], pen.bits


cdef int take_table(Cursor *cursor, int64_t size, uint64_t[::1] starts) except -1:
    """Fill in the running sums of the weights. A weight lies between 1/2 and 4/3 of its count."""
    cdef int64_t change, run, s = 0, root = 0, symbols = starts.shape[0] - 1
    cdef int order = 0
    while s < symbols:
        change = take_golomb(cursor, order)
        root += (change + 1) // 2 if change & 1 else -(change // 2)
        order, run = order_after(change), 1 if root else take_golomb(cursor, 0) + 1
        if not 0 <= root <= root_of(size) or run > symbols - s:
            raise ValueError(NO_ENCODING)
        for _ in range(run):
            starts[s + 1] = starts[s] + root * root
            s += 1
    if not size <= 2 * <int64_t>starts[symbols] <= 3 * size:
        raise ValueError(NO_ENCODING)
    return 0


cdef bint widen(
    const uint8_t *digits, int64_t last, const uint64_t *starts, int64_t levels, const int32_t *guide,
    int coarse, int32_t *codes, int64_t size,
) noexcept nogil:
    """Undo `narrow`, and return whether the number stayed in range. `guide` has every 2^coarse-th place."""
    cdef uint64_t total = starts[2 * levels + 1], inverse = UINT64_MAX // total, width = WHOLE, unit, place
    cdef uint64_t above_low = swap_bytes(load_word(digits)) >> 8
    cdef int64_t j, s, left, at = 7
    cdef int shift
    for j in range(size):
        unit = unit_of(width, inverse)
        place = above_low // unit
        if place >= total or at > last:
            return False
        s = guide[place >> coarse]
        if starts[s + 1] <= place:
            left = guide[(place >> coarse) + 1] - s + 1
            while left > 1:
                s += (starts[s + left // 2] <= place) * (left // 2)
                left -= left // 2
        codes[j], width = s - levels, unit * (starts[s + 1] - starts[s])
        shift = spent_bits(width)
        above_low = (above_low - unit * starts[s]) << shift
        above_low |= swap_bytes(load_word(digits + at)) >> 1 >> (63 - shift)
        at, width = at + (shift >> 3), width << shift
    return True


def decode(bytes data not None, int64_t size, int64_t levels):
    """Return the codes. Data that `encode` cannot have made is a ValueError."""
    check_levels(size, levels)
    cdef int64_t j, s = 0, symbols = 2 * levels + 1, length = len(data)
    if length > 2 * size + 9 * symbols:  # a code takes under 16 bits, and a line of the table under 72
        raise ValueError(NO_ENCODING)
    cdef bytes padded = data + bytes(SPARE_BYTES)
    cdef Cursor cursor = Cursor(padded, 0, 8 * length)
    cdef uint64_t[::1] starts = np.zeros(symbols + 1, np.uint64)
    take_table(&cursor, size, starts)

    cdef uint64_t total = starts[symbols]
    cdef int coarse = max(0, digits_after_first(total) - 11)
    cdef int32_t[::1] guide = np.empty((total >> coarse) + 2, np.int32)
    for j in range(guide.shape[0]):
        while s + 1 < symbols and starts[s + 1] <= <uint64_t>j << coarse:
            s += 1
        guide[j] = s
    cdef bytearray number = bytearray(length + 2 * SPARE_BYTES)
    cdef uint8_t *digits = number
    codes = np.empty(size, np.int32)
    cdef int32_t[::1] out = codes
    cdef bint whole
    with nogil:
        for j in range(0, length, 7):
            store_word(digits + j, mirrored(take(&cursor, 56)))
        whole = widen(digits, length + SPARE_BYTES, &starts[0], levels, &guide[0], coarse, &out[0], size)
    if not whole or encode(codes, levels)[0] != data:
        raise ValueError(NO_ENCODING)
    return codes


def encode_elias(const int32_t[::1] codes not None):
    """Return the bytes and the number of bits of QSGD's code."""
    check_levels(codes.shape[0], 1)
    cdef Pen pen = Pen(NULL, 0)
    put_elias_list(&pen, &codes[0], codes.shape[0])
    cdef bytearray data = bytearray(pen.bits // 8 + SPARE_BYTES)
    pen = Pen(data, 0)
    put_elias_list(&pen, &codes[0], codes.shape[0])
    return (<char *>pen.data)[:(pen.bits + 7) // 8], pen.bits


def decode_elias(bytes data not None, int64_t size, int32_t levels):
    """Return the codes. Data that `encode_elias` cannot have made of codes within ±levels is a ValueError."""
    check_levels(size, 1)
    cdef bytes padded = data + bytes(SPARE_BYTES)
    cdef Cursor cursor = Cursor(padded, 0, 8 * len(data))
    codes = np.zeros(size, np.int32)
    cdef int32_t[::1] out = codes
    cdef int64_t sign, level, j = take_elias(&cursor) - 1
    while j < size and cursor.at <= cursor.end:
        sign = 1 - 2 * <int64_t>take(&cursor, 1)
        level = take_elias(&cursor)
        if level > levels:
            raise ValueError(f"{NO_ENCODING}: it holds the level {level}, but levels is {levels}")
        out[j] = sign * level
        j += take_elias(&cursor)
    if j != size or not 0 <= cursor.end - cursor.at < 8 or take(&cursor, 8):
        raise ValueError(NO_ENCODING)
    return codes
