"""One agent's work on a known MDP: its draws, and the Bellman max."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from cython_ext.model cimport Model
from cython_ext.native cimport Outcomes, Stream
from cython_ext.tables cimport address, new_table, table_of
from cython_ext.variants cimport kernels, open_stream


def bellman_max(q not None):
    """Return the max over the last axis of a float32 array, such as (S, A) or (agents, S, A)."""
    if q.ndim < 1 or q.size == 0:
        raise ValueError(f"q must have states and actions, got shape {q.shape}")
    cdef int64_t actions = q.shape[q.ndim - 1], rows = q.size // actions
    table, values = table_of(q), new_table(rows)
    cdef const float *entries = <float *>address(table)
    cdef float *out = <float *>address(values)
    with nogil:
        kernels().bellman_max(entries, NULL, actions, 0, rows, out)
    return values.reshape(q.shape[:q.ndim - 1])


def sample(Model model not None, tuple key not None, int64_t epochs):
    """Return the next states and rewards, (epochs, d) each, that local epochs draw with this key.

    A terminated outcome has the next state S.
    """
    cdef Stream stream
    cdef const Outcomes *outcomes = &model.outcomes
    cdef int32_t[:, ::1] next_state = np.empty((epochs, outcomes.padded), np.int32)
    cdef float[:, ::1] reward = np.empty((epochs, outcomes.padded), np.float32)
    cdef int64_t epoch
    open_stream(key, &stream)
    with nogil:
        for epoch in range(epochs):
            kernels().sample(outcomes, &stream, &next_state[epoch, 0], &reward[epoch, 0])
    return np.asarray(next_state)[:, :outcomes.size], np.asarray(reward)[:, :outcomes.size]
