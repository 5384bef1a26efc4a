"""The fused round loop: Algorithm 1 without payloads, Python or the GIL.

It is the twin of cfrl/algorithms/compfedrl.py, and gives the same bits. Agents are summed in order within
blocks of AGENT_BLOCK, and then block by block. Threads share out whole blocks, a wave at a time, so neither
the order of a sum nor the memory depends on how many agents or threads there are. A float32 sum of more than
MANY_AGENTS would lose digits, so theirs moves into doubles after each AGENT_GROUP.

When Top-K sends little of a long table, a message is kept as a list of entries. The threads then share out
single agents, and no whole table has to be summed or to cross between cores.
"""

import numpy as np

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from cython_ext.broadcasts cimport Broadcasts
from cython_ext.compression cimport Compression, no_hint
from cython_ext.distances cimport CHUNK, Reference
from cython_ext.learning cimport Trainer, abreast_room, train, train_abreast
from cython_ext.model cimport Model
from cython_ext.native cimport (
    COMPRESSION,
    DENSE,
    KEYS_AT_ONCE,
    LONGEST_SPAN,
    SAMPLING,
    Distances,
    Entry,
    Epoch,
    Kernels,
    Key,
    Message,
    Outcomes,
    Rule,
    Span,
    Stream,
    Watch,
    as_key,
    choose_agents,
    interrupted,
    is_stopped,
    raise_if_stopped,
    stream_key,
    stream_keys,
)
from cython_ext.tables cimport address, new_table
from cython_ext.variants cimport kernels


cdef extern from "team.h" nogil:
    enum:
        MOST_MEMBERS
        MOST_TASKS

    ctypedef struct Team:
        pass

    ctypedef void (*Task)(void *context, int64_t task, int member) noexcept nogil
    void start_team(Team *team, int members, void *context)
    void run_tasks(Team *team, Task task, int64_t tasks, Watch *watch)
    void dismiss_team(Team *team)


cdef extern from "lists.h" nogil:
    ctypedef struct Unread:
        pass

    Unread entries_from(const Entry *list, int64_t k, int64_t index)
    void add_lists(Unread *lists, int64_t count, int64_t first, int64_t last, float *sum, float *total)


cdef extern from "pages.h" nogil:
    void claim_pages(float *table, int64_t count)


cdef enum:
    BLOCK = KEYS_AT_ONCE
    GROUP = 8  # blocks
    MANY = 1 << 10  # agents
    BATCH_SAMPLES = 1 << 16  # the least work that is worth claiming from another thread
    WAVE_ENTRIES = 1 << 19  # a wave's sums stay in the cache up to about this size

AGENT_BLOCK = BLOCK
AGENT_GROUP = GROUP * BLOCK
MANY_AGENTS = MANY
MOST_THREADS = MOST_MEMBERS


# One thread's own memory.
cdef struct Workspace:
    Stream[BLOCK] sampling
    Stream[BLOCK] coins
    Trainer trainer
    Message message
    float *update
    int64_t bits


@cython.final
cdef class Rounds:
    """The state of a run, and the means to take it further.

    `models` holds one model for all agents, or one for each. `q` is the server's table, and `memory` the
    agents' error memory, (agents, d), or None without feedback. Both may be written between calls.
    Without a `downlink`, the broadcast is the whole table.
    """

    cdef:
        readonly object q, memory
        object spare
        list kept
        Compression compression
        Broadcasts downlink
        Reference reference
        const Kernels *kernels
        const Outcomes **models
        Key seed
        int64_t model_count, agents, active, size, padded, wave_blocks, batch_blocks
        double server_rate
        int threads
        Epoch first  # of every agent in this round
        float *values
        float *errors
        float *zeros
        float *remembered
        float *sums
        Entry *lists
        float *table  # the server's
        float *total
        double *carried  # the finished groups' sum, if the agents are many
        int32_t *chosen
        Distances *distances
        Workspace **spaces
        int64_t round, wave_start, wave_size, batches, folded, shares
        int members
        Team *team
        Watch *watch

    def __cinit__(
        self, list models not None, Compression compression not None, Reference reference not None, *,
        tuple seed not None, int32_t agents, int32_t active, int64_t epochs, float gamma,
        double server_rate, bint feedback, int threads, Broadcasts downlink=None,
    ):
        if not (1 <= active <= agents and len(models) in (1, agents) and epochs >= 1):
            raise ValueError("agents, active, models and epochs do not fit together")
        if not 1 <= threads <= MOST_MEMBERS:
            raise ValueError(f"threads must be between 1 and {MOST_MEMBERS}, got {threads}")
        self.kept, self.compression, self.reference = list(models), compression, reference
        self.model_count, self.downlink = len(models), downlink
        self.models = <const Outcomes **>self.allocate(len(models), np.uintp)
        cdef Model model
        for i in range(self.model_count):
            if not isinstance(models[i], Model):
                raise TypeError("models must hold Model objects")
            model = models[i]
            self.models[i] = &model.outcomes
            if not (model.outcomes.size == compression.rule.size == reference.size
                    and model.outcomes.states == self.models[0].states):
                raise ValueError("the models, the compression and the reference must have one size")

        if downlink is not None and (downlink.held.size != reference.size or downlink.agents != agents):
            raise ValueError("the downlink must have the same size and agents")

        cdef const Outcomes *shape = self.models[0]
        self.size, self.padded = shape.size, shape.padded
        self.seed, self.agents, self.active = as_key(seed), agents, active
        self.first.gamma, self.server_rate, self.threads = gamma, server_rate, threads
        self.q, self.spare = new_table(self.size), new_table(self.size)
        claim_pages(<float *>address(self.q), self.size)
        self.values, self.zeros = <float *>self.allocate(shape.states), <float *>self.allocate(self.size)
        if self.model_count == 1 and shape.slots and active > 1:
            self.errors = <float *>self.allocate(shape.slots * self.padded)
        self.first.values, self.first.errors = self.values, self.errors
        if feedback:
            memory = new_table(agents * self.padded)
            self.remembered = <float *>address(memory)
            self.memory = memory.reshape(agents, -1)[:, :self.size]
        if active < agents:
            self.chosen = <int32_t *>self.allocate(active, np.int32)
        if active > MANY:
            self.carried = <double *>self.allocate(self.padded, np.float64)
        self.plan_waves(epochs)
        self.distances = <Distances *>self.allocate(reference.chunks * 3, np.float64)
        self.team, self.watch = <Team *>self.allocate(sizeof(Team)), <Watch *>self.allocate(sizeof(Watch))
        self.spaces = <Workspace **>self.allocate(threads, np.uintp)
        for member in range(threads):
            self.spaces[member] = self.new_workspace(member, epochs, feedback)

    cdef void plan_waves(self, int64_t epochs) except *:
        """Decide how many blocks a wave has, and make room for their messages."""
        cdef int64_t k = self.compression.rule.k, threads = self.threads
        if self.compression.is_listed():
            # Each wave makes a pass over the total, so a longer table gets more room for its lists.
            self.wave_blocks = min(max(max(WAVE_ENTRIES, self.padded) // k, 8 * threads), MOST_TASKS) // BLOCK
            self.lists = <Entry *>self.allocate(self.wave_blocks * BLOCK * k, np.int64)
            self.sums = <float *>self.allocate(threads * CHUNK)
            return
        self.wave_blocks = 1
        if threads > 1:
            self.wave_blocks = max(1, min(WAVE_ENTRIES // self.padded, MOST_TASKS) // threads) * threads
        self.batch_blocks = 1 + BATCH_SAMPLES // (BLOCK * self.padded) // epochs
        self.sums = <float *>self.allocate(self.wave_blocks * self.padded)

    cdef void *allocate(self, int64_t count, dtype=np.float32) except NULL:
        """Return zeros that live as long as the run. Pages that are never written cost no memory."""
        self.kept.append(new_table(count, dtype))
        return address(self.kept[len(self.kept) - 1])

    cdef Workspace *new_workspace(self, int member, int64_t epochs, bint feedback) except NULL:
        cdef Workspace *space = <Workspace *>self.allocate(sizeof(Workspace))
        space.trainer = Trainer(
            NULL, <float *>self.allocate(self.size), <float *>self.allocate(self.models[0].states),
            epochs, self.watch, member, NULL,
        )
        if self.model_count == 1 and abreast_room(self.models[0], epochs):
            space.trainer.abreast = <float *>self.allocate(abreast_room(self.models[0], epochs))
        space.update = <float *>self.allocate(self.size)
        space.message.work = <int32_t *>self.allocate(self.size, np.int32)
        space.message.feedback, space.message.hint = feedback, no_hint()
        return space

    def advance(
        self, int64_t start, const float[::1] rates not None, double[:, ::1] out not None, int threads
    ):
        """Run one round for each learning rate, from round `start`, and return how many stayed finite.

        Each round fills a row of `out`: RMSE, largest error, size of the change, and all bits up and down.
        After fewer rounds than rates, `q` is the last finite table. After Ctrl-C the state is of no use.
        """
        if out.shape[0] != rates.shape[0] or out.shape[1] != 5 or not 1 <= threads <= self.threads:
            raise ValueError(f"out must be (rounds, 5), and threads between 1 and {self.threads}")
        cdef int64_t done = 0
        cdef int member
        self.kernels = kernels()
        for member in range(threads):
            self.spaces[member].trainer.kernels = self.kernels
        self.table, self.total = <float *>address(self.q), <float *>address(self.spare)
        self.members, self.shares = threads, min(self.reference.chunks, 4 * threads)
        memset(self.watch, 0, sizeof(Watch))
        with nogil:
            start_team(self.team, threads, <void *>self)
            while done < rates.shape[0]:
                self.round, self.first.rate = start + done, rates[done]
                if not self.one_round(&out[done, 0]):
                    break
                self.table, self.total = self.total, self.table
                done += 1
            dismiss_team(self.team)
        raise_if_stopped(self.watch)
        if self.downlink is not None and self.downlink.out_of_memory:
            raise MemoryError("the broadcasts that agents have missed do not fit")
        if done % 2:
            self.q, self.spare = self.spare, self.q
        return done

    cdef bint one_round(self, double *out) noexcept nogil:
        """Lines 7 to 21: put the next table in `total`, and return whether it is finite."""
        cdef int64_t blocks = (self.active + BLOCK - 1) // BLOCK
        cdef int member
        if self.chosen:
            choose_agents(self.seed, self.round, self.agents, self.active, self.chosen)
            if interrupted(self.watch, 0, self.agents):  # choosing a few of many is most of a round's work
                return False
        self.first.q, out[4] = self.table, 32.0 * self.size * self.active
        if self.downlink is not None:
            self.first.q = self.downlink.table
            out[4] = self.downlink.send(
                self.round, self.table, self.models[0].penalty, self.chosen, self.active
            )
            if out[4] < 0:
                return False
        run_tasks(self.team, <Task>Rounds.find_values, self.shares, self.watch)
        if self.errors:
            run_tasks(self.team, <Task>Rounds.find_errors, self.shares, self.watch)
        self.wave_start = 0
        while self.wave_start < blocks:
            self.wave_size = min(self.wave_blocks, blocks - self.wave_start)
            self.run_wave()
            if is_stopped(self.watch):
                return False
            run_tasks(self.team, <Task>Rounds.collect, self.shares, self.watch)
            self.wave_start += self.wave_size
        self.reference.combine(self.distances, out)
        out[3] = 0
        for member in range(self.threads):
            out[3] += self.spaces[member].bits
            self.spaces[member].bits = 0
        return isfinite(out[2])

    cdef inline int64_t share_start(self, int64_t share, int64_t count) noexcept nogil:
        """Where one of the `shares` equal parts of 0..count begins, on a chunk's edge."""
        return min(count, (count + CHUNK - 1) // CHUNK * share // self.shares * CHUNK)

    cdef void find_values(self, int64_t share, int member) noexcept nogil:
        cdef const Outcomes *model = self.models[0]
        self.kernels.bellman_max(
            self.first.q, model.penalty, model.actions,
            self.share_start(share, model.states), self.share_start(share + 1, model.states), self.values,
        )

    cdef void find_errors(self, int64_t share, int member) noexcept nogil:
        cdef Epoch epoch = self.first
        epoch.model = self.models[0]
        cdef int64_t first = self.share_start(share, self.padded)
        self.kernels.slot_errors(&epoch, first, self.share_start(share + 1, self.padded), self.errors)

    cdef void run_wave(self) noexcept nogil:
        if self.lists:
            self.batches = min(self.wave_size * BLOCK, self.active - self.wave_start * BLOCK)
            run_tasks(self.team, <Task>Rounds.list_agent, self.batches, self.watch)
            return
        self.batches = self.members * max(1, self.wave_size // self.batch_blocks // self.members)
        self.batches = min(self.batches, self.wave_size)
        self.folded = self.first_of_batch(1) if self.wave_start == 0 and not self.carried else 1
        run_tasks(self.team, <Task>Rounds.run_batch, self.batches, self.watch)

    cdef inline int64_t agent_at(self, int64_t place) noexcept nogil:
        return self.chosen[place] if self.chosen and place < self.active else place

    cdef inline Epoch first_epoch(self, int64_t agent, float *onto, Workspace *space) noexcept nogil:
        """An agent's progress is added straight onto its error memory, or `onto`, or else zeros."""
        cdef Epoch epoch = self.first
        epoch.model = self.models[agent if self.model_count > 1 else 0]
        if self.remembered:
            onto = self.remembered + agent * self.padded
            if self.round == 0:  # a run that resumes later has written its memory already
                claim_pages(onto, self.padded)
        epoch.out = onto if onto else space.update
        epoch.base = self.zeros if epoch.out == space.update else epoch.out
        return epoch

    cdef void list_agent(self, int64_t task, int member) noexcept nogil:
        """Lines 8 to 19 for one agent of the wave, into its own list."""
        cdef Workspace *space = self.spaces[member]
        cdef int64_t k = self.compression.rule.k, agent = self.agent_at(self.wave_start * BLOCK + task)
        cdef Key key = stream_key(self.seed, SAMPLING, agent, self.round)
        if interrupted(self.watch, member, self.padded):
            return
        self.kernels.seed(&key, 1, space.sampling)
        cdef Epoch epoch = self.first_epoch(agent, NULL, space)
        cdef Span span = Span(0, 0)
        space.message.v = epoch.out
        if space.trainer.epochs > 1:
            train(&space.trainer, &epoch, space.sampling)
        while span.last < self.padded:
            span = Span(span.last, min(span.last + LONGEST_SPAN, self.padded))
            if space.trainer.epochs == 1:
                self.kernels.epoch(&epoch, span, space.sampling)
            self.kernels.shortlist(&self.compression.rule, &space.message, span)
        self.kernels.list_top_k(&self.compression.rule, &space.message, self.lists + task * k)
        space.bits += self.compression.bits(k)

    cdef inline int64_t first_of_batch(self, int64_t batch) noexcept nogil:
        return self.wave_size * batch // self.batches

    cdef void run_batch(self, int64_t task, int member) noexcept nogil:
        """Run some consecutive blocks of the wave, each into its own slot of `sums`.

        The very first blocks can be added up on the spot without changing the order of the sum. They go to
        the last member, so that one table crosses over to the caller's core, not one for each block.
        """
        cdef int64_t slot, batch = self.batches - 1 - task
        cdef float *sum
        for slot in range(self.first_of_batch(batch), self.first_of_batch(batch + 1)):
            sum = self.sums + (1 if 0 < slot < self.folded else slot) * self.padded
            self.run_block(self.wave_start + slot, sum, self.spaces[member])
            if 0 < slot < self.folded:
                self.kernels.drain(sum, self.padded, self.sums)

    cdef void run_block(self, int64_t block, float *sum, Workspace *space) noexcept nogil:
        """Lines 8 to 19 for one block of agents, whose messages are summed as they are made."""
        cdef Message *message = &space.message
        cdef Epoch epoch
        cdef const Rule *rule = &self.compression.rule
        cdef bint direct = rule.family == DENSE and not self.remembered
        cdef bint together = self.compression.goes_together() and self.remembered
        cdef float *tables[BLOCK]
        cdef int64_t i, count = min(BLOCK, self.active - block * BLOCK)
        cdef int64_t[BLOCK] agents
        cdef Key[BLOCK] keys
        for i in range(BLOCK):
            agents[i] = self.agent_at(block * BLOCK + i)
        stream_keys(self.seed, SAMPLING, agents, self.round, keys)
        self.kernels.seed(keys, count, space.sampling)
        if self.compression.is_random():
            stream_keys(self.seed, COMPRESSION, agents, self.round, keys)
            self.kernels.seed(keys, count, space.coins)

        epoch, message.sum = self.first, sum
        epoch.model = self.models[0]
        if self.run_thinned(&epoch, count, sum, space):
            return
        cdef const float *trained = train_abreast(&space.trainer, &epoch, space.sampling, count)
        for i in range(count):
            if interrupted(self.watch, space.trainer.member, self.padded):
                return
            epoch = self.first_epoch(agents[i], sum if direct else NULL, space)
            if trained:
                self.kernels.add_progress(trained, epoch.q, epoch.base, self.padded, epoch.out)
                trained += self.padded
            else:
                train(&space.trainer, &epoch, &space.sampling[i])
            tables[i], message.v, message.stream = epoch.out, epoch.out, &space.coins[i]
            if not (direct or together):
                space.bits += self.compression.bits(self.kernels.compress(rule, message))
        if together:
            self.kernels.top_k_together(rule, message, tables, count, False)
        if direct or together:
            space.bits += count * self.compression.bits(self.size if direct else rule.k)

    cdef inline bint run_thinned(
        self, const Epoch *epoch, int64_t count, float *sum, Workspace *space
    ) noexcept nogil:
        """Work out only the entries that a block sends, if that is possible and pays; return whether so."""
        cdef int64_t[BLOCK] sent
        cdef int64_t i
        if self.remembered or not self.errors or space.trainer.epochs > 1:
            return False
        if not (self.kernels.thinned_epoch and self.compression.is_thin()):
            return False
        if interrupted(self.watch, space.trainer.member, count * self.padded):
            return True
        if not self.kernels.thinned_epoch(
            epoch, &self.compression.rule, space.sampling, space.coins, count, sum, sent
        ):
            return False
        for i in range(count):
            space.bits += self.compression.bits(sent[i])
        return True

    cdef void collect(self, int64_t share, int member) noexcept nogil:
        """Add a wave's sums to the total. After the last wave, take line 21 and measure the result."""
        cdef const float *penalty = self.models[0].penalty
        cdef bint last_wave = (self.wave_start + self.wave_size) * BLOCK >= self.active
        cdef int64_t i, count, k = self.compression.rule.k, first = self.share_start(share, self.padded)
        cdef Unread[MOST_TASKS] unread
        for i in range(self.batches if self.lists else 0):
            unread[i] = entries_from(self.lists + i * k, k, first)
        while first < self.share_start(share + 1, self.padded):
            count = min(CHUNK, self.padded - first)
            if self.wave_start == 0:
                memset(self.total + first, 0, count * sizeof(float))
            self.add_wave(first, count, unread, member)
            if last_wave:
                self.kernels.server_step(
                    self.table + first, penalty + first if penalty else NULL,
                    <float>(self.server_rate / self.active), count, self.total + first,
                )
                self.distances[first // CHUNK] = self.reference.measure_chunk(
                    self.total + first, self.table + first, first // CHUNK
                )
            first += count

    cdef inline void add_wave(self, int64_t first, int64_t count, Unread *unread, int member) noexcept nogil:
        """Add `count` entries of the wave's messages to the total, block by block."""
        cdef int64_t slot
        for slot in range(self.wave_size):
            if self.lists:
                add_lists(
                    unread + slot * BLOCK, min(BLOCK, self.batches - slot * BLOCK),
                    first, first + count, self.sums + member * CHUNK, self.total,
                )
            elif not 0 < slot < self.folded:
                self.kernels.drain(self.sums + slot * self.padded + first, count, self.total + first)
            if self.carried:
                self.carry(self.wave_start + slot + 1, first, count)

    cdef inline void carry(self, int64_t blocks, int64_t first, int64_t count) noexcept nogil:
        """After a group of blocks, move the total into doubles; and after the last block, back."""
        cdef int64_t j
        if blocks * BLOCK >= self.active:
            for j in range(first, first + count):
                self.total[j] = <float>(self.carried[j] + self.total[j])
                self.carried[j] = 0
        elif blocks % GROUP == 0:
            for j in range(first, first + count):
                self.carried[j] += self.total[j]
                self.total[j] = 0
