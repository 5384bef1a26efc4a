/* Compressors that send one scale, and small integers in units of it. */
#pragma once
#include "../fields.h"
#include "message.h"
#include "norms.h"
#include "random.h"

/* QSGD (Alistarh et al., 2017), with any norm: round x = levels |v_j| / norm up with probability
 * x - floor(x), else down, so that the mean is x. With one level this is Sparsified with p_j = |v_j| / norm. */
KERNEL int64_t quantise(const Rule *rule, Message *given) {
    const Message message = *given;
    int64_t padded = rule->padded;
    float scale = given->scale = norm(message.v, padded, rule->norm), levels = rule->levels;
    if (!isfinite(scale)) return spoil(&message);
    Floats divisor = floats(scale > 0 ? scale : 1), step = floats(scale / levels);
    Generators all = resume(message.stream);
    Ints count = {0};
    EACH_VECTOR(j, part, 0, padded) {
        Floats v = FLOATS(message.v + j), x = (Floats)magnitude(v) / divisor * levels;
        Ints level = __builtin_convertvector(x, Ints);
        level = tally(level, less(draw_unit(&all.parts[part]), x - to_floats(level)));
        Ints code = pick_ints(less(v, floats(0)), -level, level);
        count = tally(count, above(level, ints(0)));
        emit(&message, j, v, to_floats(code) * step, code);
    }
    return lane_sum(count);
}

/* The same, but it returns the bits of the Elias code. */
KERNEL int64_t quantise_for_elias(const Rule *rule, Message *given) {
    Message message = *given;
    if (!message.codes) message.codes = message.work;
    quantise(rule, &message);
    given->scale = message.scale;
    Pen dry = {0};
    if (isfinite(message.scale)) put_elias_list(&dry, message.codes, rule->size);
    return dry.bits;
}

/* Scaled sign (Karimireddy et al., 2019): the mean magnitude, with each entry's sign. Zero counts as plus. */
KERNEL int64_t scaled_sign(const Rule *rule, Message *given) {
    const Message message = *given;
    int64_t size = rule->size, padded = rule->padded;
    float scale = given->scale = sum_of_magnitudes(message.v, padded) / size;
    EACH_VECTOR(j, part, 0, padded) {
        Floats v = FLOATS(message.v + j), h = pick(less(v, floats(0)), floats(-scale), floats(scale));
        emit(&message, j, v, pick(before(j, size), h, floats(0)), ints(1));
    }
    return size;
}
