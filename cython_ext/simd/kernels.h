/* The vector kernels' interface: what they work on, and the table through which they are called.
 *
 * A table has one float for each pair j = s * A + a. It is cut into strips of LANES entries, and is
 * followed by zeros: up to a multiple of STRIDE, and then SLACK more, so that no loop needs a scalar tail.
 */
#pragma once
#include <stdint.h>

#if !defined(__GNUC__)
#error "CompFedRL's kernels need GCC or Clang."
#endif

enum {
    LANES = 16,
    STRIDE = 64,
    SLACK = 64,
    MOST_SLOTS = 8, /* models with more outcomes to a pair are kept in rows */
    WINDOWS = 4,    /* see lookup() */
    WINDOW = 8,
    PLACE_BITS = 5, /* log2(WINDOWS * WINDOW) */
    BLOCK = 8,      /* agents that are worked on together, and whose messages are summed first */
    LONGEST_TOGETHER = 2048, /* entries: the tables of a block fit the first cache or nearly so */
    LONGEST_SPAN = 2048, /* of a shortlist: so many entries stay in the first cache after being written */
    MOST_ROUNDING_LEVELS = 4096, /* their counts lie on the stack */
    TRIMMED_ENTRY = 1 << 24, /* one trimmed entry, in the fixed point of a tally */
};

typedef struct { uint64_t low, high; } Key;
typedef struct { uint32_t words[4][LANES]; } Stream; /* the state of each lane's generator */

/* The outcomes of every pair, for drawing. A draw is a uniform int32, and picks the first outcome whose
 * threshold it does not exceed. A terminated outcome leads to the extra state S, whose value is 0.
 *
 * In slots (slots > 0), outcome m of pair j is at ((j / LANES) * slots + m) * LANES + j % LANES.
 * In rows (slots == 0), the outcomes of pair j are at offsets[j] up to offsets[j + 1].
 */
typedef struct {
    int64_t states, actions, size, padded;
    int slots;
    const int64_t *offsets;
    const int32_t *threshold;
    const uint32_t *next;   /* next state << PLACE_BITS | its place in the strip's windows */
    const float *reward;
    const int32_t *windows; /* WINDOWS first states for each strip; -1 if its next states do not fit */
    const uint16_t *noisy;  /* for each strip, a bit for each pair whose reward gets noise */
    const float *penalty;   /* -inf where infeasible, else 0; NULL if all pairs are feasible */
    float noise_std, noise_clip;
} Outcomes;

/* The entries first..last of a table, both multiples of STRIDE. */
typedef struct { int64_t first, last; } Span;

/* One epoch: out = base + rate * (r + gamma * values[s'] - q), with fresh draws of r and s'. */
typedef struct {
    const Outcomes *model;
    const float *q, *values;
    const float *errors; /* rate * the bracket for each slot, before noise, if already known; else NULL */
    float gamma, rate;
    const float *base;
    float *out;
} Epoch;

typedef enum { DENSE, TOP_K, PROPORTIONAL, UNIFORM, RAND_K, QUANTISED, SIGN, ROUNDING, ELIAS } Family;

typedef struct {
    Family family;
    int64_t size, padded, k, levels;
    double norm;
} Rule;

/* Where recent Top-K cuts fell. It steers the search, and never changes the answer.
 * A negative spread means that there was no cut yet. */
typedef struct { int64_t centre, spread; } Hint;

/* The same for the medians of Rounding. Zeros mean that there was none yet. */
typedef struct { float centre, spread; } MedianHint;

/* One use of a compressor C: sum += C(v), and with feedback v -= C(v).
 * If v is not finite, then neither is sum afterwards: that is how a run notices divergence. */
typedef struct {
    float *v, *sum;
    int feedback;
    Stream *stream; /* for a random compressor */
    int32_t *codes; /* if not NULL, receives for each entry what the encoder must send; 0 for nothing */
    int32_t *work;  /* a table's worth of scratch space */
    Hint hint;
    MedianHint median;
    int32_t misses, rest, crowded, last_cut; /* see buckets.h and shortlist(); they too only steer the search */
    float scale;   /* receives the unit of the codes, where there is one */
    float centre;  /* and what a code of 0 stands for, where that is not 0 */
    int64_t noted; /* the length of the shortlist so far */
} Message;

/* One entry of a message that is kept as a list. */
typedef struct {
    int32_t index;
    float value;
} Entry;

/* Sums of squares and the largest magnitude, over some entries of the server's table. */
typedef struct { double error_squares, largest_error, change_squares; } Distances;

/* What the samples of one strip add up to. An outcome's place is counted from the strip's first outcome. */
typedef struct {
    double *counts, *sums; /* for each place: how often it was drawn, and the sum of those samples' noise */
    double squares[LANES]; /* of each pair's noise */
    float unit;            /* in which noise is measured: a power of two */
} Tally;

/* A trimmed mean of `count` finite tables. It leaves out `cut` values at each end, and tallies who has the `tallied`
 * outermost of those. An entry counts as TRIMMED_ENTRY, so that ties can share it. */
typedef struct {
    const float **rows;
    int64_t count, cut, tallied;
} Trim;

typedef struct {
    const char *name;
    void (*seed)(const Key *, int count, Stream *);
    void (*normal_quantiles)(const int32_t *draws, int64_t count, float std, float clip, float *out);
    void (*raw_draws)(Stream *, int64_t count, int32_t *out);
    void (*sample)(const Outcomes *, Stream *, int32_t *next, float *reward);
    void (*tally_strip)(const Outcomes *, int64_t strip, int draws, Stream *, Tally *);
    void (*bellman_max)(const float *q, const float *penalty, int64_t actions, int64_t first, int64_t last,
                        float *values);
    void (*slot_errors)(const Epoch *, int64_t first, int64_t last, float *errors);
    void (*epoch)(const Epoch *, Span, Stream *); /* span after span, it draws as for the whole table */
    /* Whether agents who start alike differ only by coarse noise. The next two need that, and known errors. They
     * take an epoch for each of `count` agents, with the bits of epoch(). */
    int (*is_noise_alone)(const Outcomes *);
    void (*noisy_epochs)(const Epoch *, int count, Stream *, float *const *tables); /* adds to these, in turn */
    /* sum += what each sends by uniform Sparsified-K with k < size, and `sent` gets the numbers of entries.
     * Returns 0, and does nothing, if a step might overflow. */
    int (*sparsified_epochs)(const Epoch *, const Rule *, int count, Stream *sampling, Stream *coins, float *sum,
                             int64_t *sent);
    /* Write to `tables`, end to end, where so many epochs from the first one's q take each of BLOCK agents who
     * share a model in slots. `work` has as much room. It is NULL in the variants where it does not pay. */
    void (*epochs_abreast)(const Epoch *first, int64_t epochs, const Stream *, float *work, float *tables);
    void (*add_progress)(const float *q, const float *start, const float *base, int64_t count, float *out);
    int64_t (*compress)(const Rule *, Message *); /* returns the entries sent, or the bits of their code */
    /* Top-K with feedback for at most BLOCK tables of at most LONGEST_TOGETHER entries, in place of the
     * message's v. What they send is added to its sum in their order; or if `apart`, written there end to end. */
    void (*top_k_together)(const Rule *, Message *, float *const *tables, int count, int apart);
    /* Rounding for as many such tables, each added to the message's sum in turn. `bits` gets each code's length. */
    void (*round_together)(const Rule *, Message *, float *const *tables, int count, int64_t *bits);
    void (*shortlist)(const Rule *, Message *, Span); /* needs 4096 entries, and k <= size / 4 */
    void (*list_top_k)(const Rule *, Message *, Entry *list);
    int (*all_finite)(const float *v, int64_t count);
    int (*add)(const float *terms, int64_t count, float *total);
    /* total = start + each of `tables` tables in turn, which lie `step` apart. */
    void (*add_tables)(const float *start, const float *terms, int64_t step, int64_t tables, int64_t count, float *total);
    void (*follow_update)(float weight, const float *tracked, int64_t count, float *momentum, float *v);
    void (*track_message)(const float *sent, float factor, const float *penalty, int64_t count, float *tracked);
    /* Write a span of `mean`, add to each row's `trimmed`, and return on how many entries the rows differ. `work`
     * has STRIDE floats for each row. */
    int64_t (*trimmed_mean)(const Trim *, Span, float *work, float *mean, int64_t *trimmed);
    void (*server_step)(const float *q, const float *penalty, float scale, int64_t count, float *total);
    Distances (*measure)(const float *q, const float *before, const double *q_star, int64_t count);
} Kernels;

/* Each returns its table if this processor can run it, else NULL. All give the same bits. */
const Kernels *avx512_kernels(void), *avx2_kernels(void), *baseline_kernels(void);
