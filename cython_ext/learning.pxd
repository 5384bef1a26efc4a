from libc.stdint cimport int64_t

from cython_ext.native cimport MOST_TOGETHER, Epoch, Kernels, Outcomes, Span, Stream, Watch, interrupted

# Agents train abreast only within these limits.
cdef enum:
    FEWEST_ABREAST = 6  # the empty lanes cost as much as the full ones
    LONGEST_ABREAST = 1 << 13  # entries: their tables stay in the cache
    MOST_ABREAST_SAMPLES = 1 << 22  # of one agent: Ctrl-C has to wait for them


# One thread's means of training agents.
cdef struct Trainer:
    const Kernels *kernels
    float *q
    float *values
    int64_t epochs
    Watch *watch
    int member
    float *abreast  # abreast_room() floats, if all agents have one model; else NULL


cdef inline int64_t abreast_room(const Outcomes *model, int64_t epochs) noexcept nogil:
    """Return the floats that a block of agents needs to train abreast; 0 if that would not pay."""
    if model.slots and model.padded <= LONGEST_ABREAST and 1 < epochs <= MOST_ABREAST_SAMPLES // model.padded:
        return 2 * MOST_TOGETHER * model.padded
    return 0


cdef inline const float *train_abreast(
    Trainer *trainer, const Epoch *first, const Stream *streams, int64_t count
) noexcept nogil:
    """Return a block's tables after all epochs, end to end; or NULL, and leave its agents to train()."""
    if not (trainer.abreast and trainer.kernels.epochs_abreast and count >= FEWEST_ABREAST):
        return NULL
    cdef float *tables = trainer.abreast + MOST_TOGETHER * first.model.padded
    trainer.kernels.epochs_abreast(first, trainer.epochs, streams, trainer.abreast, tables)
    interrupted(trainer.watch, trainer.member, count * trainer.epochs * first.model.padded)
    return tables


cdef inline void train(Trainer *trainer, const Epoch *first, Stream *stream) noexcept nogil:
    """Lines 8 to 12 of Algorithm 1: first.out = first.base + (the table after all epochs - first.q)."""
    cdef const Kernels *kernels = trainer.kernels
    cdef Span whole = Span(0, first.model.padded)
    if trainer.epochs == 1:
        kernels.epoch(first, whole, stream)
        return
    cdef Epoch epoch = first[0]
    cdef int64_t _, padded = epoch.model.padded
    epoch.base, epoch.out = first.q, trainer.q
    kernels.epoch(&epoch, whole, stream)
    epoch.q, epoch.base, epoch.values, epoch.errors = trainer.q, trainer.q, trainer.values, NULL
    for _ in range(trainer.epochs - 1):
        if interrupted(trainer.watch, trainer.member, padded):
            return
        kernels.bellman_max(
            trainer.q, epoch.model.penalty, epoch.model.actions, 0, epoch.model.states, trainer.values
        )
        kernels.epoch(&epoch, whole, stream)
    kernels.add_progress(trainer.q, first.q, first.base, padded, first.out)
