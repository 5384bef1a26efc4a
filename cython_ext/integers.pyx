# cython: initializedcheck=False
"""A prefix code for lists of whole numbers of any size, and the dither that goes with rounding to them.

The numbers are held as float64, with at most PRECISION significant bits. docs/formats.md gives the format.
"""

import numpy as np

cimport cython
from libc.math cimport fabs, frexp, ldexp, rint
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from cython_ext.native cimport COMPRESSION, Key, as_key, stream_key


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(uint64_t)
    int trailing_zeros "__builtin_ctzll"(uint64_t)

cdef enum:
    PRECISION = 26
    LONGEST = 400  # bits: beyond the ratio of the largest float32 to the smallest
    UNARY = 6  # ranks below this are sent in unary
    SLACK_BYTES = 32  # what reading one number can run past the end, and more
    MOST_BYTES = 20  # of one number, with its gap


def nearest(const double[::1] values not None):
    """Return the nearest numbers that the code can carry."""
    numbers = np.empty(values.shape[0])
    cdef double[::1] out = numbers
    cdef int64_t i
    cdef int length
    cdef double fraction
    for i in range(values.shape[0]):
        if fabs(values[i]) < 1 << PRECISION:
            # Adding 1.5·2^52 leaves no room for a fraction. It also turns -0 into 0.
            out[i] = values[i] + 6755399441055744.0 - 6755399441055744.0
        else:
            fraction = frexp(values[i], &length)
            out[i] = ldexp(rint(ldexp(fraction, PRECISION)), length - PRECISION)
    return numbers


def dither(tuple key not None, int64_t count):
    """Return `count` independent numbers, uniform on (-1/2, 1/2), that depend on the key alone."""
    numbers = np.empty((count + 7) // 8 * 8)
    cdef double[::1] out = numbers
    cdef Key start = as_key(key), bits
    cdef int64_t block, i
    for block in range(out.shape[0] // 8):
        bits = stream_key(start, COMPRESSION, 0, block)
        for i in range(4):
            out[8 * block + i] = ((bits.low >> 16 * i & 0xFFFF) - 32767.5) / 65536
            out[8 * block + 4 + i] = ((bits.high >> 16 * i & 0xFFFF) - 32767.5) / 65536
    return numbers[:count]


cdef inline uint64_t bits_of(double number) noexcept:
    cdef uint64_t bits
    memcpy(&bits, &number, 8)
    return bits


cdef inline int length_of(double number) noexcept:
    """Return the number of binary digits in a whole number's magnitude."""
    return max(<int>(bits_of(number) >> 52 & 0x7FF) - 1022, 0)


cdef inline int rank_of(int length, int usual) noexcept:
    """Number the lengths by their distance from the usual one, the longer first."""
    cdef int near = 2 * (length - usual) - 1 if length > usual else 2 * (usual - length)
    return length if length > 2 * usual else near


cdef inline int gamma_bits(uint64_t positive) noexcept:
    return 2 * (63 - leading_zeros(positive)) + 1


cdef inline int rank_bits(int rank) noexcept:
    return rank + 1 if rank < UNARY else UNARY + gamma_bits(rank - UNARY + 1)


cdef (int, int64_t) best_usual(const int64_t *lengths, int shortest, int longest) noexcept:
    """Given how often each length occurs, return the usual length with the fewest bits, and those bits."""
    cdef int usual, length, chosen = 0
    cdef int64_t bits, fewest = -1
    for usual in range(shortest, longest + 1):
        if lengths[usual]:
            bits = gamma_bits(usual - shortest + 1)
            for length in range(shortest, longest + 1):
                if lengths[length]:
                    bits += lengths[length] * rank_bits(rank_of(length - shortest, usual - shortest))
            if fewest < 0 or bits < fewest:
                chosen, fewest = usual - shortest, bits
    return chosen, max(fewest, 0)


cdef struct Pen:
    uint8_t *data
    int64_t bytes
    uint64_t pending
    int held


cdef inline void put(Pen *pen, uint64_t field, int width) noexcept:
    """Append a field of at most 32 bits, lowest bit first."""
    cdef int i
    pen.pending |= field << pen.held
    pen.held += width
    if pen.held >= 32:
        for i in range(4):
            pen.data[pen.bytes + i] = <uint8_t>(pen.pending >> 8 * i)
        pen.bytes, pen.pending, pen.held = pen.bytes + 4, pen.pending >> 32, pen.held - 32


cdef inline void put_gamma(Pen *pen, uint64_t positive) noexcept:
    cdef int digits = 63 - leading_zeros(positive)
    put(pen, 1ULL << digits, digits + 1)
    put(pen, positive - (1ULL << digits), digits)


cdef inline void put_number(Pen *pen, double number, int shortest, int usual) noexcept:
    cdef int length = length_of(number), rank = rank_of(length - shortest, usual)
    cdef int width = min(length, PRECISION)
    if rank < UNARY:
        put(pen, 1ULL << rank, rank + 1)
    else:
        put(pen, 0, UNARY)
        put_gamma(pen, rank - UNARY + 1)
    # The sign takes the place of the leading 1.
    put(pen, ((bits_of(number) & 0xFFFFFFFFFFFFFULL) | <uint64_t>(number < 0) << 52) >> (53 - width), width)


cdef int put_list(Pen *pen, const double[::1] numbers) except -1:
    cdef int64_t lengths[LONGEST + 1]
    cdef int64_t i, last = -1, gaps = 0, count = numbers.shape[0], dense_bits, sparse_bits
    cdef int length, longest = 0, dense_usual, sparse_usual
    memset(lengths, 0, sizeof(lengths))
    for i in range(count):
        length = length_of(numbers[i])
        if length > LONGEST or bits_of(numbers[i]) << (11 + min(length, PRECISION)) or (
            (length == 0) & (numbers[i] != 0)
        ):
            raise ValueError(f"the code cannot carry {numbers[i]}")
        lengths[length] += 1
        longest = max(longest, length)
        gaps += gamma_bits(i - last) * (length > 0)
        last = i if length else last
    dense_usual, dense_bits = best_usual(lengths, 0, longest)
    sparse_usual, sparse_bits = best_usual(lengths, 1, longest)
    if dense_bits <= sparse_bits + gaps + gamma_bits(count - lengths[0] + 1):
        put(pen, 0, 1)
        put_gamma(pen, dense_usual + 1)
        for i in range(count):
            put_number(pen, numbers[i], 0, dense_usual)
        return 0
    put(pen, 1, 1)
    put_gamma(pen, count - lengths[0] + 1)
    if longest:
        put_gamma(pen, sparse_usual + 1)
    last = -1
    for i in range(count):
        if numbers[i]:
            put_gamma(pen, i - last)
            put_number(pen, numbers[i], 1, sparse_usual)
            last = i
    return 0


def encode(*lists):
    """Return the bytes and the number of bits of some float64 arrays that `nearest` leaves unchanged."""
    if any([len(numbers) >> 31 for numbers in lists]):
        raise ValueError("a list must have fewer than 2^31 numbers")
    cdef bytearray data = bytearray(sum([MOST_BYTES * len(numbers) + SLACK_BYTES for numbers in lists]) + 8)
    cdef Pen pen = Pen(<uint8_t *><char *>data, 0, 0, 0)
    for numbers in lists:
        if len(numbers):
            put_list(&pen, numbers)
    cdef int64_t bits = 8 * pen.bytes + pen.held
    put(&pen, 0, 32)
    return (<char *>pen.data)[:(bits + 7) // 8], bits


@cython.final
cdef class Decoder:
    cdef bytes kept
    cdef const uint8_t *data
    cdef int64_t at, end

    cdef inline uint64_t peek(self) noexcept:
        """Return the next 57 bits or more."""
        cdef const uint8_t *b = self.data + (self.at >> 3)
        cdef uint64_t low = b[0] | <uint64_t>b[1] << 8 | <uint64_t>b[2] << 16 | <uint64_t>b[3] << 24
        cdef uint64_t high = b[4] | <uint64_t>b[5] << 8 | <uint64_t>b[6] << 16 | <uint64_t>b[7] << 24
        return (low | high << 32) >> (self.at & 7)

    cdef inline int64_t take(self, int width) except -1:
        cdef int64_t field = self.peek() & ((1ULL << width) - 1)
        self.at += width
        if self.at > self.end:
            raise ValueError(f"it ends too soon, after {self.end} bits")
        return field

    cdef int64_t gamma(self, int64_t most) except -1:
        cdef int digits = trailing_zeros(self.peek() | 1ULL << 40)
        self.take(digits + 1)
        cdef int64_t positive = (1LL << digits) + self.take(digits)
        if positive > most:
            raise ValueError(f"it has a count or a length out of range, before bit {self.at}")
        return positive

    cdef inline int number(self, int shortest, int usual, double *out) except -1:
        cdef int rank = trailing_zeros(self.peek() | 1ULL << UNARY)
        self.take(min(rank + 1, UNARY))
        if rank == UNARY:
            rank += self.gamma(2 * LONGEST) - 1
        cdef int near = usual + ((rank + 1) >> 1) * (2 * (rank & 1) - 1)
        cdef int length = shortest + (rank if rank > 2 * usual else near)
        if length > LONGEST:
            raise ValueError(f"it has a number of {length} binary digits, before bit {self.at}")
        cdef int width = min(length, PRECISION)
        cdef uint64_t field = <uint64_t>self.take(width) << (53 - width)
        cdef uint64_t bits = field >> 52 << 63 | <uint64_t>(length + 1022) << 52 | field & 0xFFFFFFFFFFFFFULL
        bits *= length > 0
        memcpy(out, &bits, 8)
        return 0

    cdef int fill(self, double[::1] numbers) except -1:
        cdef int64_t i, nonzero, place = -1, count = numbers.shape[0]
        cdef int usual
        if not self.take(1):
            usual = self.gamma(LONGEST + 1) - 1
            for i in range(count):
                self.number(0, usual, &numbers[i])
            return 0
        nonzero = self.gamma(count + 1) - 1
        usual = self.gamma(LONGEST) - 1 if nonzero else 0
        for _ in range(nonzero):
            place += self.gamma(count - 1 - place)
            self.number(1, usual, &numbers[place])
        return 0


def decode(bytes data not None, bits, *counts):
    """Return a list of arrays with these lengths. A stream that breaks the format is a ValueError."""
    if not 0 <= bits <= 8 * len(data) < bits + 8:
        raise ValueError(f"its {len(data)} bytes cannot hold {bits} bits")
    cdef Decoder decoder = Decoder.__new__(Decoder)
    decoder.kept = data + bytes(SLACK_BYTES)
    decoder.data, decoder.end = <const uint8_t *><const char *>decoder.kept, bits
    lists = [np.zeros(count) for count in counts]
    for numbers in lists:
        if len(numbers):
            decoder.fill(numbers)
    if decoder.at != decoder.end or decoder.peek():
        raise ValueError(f"it goes on after its last number, which ends at bit {decoder.at}")
    return lists
