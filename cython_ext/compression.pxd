cimport cython
from libc.stdint cimport int64_t

from cython_ext.native cimport DENSE, LONGEST_TOGETHER, ROUNDING, SIGN, TOP_K, Hint, Rule

cdef enum:
    LISTED_SIZE = 1 << 14  # lists pay from this size of table,
    LISTED_SHARE = 24  # if at most one entry in so many is sent


@cython.final
cdef class Compression:
    cdef Rule rule
    cdef int64_t header_bits, entry_bits, most_bits

    cdef inline int64_t bits(self, int64_t sent) noexcept nogil:
        return self.header_bits + min(sent * self.entry_bits, self.most_bits)

    cdef inline bint is_random(self) noexcept nogil:
        return self.rule.family not in (DENSE, TOP_K, SIGN, ROUNDING)

    cdef inline bint goes_together(self) noexcept nogil:
        """Whether top_k_together() applies."""
        return self.rule.family == TOP_K and self.rule.padded <= LONGEST_TOGETHER

    cdef inline bint is_listed(self) noexcept nogil:
        """Whether a message is best kept as a list of entries, and not as a table."""
        return self.rule.family == TOP_K and self.rule.size >= max(LISTED_SIZE, LISTED_SHARE * self.rule.k)


cdef inline Hint no_hint() noexcept nogil:
    return Hint(0, -1)
