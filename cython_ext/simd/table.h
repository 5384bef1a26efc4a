/* All kernels, for the WIDTH and TARGET that the including file has chosen. */
#include "abreast.h"
#include "bellman.h"
#include "epoch.h"
#include "noisy.h"
#include "quantise.h"
#include "randk.h"
#include "rounding.h"
#include "sample.h"
#include "server.h"
#include "shortlist.h"
#include "sparsify.h"
#include "tally.h"
#include "topk.h"
#include "tracking.h"
#include "trim.h"

KERNEL int64_t compress(const Rule *rule, Message *message) {
    switch (rule->family) {
    case TOP_K: return top_k(rule, message);
    case PROPORTIONAL: return sparsify_proportional(rule, message);
    case UNIFORM: return sparsify_uniform(rule, message);
    case RAND_K: return rand_k(rule, message);
    case QUANTISED: return quantise(rule, message);
    case SIGN: return scaled_sign(rule, message);
    case ROUNDING: return round_to_levels(rule, message);
    case ELIAS: return quantise_for_elias(rule, message);
    default: return send_all(rule, message);
    }
}

static const Kernels table = {
    .name = NAME,
    .seed = seed,
    .normal_quantiles = normal_quantiles,
    .raw_draws = raw_draws,
    .sample = sample,
    .tally_strip = tally_strip,
    .bellman_max = bellman_max,
    .slot_errors = slot_errors,
    .epoch = epoch,
    .is_noise_alone = is_noise_alone,
    .noisy_epochs = noisy_epochs,
    .sparsified_epochs = sparsified_epochs,
#if HAS_ABREAST
    .epochs_abreast = epochs_abreast,
#endif
    .add_progress = add_progress,
    .compress = compress,
    .top_k_together = top_k_together,
    .round_together = round_together,
    .shortlist = shortlist,
    .list_top_k = list_top_k,
    .all_finite = all_finite,
    .add = add,
    .add_tables = add_tables,
    .follow_update = follow_update,
    .track_message = track_message,
    .trimmed_mean = trimmed_mean,
    .server_step = server_step,
    .measure = measure,
};
