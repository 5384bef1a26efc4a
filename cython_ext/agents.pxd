cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t

from cython_ext.compression cimport Compression
from cython_ext.estimates cimport Estimates
from cython_ext.learning cimport Trainer
from cython_ext.native cimport BLOCK, Entry, Epoch, Key, Message, Outcomes, Stream, Watch
from cython_ext.tables cimport Arena


# What all agents get in a round.
cdef struct Inputs:
    int64_t round
    Epoch first  # their first epoch, but for its model and its tables
    Key sampling  # from which their streams' keys are split
    float newest_share  # of their running means, under a robust rule


# The memory of one thread.
cdef struct Workspace:
    Stream[BLOCK] sampling
    Stream[BLOCK] coins
    Trainer trainer
    Message message
    float *updates  # a table for each agent of a group
    float *sent  # likewise, for messages that do not go straight into a sum
    float *abreast  # room for two tables for each agent of a block, if they can train abreast
    const float *trained  # the block's tables after their epochs, if those were run for all at once
    int64_t trained_round  # for which trainer.q holds the table of agents who learn alike
    uint64_t bits  # of all the messages that this thread has made
    bint diverged  # whether one of those that went into no sum was not finite


@cython.final
cdef class Agents:
    cdef readonly object memory
    cdef Arena arena
    cdef list kept_models
    cdef Compression compression
    cdef Estimates estimates
    cdef const Outcomes **models
    cdef Key seed
    cdef int64_t count, model_count, padded, epochs, group
    cdef bint differ_by_noise, learn_alike
    cdef float *remembered
    cdef float *zeros

    cdef Workspace *new_workspace(self, Watch *watch, int member) except NULL
    cdef void send_block(
        self, const Inputs *inputs, const int32_t *agents, int count, float *sum, Workspace *space
    ) noexcept nogil
    cdef void send_list(
        self, const Inputs *inputs, int32_t agent, Entry *list, Workspace *space
    ) noexcept nogil
    cdef void send_lost(
        self, const Inputs *inputs, const int32_t *agents, int64_t count, Workspace *space
    ) noexcept nogil
