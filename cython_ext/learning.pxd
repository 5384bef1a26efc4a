from libc.stdint cimport int64_t

from cython_ext.native cimport Epoch, Kernels, Span, Stream, Watch, interrupted


# One thread's means of training agents.
cdef struct Trainer:
    const Kernels *kernels
    float *q
    float *values
    int64_t epochs
    Watch *watch
    int member


cdef inline void train(Trainer *trainer, const Epoch *first, Stream *stream) noexcept nogil:
    """Lines 8 to 12 of Algorithm 1: first.out = first.base + (the table after all epochs - first.q)."""
    if trainer.epochs == 1:
        trainer.kernels.epoch(first, Span(0, first.model.padded), stream)
    else:
        run_epochs(trainer, first, stream)
        trainer.kernels.add_progress(trainer.q, first.q, first.base, first.model.padded, first.out)


cdef inline void run_epochs(Trainer *trainer, const Epoch *first, Stream *stream) noexcept nogil:
    """Leave in trainer.q the table after all epochs."""
    cdef const Kernels *kernels = trainer.kernels
    cdef Span whole = Span(0, first.model.padded)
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
