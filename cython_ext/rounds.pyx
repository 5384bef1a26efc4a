"""The fused round loop: Algorithm 1 without payloads, Python or the GIL.

It is the twin of cfrl/algorithms/compfedrl.py, and gives the same bits on any number of threads. Its words:

    block   BLOCK agents in a row whose answers arrive. Their messages are summed in order, and then the
            blocks' sums are, in order too. Beyond MANY_AGENTS, the sum moves into doubles now and then.
    wave    the blocks whose sums are held at once, so that memory does not grow with the agents
    batch   some blocks in a row of a wave: one task for a thread
    chunk   CHUNK entries of a table, which the server sums, steps and measures in one go
    share   some chunks in a row: one task for a thread
    member  the number of a thread in the team; 0 is the caller's

When Top-K sends little of a long table, a message is kept as a list of entries. A task is then a single
agent, and no whole table has to be summed or to cross between cores.
"""

import numpy as np

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from cython_ext.agents cimport Agents, Inputs, Workspace
from cython_ext.broadcasts cimport Broadcasts
from cython_ext.distances cimport CHUNK, Reference
from cython_ext.native cimport (
    BLOCK,
    SAMPLING,
    STRIDE,
    Attendance,
    Distances,
    Entry,
    Kernels,
    Outcomes,
    Span,
    Watch,
    arrived_at,
    interrupted,
    is_stopped,
    raise_if_stopped,
    round_key,
    take_attendance,
)
from cython_ext.tables cimport Arena, address, new_table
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
    void fetch_to_read(const void *start, int64_t bytes)
    void fetch_to_write(const void *start, int64_t bytes)


cdef extern from "lists.h" nogil:
    ctypedef struct Unread:
        pass

    Unread entries_from(const Entry *list, int64_t k, int64_t index)
    void add_lists(Unread *lists, int64_t count, int64_t first, int64_t last, float *sum, float *total)


cdef extern from "pages.h" nogil:
    void claim_pages(float *table, int64_t count)


cdef enum:
    CARRIED_BLOCKS = 8  # after so many, a sum of MANY agents moves into doubles
    MANY = 1 << 10
    BATCH_SAMPLES = 1 << 16  # the least work that is worth claiming from another thread
    WAVE_ENTRIES = 1 << 19  # a wave's sums stay in the cache up to about this size

AGENT_BLOCK = BLOCK
AGENT_GROUP = CARRIED_BLOCKS * BLOCK
MANY_AGENTS = MANY
MOST_THREADS = MOST_MEMBERS


# A row of the history.
cdef struct Record:
    double rmse, max_error, update_size, uplink_bits, downlink_bits


# What the caller writes in each round and all threads read. It lies apart, so that little
# crosses between cores.
cdef struct Current:
    Inputs inputs
    int64_t arrivals
    int64_t wave_start, wave_size  # in blocks
    int64_t tasks  # of the wave
    int64_t folded  # the wave's first blocks, which are added up on the spot
    uint64_t bits  # that the threads had counted before this round
    float *table  # the server's
    float *total  # the sum of the messages, and in the end the next table


@cython.final
cdef class Rounds:
    """The server of a run, and the means to take it further.

    `q` is its table, which may be written between calls. It asks `asked` agents in a round. Their answers are
    lost with the chance `dropout`, and all of them if fewer than `quorum` are left. Without a `downlink`, the
    broadcast is the whole table. Unless all answers always arrive, `contributed` marks those of whom one has.
    """

    cdef:
        readonly object q, contributed
        object spare
        Arena arena
        Agents agents
        Broadcasts downlink
        Reference reference
        const Kernels *kernels
        const Outcomes *model  # the first agent's, for the shape that all have
        Attendance attendance
        uint8_t *has_contributed
        double server_rate
        Current *now
        float *values
        float *errors  # of each outcome, where all agents share them
        int64_t error_bytes

        int64_t padded, wave_blocks, batch_blocks, shares
        float *sums  # of a wave's blocks; with lists, a chunk of scratch space for each thread
        Entry *lists
        double *carried
        Distances *distances  # of each chunk

        int threads, members
        Team *team
        Watch *watch
        Workspace **spaces

    def __cinit__(
        self, Agents agents not None, Reference reference not None, *, int32_t asked, float gamma,
        double server_rate, int threads, double dropout=0, int32_t quorum=1, Broadcasts downlink=None,
    ):
        if not (1 <= quorum <= asked <= agents.count and 0 <= dropout < 1):
            raise ValueError("agents, asked, quorum and dropout do not fit together")
        if not 1 <= threads <= (MOST_MEMBERS if agents.estimates is None else agents.estimates.threads):
            raise ValueError(
                f"threads must be between 1 and {MOST_MEMBERS}, and as many as the estimates', got {threads}"
            )
        self.model = agents.models[0]
        if reference.size != self.model.size:
            raise ValueError("the agents and the reference must have one size")
        if downlink is not None and (downlink.held.size != reference.size or downlink.agents != agents.count):
            raise ValueError("the downlink must have the same size and agents")
        self.arena, self.agents, self.reference, self.downlink = Arena(), agents, reference, downlink
        self.server_rate, self.padded, self.threads = server_rate, agents.padded, threads

        self.q, self.spare = new_table(self.model.size), new_table(self.model.size)
        claim_pages(<float *>address(self.q), self.model.size)
        self.values = <float *>self.arena.allocate(self.model.states)
        if agents.model_count == 1 and self.model.slots and asked > 1:
            self.errors = <float *>self.arena.allocate(self.model.slots * self.padded)
            self.error_bytes = self.model.slots * self.padded * sizeof(float)
        self.now = <Current *>self.arena.allocate(sizeof(Current), np.uint8)
        self.now.inputs.first.model, self.now.inputs.first.gamma = self.model, gamma
        self.now.inputs.first.values, self.now.inputs.first.errors = self.values, self.errors
        self.distances = <Distances *>self.arena.allocate(reference.chunks * sizeof(Distances), np.uint8)
        self.plan_attendance(asked, dropout, quorum)
        self.plan_waves()

        self.team = <Team *>self.arena.allocate(sizeof(Team), np.uint8)
        self.watch = <Watch *>self.arena.allocate(sizeof(Watch), np.uint8)
        self.spaces = <Workspace **>self.arena.allocate(threads, np.uintp)
        for member in range(threads):
            self.spaces[member] = agents.new_workspace(self.watch, member)

    cdef void plan_attendance(self, int64_t asked, double dropout, int64_t quorum) except *:
        cdef Attendance *attendance = &self.attendance
        attendance.seed, attendance.agents, attendance.asked = self.agents.seed, self.agents.count, asked
        attendance.dropout, attendance.quorum = dropout, quorum
        if asked < self.agents.count:
            attendance.chosen = <int32_t *>self.arena.allocate(asked, np.int32)
        if dropout:
            attendance.arrived = <int32_t *>self.arena.allocate(asked, np.int32)
            attendance.lost = <int32_t *>self.arena.allocate(asked, np.int32)
            attendance.lost_before = <int32_t *>self.arena.allocate(asked + 1, np.int32)
        if dropout or asked < self.agents.count:
            self.contributed = np.zeros(self.agents.count, np.bool_)
            self.has_contributed = <uint8_t *>address(self.contributed)

    cdef void plan_waves(self) except *:
        """Decide how many blocks a wave has, and make room for their messages."""
        cdef int64_t k = self.agents.compression.rule.k, threads = self.threads
        cdef int64_t blocks = (self.attendance.asked + BLOCK - 1) // BLOCK
        self.batch_blocks = 1 + BATCH_SAMPLES // (BLOCK * self.padded) // self.agents.epochs
        if self.agents.estimates is not None:  # nothing is summed
            self.wave_blocks = MOST_TASKS
            return
        if self.attendance.asked > MANY:
            self.carried = <double *>self.arena.allocate(self.padded, np.float64)
        if self.agents.compression.is_listed():
            # Each wave makes a pass over the total, so a longer table gets more room for its lists.
            self.wave_blocks = min(max(max(WAVE_ENTRIES, self.padded) // k, 8 * threads), MOST_TASKS) // BLOCK
            self.lists = <Entry *>self.arena.allocate(self.wave_blocks * BLOCK * k, np.int64)
            self.sums = <float *>self.arena.allocate(threads * CHUNK)
            return
        cdef int64_t most = MOST_TASKS if threads > 1 else CARRIED_BLOCKS
        self.wave_blocks = max(1, min(WAVE_ENTRIES // self.padded, most) // threads) * threads
        self.sums = <float *>self.arena.allocate(min(self.wave_blocks, blocks) * self.padded)

    def advance(
        self, int64_t start, const float[::1] rates not None, double[:, ::1] out not None, int threads,
        const float[::1] newest_shares=None,
    ):
        """Run one round for each learning rate, from round `start`, and return how many stayed finite.

        Each round fills a row of `out`: RMSE, largest error, size of the change, and all bits up and down.
        After fewer rounds than rates, `q` is the last finite table; too few estimates end a call early too.
        After Ctrl-C the state is of no use.
        Under a robust rule, `newest_shares` has each round's weight in the agents' running means.
        """
        cdef bint robust = self.agents.estimates is not None
        if out.shape[0] != rates.shape[0] or out.shape[1] != 5 or not 1 <= threads <= self.threads:
            raise ValueError(f"out must be (rounds, 5), and threads between 1 and {self.threads}")
        if robust and (newest_shares is None or newest_shares.shape[0] != rates.shape[0]):
            raise ValueError("newest_shares must have a weight for each round")
        cdef Current *now = self.now
        cdef int64_t done = 0
        self.kernels = kernels()
        for member in range(threads):
            self.spaces[member].trainer.kernels, self.spaces[member].diverged = self.kernels, False
            self.spaces[member].trained_round = -1
        now.table, now.total = <float *>address(self.q), <float *>address(self.spare)
        self.members, self.shares = threads, min(self.reference.chunks, 4 * threads)
        memset(self.watch, 0, sizeof(Watch))
        with nogil:
            start_team(self.team, threads, <void *>self)
            while done < rates.shape[0]:
                now.inputs.round, now.inputs.first.rate = start + done, rates[done]
                now.inputs.newest_share = newest_shares[done] if robust else 0
                if not self.one_round(<Record *>&out[done, 0]):
                    break
                now.table, now.total = now.total, now.table
                done += 1
            dismiss_team(self.team)
        raise_if_stopped(self.watch)
        if self.downlink is not None and self.downlink.out_of_memory:
            raise MemoryError("the broadcasts that agents have missed do not fit")
        if done % 2:
            self.q, self.spare = self.spare, self.q
        return done

    cdef bint one_round(self, Record *record) noexcept nogil:
        """Lines 7 to 21: put the next table in `now.total`, and return whether all stayed finite."""
        cdef Current *now = self.now
        cdef uint64_t bits = 0
        cdef int64_t place
        cdef int member
        now.arrivals = take_attendance(&self.attendance, now.inputs.round)
        if interrupted(self.watch, 0, self.agents.count):  # choosing a few of many is most of a round's work
            return False
        record.downlink_bits = self.broadcast()
        if record.downlink_bits < 0:
            return False

        if now.arrivals == 0:
            self.agents.send_lost(&now.inputs, self.attendance.lost, self.attendance.asked, self.spaces[0])
            memcpy(now.total, now.table, self.padded * sizeof(float))
            run_tasks(self.team, <Task>Rounds.measure_share, self.shares, self.watch)
        else:
            self.run_waves()
            if self.agents.estimates is not None and not is_stopped(self.watch) and not self.step_robustly():
                return False
        if is_stopped(self.watch):
            return False
        if self.has_contributed:
            for place in range(now.arrivals):
                self.has_contributed[arrived_at(&self.attendance, place)] = True

        for member in range(self.threads):
            if self.spaces[member].diverged:
                return False
            bits += self.spaces[member].bits
        record.uplink_bits, now.bits = bits - now.bits, bits
        self.reference.combine(self.distances, &record.rmse)
        return isfinite(record.update_size)

    cdef double broadcast(self) noexcept nogil:
        """Line 8, and what all agents would work out alike. Return the bits, or -1 if the round fails."""
        cdef Inputs *inputs = &self.now.inputs
        cdef const Attendance *attendance = &self.attendance
        cdef double bits = 32.0 * self.model.size * attendance.asked
        inputs.sampling = round_key(self.agents.seed, SAMPLING, inputs.round)
        inputs.first.q = self.now.table
        if self.downlink is not None:
            inputs.first.q = self.downlink.table
            bits = self.downlink.send(
                inputs.round, self.now.table, self.model.penalty, attendance.chosen, attendance.asked
            )
        run_tasks(self.team, <Task>Rounds.find_values, self.shares, self.watch)
        if self.errors:
            run_tasks(self.team, <Task>Rounds.find_errors, self.shares, self.watch)
        return bits

    cdef inline Span share_of(self, int64_t share, int64_t count) noexcept nogil:
        """One of the `shares` equal parts of 0..count. They begin on a chunk's edge."""
        cdef int64_t chunks = (count + CHUNK - 1) // CHUNK
        if self.shares == 1:
            return Span(0, count)
        return Span(
            min(count, chunks * share // self.shares * CHUNK),
            min(count, chunks * (share + 1) // self.shares * CHUNK),
        )

    cdef void find_values(self, int64_t share, int member) noexcept nogil:
        cdef Span states = self.share_of(share, self.model.states)
        self.kernels.bellman_max(
            self.now.inputs.first.q, self.model.penalty, self.model.actions,
            states.first, states.last, self.values
        )

    cdef void find_errors(self, int64_t share, int member) noexcept nogil:
        cdef Span span = self.share_of(share, self.padded)
        self.kernels.slot_errors(&self.now.inputs.first, span.first, span.last, self.errors)

    cdef void run_waves(self) noexcept nogil:
        """Lines 9 to 19 for a round in which some answers arrive, and line 21 unless the rule is robust."""
        cdef Current *now = self.now
        cdef int64_t blocks = (now.arrivals + BLOCK - 1) // BLOCK, start = 0
        while start < blocks:
            now.wave_start, now.wave_size = start, min(self.wave_blocks, blocks - start)
            self.run_wave()
            if is_stopped(self.watch):
                return
            if self.agents.estimates is None:
                run_tasks(self.team, <Task>Rounds.collect, self.shares, self.watch)
            start += now.wave_size

    cdef bint step_robustly(self) noexcept nogil:
        """Line 21 from the trimmed mean of the estimates. Return whether enough of them count."""
        cdef Current *now = self.now
        if not self.agents.estimates.begin_mean(now.inputs.round, &self.attendance, now.arrivals):
            return False
        now.tasks = min(self.padded // STRIDE, self.members * self.shares, MOST_TASKS)
        run_tasks(self.team, <Task>Rounds.trim_estimates, now.tasks, self.watch)
        self.agents.estimates.end_mean()
        run_tasks(self.team, <Task>Rounds.step_by_estimates, self.shares, self.watch)
        return True

    cdef void run_wave(self) noexcept nogil:
        cdef Current *now = self.now
        if self.lists:
            now.tasks = min(now.wave_size * BLOCK, now.arrivals - now.wave_start * BLOCK)
            run_tasks(self.team, <Task>Rounds.list_agent, now.tasks, self.watch)
            return
        now.tasks = self.members * max(1, now.wave_size // self.batch_blocks // self.members)
        now.tasks = min(now.tasks, now.wave_size)
        now.folded = self.first_of_batch(1) if now.wave_start == 0 and now.arrivals <= MANY else 1
        run_tasks(self.team, <Task>Rounds.run_batch, now.tasks, self.watch)
        if self.members > 1:
            self.fetch_from_helpers()

    cdef inline void fetch_from_helpers(self) noexcept nogil:
        """Ask all at once for what the caller will read and write until its next post."""
        cdef int member
        if self.sums:
            fetch_to_read(self.sums, self.padded * sizeof(float))
        for member in range(1, self.members):
            fetch_to_read(&self.spaces[member].bits, 1)
        fetch_to_write(self.now, sizeof(Current))
        fetch_to_write(self.errors, self.error_bytes)

    cdef inline void run_lost(self, int64_t first, int64_t last, Workspace *space) noexcept nogil:
        """Run the lost agents who stand among the arrivals first..last, whose memories this core has."""
        cdef const int32_t *before = self.attendance.lost_before
        if before:
            self.agents.send_lost(
                &self.now.inputs, self.attendance.lost + before[first], before[last] - before[first], space
            )

    cdef void list_agent(self, int64_t task, int member) noexcept nogil:
        cdef int64_t place = self.now.wave_start * BLOCK + task
        cdef Entry *list = self.lists + task * self.agents.compression.rule.k
        self.agents.send_list(
            &self.now.inputs, arrived_at(&self.attendance, place), list, self.spaces[member]
        )
        self.run_lost(place, place + 1, self.spaces[member])

    cdef inline int64_t first_of_batch(self, int64_t batch) noexcept nogil:
        return self.now.wave_size * batch // self.now.tasks

    cdef void run_batch(self, int64_t task, int member) noexcept nogil:
        """Run a batch, each block into a sum of its own.

        The very first blocks can be added up on the spot without changing the order of the sum. They go to
        the last member, so that one table crosses over to the caller's core, not one for each block.
        """
        cdef const Current *now = self.now
        if member:
            fetch_to_read(now, sizeof(Current))
            fetch_to_read(self.errors, self.error_bytes)
        cdef int64_t batch = now.tasks - 1 - task
        cdef int64_t block, first = self.first_of_batch(batch), last = self.first_of_batch(batch + 1)
        cdef float *sum = NULL
        cdef bint joins_first
        for block in range(first, last):
            joins_first = 0 < block < now.folded  # such a block borrows the second sum
            if self.sums:
                sum = self.sums + (1 if joins_first else block) * self.padded
                memset(sum, 0, self.padded * sizeof(float))
            self.run_block(now.wave_start + block, sum, self.spaces[member])
            if self.sums and joins_first:
                self.kernels.add_tables(self.sums, sum, 0, 1, self.padded, self.sums)
        self.run_lost(
            (now.wave_start + first) * BLOCK, min((now.wave_start + last) * BLOCK, now.arrivals),
            self.spaces[member]
        )

    cdef inline void run_block(self, int64_t block, float *sum, Workspace *space) noexcept nogil:
        cdef int32_t[BLOCK] agents
        cdef int i, count = min(BLOCK, self.now.arrivals - block * BLOCK)
        for i in range(count):
            agents[i] = arrived_at(&self.attendance, block * BLOCK + i)
        self.agents.send_block(&self.now.inputs, agents, count, sum, space)

    cdef void collect(self, int64_t share, int member) noexcept nogil:
        """Add a wave's messages to the total. After the last wave, take the step."""
        cdef const Current *now = self.now
        cdef Span span = self.share_of(share, self.padded), chunk = Span(0, span.first)
        cdef int64_t i, k = self.agents.compression.rule.k
        cdef Unread[MOST_TASKS] unread
        for i in range(now.tasks if self.lists else 0):
            unread[i] = entries_from(self.lists + i * k, k, span.first)
        while chunk.last < span.last:
            chunk = Span(chunk.last, min(chunk.last + CHUNK, span.last))
            if self.lists or now.arrivals > MANY:
                self.add_block_by_block(chunk, unread, member)
            else:
                self.add_all_sums(chunk)
            if (now.wave_start + now.wave_size) * BLOCK >= now.arrivals:
                self.step_chunk(chunk, now.arrivals)

    cdef inline void add_all_sums(self, Span chunk) noexcept nogil:
        cdef const Current *now = self.now
        cdef float *total = now.total + chunk.first
        cdef const float *sums = self.sums + chunk.first
        cdef int64_t skipped = now.folded if now.wave_start == 0 else 0  # the first sum begins the total
        self.kernels.add_tables(
            sums if skipped else total, sums + skipped * self.padded, self.padded, now.wave_size - skipped,
            chunk.last - chunk.first, total,
        )

    cdef inline void add_block_by_block(self, Span chunk, Unread *unread, int member) noexcept nogil:
        cdef const Current *now = self.now
        cdef float *total = now.total + chunk.first
        cdef int64_t block, entries = chunk.last - chunk.first
        if now.wave_start == 0:
            memset(total, 0, entries * sizeof(float))
        for block in range(now.wave_size):
            if self.lists:
                add_lists(
                    unread + block * BLOCK, min(BLOCK, now.tasks - block * BLOCK), chunk.first, chunk.last,
                    self.sums + member * CHUNK, now.total,
                )
            else:
                self.kernels.add_tables(
                    total, self.sums + block * self.padded + chunk.first, 0, 1, entries, total
                )
            if now.arrivals > MANY:
                self.carry(now.wave_start + block + 1, chunk)

    cdef inline void carry(self, int64_t blocks, Span chunk) noexcept nogil:
        """After each CARRIED_BLOCKS, move the total into doubles; and after the last block, back."""
        cdef float *total = self.now.total
        cdef int64_t j
        if blocks * BLOCK >= self.now.arrivals:
            for j in range(chunk.first, chunk.last):
                total[j] = <float>(self.carried[j] + total[j])
                self.carried[j] = 0
        elif blocks % CARRIED_BLOCKS == 0:
            for j in range(chunk.first, chunk.last):
                self.carried[j] += total[j]
                total[j] = 0

    cdef void trim_estimates(self, int64_t task, int member) noexcept nogil:
        cdef int64_t strides = self.padded // STRIDE, tasks = self.now.tasks
        cdef Span span = Span(strides * task // tasks * STRIDE, strides * (task + 1) // tasks * STRIDE)
        self.agents.estimates.take_mean(span, member, self.now.total)

    cdef void step_by_estimates(self, int64_t share, int member) noexcept nogil:
        cdef Span span = self.share_of(share, self.padded), chunk = Span(0, span.first)
        while chunk.last < span.last:
            chunk = Span(chunk.last, min(chunk.last + CHUNK, span.last))
            self.step_chunk(chunk, 1)

    cdef inline void step_chunk(self, Span chunk, int64_t terms) noexcept nogil:
        """Line 21, from the total of so many terms."""
        cdef const float *penalty = self.model.penalty + chunk.first if self.model.penalty else NULL
        self.kernels.server_step(
            self.now.table + chunk.first, penalty, <float>(self.server_rate / terms),
            chunk.last - chunk.first,
            self.now.total + chunk.first,
        )
        self.measure_chunk(chunk.first)

    cdef inline void measure_chunk(self, int64_t first) noexcept nogil:
        self.distances[first // CHUNK] = self.reference.measure_chunk(
            self.now.total + first, self.now.table + first, first // CHUNK
        )

    cdef void measure_share(self, int64_t share, int member) noexcept nogil:
        cdef Span span = self.share_of(share, self.padded)
        cdef int64_t chunk
        for chunk in range((span.last - span.first + CHUNK - 1) // CHUNK):
            self.measure_chunk(span.first + chunk * CHUNK)
