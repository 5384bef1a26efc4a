"""The work of several agents in one call. Row i of an array belongs to the i-th of them.

`models` holds one model for all of these agents, or one for each. Every agent draws from its own streams, so
its row does not depend on the others, and equals what the fused loop works out for it.
"""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from cython_ext.learning cimport Trainer, train
from cython_ext.model cimport Model
from cython_ext.native cimport (
    BLOCK,
    SLACK,
    Epoch,
    Key,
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
    unit_of,
)
from cython_ext.tables cimport Rows, address, blank_rows, new_table, rows_of
from cython_ext.variants cimport kernels

cdef enum:
    FLOAT_DRAWS = 64  # so many draws are summed as floats, and those sums as doubles


@cython.final
cdef class AgentStreams:
    """Some agents' streams for one purpose in one round."""

    def __cinit__(self, tuple seed not None, int purpose, agents not None, int64_t round):
        cdef tuple numbers = tuple(agents)
        if not numbers:
            raise ValueError("agents must not be empty")
        self.seed, self.purpose, self.round, self.count = as_key(seed), <Purpose>purpose, round, len(numbers)
        # The streams are opened a block at a time, and need a cache line's edge.
        cdef size_t streams = BLOCK * sizeof(Stream)
        self.memory = PyMem_Calloc(64 + streams + self.count * sizeof(int32_t), 1)
        if not self.memory:
            raise MemoryError
        self.block = <Stream *>(<char *>self.memory + (0 - <size_t>self.memory) % 64)
        self.agents = <int32_t *>(<char *>self.block + streams)
        cdef int64_t row
        for row in range(self.count):
            self.agents[row] = numbers[row]

    def __dealloc__(self):
        PyMem_Free(self.memory)

    cdef Stream *open(self, int64_t row) noexcept nogil:
        """Return a stream from its start. Ask for the rows in their order."""
        cdef Key[BLOCK] keys
        cdef int count = min(BLOCK, self.count - row)
        if row % BLOCK == 0:
            stream_keys(self.seed, self.purpose, self.agents + row, count, self.round, keys)
            kernels().seed(keys, count, self.block)
        return self.block + row % BLOCK

    def uniform(self):
        """Return one number in [0, 1) from each stream."""
        cdef double[::1] out = np.empty(self.count)
        cdef int64_t row
        for row in range(self.count):
            out[row] = unit_of(stream_key(self.seed, self.purpose, self.agents[row], self.round))
        return np.asarray(out)


cdef const Outcomes *outcomes_of(list models, int64_t row, int64_t rows, int64_t size) except NULL:
    if len(models) not in (1, rows) or not isinstance(models[row if len(models) > 1 else 0], Model):
        raise ValueError("models must hold one Model, or one for each agent")
    cdef Model model = models[row if len(models) > 1 else 0], first = models[0]
    if model.outcomes.size != size or model.outcomes.states != first.outcomes.states:
        raise ValueError(f"the models must have one shape, with {size} pairs like q")
    return &model.outcomes


cdef inline int64_t room_of(const Outcomes *model) noexcept:
    """Return how far apart tables lie in one allocation; each of those costs several short epochs."""
    return model.padded + SLACK


cdef void share_errors(Epoch *epoch, float *errors) noexcept:
    """Work out once what draws from one model and one table have in common."""
    if epoch.model.slots:
        kernels().slot_errors(epoch, 0, epoch.model.padded, errors)
        epoch.errors = errors


@cython.final
cdef class Start:
    """The flat table from which agents start a round, and what all of them would work out from it alike."""

    cdef Model model
    cdef Epoch first
    cdef float *local
    cdef float *values
    cdef object kept

    def __cinit__(self, Model model not None, const float[::1] q not None, float gamma, float rate):
        cdef const Outcomes *outcomes = outcomes_of([model], 0, 1, q.shape[0])
        cdef int64_t room = room_of(outcomes)
        self.model, self.kept = model, new_table((5 + outcomes.slots) * room)
        self.move(q, gamma, rate)

    def move(self, const float[::1] q not None, float gamma, float rate):
        """Start from another table. On a long one, fresh memory would cost as much as several epochs."""
        cdef const Outcomes *outcomes = outcomes_of([self.model], 0, 1, q.shape[0])
        cdef int64_t room = room_of(outcomes)
        cdef float *table = <float *>address(self.kept)
        memcpy(table, &q[0], outcomes.size * sizeof(float))
        self.first = Epoch(outcomes, table, table + room, NULL, gamma, rate, table + 2 * room, NULL)
        self.local, self.values = table + 3 * room, table + 4 * room
        kernels().bellman_max(table, outcomes.penalty, outcomes.actions, 0, outcomes.states, table + room)
        share_errors(&self.first, table + 5 * room)


def local_progress(
    list models not None, Start start not None, AgentStreams streams not None, int64_t epochs, list onto=None
):
    """Return how far `epochs` local epochs move the table for each agent, (n, d).

    Or add that to the tables `onto`, which show their padding, and return None.
    """
    cdef int64_t row, rows = streams.count
    cdef const Outcomes *shape = &start.model.outcomes
    if epochs < 1 or outcomes_of(models, 0, rows, shape.size).states != shape.states:
        raise ValueError("epochs must be positive, and the models must have the start's states")
    if onto is not None and [rows_of(one).size * rows_of(one).count for one in onto] != [shape.padded] * rows:
        raise ValueError(f"onto must hold a table of {shape.padded} entries for each agent")
    out = blank_rows(rows, shape.size) if onto is None else None
    cdef float *progress = <float *>rows_of(out).first if onto is None else NULL
    cdef Watch watch
    memset(&watch, 0, sizeof(watch))
    cdef Trainer trainer = Trainer(kernels(), start.local, start.values, epochs, &watch, 0)
    cdef Epoch first = start.first
    for row in range(rows):
        first.model = outcomes_of(models, row, rows, shape.size)
        first.out = progress + row * shape.padded if progress else <float *>address(onto[row])
        first.base = start.first.base if progress else first.out
        first.errors = start.first.errors if first.model == shape else NULL
        with nogil:
            train(&trainer, &first, streams.open(row))
            interrupted(&watch, 0, shape.padded)
        raise_if_stopped(&watch)
    return out


def mean_targets(list models not None, q, AgentStreams streams not None, float gamma, int64_t draws):
    """Return the mean of r + γ max q(s') over `draws` draws of each pair, (n, d).

    `q` has one row for all agents, or one for each. The same streams give the same draws, whatever `q`.
    """
    cdef Rows tables = rows_of(q)
    cdef int64_t row, j, draw, rows = streams.count, size = tables.size
    cdef const Outcomes *model = outcomes_of(models, 0, rows, size)
    if tables.count not in (1, rows) or draws < 1:
        raise ValueError("q must have one row, or one for each agent, and draws must be positive")
    cdef int64_t room = room_of(model), slots = model.slots
    for row in range(1, len(models)):
        slots = max(slots, outcomes_of(models, row, rows, size).slots)
    kept, result = new_table((6 + slots) * room), np.empty((rows, size), np.float32)
    cdef float *table = <float *>address(kept)
    cdef float *values = table + room
    cdef float *zeros = table + 2 * room
    cdef float *targets = table + 3 * room
    cdef double *total = <double *>(table + 4 * room)
    cdef float *means = <float *>address(result)
    cdef Epoch epoch = Epoch(model, zeros, values, NULL, gamma, 1, zeros, targets)
    cdef bint alike = len(models) == tables.count == 1
    cdef Stream *stream
    cdef Watch watch
    memset(&watch, 0, sizeof(watch))
    for row in range(rows):
        if len(models) > 1:
            epoch.model = outcomes_of(models, row, rows, size)
        if row < tables.count:
            memcpy(table, tables.first + row * tables.step, size * sizeof(float))
            kernels().bellman_max(table, model.penalty, model.actions, 0, model.states, values)
        if row == 0 or not alike:
            epoch.errors = NULL
            if (rows if alike else 1) * draws > 1:
                share_errors(&epoch, table + 6 * room)
        stream = streams.open(row)
        if draws == 1:  # a row's padding may spill into the later rows, which are yet to be written
            epoch.out = means + row * size if (rows - row) * size >= model.padded else targets
            kernels().epoch(&epoch, Span(0, model.padded), stream)
            if epoch.out == targets:
                memcpy(means + row * size, targets, size * sizeof(float))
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


def first_not_finite(rows):
    """Return the first row that holds an infinity or a NaN, or None. A vector counts as one row."""
    cdef Rows given = rows_of(rows)
    cdef int64_t i
    for i in range(given.count):
        if not kernels().all_finite(given.first + i * given.step, given.size):
            return i
    return None
