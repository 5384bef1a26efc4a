"""The agents of the fused loop: lines 8 to 19 of Algorithm 1.

A block is up to BLOCK agents whose messages go into one sum. Its agents learn and compress in groups: all at
once where tables are short, and else one by one, so that a table is still in the cache when it is compressed.

Agents who share a model also share work, and get the same bits as they would alone:

    differ by noise   One epoch of a deterministic model is a known error plus each agent's noise (noisy.h).
    learn alike       Without noise too, nothing is drawn, and a thread runs a round's epochs once for all.
    abreast           Otherwise a block runs its epochs together, with an agent in each lane (abreast.h).
"""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from cython_ext cimport variants
from cython_ext.compression cimport Compression, no_hint
from cython_ext.estimates cimport Estimates
from cython_ext.learning cimport run_epochs, train
from cython_ext.model cimport Model
from cython_ext.native cimport (
    BLOCK,
    COMPRESSION,
    DENSE,
    LONGEST_SPAN,
    LONGEST_TOGETHER,
    ROUNDING,
    TOP_K,
    UNIFORM,
    Entry,
    Epoch,
    Kernels,
    Key,
    Message,
    Outcomes,
    Rule,
    Span,
    Watch,
    as_key,
    interrupted,
    split_key,
    stream_keys,
)
from cython_ext.tables cimport Arena, address, new_table


cdef extern from "pages.h" nogil:
    void claim_pages(float *table, int64_t count)


# Agents train abreast only within these limits.
cdef enum:
    FEWEST_ABREAST = 5  # an empty lane costs as much as a full one
    LONGEST_ABREAST = 1 << 13  # entries: the block's tables stay in the cache
    MOST_ABREAST_SAMPLES = 1 << 22  # of one agent in a round: Ctrl-C has to wait for them


@cython.final
cdef class Agents:
    """`models` holds one model for all of `count` agents, or one for each.

    With `feedback`, `memory` is their error memory, (count, d), which may be written between rounds. Under a
    robust rule they keep `estimates` in its place.
    """

    def __cinit__(
        self, list models not None, Compression compression not None, *, tuple seed not None, int32_t count,
        int64_t epochs, bint feedback, Estimates estimates=None,
    ):
        if not (count >= 1 and len(models) in (1, count) and epochs >= 1):
            raise ValueError("count, models and epochs do not fit together")
        self.arena, self.kept_models = Arena(), list(models)
        self.compression, self.estimates = compression, estimates
        self.seed, self.count, self.model_count, self.epochs = as_key(seed), count, len(models), epochs
        self.models = <const Outcomes **>self.arena.allocate(len(models), np.uintp)
        cdef Model model
        for i in range(self.model_count):
            if not isinstance(models[i], Model):
                raise TypeError("models must hold Model objects")
            model = models[i]
            self.models[i] = &model.outcomes
            if model.outcomes.size != compression.rule.size or model.outcomes.states != self.models[0].states:
                raise ValueError("the models and the compression must have one size")
        if estimates is not None and (feedback or estimates.momentum.shape != (count, compression.rule.size)):
            raise ValueError("estimates must have a row for each agent, and take the place of feedback")

        self.padded = compression.rule.padded
        self.group = BLOCK if self.padded <= LONGEST_TOGETHER else 1
        self.differ_by_noise = (
            len(models) == 1 and epochs == 1 and variants.kernels().is_noise_alone(self.models[0])
        )
        self.learn_alike = len(models) == 1 and epochs > 1 and draws_nothing(self.models[0])
        self.zeros = <float *>self.arena.allocate(self.padded)
        if feedback:
            memory = new_table(count * self.padded)
            self.remembered = <float *>address(memory)
            self.memory = memory.reshape(count, -1)[:, :compression.rule.size]

    cdef Workspace *new_workspace(self, Watch *watch, int member) except NULL:
        cdef Workspace *space = <Workspace *>self.arena.allocate(sizeof(Workspace), np.uint8)
        space.trainer.q = <float *>self.arena.allocate(self.padded)
        space.trainer.values = <float *>self.arena.allocate(self.models[0].states)
        space.trainer.epochs, space.trainer.watch, space.trainer.member = self.epochs, watch, member
        space.updates = <float *>self.arena.allocate(self.group * self.padded)
        space.sent = <float *>self.arena.allocate(self.group * self.padded)
        if can_train_abreast(self):
            space.abreast = <float *>self.arena.allocate(2 * BLOCK * self.padded)
        space.message.work = <int32_t *>self.arena.allocate(self.padded, np.int32)
        space.message.feedback, space.message.hint = self.remembered != NULL, no_hint()
        return space

    cdef void send_block(
        self, const Inputs *inputs, const int32_t *agents, int count, float *sum, Workspace *space
    ) noexcept nogil:
        """Add the messages of a block to `sum`, in order; or under a robust rule, to the estimates."""
        cdef float *tables[BLOCK]
        cdef int first = 0, size
        open_streams(self, inputs, agents, count, space)
        train_together(self, inputs, count, space)
        if send_without_tables(self, inputs, agents, count, sum, space):
            return
        while first < count and not is_interrupted(self, self.group, space):
            size = min(self.group, count - first)
            prepare_vectors(self, inputs, agents, first, size, tables, space)
            if self.estimates is None:
                compress_into_sum(self, tables, first, size, sum, space)
            else:
                compress_into_estimates(self, agents, tables, first, size, space)
            first += size

    cdef void send_list(
        self, const Inputs *inputs, int32_t agent, Entry *list, Workspace *space
    ) noexcept nogil:
        """Write one agent's Top-K message as a list. A single epoch is shortlisted span by span."""
        cdef const Kernels *kernels = space.trainer.kernels
        cdef const Rule *rule = &self.compression.rule
        if is_interrupted(self, 1, space):
            return
        open_streams(self, inputs, &agent, 1, space)
        cdef Epoch epoch = first_epoch(self, inputs, agent, space.updates)
        cdef Span span = Span(0, 0)
        space.message.v = epoch.out
        if self.epochs > 1:
            train_together(self, inputs, 1, space)
            learn(self, &epoch, 0, space)
        while span.last < self.padded:
            span = Span(span.last, min(span.last + LONGEST_SPAN, self.padded))
            if self.epochs == 1:
                kernels.epoch(&epoch, span, space.sampling)
            kernels.shortlist(rule, &space.message, span)
        kernels.list_top_k(rule, &space.message, list)
        space.bits += self.compression.bits(rule.k)

    cdef void send_lost(
        self, const Inputs *inputs, const int32_t *agents, int64_t count, Workspace *space
    ) noexcept nogil:
        """Let any number of agents learn whose answers are lost. They keep all that they had to say."""
        cdef float *tables[BLOCK]
        cdef int64_t done = 0
        cdef int i, size
        while done < count and not is_interrupted(self, self.group, space):
            size = min(self.group, count - done)
            open_streams(self, inputs, agents + done, size, space)
            train_together(self, inputs, size, space)
            prepare_vectors(self, inputs, agents + done, 0, size, tables, space)
            for i in range(size):
                count_message(self, tables[i], i, space)
            done += size


cdef inline bint draws_nothing(const Outcomes *model) noexcept:
    return model.slots == 1 and (model.noise_std == 0 or model.noise_clip == 0)


cdef inline bint can_train_abreast(Agents self) noexcept:
    if self.model_count > 1 or self.learn_alike or not self.models[0].slots:
        return False
    return self.padded <= LONGEST_ABREAST and 1 < self.epochs <= MOST_ABREAST_SAMPLES // self.padded


cdef inline bint is_interrupted(Agents self, int64_t agents, Workspace *space) noexcept nogil:
    return interrupted(space.trainer.watch, space.trainer.member, agents * self.padded)


cdef inline void open_streams(
    Agents self, const Inputs *inputs, const int32_t *agents, int count, Workspace *space
) noexcept nogil:
    cdef Key[BLOCK] keys
    cdef int i
    for i in range(count):
        keys[i] = split_key(inputs.sampling, agents[i])
    space.trainer.kernels.seed(keys, count, space.sampling)
    if self.compression.is_random():
        stream_keys(self.seed, COMPRESSION, agents, count, inputs.round, keys)
        space.trainer.kernels.seed(keys, count, space.coins)


cdef inline Epoch first_epoch(Agents self, const Inputs *inputs, int64_t agent, float *update) noexcept nogil:
    """An agent's progress is added straight onto its error memory. Without one, it is written to `update`."""
    cdef Epoch epoch = inputs.first
    epoch.model = self.models[agent if self.model_count > 1 else 0]
    epoch.base, epoch.out = self.zeros, update
    if self.remembered:
        epoch.base = epoch.out = self.remembered + agent * self.padded
        if inputs.round == 0:  # a run that resumes later has written its memory already
            claim_pages(epoch.out, self.padded)
    return epoch


cdef inline void train_together(
    Agents self, const Inputs *inputs, int count, Workspace *space
) noexcept nogil:
    """If it pays, train all agents whose streams are open at once, and set `space.trained`."""
    cdef const Kernels *kernels = space.trainer.kernels
    cdef float *tables
    space.trained = NULL
    if self.learn_alike:
        if space.trained_round != inputs.round:
            run_epochs(&space.trainer, &inputs.first, space.sampling)
        space.trained, space.trained_round = space.trainer.q, inputs.round
    elif space.abreast and kernels.epochs_abreast and count >= FEWEST_ABREAST:
        if not is_interrupted(self, count * self.epochs, space):
            space.trained = tables = space.abreast + BLOCK * self.padded
            kernels.epochs_abreast(&inputs.first, self.epochs, space.sampling, space.abreast, tables)


cdef inline void learn(Agents self, const Epoch *first, int place, Workspace *space) noexcept nogil:
    """Do `train` for the agent at this place of the block, or what `train_together` has left of it."""
    cdef const float *trained = space.trained
    if trained:
        trained += 0 if self.learn_alike else place * self.padded
        space.trainer.kernels.add_progress(trained, first.q, first.base, self.padded, first.out)
    else:
        train(&space.trainer, first, &space.sampling[place])


cdef inline bint send_without_tables(
    Agents self, const Inputs *inputs, const int32_t *agents, int count, float *sum, Workspace *space
) noexcept nogil:
    """If no entry depends on another, add each to the sum as it is learnt. Return whether that is so."""
    cdef const Kernels *kernels = space.trainer.kernels
    cdef const Rule *rule = &self.compression.rule
    cdef bint by_noise = self.differ_by_noise and inputs.first.errors != NULL
    cdef float *sums[BLOCK]
    cdef int64_t[BLOCK] sent
    cdef Epoch epoch
    cdef int i
    if self.remembered or self.estimates is not None:
        return False
    if rule.family == DENSE:
        for i in range(count):
            sums[i] = sum
        if by_noise and not is_interrupted(self, count, space):
            kernels.noisy_epochs(&inputs.first, count, space.sampling, sums)
        for i in range(0 if by_noise else count):
            if is_interrupted(self, 1, space):
                break
            epoch = first_epoch(self, inputs, agents[i], sum)
            epoch.base = sum
            learn(self, &epoch, i, space)
        space.bits += count * self.compression.bits(rule.size)
        return True
    if not (by_noise and rule.family == UNIFORM and rule.k < rule.size) or is_interrupted(self, count, space):
        return False
    if not kernels.sparsified_epochs(&inputs.first, rule, count, space.sampling, space.coins, sum, sent):
        return False
    for i in range(count):
        space.bits += self.compression.bits(sent[i])
    return True


cdef inline void prepare_vectors(
    Agents self, const Inputs *inputs, const int32_t *agents, int first, int count, float **tables,
    Workspace *space,
) noexcept nogil:
    """Let `count` agents learn, from place `first` of the block on. `tables` gets their vectors."""
    cdef bint in_pairs = self.differ_by_noise and inputs.first.errors != NULL and self.remembered != NULL
    cdef Epoch epoch
    cdef int i
    for i in range(count):
        epoch = first_epoch(self, inputs, agents[first + i], space.updates + i * self.padded)
        tables[i] = epoch.out
        if not in_pairs:
            learn(self, &epoch, first + i, space)
        if self.estimates is not None:
            self.estimates.follow_update(agents[first + i], inputs.newest_share, tables[i])
    if in_pairs:
        space.trainer.kernels.noisy_epochs(&inputs.first, count, &space.sampling[first], tables)


cdef inline void compress_into_sum(
    Agents self, float **tables, int first, int count, float *sum, Workspace *space
) noexcept nogil:
    cdef const Kernels *kernels = space.trainer.kernels
    cdef const Rule *rule = &self.compression.rule
    cdef Message *message = &space.message
    cdef int64_t[BLOCK] sent
    cdef int i
    message.sum = sum
    if self.group > 1 and rule.family == TOP_K:
        kernels.top_k_together(rule, message, tables, count, False)
        space.bits += count * self.compression.bits(rule.k)
        return
    if self.group > 1 and rule.family == ROUNDING:
        kernels.round_together(rule, message, tables, count, sent)
    else:
        for i in range(count):
            message.v, message.stream = tables[i], &space.coins[first + i]
            sent[i] = kernels.compress(rule, message)
    for i in range(count):
        space.bits += self.compression.bits(sent[i])


cdef inline void compress_into_estimates(
    Agents self, const int32_t *agents, float **tables, int first, int count, Workspace *space
) noexcept nogil:
    cdef const Rule *rule = &self.compression.rule
    cdef bint together = self.group > 1 and rule.family == TOP_K
    cdef float *sent
    cdef int i
    if together:
        space.message.sum = space.sent
        space.trainer.kernels.top_k_together(rule, &space.message, tables, count, True)
        space.bits += count * self.compression.bits(rule.k)
    for i in range(count):
        sent = space.sent + i * self.padded
        if not together:
            compress_alone(self, tables[i], first + i, sent, space)
        space.diverged |= not space.trainer.kernels.all_finite(sent, self.padded)
        self.estimates.track_message(agents[first + i], sent, self.models[0].penalty)


cdef inline void compress_alone(
    Agents self, float *v, int place, float *sent, Workspace *space
) noexcept nogil:
    """Write to `sent` the message of the agent at this place of the block, and leave `v` as it is."""
    cdef Message *message = &space.message
    memset(sent, 0, self.padded * sizeof(float))
    message.v, message.sum, message.stream, message.feedback = v, sent, &space.coins[place], False
    space.bits += self.compression.bits(space.trainer.kernels.compress(&self.compression.rule, message))
    message.feedback = self.remembered != NULL


cdef inline void count_message(Agents self, float *v, int place, Workspace *space) noexcept nogil:
    """Count the bits of a message that nobody reads. It is made only if they depend on it."""
    cdef const Rule *rule = &self.compression.rule
    if rule.family == TOP_K or rule.family == DENSE:
        space.bits += self.compression.bits(rule.k if rule.family == TOP_K else rule.size)
    else:
        compress_alone(self, v, place, space.sent, space)
        v = space.sent
    space.diverged |= not space.trainer.kernels.all_finite(v, self.padded)
