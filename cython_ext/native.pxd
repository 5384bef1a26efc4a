# What the C headers declare. They carry the documentation.
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t


cdef extern from "simd/kernels.h" nogil:
    enum:
        LANES
        STRIDE
        SLACK
        MOST_SLOTS
        WINDOWS
        WINDOW
        PLACE_BITS
        BLOCK
        LONGEST_TOGETHER
        LONGEST_SPAN
        MOST_ROUNDING_LEVELS
        TRIMMED_ENTRY

    ctypedef struct Key:
        uint64_t low, high

    ctypedef struct Stream:
        pass

    ctypedef struct Outcomes:
        int64_t states, actions, size, padded
        int slots
        const int64_t *offsets
        const int32_t *threshold
        const uint32_t *next
        const float *reward
        const int32_t *windows
        const uint16_t *noisy
        const float *penalty
        float noise_std, noise_clip

    ctypedef struct Span:
        int64_t first, last

    ctypedef struct Epoch:
        const Outcomes *model
        const float *q
        const float *values
        const float *errors
        float gamma, rate
        const float *base
        float *out

    ctypedef enum Family:
        DENSE
        TOP_K
        PROPORTIONAL
        UNIFORM
        RAND_K
        QUANTISED
        SIGN
        ROUNDING
        ELIAS

    ctypedef struct Rule:
        Family family
        int64_t size, padded, k, levels
        double norm

    ctypedef struct Hint:
        int64_t centre, spread

    ctypedef struct Message:
        float *v
        float *sum
        bint feedback
        Stream *stream
        int32_t *codes
        int32_t *work
        Hint hint
        float scale, centre

    ctypedef struct Entry:
        int32_t index
        float value

    ctypedef struct Distances:
        double error_squares, largest_error, change_squares

    ctypedef struct Tally:
        double *counts
        double *sums
        double *squares
        float unit

    ctypedef struct Trim:
        const float **rows
        int64_t count, cut, tallied

    ctypedef struct Kernels:
        const char *name
        void (*seed)(const Key *, int, Stream *) noexcept nogil
        void (*normal_quantiles)(const int32_t *, int64_t, float, float, float *) noexcept nogil
        void (*raw_draws)(Stream *, int64_t, int32_t *) noexcept nogil
        void (*sample)(const Outcomes *, Stream *, int32_t *, float *) noexcept nogil
        void (*tally_strip)(const Outcomes *, int64_t, int, Stream *, Tally *) noexcept nogil
        void (*bellman_max)(const float *, const float *, int64_t, int64_t, int64_t, float *) noexcept nogil
        void (*slot_errors)(const Epoch *, int64_t, int64_t, float *) noexcept nogil
        void (*epoch)(const Epoch *, Span, Stream *) noexcept nogil
        bint (*is_noise_alone)(const Outcomes *) noexcept nogil
        void (*noisy_epochs)(const Epoch *, int, Stream *, float **) noexcept nogil
        bint (*sparsified_epochs)(
            const Epoch *, const Rule *, int, Stream *, Stream *, float *, int64_t *
        ) noexcept nogil
        void (*epochs_abreast)(const Epoch *, int64_t, const Stream *, float *, float *) noexcept nogil
        void (*add_progress)(const float *, const float *, const float *, int64_t, float *) noexcept nogil
        int64_t (*compress)(const Rule *, Message *) noexcept nogil
        void (*top_k_together)(const Rule *, Message *, float **, int, bint) noexcept nogil
        void (*round_together)(const Rule *, Message *, float **, int, int64_t *) noexcept nogil
        void (*shortlist)(const Rule *, Message *, Span) noexcept nogil
        void (*list_top_k)(const Rule *, Message *, Entry *) noexcept nogil
        bint (*all_finite)(const float *, int64_t) noexcept nogil
        bint (*add)(const float *, int64_t, float *) noexcept nogil
        void (*add_tables)(const float *, const float *, int64_t, int64_t, int64_t, float *) noexcept nogil
        void (*follow_update)(float, const float *, int64_t, float *, float *) noexcept nogil
        void (*track_message)(const float *, float, const float *, int64_t, float *) noexcept nogil
        int64_t (*trimmed_mean)(const Trim *, Span, float *, float *, int64_t *) noexcept nogil
        void (*server_step)(const float *, const float *, float, int64_t, float *) noexcept nogil
        Distances (*measure)(const float *, const float *, const double *, int64_t) noexcept nogil

    const Kernels *avx512_kernels()
    const Kernels *avx2_kernels()
    const Kernels *baseline_kernels()


cdef extern from "keys.h" nogil:
    enum:
        FURTHER_SAMPLING

    ctypedef enum Purpose:
        SAMPLING
        COMPRESSION
        PARTICIPATION
        DOWNLINK
        DROPOUT

    Key round_key(Key seed, Purpose purpose, uint64_t round)
    Key split_key(Key of_round, uint64_t agent)
    Key stream_key(Key seed, Purpose purpose, uint64_t agent, uint64_t round)
    void stream_keys(Key seed, Purpose purpose, const int32_t *agents, int count, uint64_t round, Key *keys)
    double unit_of(Key key)


cdef extern from "attendance.h" nogil:
    ctypedef struct Attendance:
        Key seed
        int64_t agents, asked, quorum
        double dropout
        int32_t *chosen
        int32_t *arrived
        int32_t *lost
        int32_t *lost_before

    void choose_agents(Key seed, uint64_t round, int64_t agents, int64_t count, int32_t *chosen)
    int64_t arrived_at(const Attendance *attendance, int64_t place)
    int64_t take_attendance(const Attendance *attendance, uint64_t round)


cdef extern from "watch.h" nogil:
    ctypedef struct Watch:
        pass

    bint is_stopped(Watch *watch)
    bint interrupted(Watch *watch, int member, int64_t work)
    int raise_if_stopped(Watch *watch) except -1


cdef inline Key as_key(tuple words) except *:
    low, high = words
    return Key(low, high)
