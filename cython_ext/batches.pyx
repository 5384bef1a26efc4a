"""The work of several agents in one call. Row i of an array belongs to the i-th of them.

`models` holds one model for all of these agents, or one for each. Every agent draws from its own streams, so
its row does not depend on the others, and equals what the fused loop works out for it.
"""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from cython_ext.compression cimport Compression, no_hint
from cython_ext.learning cimport Trainer, train
from cython_ext.model cimport Model
from cython_ext.native cimport (
    DENSE,
    KEYS_AT_ONCE,
    ROUNDING,
    SIGN,
    TOP_K,
    Epoch,
    Key,
    Message,
    Outcomes,
    Purpose,
    Span,
    Stream,
    Watch,
    as_key,
    interrupted,
    raise_if_stopped,
    stream_key,
    stream_keys,
)
from cython_ext.tables cimport address, new_table, table_of
from cython_ext.variants cimport kernels

cdef enum:
    FLOAT_DRAWS = 64  # so many draws are summed as floats, and those sums as doubles


@cython.final
cdef class AgentStreams:
    """Some agents' streams for one purpose in one round."""

    cdef Key seed
    cdef Purpose purpose
    cdef int64_t round, count
    cdef int64_t *agents
    cdef Stream *block
    cdef void *memory

    def __cinit__(self, tuple seed not None, int purpose, agents not None, int64_t round):
        cdef tuple numbers = tuple(agents)
        if not numbers:
            raise ValueError("agents must not be empty")
        self.seed, self.purpose, self.round, self.count = as_key(seed), <Purpose>purpose, round, len(numbers)
        # The keys are made a block at a time, so the list is filled up; the streams need a cache line's edge.
        cdef size_t streams = KEYS_AT_ONCE * sizeof(Stream)
        self.memory = PyMem_Calloc(64 + streams + (self.count + KEYS_AT_ONCE) * sizeof(int64_t), 1)
        if not self.memory:
            raise MemoryError
        self.block = <Stream *>(<char *>self.memory + (0 - <size_t>self.memory) % 64)
        self.agents = <int64_t *>(<char *>self.block + streams)
        for row in range(self.count):
            self.agents[row] = numbers[row]

    def __dealloc__(self):
        PyMem_Free(self.memory)

    cdef Stream *open(self, int64_t row) noexcept nogil:
        """Return a stream from its start. Ask for the rows in their order."""
        cdef Key[KEYS_AT_ONCE] keys
        if row % KEYS_AT_ONCE == 0:
            stream_keys(self.seed, self.purpose, self.agents + row, self.round, keys)
            kernels().seed(keys, min(KEYS_AT_ONCE, self.count - row), self.block)
        return self.block + row % KEYS_AT_ONCE

    def uniform(self):
        """Return one number in [0, 1) from each stream."""
        cdef double[::1] out = np.empty(self.count)
        cdef int64_t row
        for row in range(self.count):
            out[row] = (stream_key(self.seed, self.purpose, self.agents[row], self.round).low >> 11) / 2.0**53
        return np.asarray(out)


cdef const Outcomes *outcomes_of(list models, int64_t row, int64_t rows, int64_t size) except NULL:
    if len(models) not in (1, rows) or not isinstance(models[row if len(models) > 1 else 0], Model):
        raise ValueError("models must hold one Model, or one for each agent")
    cdef Model model = models[row if len(models) > 1 else 0], first = models[0]
    if model.outcomes.size != size or model.outcomes.states != first.outcomes.states:
        raise ValueError(f"the models must have one shape, with {size} pairs like q")
    return &model.outcomes


cdef object share_errors(Epoch *epoch):
    """Work out once what agents with one model and one table have in common. Return what holds it."""
    if not epoch.model.slots:
        return None
    errors = new_table(epoch.model.slots * epoch.model.padded)
    kernels().slot_errors(epoch, 0, epoch.model.padded, <float *>address(errors))
    epoch.errors = <float *>address(errors)
    return errors


def local_progress(
    list models not None, q not None, AgentStreams streams not None, float gamma, float rate, int64_t epochs
):
    """Return how far `epochs` local epochs move the flat table `q` for each agent, (n, d)."""
    cdef int64_t row, rows = streams.count, size = q.size
    cdef const Outcomes *model = outcomes_of(models, 0, rows, size)
    if epochs < 1:
        raise ValueError("epochs must be positive")
    start, zeros, local, out = table_of(q), new_table(size), new_table(size), new_table(rows * model.padded)
    tables = [new_table(model.states), new_table(model.states)]
    cdef float *progress = <float *>address(out)
    cdef Watch watch
    memset(&watch, 0, sizeof(watch))
    cdef Trainer trainer = Trainer(
        kernels(), <float *>address(local), <float *>address(tables[1]), epochs, &watch, 0
    )
    cdef Epoch first = Epoch(
        model, <float *>address(start), <float *>address(tables[0]), NULL, gamma, rate,
        <float *>address(zeros), NULL,
    )
    kernels().bellman_max(first.q, model.penalty, model.actions, 0, model.states, <float *>first.values)
    if len(models) == 1 and rows > 1:
        tables.append(share_errors(&first))
    for row in range(rows):
        first.model, first.out = outcomes_of(models, row, rows, size), progress + row * model.padded
        with nogil:
            train(&trainer, &first, streams.open(row))
            interrupted(&watch, 0, model.padded)
        raise_if_stopped(&watch)
    return out.reshape(rows, -1)[:, :size]


def mean_targets(
    list models not None, const float[:, ::1] q not None, AgentStreams streams not None, float gamma,
    int64_t draws,
):
    """Return the mean of r + γ max q(s') over `draws` draws of each pair, (n, d).

    `q` has one row for all agents, or one for each. The same streams give the same draws, whatever `q`.
    """
    cdef int64_t row, j, draw, rows = streams.count, size = q.shape[1]
    cdef const Outcomes *model = outcomes_of(models, 0, rows, size)
    if q.shape[0] not in (1, rows) or draws < 1:
        raise ValueError("q must have one row, or one for each agent, and draws must be positive")
    tables = [new_table(size), new_table(size), new_table(size), new_table(model.states)]
    cdef float *table = <float *>address(tables[0])
    cdef float *zeros = <float *>address(tables[1])
    cdef float *values = <float *>address(tables[3])
    cdef Epoch epoch = Epoch(model, zeros, values, NULL, gamma, 1, zeros, <float *>address(tables[2]))
    result = np.empty((rows, size), np.float32)
    cdef float *means = <float *>address(result)
    tables.append(np.empty(size if draws > 1 else 1))
    cdef double *total = <double *>address(tables[4])
    cdef Stream *stream
    cdef Watch watch
    memset(&watch, 0, sizeof(watch))
    for row in range(rows):
        if len(models) > 1:
            epoch.model = outcomes_of(models, row, rows, size)
        if row < q.shape[0]:
            memcpy(table, &q[row, 0], size * sizeof(float))
            kernels().bellman_max(table, model.penalty, model.actions, 0, model.states, values)
            if len(models) == q.shape[0] == 1 and rows * draws > 1:
                tables.append(share_errors(&epoch))
        stream = streams.open(row)
        if draws == 1:
            kernels().epoch(&epoch, Span(0, model.padded), stream)
            memcpy(means + row * size, epoch.out, size * sizeof(float))
            continue
        with nogil:
            memset(total, 0, size * sizeof(double))
            for draw in range(draws):
                epoch.base = epoch.out if draw % FLOAT_DRAWS else zeros
                kernels().epoch(&epoch, Span(0, model.padded), stream)
                if (draw + 1) % FLOAT_DRAWS == 0 or draw + 1 == draws:
                    for j in range(size):
                        total[j] += epoch.out[j]
                if interrupted(&watch, 0, model.padded):
                    break
            for j in range(size):
                means[row * size + j] = <float>(total[j] / draws)
        raise_if_stopped(&watch)
    return result


def compress(
    Compression compression not None, const float[:, :] updates not None, AgentStreams streams not None,
    float[:, ::1] memory=None, const int64_t[::1] rows=None,
):
    """Compress each row. Return what `apply` does: dense results, codes, and (scale, centre, bits) for each.

    With `memory`, row `rows[i]` of it is added to update i first, and then keeps what was not sent.
    """
    cdef int64_t i, j, count = streams.count
    cdef int64_t size = compression.rule.size, padded = compression.rule.padded
    cdef bint feedback = memory is not None
    cdef bint random = compression.rule.family not in (DENSE, TOP_K, SIGN, ROUNDING)
    if updates.shape[0] != count or updates.shape[1] != size:
        raise ValueError(f"updates must be ({count}, {size})")
    if size > 1 and updates.strides[1] != sizeof(float):
        raise ValueError("each row of updates must be contiguous")
    if feedback and (rows is None or rows.shape[0] != count or memory.shape[1] != size):
        raise ValueError("rows must name a row of memory for each update")
    for i in range(count if feedback else 0):
        if not 0 <= rows[i] < memory.shape[0]:
            raise ValueError("rows must name a row of memory for each update")
    dense, codes = new_table(count * padded), new_table(count * padded, np.int32)
    v, work = new_table(size), new_table(size, np.int32)
    cdef double[:, ::1] details = np.empty((count, 3))
    cdef const float *update
    cdef float *kept
    cdef Message message
    memset(&message, 0, sizeof(message))
    message.v, message.sum = <float *>address(v), <float *>address(dense)
    message.codes, message.work = <int32_t *>address(codes), <int32_t *>address(work)
    message.feedback, message.hint = feedback, no_hint()
    with nogil:
        for i in range(count):
            update = &updates[i, 0]
            if feedback:
                kept = &memory[rows[i], 0]
                for j in range(size):
                    message.v[j] = kept[j] + update[j]
            else:
                memcpy(message.v, update, size * sizeof(float))
            if random:
                message.stream = streams.open(i)
            message.scale = message.centre = 0
            details[i, 2] = compression.bits(kernels().compress(&compression.rule, &message))
            if feedback:
                memcpy(kept, message.v, size * sizeof(float))
            details[i, 0], details[i, 1] = message.scale, message.centre
            message.sum += padded
            message.codes += padded
    return dense.reshape(count, -1)[:, :size], codes.reshape(count, -1)[:, :size], np.asarray(details)


def first_not_finite(const float[:, :] rows not None):
    """Return the first row that holds an infinity or a NaN, or None."""
    cdef int64_t i, j, size = rows.shape[1]
    if size > 1 and rows.strides[1] != sizeof(float):
        raise ValueError("each row must be contiguous")
    cdef const uint32_t *row
    cdef uint32_t carried
    for i in range(rows.shape[0] if size else 0):
        row, carried = <const uint32_t *>&rows[i, 0], 0
        for j in range(size):
            carried |= (row[j] & 0x7F800000u) + 0x00800000u  # only an exponent of all ones carries
        if carried >> 31:
            return i
    return None


def add_rows(const float[:, :] rows not None, float[::1] total not None):
    """Add the rows to `total` in the fused loop's order: within blocks of agents, and then block by block."""
    cdef int64_t i, j, size = total.shape[0], count = rows.shape[0]
    if rows.shape[1] != size or not size or (size > 1 and rows.strides[1] != sizeof(float)):
        raise ValueError(f"each row must have {size} contiguous entries")
    cdef float[::1] sums = np.zeros(size, np.float32)
    cdef float *block = &sums[0]
    cdef float *out = &total[0]
    cdef const float *row
    with nogil:
        for i in range(count):
            row = &rows[i, 0]
            for j in range(size):
                block[j] += row[j]
            if (i + 1) % KEYS_AT_ONCE == 0 or i + 1 == count:
                for j in range(size):
                    out[j] += block[j]
                    block[j] = 0
